"""Reading what `diff -ruN`, `git diff`, `git log -p` and `git format-patch` write.

Every part that stands for a change comes out as a FileDiff, or raises Malformed. Only prose is passed over.
"""

import codecs
import re
from collections.abc import Iterator
from dataclasses import replace

from imagegate.overlay.diffs import binary_patch
from imagegate.overlay.diffs.binary_patch import BinaryPatch
from imagegate.overlay.diffs.unified import NO_FILE, FileDiff, Hunk
from imagegate.overlay.document import Unfit

_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_HEADER_WITH_CR = re.compile(r"(?m)^(?:diff -|@@ -\d|--- .*\n\+\+\+ ).*\r$")
_COMMIT = re.compile(r"(?:From|commit) [0-9a-f]{40,64}\b")
# A mail's signature, the line above its statistics, and a MIME boundary.
_PROSE_FOLLOWS = re.compile(r"-- ?|---|-{8}.*")
_GIT_FIELD = re.compile(
    r"((?:old|new|new file|deleted file) mode|(?:rename|copy) (?:from|to)|(?:dis)?similarity index|index) (.+)"
)
_BINARY_BLOCK = re.compile(r"(literal|delta) (\d{1,12})")
_QUOTED = re.compile(r'"((?:[^"\\]|\\[0-3][0-7]{2}|\\[abfnrtv"\\])*)"')
# `diff -N` dates a file that does not exist at the start of the epoch, in the local time zone.
_EPOCH = re.compile(r"(?:1970-01-01|1969-12-31) |Thu Jan +1 \S+ 1970|Wed Dec 31 \S+ 1969")
# `a/` and `b/`, and the prefixes of `diff.mnemonicPrefix`.
_PREFIX = re.compile(r"[abciow12]/")

_NO_CONTENT = "the diff says that it differs, and not how: make the diff with `git diff --binary`"
_LINK = "is a symbolic link, whose target is not in the diff: make the diff with git"
_LINK_MODE = "120000"
_SPECIAL_MODES = {"160000": "is a submodule, whose files the diff does not hold"}
# What `diff` says in place of a change, and what to do about it.
_REMARKS = {
    re.compile(r"(?:Binary files|Files) (?P<old>.+?) and (?P<new>.+) differ"): _NO_CONTENT,
    re.compile(r"Symbolic links (?P<old>.+?) and (?P<new>.+) differ"): _LINK,
    re.compile(r"Common subdirectories: (?P<old>.+?) and (?P<new>.+)"): "was not compared: use `diff -ruN`",
    re.compile(r"File (?P<old>.+?) is a [a-z ]+ while file (?P<new>.+) is a [a-z ]+"): (
        "changes its type, and the diff does not say how: make the diff with git"
    ),
}
_ONLY_IN = re.compile(r"Only in (.+?): (.+)")
_REFUSED = {
    re.compile(r"diff --(?:cc|combined) (.+)"): "the diff of a merge cannot be applied",
    re.compile(r"Submodule \S+ [0-9a-f]+\.\.+[0-9a-f]+.*"): "a submodule's files are not in the diff",
    re.compile(r"(?i)Content-Transfer-Encoding: (?:base64|quoted-printable)"): "the mail is encoded",
    re.compile(r"(?:<{7}|>{7})(?: .*)?"): "a merge-conflict marker",
    re.compile(r"\*\*\* \d+(?:,\d+)? \*{4}"): "a context diff is no unified diff",
    re.compile(r"Cannot display: file marked as a binary type\."): "the file's content is not in the diff",
}
_ORPHAN = re.compile(r"GIT binary patch|(?:rename|copy) from |(?:old|new|new file|deleted file) mode \d|@@ ")
_RECURSIVE = re.compile(r"(?m)^diff -[^\n/]*? ([^\s/]+)/\S* ([^\s/]+)/\S*$")
_STRAY = "this line belongs to no hunk: a header or a line count is wrong"


class Malformed(Exception):
    """The text is no diff that can be applied, for the reason `problem` at `line`."""

    def __init__(self, line: int, problem: str) -> None:
        self.line, self.problem = line, problem


def parse(text: str) -> list[FileDiff]:
    """Returns each file's part of the diff, in order. Only the cover letter of a series has none."""
    text = with_plain_line_ends(text)
    diffs = list(_Parser(text).file_diffs())
    if not diffs and not (_COMMIT.match(text) and re.search(r"(?m)^Subject: \[.*\b0+/\d+\]", text)):
        raise Malformed(1, "not a unified diff")
    return diffs


def with_plain_line_ends(text: str) -> str:
    """Returns a diff without the CRs of a checkout or an editor. Those that only content has are the file's own."""
    if _HEADER_WITH_CR.search(text):
        return text.replace("\r\n", "\n")
    return text if "\n" in text else text.replace("\r", "\n")


class _Parser:
    def __init__(self, text: str) -> None:
        self._lines = text.removesuffix("\n").split("\n")
        # How many lines have been read, which is also the number of the last one.
        self._read = 0
        # The two folders that GNU diff compared.
        compared = _RECURSIVE.search(text)
        self._folders = compared.groups() if compared and not compared[0].startswith("diff --git") else ()

    def file_diffs(self) -> Iterator[FileDiff]:
        commit, in_prose, in_message = 0, True, False
        while self._read < len(self._lines):
            number, line = self._read + 1, self._peek()
            if diff := self._file_diff(in_message):
                yield replace(diff, line=number, end=self._read, commit=commit)
                in_prose = in_message = False
                continue
            self._read += 1
            for pattern, problem in _REFUSED.items():
                if pattern.fullmatch(line):
                    raise Malformed(number, f"{problem}: {line[:200]}")
            if _COMMIT.match(line):
                commit, in_prose, in_message = commit + 1, True, True
            elif _PROSE_FOLLOWS.fullmatch(line):
                in_prose = True
            elif _belongs_to_a_patch(line, in_prose, in_message):
                raise Malformed(number, _STRAY)
            elif (not in_prose or self._peek().startswith("diff -")) and self._is_remark(line):
                raise Malformed(number, f"this change is not in the diff: {line[:200]}")

    def _is_remark(self, line: str) -> bool:
        """Whether GNU diff names a file here, in another language than English."""
        if line.startswith("diff "):
            return False
        return any(
            re.search(rf"(?<![\w./-]){re.escape(folder)}(/|\s?[:\uff1a])", line) for folder in self._folders
        )

    def _peek(self, ahead: int = 0) -> str:
        position = self._read + ahead
        return self._lines[position] if position < len(self._lines) else ""

    def _take(self) -> str:
        line = self._peek()
        self._read += 1
        return line

    def _at_names(self) -> bool:
        return self._peek().startswith("--- ") and self._peek(1).startswith("+++ ")

    def _file_diff(self, in_message: bool) -> FileDiff | None:
        if self._peek().startswith("diff --git "):
            return self._git_diff()
        if self._at_names() and (not in_message or _HUNK.match(self._peek(2))):
            return self._text_diff()
        remark = None if in_message else _remark(self._peek())
        self._read += remark is not None
        return remark

    def _text_diff(self) -> FileDiff:
        (old, old_date), (new, new_date) = (_dated_name(self._take()) for _ in range(2))
        hunks = []
        while header := _HUNK.match(self._peek()):
            self._read += 1
            hunks.append(self._hunk(header))
        if not hunks:
            raise Malformed(self._read + 1, f"no hunk follows the header of {new}")
        strip = _usual_strip(old, new)
        # Images that are built reproducibly have real files of that date too.
        if _EPOCH.match(old_date) and not any(hunk.side("-") for hunk in hunks):
            old = NO_FILE
        elif _EPOCH.match(new_date) and not any(hunk.side("+") for hunk in hunks):
            # The new tree's name counts, as for each other file of `diff -ruN demo.orig demo`.
            old, new = old if new == NO_FILE else new, NO_FILE
        if any(name == NO_FILE and h.side(mark) for name, mark in ((old, "-"), (new, "+")) for h in hunks):
            raise Malformed(self._read, "a hunk has lines of a file that does not exist")
        return FileDiff(old, new, tuple(hunks), strip)

    def _hunk(self, header: re.Match[str]) -> Hunk:
        old, new = int(header[2] or 1), int(header[4] or 1)
        body: list[str] = []
        while old or new or self._peek().startswith("\\"):
            if self._read == len(self._lines):
                raise Malformed(self._read, "the diff ends in the middle of a hunk")
            line = self._take()
            # Editors strip the lone space of an empty context line.
            line = f" {line}" if line in ("", "\r") else line
            if line[0] == "\\" and body:
                body[-1] = body[-1].removesuffix("\n")
                continue
            old, new = old - (line[0] in " -"), new - (line[0] in " +")
            if line[0] not in " +-" or min(old, new) < 0:
                raise Malformed(self._read, "the hunk does not have as many lines as its header says")
            body.append(line + "\n")
        if all(line[0] == " " for line in body):
            raise Malformed(self._read, "the hunk changes nothing")
        hunk = Hunk(int(header[1]), int(header[3]), tuple(body))
        # Anywhere else, the mark would join two lines of the file.
        if any("" in side or any(line[-1] != "\n" for line in side[:-1]) for side in map(hunk.side, "-+")):
            raise Malformed(
                self._read, "`\\ No newline at end of file` follows a line that cannot end the file"
            )
        return hunk

    def _git_diff(self) -> FileDiff:
        header, number = self._take().removeprefix("diff --git ").rstrip(), self._read
        fields = {}
        while field := _GIT_FIELD.fullmatch(self._peek().rstrip()):
            fields[field[1]] = field[2]
            self._read += 1
        verb = next((verb for verb in ("rename", "copy") if f"{verb} from" in fields), None)
        names = _git_names(header, *(_unquoted(fields.get(f"{verb} {end}", "")) for end in ("from", "to")))
        if self._at_names():
            diff = self._text_diff()
        elif names:
            old = NO_FILE if "new file mode" in fields else names[0]
            new = NO_FILE if "deleted file mode" in fields else names[1]
            diff = self._without_hunks(
                FileDiff(old, new, (), _usual_strip(old, new)), fields.get("index", "")
            )
        else:
            raise Malformed(number, f"the two names of `diff --git {header}` cannot be told apart")
        if names and all(map(_PREFIX.match, names)) and names[0][0] != names[1][0]:
            diff = replace(diff, strip=1)
        modes = [value.split()[-1] for name, value in fields.items() if name.endswith(("mode", "index"))]
        mode = fields.get("new mode") or fields.get("new file mode")
        if mode and not re.fullmatch("[0-7]{6}", mode):
            raise Malformed(number, f"{mode[:20]!r} is no mode, for {diff.name}")
        diff = replace(
            diff,
            verb=verb,
            executable=bool(int(mode, 8) & 0o100) if mode and mode != _LINK_MODE else None,
            is_link=_LINK_MODE in modes,
            unreadable=next((_SPECIAL_MODES[m] for m in modes if m in _SPECIAL_MODES), diff.unreadable),
        )
        if diff.old == diff.new == NO_FILE or (verb and NO_FILE in (diff.old, diff.new)):
            raise Malformed(number, f"the headers of `diff --git {header}` contradict each other")
        if diff.is_link and not _names_a_target(diff):
            raise Malformed(number, f"the link {diff.name} does not lead to one path")
        if not (diff.hunks or diff.is_whole or mode or diff.unreadable):
            raise Malformed(number, f"no change follows the header of {diff.name}")
        return diff

    def _without_hunks(self, diff: FileDiff, index: str) -> FileDiff:
        old_id, _, new_id = index.partition(" ")[0].partition("..")
        if self._peek() == "GIT binary patch":
            self._read += 1
            is_delta, payload = self._binary_block(diff.name)
            # The second block leads back again.
            if _BINARY_BLOCK.fullmatch(self._peek()):
                self._binary_block(diff.name)
            return replace(diff, binary=BinaryPatch(old_id, new_id, is_delta, payload))
        if self._peek().startswith(("Binary files ", "Files ")):
            self._read += 1
            return replace(diff, unreadable=_NO_CONTENT)
        if not all(map(_stands_for_nothing, (old_id, new_id))):
            raise Malformed(self._read, f"the content of {diff.name} changes, and no hunk follows its header")
        return diff

    def _binary_block(self, name: str) -> tuple[bool, bytes]:
        number = self._read + 1
        header = _BINARY_BLOCK.fullmatch(self._take())
        lines = list(iter(self._take, ""))
        if not header:
            raise Malformed(number, f"{name}: the binary patch has no `literal` or `delta` line")
        try:
            return header[1] == "delta", binary_patch.decode(lines, int(header[2]))
        except Unfit as error:
            raise Malformed(number, f"{name}: {error}") from error


def _names_a_target(diff: FileDiff) -> bool:
    target = "".join(line for hunk in diff.hunks for line in hunk.side("-" if diff.new == NO_FILE else "+"))
    return len(diff.hunks) == 1 and bool(re.fullmatch("[^\0\n\ud800-\udfff]+", target))


def _belongs_to_a_patch(line: str, in_prose: bool, in_message: bool) -> bool:
    if _HUNK.match(line) or (not in_message and _ORPHAN.match(line)):
        return True
    return not in_prose and line[:1] in ("+", "-")


def _stands_for_nothing(object_id: str) -> bool:
    """Whether this is the ID of no file, or of an empty one under SHA-1 or SHA-256."""
    return any(known.startswith(object_id[:7]) for known in ("0000000", "e69de29", "473a0f4"))


def _remark(line: str) -> FileDiff | None:
    if found := _ONLY_IN.fullmatch(line):
        name = f"{found[1].rstrip('/')}/{found[2]}"
        why = "is in one tree only, and its content is not in the diff: use `diff -ruN`"
        return FileDiff(name, name, (), int(name.startswith(("a/", "b/"))), unreadable=why)
    for pattern, why in _REMARKS.items():
        if line.startswith(("B", "F", "S", "C")) and (found := pattern.fullmatch(line[:10_000])):
            old, new = _unquoted(found["old"]), _unquoted(found["new"])
            return FileDiff(old, new, (), _usual_strip(old, new), unreadable=why)
    return None


def _usual_strip(old: str, new: str) -> int:
    return int(all(name.startswith(prefix) or name == NO_FILE for name, prefix in ((old, "a/"), (new, "b/"))))


def _dated_name(header: str) -> tuple[str, str]:
    name, _, date = header[4:].partition("\t")
    return _unquoted(name.strip()), date


def _unquoted(name: str) -> str:
    """Git and GNU diff write a name that is not plain ASCII as a string of C, byte by byte."""
    if not (found := _QUOTED.fullmatch(name)):
        return name
    raw = codecs.decode(found[1].encode(errors="surrogateescape"), "unicode_escape").encode("latin-1")
    return raw.decode(errors="surrogateescape")


def _git_names(header: str, source: str, destination: str) -> tuple[str, str] | None:
    """The two names after `diff --git`. Spaces in them are not quoted, so each space may be the divide."""
    pairs = [
        (_unquoted(header[: space.start()]), _unquoted(header[space.end() :]))
        for space in re.finditer(" ", header[:10_000])
    ]
    for old, new in pairs:
        if source and old.endswith(source) and new.endswith(destination):
            return old, new
        if not source and (old == new or ("/" in old and old.partition("/")[2] == new.partition("/")[2])):
            return old, new
    return pairs[0] if len(pairs) == 1 else None
