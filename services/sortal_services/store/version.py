import fcntl
import hashlib
import weakref
from pathlib import Path

import numpy as np

from sortal_model.arrays import Floats
from sortal_model.version.manifest import MANIFEST_FILE, verify


class Version:
    """A version whose files are on this machine and match their checksums."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder = name, folder
        self.manifest = verify(folder)
        # [labels] its store may set others, also while it serves.
        self.review_below: Floats = np.full(len(self.manifest.labels), self.manifest.review_below)

    @property
    def digest(self) -> str:
        """It tells this from another of the same name, as in a store that was emptied and filled again."""
        return hashlib.sha256((self.folder / MANIFEST_FILE).read_bytes()).hexdigest()[:16]

    def hold(self) -> None:
        """Keep a local copy from being cleared away while this object lives."""
        file = (self.folder / MANIFEST_FILE).open("rb")
        weakref.finalize(self, file.close)
        fcntl.flock(file, fcntl.LOCK_SH)


def is_held(folder: Path) -> bool:
    try:
        with (folder / MANIFEST_FILE).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except FileNotFoundError:
        pass
    except BlockingIOError:
        return True
    return False


def number_of(name: str) -> int:
    return int(name[1:])
