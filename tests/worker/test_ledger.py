from types import SimpleNamespace

from sortal_worker.ledger import Ledger, Slice


def ledger_with(*offset_runs):
    ledger = Ledger()
    slices = [
        Slice("p", [SimpleNamespace(offset=offset) for offset in run], 1, run[-1] + 1) for run in offset_runs
    ]
    for each in slices:
        ledger.add(each)
    return ledger, slices


def test_commits_stop_in_front_of_a_slice_that_never_arrived():
    ledger, (first, lost, last) = ledger_with([0, 1], [5], [6, 9])
    for each in (first, last):
        assert ledger.take(each)
        ledger.deliver(each)
    assert ledger.uncommitted() == {"p": 2}
    ledger.take(lost)
    ledger.deliver(lost)
    assert ledger.uncommitted() == {"p": 10}


def test_work_that_ends_after_a_rebalance_commits_nothing():
    ledger, (taken, waiting) = ledger_with([0], [1])
    ledger.take(taken)
    ledger.reset()
    ledger.deliver(taken)
    assert not ledger.take(waiting)
    assert ledger.uncommitted() == {}


def test_progress_made_during_a_commit_is_still_to_be_committed():
    ledger, slices = ledger_with([0], [1])
    for each in slices:
        ledger.take(each)
        ledger.deliver(each)
    ledger.mark_committed({"p": 1})
    assert ledger.uncommitted() == {"p": 2}


def test_markers_are_committed_only_after_the_records_before_them():
    ledger, [first] = ledger_with([0, 1])
    ledger.pass_over("p", 7)
    assert ledger.uncommitted() == {}
    ledger.take(first)
    ledger.deliver(first)
    assert ledger.uncommitted() == {"p": 7}
    ledger.pass_over("p", 9)
    assert ledger.uncommitted() == {"p": 9}
