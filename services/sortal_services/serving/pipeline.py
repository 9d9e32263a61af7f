"""The serving core. It batches what is submitted, pins each batch to one version, and swaps versions."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial

from sortal_model.runtime.batches import in_batches
from sortal_services.messages.types import Outcome
from sortal_services.serving.batching import Answer, Batcher
from sortal_services.serving.codec import Items
from sortal_services.serving.engine_pool import EnginePool
from sortal_services.settings import Settings
from sortal_services.store.version import Version


def available_cores() -> int:
    """Respects CPU affinity and a container's quota."""
    from joblib import cpu_count

    return cpu_count()


class Pipeline:
    def __init__(
        self,
        version: Version,
        settings: Settings,
        processes: int = 0,
        wait_seconds: float = 0,
        when_idle: bool = False,
    ) -> None:
        """With no `processes`, the model runs on a thread. A request may wait `wait_seconds` to fill its batch.

        With `when_idle`, the processes get only the time that no other wants.
        """
        self._pool_for = partial(EnginePool, settings=settings, processes=processes, when_idle=when_idle)
        self.capacity = (
            2 * max(1, processes) + 1
        )  # batches: each engine's at work and waiting, and one on its way out
        self._batcher = Batcher(max(1, processes), wait_seconds)
        self._changing, self._is_closed = threading.Lock(), False
        self._pool = self._pool_for(version)
        self._pool.serve(self._batcher)

    @property
    def version(self) -> Version:
        return self._pool.version

    @property
    def batch_words(self) -> int:
        return self._pool.batch_words

    def submit(self, items: Items) -> Future[Answer]:
        """It never blocks; a caller with more to send awaits `room`. The future fails only if every text would."""
        return self._batcher.put(items, self.batch_words)

    async def room(self) -> None:
        """Returns once less than a batch for each engine is waiting, which bounds the memory."""
        while waiting := self._batcher.room():
            await asyncio.wrap_future(waiting)

    def by_batch[Item](
        self, items: Iterable[Item], text_of: Callable[[Item], str]
    ) -> Iterator[tuple[list[Item], Answer]]:
        """In order, reading only a few batches ahead."""
        flying: deque[tuple[list[Item], Future[Answer]]] = deque()
        for batch in in_batches(items, self.batch_words, lambda item: len(text_of(item))):
            flying.append((batch, self.submit(list(map(text_of, batch)))))
            while flying and (len(flying) >= self.capacity or flying[0][1].done()):
                oldest, future = flying.popleft()
                yield oldest, future.result()
        for batch, future in flying:
            yield batch, future.result()

    def stream[Item](
        self, items: Iterable[Item], text_of: Callable[[Item], str]
    ) -> Iterator[tuple[Item, Outcome]]:
        for batch, answer in self.by_batch(items, text_of):
            yield from zip(batch, answer.outcomes(), strict=True)

    def swap(self, version: Version) -> None:
        """Load `version` on fresh engines while the old ones serve, then switch between two batches.

        If it does not load and answer, this raises and nothing changes. Fresh processes also mean
        that no swap leaves anything behind in memory.
        """
        retiring = pool = self._pool_for(version)
        with self._changing:
            if not self._is_closed:
                retiring, self._pool = self._pool, pool
                pool.serve(self._batcher)
        threading.Thread(target=retiring.finish, name="retiring", daemon=True).start()

    def close(self) -> None:
        with self._changing:
            self._is_closed = True
            self._batcher.hand_to(None)
        self._pool.close()
