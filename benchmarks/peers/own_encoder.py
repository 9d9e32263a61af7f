"""A version's last stage with nothing before it."""

from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from sortal_model.runtime.sentence_encoder import ENCODER_FOLDER, Head, SentenceEncoder
from sortal_model.scoring.blend import softmax
from sortal_model.version.manifest import read_manifest


def load(folder: Path):
    encoder, labels = SentenceEncoder.load(folder / ENCODER_FOLDER), np.array(read_manifest(folder).labels)
    head = Head(**load_file(folder / ENCODER_FOLDER / "head.safetensors"))

    def classify(texts: list[str]):
        chances = softmax(head.logits(encoder.vectors(texts)))
        return labels[chances.argmax(1)].tolist(), chances.max(1).tolist()

    return classify
