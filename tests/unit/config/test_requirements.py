"""Requirements as pip-compile and uv write them, fetched by the real pip from a folder."""

import pytest

from imagegate.config.reading.requirements import read_requirements
from imagegate.config.repository import Repository
from imagegate.errors import BadInput, Unavailable
from imagegate.host import wheels
from imagegate.image.base.recipes import load_recipe
from tests.support.pinned_wheels import offer

HASH = f"--hash=sha256:{'1' * 64}"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setenv("IMAGEGATE_CACHE", str(tmp_path / "cache"))

    def of(text, encoding="utf-8"):
        (tmp_path / "requirements.txt").write_bytes(text.encode(encoding))
        return read_requirements(tmp_path / "requirements.txt")

    return of


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_markers_are_judged_for_the_image(read, encoding):
    markers = {
        "windows": "sys_platform == 'win32'",
        "arm": 'platform_machine == "aarch64" and os_name == "posix"',
        "backport": "python_full_version < '3.12.3'",
        "recent": "python_version >= '3.12'",
    }
    lines = (
        f"{name}[extra]==1.0 ; {marker} \\\r\n    {HASH}\r\n    # via é\r\n"
        for name, marker in markers.items()
    )
    found = read("--only-binary :all:\r\n" + "".join(lines), encoding)

    def needed(*platform):
        return [each.name for each in found if wheels.Platform(*platform).needs(each)]

    assert needed("3.10.4", "x86_64") == ["backport"]
    assert needed("3.12.3", "aarch64") == ["arm", "recent"]


def test_each_platform_gets_its_own_wheel_from_the_files_own_sources(read, tmp_path):
    tags = ["cp311-cp311-manylinux2014_x86_64", "cp312-cp312-manylinux_2_28_aarch64"]
    hashes = " ".join(offer(tmp_path / "my wheels", "fast", tag=tag) for tag in tags)
    direct = offer(tmp_path / "elsewhere", "direct", "2.0+cu1")
    url = (tmp_path / "elsewhere/direct-2.0+cu1-py3-none-any.whl").as_uri()
    found = read(f"--no-index\n-f 'my wheels'\nfast==1.0 {hashes}\ndirect @ {url} {direct}\n")
    assert list(map(str, found)) == ["fast==1.0", "direct==2.0+cu1"]
    for tag, platform in zip(
        tags, [wheels.Platform("3.11.2"), wheels.Platform("3.12", "aarch64")], strict=True
    ):
        fetched = [wheel.name for wheel in wheels.fetch(found, platform)]
        assert fetched == [f"fast-1.0-{tag}.whl", "direct-2.0+cu1-py3-none-any.whl"]


def test_credentials_reach_no_message(read, tmp_path):
    found = read(
        f"--no-index\n--find-links file://me:hunter2@localhost{tmp_path}/none?k=hunter2\na==1 {HASH}\n"
    )
    with pytest.raises(Unavailable) as caught:
        wheels.fetch(found)
    assert "hunter2" not in f"{caught.value}{found}"
    with pytest.raises(BadInput) as caught:
        read("a @ git+https://me:hunter2@localhost/a.git\n")
    assert "hunter2" not in str(caught.value)


def test_a_recipes_hash_follows_markers_and_not_indexes(workspace):
    def hash_with(text):
        recipe = "{debian: {suite: bookworm, architecture: amd64}, requirements: r.txt}"
        workspace.write({"images/recipes/r/recipe.yaml": recipe, "images/recipes/r/r.txt": text})
        return load_recipe(Repository(workspace.root), "r").hash

    plain = hash_with(f"a==1 {HASH}")
    assert hash_with(f"--extra-index-url https://me:token@localhost/simple\na[x]==1 {HASH}") == plain
    assert hash_with(f"a==1 ; os_name == 'nt' {HASH}") != plain


@pytest.mark.parametrize(
    "line",
    [
        f"a>=1 {HASH}",
        f"a==1.* {HASH}",
        f"a {HASH}",
        "a==1 --hash=md5:00",
        "-e .",
        "-r more.txt",
        "--no-binary a",
        "--unknown",
        "two words",
        f"a==1 ; nonsense {HASH}",
        f"a==1 {HASH} 'open",
        "a==1 --hash",
        f"./a.tar.gz {HASH}",
        f"./a.whl {HASH}",
        "--help",
        "http://[x",
    ],
)
def test_a_line_that_pins_no_wheel_is_an_error_with_its_number(read, line):
    with pytest.raises(BadInput, match=r"requirements\.txt:2: "):
        read(f"# first\n{line}\n")
