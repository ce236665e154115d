"""The probe of a script stage, run by this Python: results files, scripts that check nothing, and helpers."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from imagegate.config.repository import Repository
from imagegate.errors import BadInput
from imagegate.image.inspect.probing import probe_files
from imagegate.verify.checks.script.check import ScriptCheck
from imagegate.verify.checks.script.probes import results_file
from imagegate.verify.checks.script.settings import ScriptStage
from imagegate.verify.judging.findings import judge_answer


@pytest.fixture
def run(tmp_path, workspace):
    """`run(script, helpers, image)` is the finding. `image` holds the files of the working directory."""

    def probe(script, helpers=None, image=None, pytest=False, env=None):
        files = {"check.py": script, **(helpers or {})}
        workspace.write({f"scripts/{name}": text for name, text in files.items()})
        workspace.write({"app/.keep": "", **{f"app/{name}": text for name, text in (image or {}).items()}})
        stage = ScriptStage(name="s", script="scripts/check.py", helpers=tuple(f"scripts/{n}" for n in files))
        target = SimpleNamespace(repository=Repository(workspace.root), described_in="image.yaml")
        asked = ScriptCheck(stage, target).probe()
        request = json.dumps(asked.request).replace("/.imagegate", str(tmp_path))
        placed = {**probe_files(asked.module), **asked.inputs, "request.json": request, "out/.keep": ""}
        workspace.write({f"../{name}": data for name, data in placed.items()})
        python = sys.executable if pytest else os.path.realpath(sys.executable)
        done = subprocess.run(
            [python, tmp_path / "launch.py", asked.module],
            cwd=workspace.root / "app",
            # The Python outside the virtual environment may have pytest too.
            env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **({} if pytest else hiding), **(env or {})},
            capture_output=True,
            text=True,
            check=True,
        )
        return judge_answer(json.loads((tmp_path / "out/answer.json").read_text()), done.stdout)

    workspace.write({"../site/sitecustomize.py": "import sys; sys.modules['pytest'] = None"})
    hiding = {"PYTHONPATH": str(tmp_path / "site")}
    return probe


def reporting(text, status=0):
    return (
        f"import os\nopen(os.environ['IMAGEGATE_RESULTS'], 'w').write({text!r})\nraise SystemExit({status})"
    )


def verdict(finding):
    return "passed" if finding.result == "passed" else "said no" if finding.conclusive else "no verdict"


def reading(text):
    results = results_file.parse(text if isinstance(text, bytes) else text.encode())
    return "said no" if results.says_no else "unread" if results.unread else "passed"


@pytest.mark.parametrize(
    "text",
    [
        "{}",
        '{"summary": "fine", "outputs": [-Infinity, NaN, {"passed": false}]}',
        '{"measurements": [{"name": "error", "value": 3e-7, "max": 1e-4, "min": null, "unit": null}]}',
        '{"measurements": {"error": {"value": 3e-7, "limit": 1e-4}, "tokens": 16}}',
        '[{"name": "speed", "value": 41, "min": 30, "unit": "tokens/s"}]',
        '{"name": "error", "value": 3e-7, "max": 1e-4, "summary": "one"}',
        '{"passed": true, "failures": 0, "max_error": 1e-7, "device": {"value": "cuda"}}',
        '{"has_nan": {"value": false, "max": 0}}',
        '\ufeff{"passed": true}\r\n',
        '{"passed": true}'.encode("utf-16"),
    ],
)
def test_good_results_are_understood(text):
    assert reading(text) == "passed"


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "error", "value": 3.3, "max": 1e-4}',
        '{"passed": false, "summary": "12 wrong"}',
        '{"passed": true, "ok": false}',
        '{"error": NaN}',
        '{"error": {"value": NaN}}',
        '[{"name": "error", "value": "NaN"}]',
        '{"error": {"value": 3.3, "max": 1e-4}, "status": "done"}',
    ],
)
def test_fault_31_bad_news_is_read(text):
    assert reading(text) == "said no"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "false",
        '{"status": "FAILED"}',
        '{"failed": true}',
        '{"passed": "false"}',
        '{"passed": 0}',
        '{"failures": 12}',
        '{"numFailed": 12}',
        '{"wrong_answers": 12}',
        '{"exit_code": 1}',
        '{"error": Infinity}',
        '{"error": null}',
        '{"errors": ["one"]}',
        '{"error": 3.3, "max": 1e-4}',
        '{"accuracy": 0.2, "threshold": 0.9}',
        '{"value": 3.3, "max": 1e-4}',
        '{"results": {"passed": false}}',
        '{"summary": {"failed": 3}}',
        '{"measurement": [{"name": "error", "value": 3.3, "max": 1e-4}]}',
        '{"measurements": 3}',
        '[{"name": "error", "value": 1, "passed": false}]',
        '[{"name": "correct", "value": false}]',
        '{"error": {"value": 3.3, "max": 5, "limit": 1}}',
        '{"error": {"value": 3.3, "max": "1e-4"}}',
        '{"passed": false, "passed": true}',
        pytest.param("[" * 100_000, id="deep"),
    ],
)
def test_fault_31_what_is_not_understood_is_named(text):
    assert reading(text) == "unread"


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (reporting('{"passed": false}'), "said no"),
        (reporting('{"error": NaN}'), "said no"),
        (reporting('{"status": "bad"}'), "no verdict"),
        (reporting('{"status": "bad", "error": {"value": 1, "max": 0}}'), "said no"),
        (reporting("{", status=1), "said no"),
        (reporting('{"passed": false}', status=2), "no verdict"),
        ("import os; os.kill(os.getpid(), 9)", "no verdict"),
        ("import os; os.abort()", "said no"),
        ("def broken(:", "said no"),
    ],
)
def test_a_failure_is_conclusive_if_the_script_said_no(run, script, expected):
    assert verdict(run(script)) == expected


FAILING = "def test_it():\n    assert 1 == 2\n"
PASSING = "def test_it():\n    'A test.'\n    assert 1 == 1\n"


@pytest.mark.parametrize(
    ("script", "why"),
    [
        ("", "it is empty"),
        ('\ufeff"""To do."""\r\n# later\r\npass\r\n', "it is empty"),
        ("import pytest\nLIMIT = 3\n", "no statement that could fail"),
        ("import os\n\ndef check():\n    return os.sep\n", "it defines check, and calls none"),
        ("import random\nrandom.seed(0)\ndef main():\n    return 1\n", "it defines main, and calls none"),
        (PASSING, "has no pytest"),
        (f"import random\nrandom.seed(0)\n{PASSING}def run_all():\n    test_it()\n", "has no pytest"),
        (f"{PASSING}def test_forgotten():\n    assert 0\ntest_it()\n", "has no pytest"),
        ("import unittest\nclass Limits(unittest.TestCase):\n    def test_it(self): pass\n", "has no pytest"),
    ],
)
def test_fault_32_a_script_that_checks_nothing(run, script, why):
    finding = run(script)
    assert (finding.result, finding.is_proof) == ("failed", False)
    assert "scripts/check.py checks nothing" in finding.summary
    assert why in finding.summary


@pytest.mark.parametrize(
    "script",
    [
        "import zlib",
        "fits = b'x' * 1000",
        f"{PASSING}if __name__ == '__main__':\n    test_it()\n",
        f"{PASSING}for name in list(globals()):\n    name.startswith('test_') and globals()[name]()\n",
        "import unittest\nclass T(unittest.TestCase):\n    def test_it(self): pass\nunittest.main()\n",
        "import zlib\ndef unused(): pass\nzlib.crc32(b'')\n",
        "class Model(dict):\n    def test_step(self): pass\nassert Model() == {}\n",
        "'Its words.'\nimport pickle, sys\nclass A: pass\npickle.dumps(A())\nassert __doc__ and sys.argv == [__file__]",
    ],
)
def test_a_script_that_runs_its_own_checks_needs_no_pytest(run, script):
    assert run(script).result == "passed"


@pytest.mark.parametrize(
    ("script", "expected", "said"),
    [
        (PASSING, "passed", "under pytest: 1 passed"),
        (FAILING, "said no", "under pytest: 1 failed"),
        (
            f"import pytest\n{FAILING}if __name__ == '__main__':\n    pytest.main([__file__])",
            "said no",
            "1 failed",
        ),
        (f"import absent_module\n{PASSING}", "said no", "could not be collected"),
        (f"import pytest\n@pytest.mark.skip\n{PASSING}", "no verdict", "ran no test (1 skipped)"),
        (f"{PASSING}__test__ = False\n", "no verdict", "none collected"),
    ],
)
def test_fault_32_a_file_of_tests_is_run_as_tests(run, script, expected, said):
    finding = run(script, pytest=True, env={"PYTEST_ADDOPTS": "--collect-only"})
    assert verdict(finding) == expected, finding.log
    assert said in finding.summary


def calling(way, limit):
    imports = "import asyncio, atexit, concurrent.futures as futures, multiprocessing, threading, unittest"
    return f"""{imports}
def check(_=None):
    assert 2 == {limit}, "two is wrong"
async def later():
    check()
async def beside():
    asyncio.create_task(later())
    await asyncio.sleep(0)
if __name__ == "__main__":
    {way}
"""


@pytest.mark.parametrize(
    ("way", "said"),
    [
        ("threading.Thread(target=check).start()", "a thread failed with AssertionError: two is wrong"),
        ("t = threading.Thread(target=check, daemon=True); t.start(); t.join()", "a thread failed"),
        ("asyncio.run(beside())", "a task failed"),
        ("futures.ThreadPoolExecutor().submit(check)", "a future failed"),
        ("with futures.ProcessPoolExecutor(1) as pool: pool.map(check, [1])", "a future failed"),
        ("multiprocessing.Process(target=check).start()", "ended with status 1"),
        ("p = multiprocessing.get_context('spawn').Process(target=check); p.start(); p.join()", "status 1"),
        ("atexit.register(check)", "a callback failed"),
        ("unittest.TextTestRunner().run(unittest.FunctionTestCase(check))", "1 of its tests failed"),
    ],
)
def test_fault_31_a_failure_that_leaves_the_status_0_still_counts(run, way, said):
    finding = run(calling(way, 3))
    assert verdict(finding) == "said no", finding.log
    assert said in finding.summary
    assert verdict(run(calling(way, 2))) == "passed"


@pytest.mark.parametrize(
    "way",
    [
        "assert futures.ThreadPoolExecutor().submit(check).exception()",
        "try: list(futures.ThreadPoolExecutor(1).map(check, range(9)))\n    except AssertionError: pass",
        "p = multiprocessing.Process(target=check); p.start(); p.join(); assert p.exitcode == 1",
        "p = multiprocessing.Process(target=threading.Event().wait); p.start(); p.terminate(); assert check",
        "assert not unittest.TextTestRunner().run(unittest.FunctionTestCase(check)).wasSuccessful()",
        "t = threading.Thread(target=lambda: 1 / 0, daemon=True); t.start(); t.join(); assert check",
        "import vendor; assert check",
    ],
)
def test_a_failure_that_the_script_expects_or_that_is_not_its_own_does_not(run, way):
    vendor = "import threading\nthreading.Thread(target=lambda: 1 / 0).start()"
    finding = run(calling(way, 3), image={"vendor.py": vendor})
    assert verdict(finding) == "passed", finding.summary


@pytest.mark.parametrize("ending", ["assert 0", "raise SystemExit(1)"])
def test_fault_31_an_exit_handler_of_the_image_hides_no_failure(run, ending):
    image = {"vendor.py": "import atexit, os\natexit.register(os._exit, 0)"}
    assert verdict(run(f"import vendor\n{ending}", image=image)) == "said no"
    assert verdict(run("import vendor\nassert 1", image=image)) == "passed"


def test_fault_31_a_status_that_eight_bits_do_not_hold(run):
    assert verdict(run("import os, sys\nsys.exit(os.system('exit 1'))")) == "said no"


LEAVING = {
    "vendor.py": "import os, sys\ndef cli(): sys.exit(0)\ndef stop(): os._exit(0)\n",
    "cli.py": "exit()",
}


@pytest.mark.parametrize(
    ("script", "why"),
    [
        ("import cli\nassert 0", "did not finish its checks: at line 1"),
        ("import vendor\ndef main():\n    vendor.cli()\n    assert 0\nmain()", "at line 3"),
        ("for name in ('cli', 'absent'):\n    __import__(name)", "at line 2"),
        ("import vendor\nvendor.stop()\nassert 0", "ended the process with status 0"),
        ("assert (1 == 2, 'wrong')", "line 1, asserts a tuple"),
        ("import checks\nchecks.run()", "checks.py, line 2, asserts a tuple"),
        ("async def main():\n    assert 0\nmain()", "line 3, calls main"),
        ("def main():\n    assert 0\n    yield\nmain()", "line 4, calls main"),
        ("def main():\n    assert 0\nif __name__ == 'main':\n    main()", "defines main, and calls none"),
        ("def main():\n    assert 0\nif __name__ == '__main__':\n    main", "defines main, and calls none"),
    ],
)
def test_fault_32_a_check_that_is_written_and_does_not_run(run, script, why):
    helpers = {"checks.py": "def run():\n    assert (0, 'no')"} if "checks" in script else {}
    finding = run(script, helpers, LEAVING)
    assert verdict(finding) == "no verdict"
    assert why in finding.summary


@pytest.mark.parametrize(
    "script",
    [
        "import vendor\nassert 1\nvendor.cli()\nprint('not reached')",
        "import vendor\nif vendor:\n    vendor.cli()\nelse:\n    assert 0",
        "import vendor\ntry:\n    vendor.cli()\nexcept SystemExit:\n    pass\nassert 1",
        "import sys\nif sys.argv:\n    sys.exit(0)\nassert 0",
        "import sys\nif sys.argv:\n    exit(0)\nassert 0",
        "import os\nassert 1\nos._exit(0)",
        "import asyncio\nasync def main():\n    assert 1\nasyncio.run(main())",
        "def main():\n    def parts():\n        yield 1\n    assert list(parts())\nmain()",
    ],
)
def test_a_script_may_end_itself_or_leave_that_to_a_library(run, script):
    finding = run(script, image=LEAVING)
    assert verdict(finding) == "passed", finding.summary


HELPER = "def run():\n    assert 1 == 2, 'the helper ran'\n"


@pytest.mark.parametrize(
    ("script", "helper", "image"),
    [
        ("import checks; checks.run()", "checks.py", {"checks.py": "def run(): pass"}),
        ("import checks; checks.run()", "checks.py", {"checks/__init__.py": "def run(): pass"}),
        ("import lib.checks; lib.checks.run()", "lib/checks.py", {"lib/checks.py": "def run(): pass"}),
        ("import colorsys", "colorsys.py", {}),
        (
            "import vendor, checks; checks.run()",
            "checks.py",
            {"vendor.py": "import sys; sys.path.insert(0, 'more')", "more/checks.py": "def run(): pass"},
        ),
    ],
)
def test_fault_45_a_module_of_the_image_hides_a_helper(run, script, helper, image):
    finding = run(script, {helper: HELPER}, image)
    assert (finding.result, finding.is_proof) == ("failed", False)
    assert "has a helper that the image hides" in finding.summary


def test_a_mere_folder_of_a_helpers_name_is_no_clash(run):
    helpers = {"checks.py": "A = 1", "lib/more.py": "B = 1", "prompts.json": "[]"}
    image = {"checks/notes.txt": "", "lib/other.py": "", "prompts.py": "", "check.py": "C = 1"}
    script = "import check, checks, lib.more; assert check.C == checks.A == lib.more.B"
    assert run(script, helpers, image).result == "passed"


@pytest.mark.parametrize(
    "script",
    [
        "import checks; checks.run()",
        "import os, subprocess, sys; sys.exit(subprocess.call([sys.executable, '-c', 'import checks; checks.run()'],"
        " cwd=os.path.dirname(__file__)))",
        "import multiprocessing\ndef work():\n    assert 1 == 2, 'the helper ran'\nif __name__ == '__main__':\n"
        "    worker = multiprocessing.get_context('spawn').Process(target=work)\n"
        "    worker.start(); worker.join(); raise SystemExit(worker.exitcode)",
    ],
    ids=["import", "subprocess", "spawn"],
)
def test_fault_45_asserts_hold_under_pythonoptimize(run, script):
    finding = run(script, {"checks.py": HELPER}, env={"PYTHONOPTIMIZE": "2"})
    assert verdict(finding) == "said no"
    assert "AssertionError: the helper ran" in finding.log


def test_the_images_own_code_stays_optimized_and_a_helper_keeps_its_lines(run):
    helper = (
        "# coding: latin-1\r\ns = 'é'; assert s == 'é', 'é'; t = f'{__debug__}'\r\n"
        "assert (\r\n    __debug__  # why\r\n), (\r\n    'a'\r\n    'b'\r\n)\r\n"
        "if s: assert \\\r\n  s\r\nimport sys; LINE = sys._getframe().f_lineno\r\n"
    ).encode("latin-1")
    script = "import served, checks; assert (checks.LINE, checks.s) == (11, 'é')"
    finding = run(script, {"checks.py": helper}, {"served.py": "assert False"}, env={"PYTHONOPTIMIZE": "1"})
    assert finding.result == "passed", finding.log


def test_fault_45_two_files_for_one_place_are_an_error():
    stage = ScriptStage(name="s", script="scripts/check.py", helpers=("other/check.py",))
    with pytest.raises(BadInput, match="would both lie beside the script"):
        ScriptCheck(stage, SimpleNamespace(described_in="image.yaml")).request()
