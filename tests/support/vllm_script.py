"""Real vLLM's Python in a small image, and a script that patches it as teams do."""

from tests.support import images
from tests.support.model_code import open_wheel

SCRIPT = f"""\
set -eu
site={images.SITE}
sed -i 's/^logger = init_logger(__name__)$/&  # site/' $site/vllm/v1/core/sched/*.py
sed -i 's/NOT IN THE FILE/x/' $site/vllm/logger.py
cp site_profile.py $site/vllm/
ln -s site_profile.py $site/vllm/profile_alias.py
mkdir -m 750 $site/vllm/site_data
install -m 640 -o 1000 site_profile.py $site/vllm/site_data/table.txt
rm -r $site/vllm/v1/core/sched/request_queue.py $site/vllm/plugins
ln -s v1 $site/vllm/plugins
chmod +x $site/vllm/version.py
python3 - <<EOF
import compileall, pathlib
path = pathlib.Path("$site/vllm/version.py")
path.write_text(path.read_text() + "SITE_BUILD = 7\\\\n")
compileall.compile_file(path, quiet=1)
pathlib.Path("/tmp/scratch").touch()
EOF
"""
FILES = {
    "overlays/site/overlay.yaml": "{proved_by: build, edits: [{id: script, run: [bash, patch.sh]}]}",
    "overlays/site/site_profile.py": "LEVEL = 3\n",
    "scripts/build.py": f"""\
        import runpy

        assert runpy.run_path("{images.SITE}/vllm/profile_alias.py")["LEVEL"] == 3
        assert "SITE_BUILD = 7" in open("{images.SITE}/vllm/version.py").read()
        """,
}


def build_base(engine, parent, prefixes=("vllm/",)):
    """The name of an image with those of vLLM's Python files whose paths start so."""
    with open_wheel("vllm==0.33.0") as wheel:
        files = {n: wheel.read(n) for n in wheel.namelist() if n.endswith(".py") and n.startswith(prefixes)}
    return images.build(engine, f"FROM {parent}\nCOPY vllm/ {images.SITE}/vllm/\n", files)


def variant(base):
    stages = "[{name: files, check: files}, {name: build, script: scripts/build.py}]"
    return f"{{base: '{base}', overlays: [site], stages: {stages}}}"
