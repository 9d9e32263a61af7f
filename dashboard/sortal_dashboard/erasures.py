"""The erased texts. Kafka may still hold them, but no response or correction may contain one."""

import asyncio
from collections.abc import Callable, Container, Set
from typing import Protocol


class ErasedTexts(Container[str], Protocol):
    @property
    def keys(self) -> Set[int]:
        """As `text_key` computes them."""


class Erasures:
    """A text is checked when it is read from Kafka. A cached text is checked by its key when it is served."""

    def __init__(self, load_erased_texts: Callable[[], ErasedTexts]) -> None:
        self._load_erased_texts = load_erased_texts
        self._erased_texts: ErasedTexts | None = None
        self._refresh_lock = asyncio.Lock()  # so that an older snapshot never replaces a newer one

    @property
    def keys(self) -> Set[int]:
        return self._erased_texts.keys if self._erased_texts else frozenset()

    async def refresh(self) -> ErasedTexts:
        async with self._refresh_lock:
            self._erased_texts = await asyncio.to_thread(self._load_erased_texts)
            return self._erased_texts

    async def get_texts(self) -> ErasedTexts:
        """Return the latest snapshot. Raise if there is none and the store cannot be read."""
        return await self.refresh() if self._erased_texts is None else self._erased_texts
