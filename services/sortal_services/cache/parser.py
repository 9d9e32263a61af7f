"""A parser that remembers another's work in Redis."""

import hashlib
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from sortal_model.parsing.chain import ChainParser
from sortal_model.parsing.parses import Parser, Parses
from sortal_model.runtime.counters import Counters, new_counters
from sortal_model.text.words import Words
from sortal_services.cache.packing import pack, unpack
from sortal_services.settings import Settings

if TYPE_CHECKING:
    from sortal_services.cache.connection import CacheConnection

_KEY_PREFIX = b"sortal:parse:1:"
_ONE_SAMPLED_IN = 32
_SAMPLES_REMEMBERED = 40
_HITS_THAT_PAY = 0.2  # a miss costs about a quarter of what a hit saves of a built-in parse


class CachedParser:
    """While too few texts repeat to pay, one that is `sparing` looks up only a sample, which shows when they do.

    The sample goes by a text's hash, so a text is in it every time and for every worker.
    """

    def __init__(
        self, parser: Parser, connection: CacheConnection, counters: Counters, sparing: bool = False
    ) -> None:
        self.identity = parser.identity
        self.counters = counters  # cache_requests and cache_misses
        self._parser, self._connection, self._sparing = parser, connection, sparing
        self._hit_share = 1.0  # of the latest texts in the sample

    def tokenize(self, texts: Sequence[str]) -> Words:
        return self._parser.tokenize(texts)

    def attach(self, words: Words) -> Parses:
        return self._parser.attach(words)

    def parse(self, texts: Sequence[str]) -> Parses:
        encoded = [text.encode("utf-8", "surrogatepass") for text in texts]
        is_sampled = np.fromiter(map(zlib.crc32, encoded), int, len(texts)) % _ONE_SAMPLED_IN == 0
        asked = np.flatnonzero(is_sampled | (not self._sparing or self._hit_share >= _HITS_THAT_PAY))
        keys = [self._key(encoded[index]) for index in asked.tolist()]
        values = self._connection.get(keys) if keys else []
        cached, is_hit = None, np.zeros(len(texts), bool)
        if any(values):
            cached, is_hit[asked] = unpack(values, keys, [texts[index] for index in asked.tolist()])
        for hit in is_hit[is_sampled].tolist():
            self._hit_share += (hit - self._hit_share) / _SAMPLES_REMEMBERED
        hits, misses, is_new = np.flatnonzero(is_hit), np.flatnonzero(~is_hit), ~is_hit[asked]
        self.counters["cache_requests"] += len(keys)
        self.counters["cache_misses"] += len(keys) - len(hits)
        if cached and not len(misses):
            return cached
        fresh = self._parser.parse([texts[index] for index in misses.tolist()])
        if new_keys := list(compress(keys, is_new)):
            new = fresh if len(new_keys) == len(misses) else fresh.take(misses.searchsorted(asked[is_new]))
            self._connection.put(dict(zip(new_keys, pack(new, new_keys), strict=True)))
        if not cached:
            return fresh
        return Parses.join([cached.take(np.flatnonzero(~is_new)), fresh]).take(
            np.argsort(np.append(hits, misses))
        )

    def _key(self, encoded: bytes) -> bytes:
        digest = hashlib.sha256(f"{self.identity}\0".encode() + encoded)
        return _KEY_PREFIX + digest.hexdigest()[:32].encode()


@contextmanager
def with_cache(
    parser: Parser,
    settings: Settings,
    counters: Counters | None = None,
    sparing: bool = False,
    patient: bool = False,
) -> Iterator[Parser]:
    """The parser itself if the settings name no Redis, or if it is quicker than Redis.

    Work on whole files is `patient`: no result waits for its batches, so a busy moment is no outage.
    """
    if settings.redis is None or isinstance(parser, ChainParser):
        yield parser
        return
    from sortal_services.cache.connection import CacheConnection  # redis takes 0.1 s to import

    with closing(CacheConnection(settings, patient)) as connection:
        yield CachedParser(parser, connection, new_counters() if counters is None else counters, sparing)
