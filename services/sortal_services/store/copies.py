"""Copies of versions on this machine, so that serving outlasts the store."""

import hashlib
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from sortal_model.version.manifest import MANIFEST_FILE, DamagedVersion, decode_manifest, refuse_links_out_of
from sortal_services.store.storage import Storage
from sortal_services.store.version import Version, is_held

_LAST_GOOD = "last-good"


class Copies:
    """Processes on one machine share them. A copy stays while it is in use or is the last that served."""

    def __init__(self, storage: Storage, home: Path | None) -> None:
        self._storage = storage
        self._folder = (home or _default_home()) / hashlib.sha256(storage.address.encode()).hexdigest()[:16]

    def fetch(self, name: str, manifest_data: bytes) -> Version:
        # Named by content too: a store that was emptied and filled again has another v1.
        copy = self._folder / f"{name}-{hashlib.sha256(manifest_data).hexdigest()[:16]}"
        with self._turn():
            self._clear_unused(but=copy)
            with suppress(DamagedVersion):
                return _held(name, copy)
            if original := self._storage.local_folder(f"versions/{name}"):
                refuse_links_out_of(original)
            shutil.rmtree(copy, ignore_errors=True)
            copy.mkdir()
            for file in decode_manifest(manifest_data).checksums:
                if (data := self._storage.read(f"versions/{name}/{file}")) is not None:
                    (copy / file).parent.mkdir(parents=True, exist_ok=True)
                    (copy / file).write_bytes(data)
            (copy / MANIFEST_FILE).write_bytes(manifest_data)
            return _held(name, copy)

    def mark_good(self, version: Version) -> None:
        with self._turn():
            (self._folder / _LAST_GOOD).write_text(version.folder.name)

    def last_good(self) -> Version | None:
        if (self._folder / _LAST_GOOD).exists():
            with self._turn(), suppress(DamagedVersion):
                copy = self._last_good_name()
                return _held(copy.partition("-")[0], self._folder / copy)
        return None

    def _last_good_name(self) -> str:
        return (self._folder / _LAST_GOOD).read_text() if (self._folder / _LAST_GOOD).exists() else ""

    def _clear_unused(self, but: Path) -> None:
        for copy in self._folder.glob("v*"):
            if copy != but and copy.name != self._last_good_name() and not is_held(copy):
                shutil.rmtree(copy, ignore_errors=True)

    def _turn(self) -> FileLock:
        self._folder.mkdir(parents=True, exist_ok=True)
        return FileLock(self._folder / ".turn")


def _held(name: str, folder: Path) -> Version:
    version = Version(name, folder)
    version.hold()
    return version


def _default_home() -> Path:
    with suppress(OSError):
        if os.access(home := user_cache_path("sortal", ensure_exists=True), os.W_OK):
            return home / "copies"
    # A container's user often has no home to write to.
    return Path(tempfile.mkdtemp(prefix="sortal-copies-"))
