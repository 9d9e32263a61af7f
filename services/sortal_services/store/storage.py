"""What a model store needs of the place that holds its files."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Protocol

import msgspec

_ATTEMPTS = 10


class Conflict(Exception):
    """Somebody else wrote first."""


class Storage(Protocol):
    """Names use slashes. A place that cannot be reached raises OSError."""

    @property
    def address(self) -> str:
        """The same from any working folder."""

    def check_reachable(self) -> None: ...

    def check_writable(self) -> None: ...

    def read(self, name: str) -> bytes | None: ...

    def names_in(self, folder: str) -> list[str]: ...

    def replace(self, name: str, data: bytes, expected: bytes | None) -> None:
        """Write only if the file still holds `expected`; None means that it must not exist."""

    def publish(self, source: Path, name: str) -> None:
        """Copy in a version's folder, under a name that must be free."""

    def remove(self, name: str) -> None: ...

    def local_folder(self, name: str) -> Path | None:
        """Where the folder is, if it can be read in place."""

    def database(self, name: str) -> AbstractContextManager[Path]:
        """A path for SQLite. Leaving the block saves any change, or raises `Conflict`."""


def decoded[Shape](data: bytes | None, shape: type[Shape]) -> Shape | None:
    """Of a small file that only reports something, so that one which is damaged counts as missing."""
    try:
        return msgspec.json.decode(data or b"null", type=shape)
    except msgspec.DecodeError, UnicodeDecodeError:
        return None


def update(storage: Storage, name: str, change: Callable[[bytes | None], bytes | None]) -> None:
    """Of a small file that others change too. `change` returns None to leave it alone."""
    for _ in range(_ATTEMPTS):
        if (changed := change(seen := storage.read(name))) is None:
            return None
        with suppress(Conflict):
            return storage.replace(name, changed, seen)
    raise OSError(f"others keep changing {name}; try again")
