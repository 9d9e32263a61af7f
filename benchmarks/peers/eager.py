"""The `fast` recipe's trained weights in eager torch-geometric, over another parser's trees.

It is given sortal's length buckets, word vectors and linear part, which a user would have to write.
"""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from sortal_model.arrays import bounds_of
from sortal_model.linear.ngrams import NgramScorer
from sortal_model.networks.lstm_gat import LstmGat
from sortal_model.parsing.parses import Parses
from sortal_model.runtime.exported import WEIGHTS_FILE
from sortal_model.runtime.word_vectors import WordVectors
from sortal_model.scoring.blend import NETWORK, NGRAMS, softmax
from sortal_model.text.words import Words
from sortal_model.version.manifest import read_manifest


def eager_model(folder: Path):
    """Takes texts and, for each, its words as rows: start, end, whether it opens a sentence, the step to its head."""
    version = folder.parent / "fast" / "versions" / "v1"
    manifest = read_manifest(version)
    network = LstmGat(manifest.recipe.network, WordVectors.load(version), len(manifest.labels)).eval()
    network.load_state_dict(load_file(version / WEIGHTS_FILE))
    ngrams = NgramScorer.load(version, manifest.recipe.ngrams)

    @torch.inference_mode()
    def classify(texts: list[str], tables: list):
        starts, ends, opens, to_head = np.concatenate(tables).astype(np.int64).T
        words = Words(texts, bounds_of([len(table) for table in tables]), starts, ends, opens == 1)
        parses = Parses(words, to_head)
        chances = softmax(
            manifest.blend.logits({NETWORK: network(parses).numpy(), NGRAMS: ngrams.score(parses)})
        )
        return [manifest.labels[index] for index in chances.argmax(1)], chances.max(1).tolist()

    return classify
