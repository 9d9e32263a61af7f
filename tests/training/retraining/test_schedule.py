from datetime import datetime
from itertools import pairwise

import pytest

from sortal_training.retraining.schedule import next_tick


def ticks(expression, start, count, taking=5):
    """As seen by runs that each take so many seconds."""
    found, now = [], datetime.fromisoformat(start).timestamp()
    for _ in range(count):
        found.append(next_tick(expression, now))
        now = found[-1] + taking
    return found


def gaps(found):
    return [(later - earlier) / 60 for earlier, later in pairwise(found)]


@pytest.mark.parametrize("zone", ["Europe/Berlin", "CET-1CEST,M3.5.0,M10.5.0/3"])
def test_when_the_clocks_change_no_tick_is_in_the_past_repeated_or_lost(monkeypatch, zone):
    monkeypatch.setenv("TZ", zone)
    back, forward = "2026-10-24T23:00+00:00", "2026-03-28T23:00+00:00"  # each two hours before
    for night in (back, forward):
        assert gaps(ticks("*/15 * * * *", night, 20)) == [15] * 19
    assert gaps(ticks("30 2 * * *", back, 3)) == [25 * 60, 24 * 60]
    assert gaps(ticks("30 2 * * *", forward, 3)) == [23.5 * 60, 24 * 60]
    # A run that ends in the repeated hour, before its own time comes round again.
    assert gaps(ticks("30 2 * * *", back, 2, taking=40 * 60)) == [25 * 60]
