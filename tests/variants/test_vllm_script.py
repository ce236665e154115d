"""A team's shell script on real vLLM. Plain `docker build` says what it must give."""

from tests.support import images, vllm_script

LISTING = """
import hashlib, os
for folder, folders, files in os.walk("/usr/local"):
    folders[:] = sorted(set(folders) - {"__pycache__"})
    for path in (os.path.join(folder, name) for name in sorted(folders + files)):
        found = os.lstat(path)
        data = os.readlink(path).encode() if os.path.islink(path) else b""
        data = data or (open(path, "rb").read() if os.path.isfile(path) else b"")
        print(path, oct(found.st_mode), found.st_uid, found.st_gid, hashlib.sha256(data).hexdigest())
"""
PARTS = ("vllm/__init__", "vllm/version", "vllm/logger", "vllm/plugins/", "vllm/v1/__init__", "vllm/v1/core/")


def test_a_script_becomes_a_pinned_proved_overlay_with_the_files_of_docker_build(
    workspace, engine, debian_base, derive
):
    base = vllm_script.build_base(engine, debian_base, PARTS)
    try:
        workspace.write(
            {
                **images.mini_files(base),
                **vllm_script.FILES,
                "images/mini/image.yaml": vllm_script.variant(base),
            }
        )
        workspace.write({"overlays/site/patch.sh": vllm_script.SCRIPT})
        said = workspace.run("pin").stdout
        assert "+ overlay site: " in said
        assert len(said.splitlines()) < 20

        verified = workspace.run("verify", "--json")
        assert verified.stages == {"files": "passed", "build": "passed"}
        assert "site" in verified.summaries["build"]
        built = workspace.run("build-image", "--json")
        assert "Running the script" not in built.stderr
        files = {"patch.sh": vllm_script.SCRIPT, "site_profile.py": "LEVEL = 3\n"}
        plain = derive("COPY . /patches/\nRUN cd /patches && bash patch.sh", files, base=base)
        ours, theirs = (
            images.run_python(engine, image, LISTING).splitlines() for image in (built.json["image"], plain)
        )
        assert ours == theirs
        assert "vllm/logger.py" not in (workspace.root / "pins/mini.yaml").read_text()

        # The same files pass in an image that was made without us, and each kind of difference is found there.
        workspace.run("verify", f"--image={plain}", "--stage=files")
        vllm = f"{images.SITE}/vllm"
        spoilt = derive(
            f"RUN cd {vllm} && chmod 644 version.py && ln -sf logger.py profile_alias.py && chown 0 site_data/*",
            base=plain,
        )
        said = workspace.run("verify", f"--image={spoilt}", "--stage=files", status=4).text
        for text in (
            "version.py has the mode and owner 644 0:0",
            "a link to site_profile.py",
            "640 1000:0 is pinned",
        ):
            assert text in said
    finally:
        engine.remove(base)
