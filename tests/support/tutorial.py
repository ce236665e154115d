"""Running docs/tutorial.md."""

import re

from tests.support.workspace import PROJECT


def follow(bash, start="# Tutorial"):
    """Give the commands from the heading `start` on to `bash(script)`, and require the output that the page shows."""
    page = (PROJECT / "docs/tutorial.md").read_text()
    blocks = re.findall(r"(?ms)^```(sh|text)\n(.*?)^```$", page[page.index(start) :])
    script = "".join(f"echo '=== block'\n{text}" for kind, text in blocks if kind == "sh")
    script = re.sub(r"(?m)^(.*?) +# exits (\d)$", r"status=0; \1 || status=$?; [ $status = \2 ]", script)
    printed = iter(bash(script).split("=== block\n")[1:])
    for kind, text in blocks:
        if kind == "sh":
            output = next(printed)
            continue
        for line in text.splitlines():
            pattern = ".*".join(map(re.escape, line.split("…")))
            assert re.search(f"(?m)^{pattern}$", output), f"{line}\n{output}"
