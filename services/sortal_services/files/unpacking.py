"""Decompression, and the limit on its ratio. Text packs to about a quarter, and a bomb to a thousandth."""

import io
import re
from importlib import import_module
from typing import Any

from sortal_model.errors import SortalError

_ALWAYS_ALLOWED = 128 << 20
_LARGEST_RATIO = 100
COMPRESSION_SUFFIXES = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd", ".lz4")
_MODULES_BY_SIGNATURE = {
    rb"\x1f\x8b": "gzip",
    rb"BZh\d(1AY&SY|\x17rE8P)": "bz2",
    rb"\xfd7zXZ\0": "lzma",
    rb"\x28\xb5\x2f\xfd": "compression.zstd",
    rb"\x04\x22\x4d\x18": "lz4.frame",
}


def allowed_size(packed: int) -> int:
    return max(_ALWAYS_ALLOWED, _LARGEST_RATIO * packed)


def check_swelling(name: str, packed: int, unpacked: int) -> None:
    if unpacked > allowed_size(packed):
        raise SortalError(
            f"{name} unpacks to over {_ALWAYS_ALLOWED >> 20} MiB and over {_LARGEST_RATIO} times its size, "
            "which is the limit; if it is sound, give it as plain CSV or JSON Lines"
        )


def decompress(packed: io.BufferedReader[Any], name: str, buffer_size: int) -> io.BufferedReader[Any]:
    """Return the decompressed stream, or `packed` itself if it is not compressed.

    A file is checked to its end first, so that none of a bomb's rows is processed. A pipe is checked as it is read.
    """
    start = packed.peek(10)
    module = next(
        (module for pattern, module in _MODULES_BY_SIGNATURE.items() if re.match(pattern, start)), None
    )
    if module is None:
        return packed
    stream = io.BufferedReader(_Unpacked(_Counted(packed), module, name), buffer_size)
    if packed.seekable():
        while stream.read(1 << 20):
            pass
        stream.seek(0)
    return stream


class _Counted(io.RawIOBase):
    def __init__(self, stream: io.BufferedIOBase) -> None:
        self._stream, self.count = stream, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._stream.seekable()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.count = self._stream.seek(offset, whence)
        return self.count

    def readinto(self, buffer: Any) -> int:
        self.count += (size := self._stream.readinto1(buffer))
        return size


class _Unpacked(_Counted):
    def __init__(self, packed: _Counted, module: str, name: str) -> None:
        super().__init__(import_module(module).open(io.BufferedReader(packed)))
        self._packed, self._name = packed, name

    def seekable(self) -> bool:
        return self._packed.seekable()

    def readinto(self, buffer: Any) -> int:
        try:
            size = super().readinto(buffer)
        except Exception as error:  # each codec raises its own
            raise SortalError(f"cannot read {self._name}: {error}") from None
        check_swelling(self._name, self._packed.count, self.count)
        return size
