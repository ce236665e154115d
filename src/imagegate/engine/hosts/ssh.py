"""An engine at an ssh:// address, reached through a socket on this machine.

The SDK's own way starts `ssh` anew for every request and cannot time one out, so a check that hung would
never end. This way connections are kept, and the user's ~/.ssh/config and agent apply as they do for `docker`.
"""

import atexit
import shutil
import socket
import subprocess
import tempfile
import threading
from pathlib import Path
from urllib.parse import urlsplit

from imagegate.host import process


class Tunnel:
    """A local socket that carries each connection to a remote engine through `ssh`."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self._argv = [
            process.require_program("ssh", "openssh-client"),
            *(["-l", parts.username] if parts.username else []),
            *(["-p", str(parts.port)] if parts.port else []),
            *("-T", "--", parts.hostname or "", "docker"),
            *([f"--host=unix://{parts.path}"] if parts.path.strip("/") else []),
            *("system", "dial-stdio"),
        ]
        # Only its owner can enter it, and the socket stands for that user's right to the engine.
        self._folder = Path(tempfile.mkdtemp(prefix="imagegate-ssh-"))
        atexit.register(shutil.rmtree, self._folder, ignore_errors=True)
        self.address = f"unix://{self._folder}/socket"
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(self._folder / "socket"))
        self._listener.listen()
        threading.Thread(target=self._serve, daemon=True).start()

    def complaints(self) -> list[str]:
        """Returns the last lines that `ssh` and the remote `docker` wrote to standard error."""
        log = self._folder / "log"
        return log.read_text(errors="replace").splitlines()[-5:] if log.exists() else []

    def _serve(self) -> None:
        while True:
            connection, _ = self._listener.accept()
            threading.Thread(target=self._carry, args=(connection,), daemon=True).start()

    def _carry(self, connection: socket.socket) -> None:
        """`ssh` ends by itself when its end of the connection closes, even if this process is killed."""
        with connection, (self._folder / "log").open("ab") as log:
            subprocess.run(
                self._argv, stdin=connection.fileno(), stdout=connection.fileno(), stderr=log, check=False
            )
