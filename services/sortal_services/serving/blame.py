"""Tells a bad document from a broken model."""

from collections.abc import Callable, Sequence

from sortal_model.errors import SortalError
from sortal_model.text.preparing import Refusal

KNOWN_GOOD = ["This plain sentence checks the model. It has nothing unusual in it."]

type Predict[Answered] = Callable[[Sequence[str]], Answered]


class ComputeFailure(SortalError):
    """The model raised, its process died, or it ran out of time."""


def one_by_one[Answered](predict: Predict[Answered], texts: Sequence[str]) -> list[Answered | Refusal]:
    """For texts that have failed together.

    A text is refused only if it fails alone while a known-good one succeeds. Otherwise this raises.
    """
    _prove_working(predict)
    # Halving would pay for a hang or a crash once at every level.
    return [_alone(predict, text) for text in texts]


def _alone[Answered](predict: Predict[Answered], text: str) -> Answered | Refusal:
    # Twice, since a fault that ended just before the proof would otherwise blame an innocent text.
    for _ in range(2):
        try:
            return predict([text])
        except ComputeFailure as failure:
            cause = str(failure)
        _prove_working(predict)
    return Refusal("model-failed", f"the model fails on this document alone: {cause}")


def _prove_working(predict: Predict[object]) -> None:
    try:
        predict(KNOWN_GOOD)
    except ComputeFailure as failure:
        raise ComputeFailure(f"the model fails on every document: {failure}") from None
