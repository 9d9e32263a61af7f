"""What the corrections that the champion has not learnt would take away from each label."""

from collections import Counter
from collections.abc import Collection
from itertools import product

from sortal_services.settings import Settings
from sortal_services.store.version import Version
from sortal_training.examples.current import Current
from sortal_training.gate.trial import contender_of

_SHARE_FOR_AN_ORIGIN = 0.6


class Suspects:
    def __init__(self, champion: Version, current: Current, settings: Settings) -> None:
        self._known = set(current.names.values())
        self._pending = [
            each for each in current.merged.corrections if each.correction not in current.champion.corrections
        ]
        answers = contender_of(champion, self._pending, current, settings).answers
        # Each correction, the labels that it takes from the champion's answer, and those that it adds.
        self._moves = [
            (each, given - set(each.labels), set(each.labels) - given)
            for each in self._pending
            if each.key in answers
            for given in [set(answers[each.key].given)]
        ]
        self._multi_label = current.multi_label

    def origins(self) -> dict[str, str]:
        """Each new label whose corrections mostly come from one old label, and that label."""
        sizes = Counter(new for _, _, added in self._moves for new in added - self._known)
        moves = Counter(
            pair for _, taken, added in self._moves for pair in product(added - self._known, taken)
        )
        return {
            new: old
            for (new, old), count in moves.most_common()[::-1]
            if count >= _SHARE_FOR_AN_ORIGIN * sizes[new]
        }

    def behind(self, harmed_labels: Collection[str]) -> list[int]:
        """Their numbers. Good corrections that came with the bad are spared, if the bad can be told apart."""
        blamed = [
            each
            for each, taken, added in self._moves
            if not (taken | added if self._multi_label else taken).isdisjoint(harmed_labels)
        ]
        return [each.correction for each in blamed or self._pending if each.correction]
