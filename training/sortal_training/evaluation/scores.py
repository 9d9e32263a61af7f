"""How well predicted labels match the true ones."""

from collections import Counter
from collections.abc import Iterable, Set
from itertools import product

from msgspec import Struct

from sortal_model.text.labels import parted


class LabelScores(Struct):
    precision: float
    recall: float
    f1: float
    support: int


class Confusion(Struct):
    label: str
    predicted: str
    count: int


class Scores(Struct):
    accuracy: float  # with several labels, of the whole set
    micro_f1: float
    macro_f1: float
    weighted_f1: float
    count: int
    refused: int
    labels: dict[str, LabelScores]
    confusions: list[Confusion]  # commonest first


def confusions_in(right: Set[str], given: Set[str]) -> list[tuple[str, str]]:
    """A label that is missed with none in its place, or added in place of none, is paired with an empty name."""
    pairs = product(sorted(right - given) or [""], sorted(given - right) or [""])
    return [] if right == given else list(pairs)


def score(pairs: Iterable[tuple[str, str | None]], with_unpaired: bool = False) -> Scores:
    """Pairs of true and predicted labels, as `joined` writes them. None is a refusal, which counts as wrong."""
    cells = Counter(pairs)
    true, predicted, hits = (Counter[str]() for _ in range(3))
    confusions: Counter[tuple[str, str]] = Counter()
    for (answer, guess), count in cells.items():
        right, given = set(parted(answer)), set(parted(guess or ""))
        for counter, own in ((true, right), (predicted, given), (hits, right & given)):
            counter.update(dict.fromkeys(own, count))
        confusions.update({pair: count for pair in confusions_in(right, given) if with_unpaired or all(pair)})
    labels = {
        label: LabelScores(
            precision=hits[label] / max(1, predicted[label]),
            recall=hits[label] / max(1, true[label]),
            f1=2 * hits[label] / (true[label] + predicted[label]),
            support=true[label],
        )
        for label in sorted({*true, *predicted})
    }
    return Scores(
        accuracy=sum(count for (answer, guess), count in cells.items() if answer == guess)
        / max(1, cells.total()),
        micro_f1=2 * hits.total() / max(1, true.total() + predicted.total()),
        macro_f1=sum(scores.f1 for scores in labels.values()) / max(1, len(labels)),
        weighted_f1=sum(scores.f1 * scores.support for scores in labels.values()) / max(1, true.total()),
        count=cells.total(),
        refused=sum(count for (_, guess), count in cells.items() if guess is None),
        labels=labels,
        confusions=[Confusion(*pair, count) for pair, count in confusions.most_common()],
    )
