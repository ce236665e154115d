"""`files` judges what the entry point imports, and no fallback that it never reaches."""

from imagegate.engine import containers
from imagegate.engine.containers import WORK, Job
from tests.support.images import CORE

SERVE = "/opt/serve/lib/python3.11/site-packages"


def two_environments(derive, base, steps=""):
    files = {
        f"root{SERVE}/demo/__init__.py": "",
        f"root{SERVE}/demo/core.py": CORE,
        "root/opt/serve/pyvenv.cfg": "home = /usr/bin\n",
        "root/app/serve.py": "import demo.core\n",
    }
    link = "import os; os.mkdir('/opt/serve/bin'); os.symlink('/usr/bin/python3', '/opt/serve/bin/python')"
    return derive(f'COPY root/ /\nRUN ["python3", "-c", "{link}"]\n{steps}', files, base=base)


def variant(base, settings="", files=""):
    text = f"base: {base}\noverlays: [fix]\n{settings}\nstages:\n  - {{name: files, check: files, {files}}}\n"
    return {"images/mini/image.yaml": text}


def test_fault_46_the_entry_point_runs_another_environment(slim, derive, slim_base):
    base = two_environments(derive, slim_base, 'ENTRYPOINT ["/opt/serve/bin/python"]\nCMD ["/app/serve.py"]')
    slim.write(variant(base)).run("pin")
    refused = slim.run("release", "--to=stable", "--json", status=4)
    assert refused.reasons == {("failed", "files")}
    assert f"{SERVE}/demo/core.py is still the base's unpatched file" in refused.text
    assert "/opt/serve/bin/python /app/serve.py" in refused.text

    slim.write(variant(base, "python: /opt/serve/bin/python")).run("pin")
    slim.run("release", "--to=stable")


def test_fault_46_an_entry_point_that_is_not_followed_may_run_any_copy(slim, derive, slim_base):
    base = two_environments(derive, slim_base, 'ENTRYPOINT ["/usr/bin/supervisor"]')
    slim.write(variant(base)).run("pin")
    summary = slim.run("verify", "--json", status=4).summaries["files"]
    assert f"{SERVE}/demo/core.py" in summary
    assert f"accepts: [{SERVE}]" in summary

    slim.write(variant(base, files="accepts: [/opt/serve]"))
    assert "`/usr/bin/supervisor` was not followed" in slim.run("verify", "--json").summaries["files"]
    slim.write(variant(slim_base, "entrypoint: [/usr/bin/supervisor]")).run("pin")
    assert "`/usr/bin/supervisor` was not followed" in slim.run("verify", "--json").summaries["files"]


def test_an_entry_point_that_cannot_start_is_refused(slim, derive, slim_base):
    base = derive("COPY serve.py /", {"serve.py": "#!/usr/bin/python3\n"}, base=slim_base)
    slim.write(variant(base, "entrypoint: [/serve.py]")).run("pin")
    refused = slim.run("release", "--to=stable", "--json", status=4)
    assert refused.reasons == {("failed", "files")}
    assert "may not execute /serve.py" in refused.text
    slim.write(variant(base, "entrypoint: [/serve.py]", "accepts: [/serve.py]")).run("verify")


def test_fault_46_the_standalone_file_follows_the_variants_entry_point(slim, derive, small_base, engine):
    base = two_environments(derive, small_base)
    slim.write(variant(base, "entrypoint: [/opt/serve/bin/python, /app/serve.py]")).run("pin")
    slim.run("standalone", "--out=check.py")
    image = engine.inspect(slim.run("build-image", "--json").json["image"])
    job = Job(
        image, ["python3", f"{WORK}/check.py"], inputs={"check.py": (slim.root / "check.py").read_bytes()}
    )
    finished = containers.run(engine, job)
    assert finished.status == 4, finished.log
    assert f"{SERVE}/demo/core.py is still the base's unpatched file" in finished.log


def test_good_fallback_import_ships(slim):
    slim.edit("images/mini/image.yaml", "[fix]", "[fix, more]")
    slim.write(
        {
            "overlays/more/overlay.yaml": "edits:\n  - {id: more, file: demo/more.py, copy: more.py}\n",
            "overlays/more/more.py": "try:\n    import tomllib\nexcept ImportError:\n    import tomli as tomllib\n",
        }
    )
    slim.run("pin")
    slim.run("release", "--to=stable")
