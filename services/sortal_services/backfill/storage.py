"""A backfill's input and output locations, on the local file system or on S3."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fsspec import url_to_fs

from sortal_model.errors import SortalError
from sortal_services.store.folder import write_whole

DRAFT_PREFIX = ".draft-"


@dataclass(frozen=True)
class Place:
    """A file or a directory on an fsspec file system."""

    files: Any
    path: str

    @staticmethod
    def at(location: str) -> Place:
        if "://" in location and not location.startswith(("s3://", "file://")):
            raise SortalError("a backfill takes local paths and s3:// URLs")
        try:
            files, path = url_to_fs(location, use_listings_cache=False)
        except ImportError:
            raise SortalError("files on S3 need the s3 extra: install sortal as '.[s3]'") from None
        return Place(files, path.rstrip("/"))

    @property
    def is_local(self) -> bool:
        return "file" in self.files.protocol

    def list_names(self) -> list[str]:
        """Return the names in this directory, or none if it does not exist."""
        try:
            paths = self.files.ls(self.path, detail=False)
        except FileNotFoundError:
            return []
        return [name for path in paths if (name := path.removeprefix(self.path).strip("/"))]

    def read(self, name: str) -> bytes:
        return self.files.cat_file(f"{self.path}/{name}")

    def write(self, name: str, data: bytes) -> None:
        """Create or replace a file atomically, as S3 does by itself."""
        if not self.is_local:
            return self.files.pipe_file(f"{self.path}/{name}", data)
        Path(self.path).mkdir(parents=True, exist_ok=True)
        return write_whole(Path(self.path, name), data, Path(self.path, f"{DRAFT_PREFIX}{uuid.uuid4().hex}"))

    def delete(self, name: str) -> None:
        self.files.rm_file(f"{self.path}/{name}")


@contextmanager
def translate_s3_errors(*locations: Place) -> Iterator[None]:
    """Raise `SortalError` for the connection and credential errors that s3fs does not turn into `OSError`."""
    urls = [f"s3://{location.path}" for location in locations if not location.is_local]
    if not urls:
        yield
        return
    import aiohttp
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except (BotoCoreError, ClientError, aiohttp.ClientError) as error:
        raise SortalError(f"cannot access {' or '.join(urls)}: {error}") from None
