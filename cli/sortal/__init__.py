"""A streaming document classifier.

>>> from sortal import Classifier, train
>>> train("tickets.csv", models="models")
>>> Classifier.load("models").classify(["I was charged twice"])[0].label
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sortal.classifier import Classifier
    from sortal.training import train
    from sortal_model.errors import SortalError

__all__ = ["Classifier", "SortalError", "train"]

# Imported on first use, so that the command starts quickly.
_HOMES = {"Classifier": "sortal.classifier", "SortalError": "sortal_model.errors", "train": "sortal.training"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sortal' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
