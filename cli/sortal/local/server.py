"""A server process on a loopback port."""

import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from sortal_model.errors import SortalError
from sortal_services.processes import Child

LOOPBACK = "127.0.0.1"
_SECONDS_TO_START = 90
_SECONDS_TO_STOP = 15


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


def find_program(name: str, debian_package: str, brew_package: str) -> str:
    """Where `make setup` put it, or else on the PATH."""
    found = shutil.which(name, path=Path(sys.prefix) / "servers" / "bin") or shutil.which(name)
    if found is None:
        command = (
            f"brew install {brew_package}"
            if sys.platform == "darwin"
            else f"sudo apt-get install {debian_package}"
        )
        raise SortalError(f"{name} is not installed; run `{command}`")
    return found


class Server:
    name: str
    port_flag: str

    def __init__(self, folder: Path, port: int) -> None:
        self.folder, self.port = folder, port
        self.address = f"{LOOPBACK}:{port}"
        self.child: Child | None = None

    def command(self) -> Sequence[str]:
        """Prepares the folder too."""
        raise NotImplementedError

    def start(self) -> None:
        try:
            socket.create_server((LOOPBACK, self.port)).close()
        except OSError as error:
            raise SortalError(
                f"{self.name} cannot use {self.address}: {error.strerror}; set {self.port_flag}"
            ) from None
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / "server.log").open("ab") as log_file:
            self.child = Child(self.command(), cwd=self.folder, stdout=log_file, stderr=subprocess.STDOUT)
        deadline = time.monotonic() + _SECONDS_TO_START
        while not self._listening():
            self.check()
            if time.monotonic() > deadline:
                raise SortalError(
                    f"{self.name} did not start within {_SECONDS_TO_START} s: {self._last_words()}"
                )
            time.sleep(0.05)

    def check(self) -> None:
        if self.child and self.child.process.poll() is not None:
            raise SortalError(f"{self.name} stopped: {self._last_words()}")

    def stop(self) -> None:
        if self.child:
            self.child.stop(_SECONDS_TO_STOP)
            self.child = None

    def _listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, self.port)) == 0

    def _last_words(self) -> str:
        lines = (self.folder / "server.log").read_text(errors="replace").splitlines()
        return " / ".join([line for line in lines if line and not line[0].isspace()][-2:])
