"""From words' vectors to their last states: LSTM-GAT's trained layers, laid out for the kernels.

A kernel checks no size, so each array from a version's files is reshaped here to the one that it must have.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from sortal_model.arrays import Floats, Ints
from sortal_model.kernels import networks as kernels
from sortal_model.kernels.networks import STATE_UNIT, TILE_COLUMNS
from sortal_model.parsing.parses import Parses
from sortal_model.recipes.plans import NetworkPlan
from sortal_model.runtime.graphs import PLACES, row_bounds

_LARGEST_WEIGHT = 127
_Weights = Callable[[str], Floats]


def _padded(array: Floats, *multiples: int) -> Floats:
    """With zeros, until each size is a multiple."""
    return np.pad(
        array, [(0, -size % multiple) for size, multiple in zip(array.shape, multiples, strict=True)]
    )


def _panels(weights: Floats, together: int = 1) -> Floats:
    """[out_width, in_width] in the order that a tile reads: each column's weights for `together` inputs at a time."""
    split = _padded(weights, TILE_COLUMNS, 1).reshape(
        -1, TILE_COLUMNS, weights.shape[1] // together, together
    )
    return np.ascontiguousarray(split.swapaxes(1, 2)).reshape(len(split), -1)


def vectors_of(table: Floats, types: Ints, of_places: Floats | None, places: Ints) -> Floats:
    vectors = table.take(types, axis=0)
    return vectors if of_places is None else vectors + of_places.take(places, axis=0)


class Linear:
    """Its outputs are padded with zeros to whole tiles."""

    def __init__(self, weights: Floats) -> None:
        self._in_width, self._panels = weights.shape[1], _panels(weights)

    def __call__(self, inputs: Floats) -> Floats:
        return kernels.product(inputs.reshape(len(inputs), self._in_width), self._panels)


class Lstm:
    """One direction. The inputs' products with its gates are made for each distinct word, and not for each use."""

    def __init__(self, weight: _Weights, width: int, places: Floats | None, eight_bits: bool) -> None:
        """`weight` takes torch's names."""
        self._width = width

        def by_gate(array: Floats, in_width: int) -> Floats:
            """[4 * units, in_width], with idle units to fill the last vector. The sigmoids' gates are halved."""
            gates = (
                array.reshape(4, width, in_width) * np.array([0.5, 0.5, 1, 0.5], np.float32)[:, None, None]
            )
            return np.concatenate(_padded(gates, 1, TILE_COLUMNS, 1))

        self._of_inputs = Linear(by_gate(weight("weight_ih"), -1))
        self._of_places = by_gate(weight("bias_ih") + weight("bias_hh"), 1).T.repeat(PLACES, axis=0)
        if places is not None:
            self._of_places += self._of_inputs(places)
        of_states = _padded(by_gate(weight("weight_hh"), width), 1, TILE_COLUMNS)
        # The weights in 32 bits or else in 8, and each column's scale.
        self._of_states: tuple[Floats, NDArray[np.int8], Floats]
        if eight_bits:
            steps = np.abs(of_states).max(axis=1, keepdims=True).clip(1e-12) / _LARGEST_WEIGHT
            rounded = _panels(np.rint(of_states / steps), together=2).astype(np.int8)
            self._of_states = np.zeros((0, 0), np.float32), rounded, steps.ravel() / STATE_UNIT
        else:
            self._of_states = _panels(of_states), np.zeros((0, 0), np.int8), np.ones_like(of_states[:, 0])

    def read(
        self, table: Floats, types: Ints, places: Ints, bounds: Ints, backward: int, states: Floats
    ) -> None:
        inputs = self._of_inputs(table), types, self._of_places, places
        kernels.lstm(*inputs, *self._of_states, bounds, backward, self._width, states)


class Attention:
    def __init__(self, weight: _Weights) -> None:
        """`weight` takes `GATConv`'s names."""
        self._heads, width = weight("att_src").shape[1:]
        self._bias = weight("bias").reshape(self._heads * width)
        messages = weight("lin.weight").reshape(self._heads, width, -1)
        # A score is linear in the message, so the product that gives one gives the other.
        scores = [np.einsum("hw,hwi->hi", weight(name)[0], messages) for name in ("att_src", "att_dst")]
        self._project = Linear(np.concatenate([*messages, *scores]))

    def __call__(self, nodes: Floats, heads: Ints) -> tuple[Floats, Floats, Floats]:
        return kernels.attend(self._project(nodes), heads, self._bias, self._heads)


class Encoder:
    def __init__(self, plan: NetworkPlan, weight: _Weights, places: Floats | None) -> None:
        """`places` is [PLACES, in_width]: what a word's place adds to its vector."""
        self._plan, self._places = plan, places

        def under(form: str) -> _Weights:
            return lambda name: weight(form.format(name))

        directions = ("onward", "backward")[: 1 + plan.lstm_both_ways] if plan.lstm_width else ()
        self._lstms = [
            Lstm(
                under(f"encoder.lstm.{each}.{{}}_l0"),
                plan.lstm_width // len(directions),
                places,
                plan.eight_bits,
            )
            for each in directions
        ]
        self._layers = [Attention(under(f"encoder.layers.{n}.layer.{{}}")) for n in range(len(plan.layers))]

    def __call__(
        self, table: Floats, types: Ints, places: Ints, parses: Parses, explains: bool
    ) -> tuple[Floats, list[Floats] | None]:
        """Word i's vector is `table[types[i]]`. It gives `Activations`' states, and its attention if it `explains`."""
        heads = parses.heads
        if heads.min() < 0 or heads.max() >= len(heads) or types.max() >= len(table):
            raise IndexError("a word's head or its vector is not in the batch")
        if self._lstms:
            bounds = np.union1d(0, row_bounds(parses.words, self._plan))  # with no empty row
            nodes: Floats = np.empty((len(types), self._plan.lstm_width), np.float32)
            for backward, lstm in enumerate(self._lstms):
                lstm.read(table, types, places, bounds, backward, nodes)
        else:
            nodes = vectors_of(table, types, self._places, places)
        attention = []
        for layer in self._layers:
            heard, *paid = layer(nodes, heads)
            if self._plan.graph_gives_logits and layer is self._layers[-1]:
                heard = np.maximum(heard, 0) + np.exp(np.minimum(heard, 0))  # ELU + 1
            else:
                np.maximum(heard, 0, out=heard)
            nodes = nodes + heard if self._plan.residual and heard.shape == nodes.shape else heard
            attention += paid
        return nodes, attention if explains else None
