"""The built-in English parser: a small network scores every word as the head of every other."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from sortal_model.arrays import Floats, Ints, KeyIndex, cut_evenly
from sortal_model.errors import SortalError
from sortal_model.kernels.arrays import weighted_rows
from sortal_model.kernels.trees import best_trees
from sortal_model.parsing.features import shape_rows, table_size, type_rows
from sortal_model.parsing.parses import Parses, tie_pieces
from sortal_model.runtime.batches import buckets
from sortal_model.runtime.onnx_graph import ExportedGraph
from sortal_model.text import tokenizer
from sortal_model.text.words import Words

PACKAGED_WEIGHTS = Path(__file__).parent / "weights"
GRAPH_FILE = "heads.onnx"
QUICK_GRAPH_FILE = "quick-heads.onnx"  # reads the same table
TABLE_FILE = "features.safetensors"

# Only sentences that arrive already split can be longer than the tokenizer's limit.
_LONGEST_PIECE = 2 * tokenizer.LONGEST_SENTENCE


class BuiltinParser:
    def __init__(self, folder: Path = PACKAGED_WEIGHTS, quick: bool = False) -> None:
        """It is `quick` only if the folder has such a network."""
        self.folder = folder
        self._graph_file = QUICK_GRAPH_FILE if quick and (folder / QUICK_GRAPH_FILE).is_file() else GRAPH_FILE
        digest = hashlib.sha256()
        for name in (self._graph_file, TABLE_FILE):
            if not (folder / name).is_file():
                raise SortalError(f"{folder} has no {name}; `sortal train-parser` writes such a folder")
            digest.update((folder / name).read_bytes())
        self.identity = f"builtin-1-{digest.hexdigest()[:16]}"

    def tokenize(self, texts: Sequence[str]) -> Words:
        return tokenizer.tokenize(texts)

    def attach(self, words: Words) -> Parses:
        return find_heads(words, *self._weights)

    def parse(self, texts: Sequence[str]) -> Parses:
        return self.attach(self.tokenize(texts))

    @cached_property
    def _weights(self) -> tuple[KeyIndex, Floats, ExportedGraph]:
        arrays = load_file(self.folder / TABLE_FILE)
        if len(arrays["table"]) != table_size(arrays["vocabulary"]):
            raise SortalError(f"the table in {self.folder / TABLE_FILE} does not fit its vocabulary")
        return (
            KeyIndex(arrays["vocabulary"]),
            arrays["table"].astype(np.float32),
            ExportedGraph(self.folder / self._graph_file),
        )


def find_heads(
    words: Words, vocabulary: KeyIndex, table: Floats, score_heads: Callable[..., Floats]
) -> Parses:
    parts = words.in_parts(words.sentence_bounds)
    return Parses(
        words, np.concatenate([_steps_to_heads(part, vocabulary, table, score_heads) for _, part in parts])
    )


def _steps_to_heads(
    words: Words, vocabulary: KeyIndex, table: Floats, score_heads: Callable[..., Floats]
) -> Ints:
    rows = type_rows(words, vocabulary)
    bounds = np.arange(0, rows.size + 1, rows.shape[1], dtype=np.int32)
    of_types = weighted_rows(np.ones(rows.size, np.float32), rows.ravel(), bounds, table)  # [types, width]
    shapes, to_head = shape_rows(words), np.empty(len(words), np.int64)
    for bucket in buckets(cut_evenly(words.sentence_bounds, _LONGEST_PIECE)):
        vectors = of_types.take(words.types.take(bucket.words), axis=0)
        vectors += table.take(shapes.take(bucket.words), axis=0)
        scores = score_heads(vectors=vectors, lengths=bucket.lengths)
        scores = scores.reshape(len(bucket.rows), len(vectors), len(vectors))  # which checks their size
        to_head[bucket.words.T[bucket.real.T]] = best_trees(scores, bucket.lengths)
    tie_pieces(to_head, words.sentence_bounds)
    return to_head
