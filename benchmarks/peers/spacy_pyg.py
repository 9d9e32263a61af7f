"""spaCy's small English parser, with nothing else in its pipeline, and eager torch-geometric."""

import os
from pathlib import Path

import numpy as np
import spacy

from peers.eager import eager_model

_TEXTS_AT_ONCE = 64


def train(data: Path, folder: Path) -> None:
    """It runs the weights that `fast` was given."""


def load(folder: Path):
    unused = ["tagger", "attribute_ruler", "lemmatizer", "ner", "senter"]
    language = spacy.load(os.environ.get("SPACY_MODEL", "en_core_web_sm"), exclude=unused)
    model = eager_model(folder)

    def words_of(document: spacy.tokens.Doc) -> np.ndarray:
        table = document.to_array(["IDX", "LENGTH", "SENT_START", "HEAD"])
        table[:, 1] += table[:, 0]
        return table

    return lambda texts: model(texts, list(map(words_of, language.pipe(texts, batch_size=_TEXTS_AT_ONCE))))
