"""The network part, served from the weights and graphs that training wrote."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from safetensors import safe_open

from sortal_model.arrays import Floats, Ints, find
from sortal_model.explain.attribution import Activations, attribution_of
from sortal_model.explain.evidence import Attribution
from sortal_model.kernels.networks import pool
from sortal_model.parsing.parses import Parses
from sortal_model.recipes.plans import NetworkPlan
from sortal_model.runtime.batches import buckets
from sortal_model.runtime.encoder import Encoder, Linear
from sortal_model.runtime.graphs import PLACES, places_of, row_bounds
from sortal_model.runtime.onnx_encoder import ENCODER_FILE, OnnxEncoder
from sortal_model.runtime.onnx_graph import ExportedGraph
from sortal_model.runtime.word_vectors import WordVectors
from sortal_model.text.word_pieces import WindowCutter
from sortal_model.text.words import Words

WEIGHTS_FILE = "network.safetensors"
TRANSFORMER_FILE = "windows.onnx"
_ONE_WINDOW_FILE = "transformer.onnx"  # format 2's, whose scales come from its whole input
_PIECES_A_CALL = 512
_Parts = Sequence[tuple[slice, Words]]


def transformer_graph(folder: Path) -> ExportedGraph:
    # That fusion is several times slower than the two steps that it replaces.
    return ExportedGraph(folder / TRANSFORMER_FILE, without=["SkipLayerNormFusion"])


class ExportedTransformer:
    def __init__(self, folder: Path, window: int) -> None:
        self._cutter = WindowCutter.load(folder, window)
        self._takes_many = (folder / TRANSFORMER_FILE).exists()
        self._graph = (
            transformer_graph(folder) if self._takes_many else ExportedGraph(folder / _ONE_WINDOW_FILE)
        )

    def look_up(self, words: Words, parts: _Parts) -> Iterator[tuple[Floats, Ints]]:
        """For each part, [pieces, width] states, and which of them is each word's."""
        windows = self._cutter.cut(words)
        for own, _ in parts:
            first, last = np.searchsorted(windows.bounds, windows.of_word[own][[0, -1]], side="right")
            bounds = windows.bounds[first - 1 : last + 1]
            # No padding: it would change the last bits of attention, and rounding would magnify that.
            groups = buckets(bounds, _PIECES_A_CALL if self._takes_many else 1, call_cost=0)
            places = [group.words.T if self._takes_many else group.words[:, 0] for group in groups]
            states = [self._graph(pieces=windows.pieces[each]) for each in places]
            order = np.argsort(np.concatenate(places, axis=None))
            yield np.concatenate(states), order[windows.of_word[own] - bounds[0]]


class ExportedNetwork:
    def __init__(self, folder: Path, plan: NetworkPlan) -> None:
        self._plan = plan
        with safe_open(folder / WEIGHTS_FILE, "numpy") as weights:
            self._look_up: Callable[[Words, _Parts], Iterator[tuple[Floats, Ints]]]
            if plan.transformer:
                self._look_up = ExportedTransformer(folder, plan.transformer.window).look_up
            else:
                vectors = WordVectors.load(
                    folder, weights.get_tensor("projection.weight").T if plan.vector_width else None
                )
                self._look_up = lambda _, parts: (
                    vectors.look_up(part, plan.joins_letters) for _, part in parts
                )
            self._output_weights = weights.get_tensor("readout.output.1.weight")  # [labels, width]
            self._output = Linear(self._output_weights)
            self._output_bias = weights.get_tensor("readout.output.1.bias")
            self._changes = (
                (weights.get_tensor("words"), weights.get_tensor("table")) if plan.tunes_vectors else None
            )
            places = weights.get_tensor("places").reshape(PLACES, -1) if plan.places else None
            self._encoder = (
                OnnxEncoder(folder, plan, places, self._output_weights.shape[1])
                if (folder / ENCODER_FILE).exists()
                else Encoder(plan, weights.get_tensor, places)
            )

    def score(self, parses: Parses, activations: list[Activations] | None = None) -> Floats:
        """A version from before format 3 leaves no `activations`."""
        words, takes_mean = parses.words, self._plan.pooling == "mean"
        parts, places = list(words.in_parts(row_bounds(words, self._plan))), places_of(words)
        labels, width = self._output_weights.shape
        pooled = np.zeros((len(words.texts), width), np.float32)  # a maximum counts from zero too
        for (own, part), found in zip(parts, self._look_up(words, parts), strict=True):
            nodes, attention = self._encoder(
                *self._tuned(*found, part),
                places[own],
                Parses(part, parses.to_head[own]),
                activations is not None,
            )
            pool(nodes.reshape(len(part), width), part.text_of_word, takes_mean, pooled)
            if activations is not None and attention is not None:
                activations.append(Activations(part.text_of_word, pooled, nodes, attention))
        if takes_mean:
            pooled /= np.diff(words.text_bounds).clip(1)[:, None]
        return self._output(pooled)[:, :labels] + self._output_bias

    def _tuned(self, table: Floats, types: Ints, words: Words) -> tuple[Floats, Ints]:
        """With what training changed. Letters that share a piece's vector may each have a change of their own."""
        if not self._changes:
            return table, types
        tuned, changes = self._changes
        found = find(tuned, words.keys)
        pairs = types.astype(np.int64) * (len(tuned) + 1) + found
        _, firsts, of_word = np.unique(pairs, return_index=True, return_inverse=True)
        table, found = table.take(types[firsts], axis=0), found[firsts]
        table[found >= 0] += changes[found[found >= 0]]
        return table, of_word

    def attribution(
        self, parses: Parses, activations: Sequence[Activations], labels: Ints, slopes: Floats
    ) -> Attribution:
        if not activations:
            return Attribution.none(len(parses.words))
        gains = np.einsum("tf,tfw->tw", slopes.astype(np.float32), self._output_weights[labels])
        return attribution_of(parses, activations, gains, self._plan.pooling)
