"""The metadata of a worker's offset commits: the topic's id, and which version the group serves."""

import re
from typing import NamedTuple

CHAMPION = "champion"  # the version of a group that follows the champion
_METADATA = re.compile(r"(?:version=([^;]+);)?(.*)", re.DOTALL)


class CommitMetadata(NamedTuple):
    version: str | None  # CHAMPION or NAME@DIGEST; None if another tool or an earlier release committed
    topic_id: str

    @staticmethod
    def decode(metadata: str) -> CommitMetadata:
        match = _METADATA.fullmatch(metadata)
        assert match
        return CommitMetadata(match[1], match[2])

    def encode(self) -> str:
        return f"version={self.version};{self.topic_id}"
