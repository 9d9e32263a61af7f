import signal
import time
import zlib

import pytest
import redis
from hypothesis import given
from hypothesis import strategies as st

from sortal_model.runtime.counters import new_counters
from sortal_services.cache.packing import pack, unpack
from sortal_services.cache.parser import with_cache
from sortal_services.settings import Settings
from support.commands import TEXTS, eventually
from support.trees import as_lists

NOT_BLANK = st.text(min_size=1).filter(str.strip) | st.sampled_from(["x" * 300, " " * 200 + "far"])


class Counting:
    def __init__(self, parser, identity="one"):
        self.parser, self.identity, self.parsed = parser, identity, []

    def parse(self, texts):
        self.parsed += texts
        return self.parser.parse(texts)


@given(st.lists(NOT_BLANK, min_size=1, max_size=4))
def test_packing_loses_nothing(parser, texts):
    parses, keys = parser.parse(texts), [b"%d" % n for n in range(len(texts))]
    unpacked, sound = unpack(pack(parses, keys), keys, texts)
    assert sound.all() and as_lists(unpacked) == as_lists(parses)


@given(st.sampled_from([b"\1", b"\4", b""]), st.binary(max_size=36) | st.just(bytes([1, 2, 129, 2, 2, 120])))
def test_a_forged_value_cannot_point_outside_its_text(parser, width, numbers):
    [good] = pack(parser.parse(["hi there"]), [b"k"])
    forged = zlib.crc32(width + numbers, zlib.crc32(b"k")).to_bytes(4, "little") + width + numbers
    parses, sound = unpack([forged, good], [b"k", b"k"], ["ab cd", "hi there"])
    count = parses.words.text_bounds[1]
    assert sound[1] and parses.words.forms()[count:] == ["hi", "there"]
    if sound[0]:
        assert set(parses.heads[:count]) <= set(range(count)) and parses.words.ends[count - 1] <= 5


def test_only_new_texts_are_parsed_and_one_read_serves_a_batch(parser, redis_server):
    client, counting = redis.Redis.from_url(redis_server.url), Counting(parser)
    settings = Settings(redis=redis_server.url, cache_ttl_seconds=100, cache_timeout_ms=2000)
    with with_cache(counting, settings) as cached:
        client.config_resetstat()
        cached.parse(TEXTS[:40:2])
        assert as_lists(cached.parse(TEXTS[:40])) == as_lists(parser.parse(TEXTS[:40]))
    assert counting.parsed == TEXTS[:40:2] + TEXTS[1:40:2]
    assert client.info("commandstats")["cmdstat_mget"]["calls"] == 2
    assert all(0 < client.ttl(key) <= 100 for key in client.scan_iter())
    assert sum(map(len, client.mget(client.keys()))) == 3 * len(parser.tokenize(TEXTS[:40])) + 5 * 40

    other = Counting(parser, identity="another")
    with with_cache(other, settings) as cached:
        cached.parse(TEXTS[:2])
    assert other.parsed == TEXTS[:2]


def test_a_full_redis_is_still_read(parser, redis_server):
    client, counting = redis.Redis.from_url(redis_server.url), Counting(parser)
    with with_cache(counting, Settings(redis=redis_server.url, cache_timeout_ms=2000)) as cached:
        cached.parse(TEXTS[:1])
        eventually(client.dbsize)
        client.config_set("maxmemory-policy", "noeviction")
        client.config_set("maxmemory", 1)
        for _ in range(2):
            assert as_lists(cached.parse(TEXTS[:2])) == as_lists(parser.parse(TEXTS[:2]))
    assert counting.parsed == [TEXTS[0], TEXTS[1], TEXTS[1]]


@pytest.mark.timeout(30)
def test_a_paused_redis_is_waited_for_only_once(parser, redis_server):
    with with_cache(parser, Settings(redis=redis_server.url, cache_timeout_ms=500)) as cached:
        redis_server.child.process.send_signal(signal.SIGSTOP)
        started = time.monotonic()
        for text in TEXTS[:50]:
            assert len(cached.parse([text]).words)
        assert time.monotonic() - started < 5


def test_patient_work_waits_out_a_busy_moment(parser, redis_server):
    counting, client = Counting(parser), redis.Redis.from_url(redis_server.url)
    with with_cache(counting, Settings(redis=redis_server.url), patient=True) as cached:
        cached.parse(TEXTS[:5])
        eventually(lambda: client.dbsize() == 5)
        client.client_pause(400)
        cached.parse(TEXTS[:5])
    assert counting.parsed == TEXTS[:5]


def test_while_nothing_repeats_only_a_sample_is_looked_up_and_all_are_again_once_texts_do(
    parser, redis_server
):
    counters, counting = new_counters(), Counting(parser)
    settings = Settings(redis=redis_server.url, cache_timeout_ms=2000)
    with with_cache(counting, settings, counters, sparing=True) as cached:

        def asked_and_parsed(numbers):
            counters.clear()
            counting.parsed.clear()
            texts = [f"Where is order {number} now?" for number in numbers]
            assert as_lists(cached.parse(texts)) == as_lists(parser.parse(texts))
            return counters["cache_requests"], len(counting.parsed)

        assert asked_and_parsed(range(2000)) == (2000, 2000)
        asked, parsed = asked_and_parsed(range(2000, 4000))
        assert 30 < asked < 100 and parsed == 2000
        assert [asked_and_parsed(range(2000, 4000)) for _ in range(3)] == [
            (asked, 2000 - asked),
            (2000, 2000 - asked),
            (2000, 0),
        ]
