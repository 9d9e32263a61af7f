"""How a version's training went and what the gate found, as its manifest records them."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct


class Epoch(Struct, frozen=True):
    training_loss: float
    held_out_loss: float | None = None  # None where the held-out examples had no say
    held_out_score: float | None = None


class Cutoff(Struct, frozen=True, array_like=True):
    """If results this sure or surer needed no review."""

    sureness: float
    automatic: float
    precision: float


class TrainingReport(Struct, frozen=True):
    epochs: list[Epoch]
    # On the held-out examples:
    cells: list[
        tuple[str, str, int]
    ]  # a true label, one that was given, and how often. Either may be "" for none
    cutoffs: list[Cutoff]
    sizes: dict[str, int] = {}  # how many have each label. Empty before format 5


class Teaching(Struct, frozen=True):
    """What a sentence encoder did for a version."""

    encoder: str  # the one that the last stage runs, if there is such a stage
    teacher: str  # the one whose labels were learnt
    method: Literal["frozen", "fine-tuned", "names"]  # the last: texts were grouped around the labels' names
    scores: dict[str, float]  # out of sample, with the linear part, for each method that was tried
    unlabelled: int = 0  # the texts that the small parts learnt from
    variations: int = 0  # of the examples, where there were no such texts

    @property
    def serves_fine_tuned(self) -> bool:
        return self.method == "fine-tuned" and self.teacher == self.encoder


Examples = Literal["files", "corrections", "cross-validation", "new corrections", "disagreements"]


class Comparison(Struct, frozen=True):
    """The challenger and an earlier version on the same examples, which neither has learnt."""

    against: str
    examples: Examples
    count: int
    gained: int  # right only in the challenger
    lost: int
    lower_bound: float  # of the change in accuracy, or in micro F1
    change: float | None = None  # None before format 3


MOST_MOVES, MOST_ASKED = 20, 40  # the changes of label that are kept, and the disagreements


def named(labels: Sequence[str]) -> str:
    """A result's labels, as a `Move` has them."""
    return " + ".join(labels) or "(none)"


class Move(Struct, frozen=True):
    old: str
    new: str
    count: int


class TrafficChange(Struct, frozen=True):
    documents: int
    share: float
    moves: list[Move]  # commonest first


class Disagreement(Struct, frozen=True):
    """A document that the champion and the challenger label differently."""

    key: int  # its text's hash
    source: tuple[str, int, int, int | None]  # topic, partition, offset and timestamp
    old: list[str]
    new: list[str]


class Verdict(Struct, frozen=True):
    decision: Literal["passed", "worse", "unproven"]
    reason: str
    comparisons: list[Comparison]
    harmed_labels: list[str] = []
    traffic: TrafficChange | None = None
    disagreements: list[Disagreement] = []  # if it is unproven, decisions on these can settle it
