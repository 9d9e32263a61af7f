"""A version's answers, as the gate compares them."""

from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import dataclass

from msgspec.structs import replace

from sortal_services.messages.types import Result
from sortal_training.examples.example import Example
from sortal_training.labels.renaming import Renaming


@dataclass(frozen=True)
class Contender:
    name: str
    labels: Set[str]
    answers: Mapping[int, Result]  # by each text's key; none for a text that it learnt
    multi_label: bool = False

    def renamed(self, today: Renaming) -> Contender:
        """As if it had always had these labels."""
        labels = set(filter(None, map(today, self.labels)))
        if all(today(label) == label for label in self.labels):
            return self
        answers = {key: _renamed(answer, today) for key, answer in self.answers.items()}
        return Contender(self.name, labels, answers, self.multi_label)

    def given(self, example: Example, among: Set[str] | None = None) -> list[str]:
        """With `among`, as if it knew no other labels."""
        answer = self.answers[example.key]
        labels = [
            label
            for label in (answer.labels if self.multi_label else answer.scores) or ()
            if not among or label in among
        ]
        return labels if self.multi_label else labels[:1]


def _renamed(answer: Result, today: Renaming) -> Result:
    scores: defaultdict[str, float] = defaultdict(float)
    for label, score in answer.scores.items():
        if name := today(label):
            scores[name] = scores[name] + score if answer.labels is None else max(scores[name], score)
    best_first = dict(sorted(scores.items(), key=lambda pair: -pair[1]))
    labels = None if answer.labels is None else list(dict.fromkeys(filter(None, map(today, answer.labels))))
    return replace(answer, label=next(iter(best_first), ""), scores=best_first, labels=labels)
