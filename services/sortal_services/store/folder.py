"""A model store's files in a local or mounted folder. Every change is whole or absent, even after a crash."""

import errno
import os
import shutil
import stat
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from sortal_services.store.storage import Conflict

_DRAFT = ".draft"


class FolderStorage:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.address = str(root)

    def check_reachable(self) -> None:
        self.root.stat()

    def check_writable(self) -> None:
        self.root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=self.root).close()

    def read(self, name: str) -> bytes | None:
        try:
            return (self.root / name).read_bytes()
        except FileNotFoundError:
            return None

    def names_in(self, folder: str) -> list[str]:
        return [path.name for path in (self.root / folder).glob("*")]

    def replace(self, name: str, data: bytes, expected: bytes | None) -> None:
        # Each file has its own turn, so that copying a version never holds up the lock or the pointer.
        with self._turn(name):
            if self.read(name) != expected:
                raise Conflict(name)
            write_whole(self.root / name, data, self.root / f"{_DRAFT}-{name}")

    def publish(self, source: Path, name: str) -> None:
        target = self.root / name
        target.parent.mkdir(parents=True, exist_ok=True)
        with self._scratch_folder() as draft:
            # File by file, for a temporary folder's private mode must not come along.
            for file in filter(Path.is_file, source.rglob("*")):
                copy = draft / file.relative_to(source)
                copy.parent.mkdir(parents=True, exist_ok=True)
                _flush(shutil.copyfile(file, copy))
            try:
                draft.rename(target)
            except OSError as error:
                if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                    raise Conflict(name) from None
                raise
            _flush(target.parent)

    def remove(self, name: str) -> None:
        with self._scratch_folder() as draft:
            (self.root / name).rename(draft)

    def local_folder(self, name: str) -> Path:
        return self.root / name

    @contextmanager
    def database(self, name: str) -> Iterator[Path]:
        """It holds texts, so only those who may write it may read it. SQLite has its own locks and journal."""
        path = self.root / name
        with suppress(OSError):  # as a rule, it is there already
            path.touch(0o600, exist_ok=False)
            path.chmod(0o660 if self.root.stat().st_mode & stat.S_IWGRP else 0o600)
        with suppress(OSError):  # it may be somebody else's, or the file system may have no modes
            mode = stat.S_IMODE(path.stat().st_mode)
            if only_reading := mode & 0o044 & ~(mode << 1):
                path.chmod(mode & ~only_reading)
        yield path

    def _turn(self, name: str) -> FileLock:
        return FileLock(self.root / f".turn-{name}", timeout=600)

    @contextmanager
    def _scratch_folder(self) -> Iterator[Path]:
        with self._turn("versions"):
            try:
                yield self.root / f"{_DRAFT}-folder-{uuid.uuid4().hex}"
            finally:
                # Those of a run that was killed go too.
                for draft in self.root.glob(f"{_DRAFT}-folder-*"):
                    shutil.rmtree(draft, ignore_errors=True)


def write_whole(path: Path, data: bytes, draft: Path) -> None:
    """By way of `draft`, which is in the same folder."""
    draft.write_bytes(data)
    _flush(draft)
    draft.replace(path)
    _flush(path.parent)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
