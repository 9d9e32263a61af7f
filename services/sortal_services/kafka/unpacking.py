"""Reads fetched batches of records in aiokafka's place, where it would stall a partition or exhaust memory.

- It unpacks a batch whole, and a megabyte on the broker can be gigabytes.
- It raises at a control batch that compaction has emptied, and at a header whose name is not UTF-8, on every fetch.
- It skips a record if a broker cuts a fetch short.
- It spends microseconds on each record, where these are passed on by the run.

The layout is that of kafka.apache.org/documentation/#recordbatch.
"""

import gzip
from collections.abc import Callable, Iterator, Sequence
from compression import zstd
from io import BytesIO
from itertools import batched, chain
from types import SimpleNamespace
from typing import IO, Any, NamedTuple

import lz4.frame
from aiokafka import TopicPartition
from aiokafka.codec import snappy_decode
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecordBatch, _DefaultRecordBatchPy, _DefaultRecordPy
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.record.util import decode_varint

from sortal_services.messages.types import LARGEST_KEY_AND_HEADERS, LARGEST_RECORD, Record, Unread

_LENGTH, _MAGIC, _ATTRIBUTES, _COUNT = slice(8, 12), 16, 22, slice(57, 61)  # in a batch's header
_CODEC_BITS = 0b111
_BYTES_AT_ONCE = LARGEST_KEY_AND_HEADERS  # so nothing smaller needs measuring
_LARGEST_KEPT = 2 * LARGEST_RECORD  # a value just past the limit is still kept in its dead letter
_LONGEST_RUN = 500  # records
_COMMIT_MARKER = SimpleNamespace(key=b"\0\0\0\1")
_CODECS: list[Callable[[bytes], Any]] = [
    BytesIO,
    lambda packed: gzip.open(BytesIO(packed)),  # noqa: SIM115
    lambda packed: BytesIO(snappy_decode(packed)),  # snappy cannot pack tighter than 22 to 1
    lambda packed: lz4.frame.open(BytesIO(packed)),
    lambda packed: zstd.open(BytesIO(packed)),
]


class _Run(NamedTuple):
    """Consecutive records, which aiokafka takes for one."""

    records: Sequence[Any]

    @property
    def offset(self) -> int:
        return self.records[-1].offset


class _PartitionRuns(PartitionRecords):
    def _consumer_record(self, place: TopicPartition, run: _Run) -> list[Record]:
        (topic, partition), wanted = place, self.next_fetch_offset
        return [
            Record(topic, partition, offset, each.timestamp, each.key, each.value, each.headers)
            for each in run.records
            if (offset := each.offset) >= wanted
        ]


def in_runs(fetched: PartitionRecords) -> Iterator[list[Record]]:
    """aiokafka still keeps the position and skips what is aborted. Other consumers in the process are not changed."""
    fetched.__class__, fetched._records.in_runs = _PartitionRuns, True
    return fetched


class FetchedBatches:
    """One partition's part of a fetch. It stands in for `MemoryRecords`."""

    def __init__(self, data: bytes) -> None:
        self._batches, self._unread = MemoryRecords(data), memoryview(data)
        self.has_next, self.packed_bytes = self._batches.has_next, len(data)
        self.in_runs = False

    def size_in_bytes(self) -> int:
        """Asked only if there is no whole batch. At 0, aiokafka fetches from the same offset again."""
        return 0

    def next_batch(self) -> Any:
        size = _LENGTH.stop + int.from_bytes(self._unread[_LENGTH])
        data, self._unread = self._unread[:size], self._unread[size:]
        return _Batch(self._batches.next_batch(), data, self.in_runs)


class _Batch:
    def __init__(self, batch: DefaultRecordBatch, data: memoryview, in_runs: bool) -> None:
        self._batch, self._data, self._in_runs = batch, data, in_runs

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def __next__(self) -> Any:
        """A control batch's marker. As in Java's client, one that is gone aborts nothing."""
        return next(self._batch, _COMMIT_MARKER)

    def __iter__(self) -> Iterator[Any]:
        return map(_Run, self._runs()) if self._in_runs else chain.from_iterable(self._runs())

    def _runs(self) -> Iterator[Sequence[Any]]:
        if self._data[_MAGIC] < 2:
            return ([each] for each in self._batch)
        packed, count = bytes(self._data[_COUNT.stop :]), int.from_bytes(self._data[_COUNT])
        if not count:
            return iter(())
        unpack = _CODECS[self._data[_ATTRIBUTES] & _CODEC_BITS]
        if len(whole := unpack(packed).read(_BYTES_AT_ONCE)) < _BYTES_AT_ONCE:
            return batched(self._decoded(whole, count), _LONGEST_RUN, strict=False)
        stream = unpack(packed)
        return (self._next_record(stream) for _ in range(count))

    def _decoded(self, records: bytes, count: int) -> list[Any]:
        header = bytearray(self._data[: _COUNT.stop])
        header[_ATTRIBUTES] &= ~_CODEC_BITS
        header[_COUNT] = count.to_bytes(4)
        plain = bytes(header) + records
        try:
            return list(DefaultRecordBatch(plain))
        except UnicodeDecodeError:
            slow = _DefaultRecordBatchPy(plain)
            slow._buffer = _LenientBytes(plain)
            return list(slow)

    def _next_record(self, stream: IO[bytes]) -> list[Any]:
        prefix = _read(stream, 1)
        while prefix[-1] & 0x80:
            prefix += _read(stream, 1)
        size, _ = decode_varint(bytearray(prefix), 0)
        if size <= _BYTES_AT_ONCE:
            return self._decoded(prefix + _read(stream, size), 1)
        start = bytearray(_read(stream, _BYTES_AT_ONCE))
        time_delta, place = decode_varint(start, 1)
        offset_delta, place = decode_varint(start, place)
        key_size, place = decode_varint(start, place)
        key, place = start[place : place + max(0, key_size)], place + max(0, key_size)
        value_size = decode_varint(start, place)[0] if place < len(start) - 5 else 0
        if size <= _LARGEST_KEPT and size - value_size <= LARGEST_KEY_AND_HEADERS:
            return self._decoded(prefix + start + _read(stream, size - len(start)), 1)
        for left in range(size - len(start), 0, -_BYTES_AT_ONCE):
            _read(stream, min(left, _BYTES_AT_ONCE))
        batch = self._batch
        time = batch.max_timestamp if batch.timestamp_type else batch.first_timestamp + time_delta
        own_key = bytes(key) if len(key) == key_size else None
        offset = batch.base_offset + offset_delta
        return [_DefaultRecordPy(offset, time, batch.timestamp_type, own_key, Unread(size), [])]


def _read(stream: IO[bytes], size: int) -> bytes:
    if len(data := stream.read(max(0, size))) != size:
        raise CorruptRecordException("a batch ends before its last record")
    return data


class _LenientBytes(bytearray):
    """Decodes with a replacement character, as Java's client does."""

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return _LenientBytes(found) if isinstance(index, slice) else found

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)
