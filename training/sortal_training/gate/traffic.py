"""Two versions differ only where they disagree. Recent documents show where that is, with no labels."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from scipy.special import bdtrc

from sortal_model.version.reports import MOST_ASKED, MOST_MOVES, Disagreement, Move, TrafficChange, named
from sortal_services.settings import Settings
from sortal_training.examples.example import Example
from sortal_training.examples.stream import latest_documents
from sortal_training.gate.contender import Contender
from sortal_training.gate.statistics import CONFIDENCE

_DOCUMENTS, _FEWEST_TO_AGREE = 1000, 300


@dataclass(frozen=True)
class Agreement:
    documents: int
    changed: int
    is_close: bool  # for every label

    @property
    def risk(self) -> float:
        """If every change were for the worse."""
        return self.changed / self.documents if self.documents >= _FEWEST_TO_AGREE else 1

    def __str__(self) -> str:
        return f"it changes the label of {self.changed:,} in {self.documents:,} recent documents"


class Traffic:
    def __init__(self, settings: Settings, is_unseen: Callable[[int], bool], one_in: int) -> None:
        """The latest documents, and as many that neither version has learnt. About `one_in` so many may be such."""
        latest, unseen = (
            latest_documents(settings, _DOCUMENTS),
            latest_documents(settings, _DOCUMENTS, is_unseen, one_in),
        )
        self._latest, self._unseen = ([each.text for each in own] for own in (latest, unseen))
        self._sources = {each.text.key: each.source for each in unseen}
        self.texts = [*self._latest, *self._unseen]

    def agreement(self, new: Contender, earlier: Sequence[Contender], label_margin: float) -> Agreement:
        """With whichever of the `earlier` versions it agrees with least."""
        changed, is_close, count = 0, True, 0
        for old in earlier:
            pairs = [(set(was), set(now)) for _, was, now in _pairs(self._unseen, old, new)]
            sizes = Counter(label for was, _ in pairs for label in was)
            left = Counter(label for was, now in pairs for label in was - now)
            # Of a label that has a handful of documents, two or three may move by chance.
            chances = (bdtrc(left[label] - 1, sizes[label], label_margin) for label in left)
            is_close &= all(chance * len(sizes) > 1 - CONFIDENCE for chance in chances)
            changed, count = max(changed, sum(was != now for was, now in pairs)), len(pairs)
        return Agreement(count, changed, is_close)

    def change(self, new: Contender, old: Contender) -> TrafficChange | None:
        pairs = [(named(was), named(now)) for _, was, now in _pairs(self._latest, old, new)]
        moves = Counter(pair for pair in pairs if pair[0] != pair[1])
        commonest = [Move(*pair, count) for pair, count in moves.most_common(MOST_MOVES)]
        return TrafficChange(len(pairs), round(moves.total() / len(pairs), 4), commonest) if pairs else None

    def disagreements(self, new: Contender, old: Contender) -> list[Disagreement]:
        """A random few, since a key is a hash."""
        differing = {key: (was, now) for key, was, now in _pairs(self._unseen, old, new) if was != now}
        return [
            Disagreement(key, (own.topic, own.partition, own.offset, own.timestamp), *differing[key])
            for key in sorted(differing)[:MOST_ASKED]
            for own in [self._sources[key]]
        ]


def _pairs(
    texts: Sequence[Example], old: Contender, new: Contender
) -> list[tuple[int, list[str], list[str]]]:
    answered = (each for each in texts if each.key in old.answers and each.key in new.answers)
    return [(each.key, sorted(old.given(each)), sorted(new.given(each))) for each in answered]
