"""A model store's files in an S3 bucket. Conditional writes stand in for renames and file locks."""

import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import aiohttp
from botocore.exceptions import BotoCoreError, ClientError
from fsspec.asyn import sync
from s3fs import S3FileSystem

from sortal_model.errors import SortalError
from sortal_model.version.manifest import MANIFEST_FILE
from sortal_services.store.storage import Conflict

_CONFLICTS = ("PreconditionFailed", "ConditionalRequestConflict")
_BLOCK_BYTES = 1 << 20
_ATTEMPTS = 6
_SQLITE_HEADER_BYTES = 100


class S3Storage:
    """The endpoint and credentials come from the usual AWS_* variables and files."""

    def __init__(self, url: str) -> None:
        self.address = url.rstrip("/")
        self._bucket, _, prefix = self.address.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        self._files = S3FileSystem(
            use_listings_cache=False, skip_instance_cache=True, config_kwargs={"retries": {"max_attempts": 2}}
        )
        self._files.retries = 2
        # HTTP has an ETag in quotes, and Ceph and DigitalOcean Spaces match only what is inside them.
        self._quotes_tags = True
        self._copied_tags: dict[str, str | None] = {}
        self._one_at_a_time = threading.Lock()

    def check_reachable(self) -> None:
        with self._translating():
            self._files.call_s3("list_objects_v2", Bucket=self._bucket, Prefix=self._prefix, MaxKeys=1)

    def check_writable(self) -> None:
        """Some servers ignore the conditions, so that two runs could overwrite each other, and some never meet them."""
        name = f".probe-{uuid.uuid4().hex}"
        first = self._put_over(name, b"first", None)
        try:
            self._put_over(name, b"second", first)
            for stale in (None, first):
                with suppress(Conflict):
                    self._put_over(name, b"third", stale)
                    raise SortalError(
                        f"the server of {self.address} ignores conditional writes, which sortal needs"
                    )
        finally:
            with self._translating():
                self._files.rm_file(self._path(name))

    def read(self, name: str) -> bytes | None:
        with self._translating(), suppress(FileNotFoundError):
            return self._files.cat_file(self._path(name))
        return None

    def names_in(self, folder: str) -> list[str]:
        # From the files themselves, since some servers go on listing a folder that is empty.
        with self._translating():
            paths = self._files.find(self._path(folder))
        return sorted({path.removeprefix(f"{self._path(folder)}/").partition("/")[0] for path in paths})

    def replace(self, name: str, data: bytes, expected: bytes | None) -> None:
        with tempfile.TemporaryFile() as current:
            tag = self._download(name, current)
            current.seek(0)
            if (current.read() if tag else None) != expected:
                raise Conflict(name)
        try:
            self._put_over(name, data, tag)
        except Conflict:
            # A request whose answer was lost is sent again, and then conflicts with itself.
            if self.read(name) != data:
                raise

    def publish(self, source: Path, name: str) -> None:
        self._put_over(f"{name}/.claim", b"claimed", None)
        # A folder is not a version until it has its manifest, so that goes last.
        for file in sorted(
            filter(Path.is_file, source.rglob("*")), key=lambda file: file.name == MANIFEST_FILE
        ):
            with self._translating():
                self._files.put_file(str(file), self._path(f"{name}/{file.relative_to(source).as_posix()}"))

    def remove(self, name: str) -> None:
        with self._translating():
            for path in sorted(
                self._files.find(self._path(name)), key=lambda path: Path(path).name != MANIFEST_FILE
            ):
                self._files.rm_file(path)

    def local_folder(self, name: str) -> None:
        return None

    @contextmanager
    def database(self, name: str) -> Iterator[Path]:
        """A private copy is kept, and downloaded again only if somebody else has changed the file."""
        with self._one_at_a_time:
            path, tag = Path(self._scratch.name) / name, self._copied_tags.pop(name, None)
            if tag is None or tag != self._tag_of(name):
                with path.open("wb") as file:
                    tag = self._download(name, file)
            before = _get_revision(path)
            yield path
            self._copied_tags[name] = (
                tag if _get_revision(path) == before else self._put_over(name, path.read_bytes(), tag)
            )

    @cached_property
    def _scratch(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory()

    def _download(self, name: str, file: IO[bytes]) -> str | None:
        """Returns the ETag of exactly what was read, or None if there is no such file."""
        with self._translating(), suppress(FileNotFoundError):
            response = self._call("get_object", name)
            while block := sync(self._files.loop, response["Body"].read, _BLOCK_BYTES):
                file.write(block)
            return response["ETag"]
        return None

    def _put_over(self, name: str, data: bytes, tag: str | None) -> str:
        """Returns the new ETag. `Conflict` means that the file is really no longer the one with `tag`."""
        for attempt in range(_ATTEMPTS):
            time.sleep(0.1 * (attempt // 2))  # a rival's write may be under way, and may yet fail
            is_quoted = self._quotes_tags != bool(attempt % 2)
            condition = {"IfMatch": tag if is_quoted else tag.strip('"')} if tag else {"IfNoneMatch": "*"}
            with suppress(Conflict), self._translating():
                written = self._call("put_object", name, Body=data, **condition)["ETag"]
                self._quotes_tags = is_quoted if tag else self._quotes_tags
                return written
            if self._tag_of(name) != tag:
                raise Conflict(name)
        raise SortalError(f"the server of {self.address} refuses a conditional write whose condition holds")

    def _tag_of(self, name: str) -> str | None:
        with self._translating(), suppress(FileNotFoundError):
            return self._call("head_object", name)["ETag"]
        return None

    def _call(self, method: str, name: str, **arguments: object) -> Any:
        return self._files.call_s3(method, Bucket=self._bucket, Key=self._prefix + name, **arguments)

    def _path(self, name: str) -> str:
        return f"{self._bucket}/{self._prefix}{name}"

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except (OSError, BotoCoreError, ClientError, aiohttp.ClientError) as error:
            cause = error.__cause__ or error
            if isinstance(cause, ClientError) and cause.response["Error"].get("Code") in _CONFLICTS:
                raise Conflict from None
            raise OSError(f"{self.address}: {error}") from error


def _get_revision(path: Path) -> tuple[int, bytes]:
    """SQLite's header has a counter that each commit increments, so a large file need not be hashed."""
    with path.open("rb") as file:
        return path.stat().st_mtime_ns, file.read(_SQLITE_HEADER_BYTES)
