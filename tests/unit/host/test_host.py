"""Files are written whole or not at all, and only our own processes are stopped."""

import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from imagegate.errors import Unavailable
from imagegate.host import blobs, process, storage
from imagegate.host.daemon import Daemon, process_identity


def test_a_folder_is_replaced_only_by_a_finished_one(tmp_path):
    folder = tmp_path / "context"
    with storage.staged_directory(folder) as draft:
        (draft / "file").write_text("first")
    with pytest.raises(KeyboardInterrupt), storage.staged_directory(folder) as draft:
        (draft / "file").write_text("second")
        raise KeyboardInterrupt
    assert (folder / "file").read_text() == "first"
    assert list(tmp_path.iterdir()) == [folder]


def test_a_cached_file_that_was_damaged_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("IMAGEGATE_CACHE", str(tmp_path))
    blobs.of_stream(io.BytesIO(b"content"))
    (path,) = (tmp_path / "blobs").iterdir()
    assert blobs.cached(path.name) == b"content"
    path.write_bytes(b"conte")
    assert blobs.cached(path.name) is None


def test_a_time_out_ends_the_children_too():
    # The child holds the pipe open, so this returns only once it is gone as well.
    done = process.run(["sh", "-c", "sleep 600 & wait"], timeout=0.3)
    assert done.timed_out
    assert done.status != 0


def test_commands_at_once_start_one_daemon(tmp_path):
    daemon = Daemon("server", tmp_path)

    def ensure(_):
        with daemon.locked():
            if daemon.pid() is None:
                daemon.start(["sleep", "600"], lambda: True)
            return daemon.pid()

    with ThreadPoolExecutor(4) as pool:
        (pid,) = set(pool.map(ensure, range(4)))
    assert daemon.stop()
    assert process_identity(pid) is None
    assert not daemon.stop()


def test_a_process_that_took_the_daemons_id_is_left_alone(tmp_path):
    with subprocess.Popen(["sleep", "600"]) as stranger:
        try:
            (tmp_path / "process").write_text(f"{stranger.pid} an-earlier-boot/1")
            assert not Daemon("server", tmp_path).stop()
            assert stranger.poll() is None
        finally:
            stranger.kill()


def test_a_daemon_that_does_not_start_shows_its_log(tmp_path):
    with pytest.raises(Unavailable, match="did not start") as caught:
        Daemon("server", tmp_path).start([sys.executable, "-c", "exit('port in use')"], lambda: False)
    assert caught.value.details == ["port in use"]
