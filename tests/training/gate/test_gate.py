import numpy as np
import pytest

from sortal_services.messages.types import Result
from sortal_services.settings import Settings
from sortal_training.examples.example import Example
from sortal_training.gate.contender import Contender
from sortal_training.gate.judging import Evidence, judge
from sortal_training.gate.pairing import pair
from sortal_training.gate.statistics import Tally, clear_losses
from sortal_training.gate.traffic import Agreement


def verdict(*groups, corrections=(), drained=(), agreement=None):
    """A group is a count and labels: the true one, the champion's, the challenger's, perhaps an earlier one's.

    The challenger's second choice is always right, and only it knows the label n.
    """

    def paired(groups, kind, column, name):
        rows = [labels for count, labels in groups for _ in range(count)]
        new, old = (
            Contender(
                name,
                set(known),
                {
                    key: Result("", "", 1, dict.fromkeys(own[n] + own[0], 1.0), False, "")
                    for key, own in enumerate(rows)
                },
            )
            for n, known in ((2, "abcn"), (column, "abc"))
        )
        return pair(
            new, old, [Example(key, "", own[0]) for key, own in enumerate(rows)], kind, Settings(), drained
        )

    held_out = paired(groups, "files", 1, "v2")
    evidence = Evidence(
        held_out,
        paired(corrections, "corrections", 1, "v2"),
        best_earlier=paired(groups, "files", 3, "v1") if groups and len(groups[0][1]) > 3 else None,
        agreement=agreement,
        trusted=10 * held_out.overall.count,
    )
    return judge(evidence, Settings().gate_margin)


def test_an_equal_challenger_passes_only_with_enough_evidence():
    found = verdict((300, "aaa"), (300, "bbb"), (3, "aab"), (3, "bab"))
    assert (found.decision, found.reason) == (
        "passed",
        "+0.0 points against v2 on 606 held-out examples, with a risk of losing 0.6 points where 3.0 are allowed",
    )
    assert verdict((10, "aaa"), (10, "bbb")).decision == "unproven"
    assert verdict((55, "aaa")).decision == "passed"


def test_corrections_decide_only_for_a_champion_that_has_no_examples():
    assert verdict(corrections=[(50, "aba")]).decision == "passed"
    assert verdict((10, "aaa"), corrections=[(50, "aba")]).decision == "unproven"


def test_versions_that_agree_on_nearly_all_traffic_and_every_label_need_no_examples():
    agreements = (
        Agreement(1000, 15, True),
        Agreement(1000, 40, True),
        Agreement(1000, 15, False),
        Agreement(20, 0, True),
    )
    assert [verdict(agreement=each).decision for each in agreements] == ["passed", *["unproven"] * 3]


def test_a_clear_loss_is_worse_even_within_the_margin():
    assert verdict((2000, "aaa"), (2000, "bbb"), (40, "aab"), (40, "bba")).decision == "worse"


def test_a_small_label_cannot_be_given_up_for_gains_elsewhere():
    found = verdict((900, "aaa"), (50, "aba"), (5, "cca"))
    assert (found.decision, found.harmed_labels) == ("worse", ["c"])


def test_gains_on_corrections_do_not_make_up_for_losses_on_files():
    assert verdict((300, "aaa"), (20, "aab"), corrections=[(500, "bab")]).decision == "worse"


def test_small_losses_cannot_add_up():
    step = [(1000, "aaaa"), (8, "aaba")]
    assert verdict(*step).decision == "passed"
    later = verdict(*step, (8, "abba"))
    assert later.decision == "worse" and "against v1" in later.reason


def test_a_new_label_may_take_some_documents_but_not_a_whole_label():
    assert verdict((300, "aaa"), (85, "bbb"), (15, "bbn")).decision == "passed"
    assert verdict((900, "aaa"), (10, "bbb"), (90, "bbn")).harmed_labels == ["b"]


def test_among_many_labels_chance_alone_seldom_accuses_one():
    random = np.random.default_rng(0)
    trials = [[Tally(100, *random.poisson(4, 2).tolist()) for _ in range(50)] for _ in range(200)]
    assert np.mean([any(clear_losses(tallies)) for tallies in trials]) < 0.1


@pytest.mark.parametrize(("count", "gain", "loss"), [(160, 0.02, 0.05), (1000, 0.0, 0.03)])
def test_the_lower_bound_is_below_the_truth_nine_times_in_ten(count, gain, loss):
    draws = np.random.default_rng(0).multinomial(count, [gain, loss, 1 - gain - loss], 2000).tolist()
    covered = [Tally(count, gained, lost).lower_bound <= gain - loss for gained, lost, _ in draws]
    assert 0.87 < np.mean(covered) < 0.94


def test_a_label_that_the_corrections_drain_gets_no_benefit_of_the_doubt():
    groups = (900, "aaa"), (8, "ccc"), (2, "cca")
    assert (verdict(*groups).decision, verdict(*groups, drained={"c"}).harmed_labels) == ("passed", ["c"])
