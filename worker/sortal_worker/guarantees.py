"""At least once and exactly once: how outcomes are written, and offsets committed.

aiokafka's offset commits in a transaction carry no generation, so the group cannot fence a worker that has lost its
partitions. Each input partition therefore has a transactional id of its own, and whoever reads it fences first and
then reads the commit. That holds even for a worker that only believes the partition to be its own.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Mapping, Sequence
from typing import Any

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError, ProducerFenced

from sortal_model.errors import cause_of
from sortal_services.kafka.writer import TRANSACTION_SECONDS, TransactionalWriter, WriteFailure, Writer
from sortal_services.settings import Settings
from sortal_worker.delivery import Part, write
from sortal_worker.ledger import Ledger, State
from sortal_worker.partitions import Partitions
from sortal_worker.status import Status

_SECONDS_BETWEEN_TRANSACTIONS = 0.08
# Longer than a heartbeat, so that a worker which was fenced learns why before it fences in return.
_SECONDS_AFTER_AN_ABORT = 1.5
_SECONDS_TO_WAIT_FOR_A_TURN = 5

type CommitInGroup = Callable[[Mapping[TopicPartition, int]], Awaitable[None]]


class AtLeastOnce:
    def __init__(self, settings: Settings, ledger: Ledger, status: Status) -> None:
        self._writer, self._ledger, self._status = Writer(settings), ledger, status

    async def begin(self, assigned: Collection[TopicPartition], partitions: Partitions) -> None:
        """Before the commits of an assignment are read."""

    async def pace(self) -> None:
        """Returns when the next write is due."""

    async def write(self, parts: Sequence[Part]) -> None:
        """Delivers those that are not given up, or raises `WriteFailure`."""
        await write(parts := [each for each in parts if each.slice.state is State.TAKEN], self._writer)
        for each in parts:
            self._ledger.deliver(each.slice)

    async def commit(self, in_group: CommitInGroup) -> None:
        """Whatever the ledger has that is not committed."""
        await in_group(offsets := self._ledger.uncommitted())
        self._ledger.mark_committed(offsets)

    async def give_up(self) -> None:
        """All that is not committed is left to be read again."""
        self._ledger.reset()

    async def close(self) -> None:
        await self._writer.close()


class ExactlyOnce(AtLeastOnce):
    """Each write is a transaction for each input partition. If one fails, all go back to their commits."""

    def __init__(self, settings: Settings, ledger: Ledger, status: Status) -> None:
        super().__init__(settings, ledger, status)
        self._writers: dict[TopicPartition, TransactionalWriter] = {}
        self._partitions: Partitions | None = None
        self._at_work: list[asyncio.Task[None]] = []
        self._turn = asyncio.Lock()
        self._write_at = self._begin_at = 0.0

    async def begin(self, assigned: Collection[TopicPartition], partitions: Partitions) -> None:
        await asyncio.sleep(self._begin_at - time.monotonic())
        await self.give_up()
        async with self._turn:
            self._partitions = partitions
            self._writers = {each: TransactionalWriter(self._writer, each) for each in assigned}
            await self._all_or_abort(each.fence() for each in self._writers.values())

    async def pace(self) -> None:
        # A transaction takes five requests however little it holds, and the next must wait for its markers.
        await asyncio.sleep(self._write_at - time.monotonic())
        self._write_at = time.monotonic() + _SECONDS_BETWEEN_TRANSACTIONS

    async def write(self, parts: Sequence[Part]) -> None:
        async with self._turn:
            by_partition = defaultdict[TopicPartition, list[Part]](list)
            for each in parts:
                if each.slice.state is State.TAKEN:
                    by_partition[each.slice.partition].append(each)
            await self._all_or_abort(
                self._transact(each, own[-1].slice.end, own) for each, own in by_partition.items()
            )
            if by_partition:
                self._status.clear("transaction")

    async def commit(self, in_group: CommitInGroup) -> None:
        """Only markers and aborted records can be left, since every write commits."""
        await asyncio.wait_for(self._turn.acquire(), _SECONDS_TO_WAIT_FOR_A_TURN)
        try:
            await self._all_or_abort(self._transact(*each) for each in self._ledger.uncommitted().items())
        finally:
            self._turn.release()

    async def give_up(self) -> None:
        self._ledger.reset()
        if self._partitions:
            self._partitions.begin_again()
        for task in self._at_work:
            task.cancel()
        writers, self._writers = self._writers, {}
        await asyncio.gather(*(each.close() for each in writers.values()))

    async def close(self) -> None:
        await self.give_up()

    async def _transact(self, partition: TopicPartition, end: int, parts: Sequence[Part] = ()) -> None:
        assert self._partitions
        writer, slices = self._writers[partition], [each.slice for each in parts]
        if slices and not self._ledger.comes_next(slices):
            raise WriteFailure("some records went missing between the fetch and the write")
        await write(parts, writer)
        await writer.commit(self._partitions.position(partition, end))
        for each in slices:
            self._ledger.deliver(each)
        self._ledger.mark_committed({partition: end})

    async def _all_or_abort(self, work: Iterable[Coroutine[Any, Any, None]]) -> None:
        """The next fencing is what aborts, for after most failures a producer can no longer do so itself."""
        self._at_work = tasks = list(map(asyncio.create_task, work))
        if not tasks:
            return
        # A transaction that is left halfway holds up readers, so the others go on to their ends.
        done, late = await asyncio.wait(tasks, timeout=TRANSACTION_SECONDS)
        errors = [error for task in done if not task.cancelled() and (error := task.exception())]
        if not (errors or late or any(task.cancelled() for task in done)):
            return
        cause = _in_words(errors[0]) if errors else "the brokers did not finish a transaction in time"
        if self._writers:  # or else it was given up meanwhile
            self._status.report("transaction", cause)
            self._begin_at = time.monotonic() + _SECONDS_AFTER_AN_ABORT
        await self.give_up()
        raise WriteFailure(cause)


def _in_words(error: BaseException) -> str:
    if isinstance(error, ProducerFenced) or isinstance(error.__cause__, ProducerFenced):
        return "the transaction was fenced: another worker has the partition, or it took too long"
    if isinstance(error, KafkaError):
        return f"a transaction failed: {error.__cause__ or error}; `sortal doctor` checks the rights"
    return cause_of(error)
