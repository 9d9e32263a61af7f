"""A file or standard input as lines of text, whatever its encoding, compressed or not."""

import io
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import chardet
from chardet import EncodingEra

from sortal_model.errors import SortalError
from sortal_services.files.unpacking import COMPRESSION_SUFFIXES, decompress
from sortal_services.messages.types import LARGEST_RECORD

STANDARD_INPUT = Path("-")
_SAMPLE_BYTES = 1 << 16
_ENCODINGS_IN_USE = EncodingEra.MODERN_WEB | EncodingEra.LEGACY_MAC


def describe(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


def content_suffix(path: Path) -> str:
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in COMPRESSION_SUFFIXES else suffix


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Lines keep their endings."""
    with open_input(path) as stream:
        yield from whole_lines(decode_pieces(stream, describe(path), encoding), describe(path))


def whole_lines(pieces: Iterable[str], name: str) -> Iterator[str]:
    for number, line in enumerate(pieces, 1):
        if len(line) > LARGEST_RECORD:
            raise SortalError(f"{name}, line {number}: a line may have {LARGEST_RECORD:,} characters")
        yield line


@contextmanager
def open_input(path: Path) -> Iterator[io.BufferedReader[Any]]:
    """Open a file or standard input as decompressed bytes."""
    name, is_piped = describe(path), path == STANDARD_INPUT
    try:
        with io.FileIO(sys.stdin.fileno() if is_piped else path, closefd=not is_piped) as file:
            yield decompress(io.BufferedReader(file, _SAMPLE_BYTES), name, _SAMPLE_BYTES)
    except OSError as error:
        raise SortalError(f"cannot read {name}: {error.strerror or error}") from None


@contextmanager
def open_as_regular_file(path: Path, stream: io.BufferedReader[Any]) -> Iterator[Path]:
    """Yield a file with the bytes of `stream`: `path` itself, or a temporary copy if it is compressed or a pipe."""
    if isinstance(stream.raw, io.FileIO) and path != STANDARD_INPUT and path.is_file():
        yield path
        return
    with tempfile.NamedTemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        copy.flush()
        yield Path(copy.name)


def decode_pieces(stream: io.BufferedReader[Any], name: str, encoding: str | None) -> Iterator[str]:
    """Yield lines, but one that is past the limit comes in pieces."""
    if encoding is None:
        sample = _telling_sample(stream) if stream.seekable() else stream.peek(_SAMPLE_BYTES)
        encoding = _encoding_of(sample, name)
    try:
        text = io.TextIOWrapper(stream, encoding, newline="")
        for piece in iter(partial(text.readline, LARGEST_RECORD + 2), ""):
            yield piece.removeprefix("\ufeff")
    except UnicodeError:
        raise SortalError(f"{name} is not all {encoding}; save it as UTF-8, or set --encoding") from None
    except LookupError as error:
        raise SortalError(f"cannot read {name}: {error}") from None


def _telling_sample(stream: io.BufferedIOBase) -> bytes:
    """Plain ASCII says nothing of an encoding, so the sample starts where something else does."""
    start = stream.tell()
    blocks = iter(partial(stream.read, 512), b"")
    first = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
    sample = first + stream.read(_SAMPLE_BYTES)
    stream.seek(start)
    return sample


def _encoding_of(sample: bytes, name: str) -> str:
    encoding = chardet.detect(sample, encoding_era=_ENCODINGS_IN_USE)["encoding"]
    if encoding is None:
        raise SortalError(
            f"{name} is not text, nor an xlsx, Parquet or Avro file; save it as one of those or as CSV"
        )
    return "utf-8" if encoding == "ascii" else encoding
