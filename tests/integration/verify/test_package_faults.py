"""`files` on what a variant does to the base's packages, and `libraries` on what it does to driver libraries."""

import hashlib
import subprocess
import sys

import pytest

from tests.support import images
from tests.support.distributions import below, distribution, wheel
from tests.support.images import SITE
from tests.support.native import library, module

TEMPLATE = '{{% extends "imagegate/Dockerfile.j2" %}}\n{{% block {} %}}\n{}\n{{% endblock %}}\n'


@pytest.fixture(scope="module")
def vendor(engine, slim_base, small_base, tmp_path_factory):
    """It has a vendor's `tensors`, `serving` with a need that is not met, and a `libcuda` that nothing finds."""
    driver = library(tmp_path_factory.mktemp("driver") / "libcuda.so.1", "int cuInit(void) { return 0; }")
    files = below(
        f"root{SITE}",
        distribution("tensors", "2.1.0+vendor.3"),
        distribution("tokens", "1.0"),
        distribution("serving", "1.0", needs=["tokens<2", "absent"]),
    )
    files["root/opt/compat/libcuda.so.1"] = driver.read_bytes()
    # Reading a wheel takes a codec that the slim base lacks.
    codec = "/usr/lib/python3.11/encodings/cp437.py"
    steps = f"FROM {slim_base}\nCOPY --from={small_base} {codec} {codec}\nCOPY root/ /\n"
    name = images.build(engine, steps, files)
    yield name
    engine.remove(name)


def variant(base, settings="", stage="check: files"):
    return {"images/mini/image.yaml": f"base: {base}\n{settings}\nstages:\n  - {{name: files, {stage}}}\n"}


def refusal(workspace, *command):
    outcome = workspace.run(*command or ["verify"], "--json", status=4)
    assert outcome.reasons == {("failed", "files")}
    return outcome.text


def test_fault_49_requirements_replace_the_vendors_build_and_break_a_need(slim, vendor):
    def require(**versions):
        lines = ""
        for name, version in versions.items():
            data = wheel(distribution(name, version))
            slim.write({f"wheels/{name}-{version}-py3-none-any.whl": data})
            lines += f"{name}=={version} --hash=sha256:{hashlib.sha256(data).hexdigest()}\n"
        slim.write({"requirements.txt": lines}).run("pin")

    slim.env["PIP_FIND_LINKS"] = str(slim.root / "wheels")
    slim.write(variant(vendor, "requirements: requirements.txt"))
    require(tensors="2.4.0", tokens="2.0")
    said = refusal(slim, "release", "--to=stable")
    assert "tensors 2.1.0+vendor.3, the base's own build, was replaced by 2.4.0" in said
    assert "serving 1.0 needs tokens<2, and the image has tokens 2.0" in said
    assert "absent" not in said

    slim.write(variant(vendor, "requirements: requirements.txt", "check: files, accepts: [Tensors]"))
    require(tensors="2.4.0", tokens="1.5")
    slim.run("release", "--to=stable")


def test_fault_49_a_template_step_is_judged_where_only_the_image_is(slim, vendor, derive):
    slim.write(below("more", distribution("tokens", "1.5")))
    slim.write({"images/mini/Dockerfile.j2": TEMPLATE.format("finish", f"COPY more/ {SITE}/")})
    slim.write(variant(vendor, "context: [more]")).run("pin")
    image = slim.run("build-image", "--json").json["image"]
    slim.write(variant(derive("FROM scratch\nCOPY other /", {"other": ""}), "context: [more]"))
    slim.run("pin", "--update-base")
    assert "tokens is installed twice" in refusal(slim, "verify", f"--image={image}")


def test_fault_49_an_image_made_without_us_is_compared_with_the_pinned_base(slim, vendor, derive):
    slim.write(variant(vendor)).run("pin")
    clash = below("site", distribution("other", "1", {"tokens/__init__.py": ""}))
    image = derive(f"COPY site/ {SITE}/", clash, base=vendor)
    assert "other 1 and tokens 1.0 both install" in refusal(slim, "verify", f"--image={image}")
    elsewhere = derive(f"COPY site/ {SITE}/", clash)
    assert "were not compared" in slim.run("verify", f"--image={elsewhere}", "--json").summaries["files"]


def test_what_pip_installs_for_transformers_raises_no_alarm(slim, slim_base, derive, tmp_path):
    site = tmp_path / "site"
    image = ["--python-version=3.11", "--only-binary=:all:", "--no-compile", f"--target={site}"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *image, "transformers==5.20.2"], check=True)
    files = {
        f"site/{path.relative_to(site)}": path.read_bytes() for path in site.rglob("*") if path.is_file()
    }
    filled = derive(f"COPY site/ {SITE}/", files, base=slim_base)
    stages = "stages: [{name: files, check: files}, {name: libraries, check: libraries}]"

    # Against the empty base, every package is new, and so is judged.
    slim.write({"images/mini/image.yaml": f"base: {slim_base}\n{stages}"}).run("pin")
    assert "not compared" not in slim.run("verify", f"--image={filled}", "--json").summaries["files"]

    settings = (
        f"base: {filled}\noverlays: [fix]\nentrypoint: [python3, -I, -m, transformers]\ncontext: [more]"
    )
    slim.write({"images/mini/image.yaml": f"{settings}\n{stages}"})
    slim.write(below("more", distribution("plugin", "1", needs=["transformers>=5", "tokenizers"])))
    slim.write({"images/mini/Dockerfile.j2": TEMPLATE.format("finish", f"COPY more/ {SITE}/")})
    slim.run("pin", "--update-base")
    slim.run("verify")


def test_fault_57_the_variant_puts_the_images_driver_first(slim, vendor):
    first = "env: {LD_LIBRARY_PATH: {prepend: [/opt/compat]}}"
    slim.write(variant(vendor, first, "check: libraries")).run("pin")
    said = refusal(slim, "release", "--to=stable")
    assert "libcuda.so.1 resolves to /opt/compat/libcuda.so.1 in the image, through LD_LIBRARY_PATH" in said

    slim.write(variant(vendor, first, "check: libraries, accepts: [libcuda.so.1]"))
    slim.run("verify")
    slim.write(variant(vendor, "", "check: libraries"))
    slim.run("release", "--to=stable")


def test_fault_57_the_variant_adds_a_driver_and_the_bases_own_is_left_alone(slim, vendor, derive):
    base = derive("ENV LD_LIBRARY_PATH=/opt/compat", base=vendor)
    stage = "check: libraries, modules: [fast], driver: [libcard.so*]"
    stub = library(slim.root / "more/opt/stubs/libcard.so.1", "int card(void) { return 0; }")
    module(slim.root / f"more{SITE}/fast.so", "", stub, "-Wl,-rpath,/opt/stubs")
    slim.write({"images/mini/Dockerfile.j2": TEMPLATE.format("setup", "COPY more/ /")})
    slim.write(variant(base, "context: [more]", stage)).run("pin")
    said = refusal(slim)
    assert f"libcard.so.1 resolves to /opt/stubs/libcard.so.1 in the image, through {SITE}/fast.so" in said
    assert "libcuda" not in said

    stub.unlink()
    slim.run("verify")
