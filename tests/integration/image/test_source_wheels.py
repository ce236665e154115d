"""`source_wheels`: a C extension from a folder, and a Python package from a commit with a submodule."""

import subprocess

from tests.support.images import run_python

NATIVE = {
    "vendor/native/setup.py": """\
        import os
        from setuptools import Extension, setup

        setup(name="native", version="1.0", ext_modules=[
            Extension("native", ["native.c"], define_macros=[("SCALE", os.environ["SCALE"])])
        ])
        """,
    "vendor/native/native.c": """\
        #include <Python.h>
        static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "native"};
        PyMODINIT_FUNC PyInit_native(void) {
          PyObject *module = PyModule_Create(&definition);
          PyModule_AddIntConstant(module, "ANSWER", SCALE * 21);
          return module;
        }
        """,
}


def git(folder, *arguments):
    settings = ["-c", "user.name=A", "-c", "user.email=a@example.invalid", "-c", "protocol.file.allow=always"]
    return subprocess.check_output(["git", *settings, "-C", folder, *arguments], text=True).strip()


def commit(folder):
    git(folder, "init", "--quiet")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message=A step")
    return git(folder, "rev-parse", "HEAD")


def declare(workspace, base, source):
    variant = f"base: {base}\nsource_wheels: {{mine: {source}}}\nstages: [{{name: files, check: files}}]\n"
    return workspace.write({"imagegate.yaml": "channels: {}", "images/app/image.yaml": variant})


def output_of(workspace, engine, code):
    image = workspace.run("verify", "--json").json["image"]
    try:
        return run_python(engine, image, code)
    finally:
        engine.remove(image)


def test_a_folder_is_compiled_in_a_builder_once_and_follows_its_pin(workspace, small_base, engine):
    declare(workspace, small_base, "{path: vendor/native, env: {SCALE: 2}}").write(NATIVE)
    commit(workspace.write({".gitignore": "*.egg-info\n"}).root)
    workspace.run("pin")
    code = "import native, shutil; print(native.ANSWER, shutil.which('gcc'))"
    assert output_of(workspace, engine, code) == "42 None"
    workspace.write({"vendor/native/native.egg-info/PKG-INFO": "left by a local build"})
    assert "Building the wheel" not in workspace.run("pin", "--check").stderr
    workspace.edit("vendor/native/native.c", "21", "twenty")
    assert "changed: mine from source" in workspace.run("build-image", status=3).stderr
    error = workspace.run("pin", status=2).stderr
    assert "the source mine does not build" in error and "twenty" in error


def test_a_commit_is_built_with_its_submodules_whatever_the_branch_holds_now(workspace, small_base, engine):
    project, part = workspace.root.parent / "project", workspace.root.parent / "part"
    workspace.write(
        {
            "../part/__init__.py": "ANSWER = 42\n",
            "../project/python/pyproject.toml": "[project]\nname = 'whole'\nversion = '2.0'\n",
            "../project/python/whole/__init__.py": "from whole.part import ANSWER\n",
        }
    )
    commit(part)
    commit(project)
    git(project, "submodule", "--quiet", "add", "../part", "python/whole/part")
    pinned = commit(project)
    workspace.write({"../project/python/whole/__init__.py": "ANSWER = 0\n"})
    commit(project)
    # By default git follows no submodule to a folder of the host.
    workspace.env["GIT_ALLOW_PROTOCOL"] = "file"
    declare(
        workspace, small_base, f"{{git: 'file://{project}', commit: {pinned}, subdirectory: python}}"
    ).run("pin")
    assert output_of(workspace, engine, "import whole; print(whole.ANSWER)") == "42"
    workspace.edit("images/app/image.yaml", pinned, "1" * 40)
    assert "git cannot fetch the commit 111111111111" in workspace.run("pin", status=5).stderr
    workspace.edit("images/app/image.yaml", "1" * 40, "main")
    assert "since a tag can move" in workspace.run("pin", status=2).stderr
