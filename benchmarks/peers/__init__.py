"""What a user might run in sortal's place.

A peer's `train(data, folder)` fits it on a data set's folder, and its `load(folder)` returns a function from texts to
their labels and confidences. `python -m peers` serves one from Kafka.
"""

from importlib import import_module
from pathlib import Path


def labels_from(peer: str, folder: Path, texts: list[str]) -> list[str]:
    return import_module(f"peers.{peer}").load(folder)(texts)[0]
