"""Versions before format 5 hold their layers as an ONNX graph, with a rounding of its own that their answers keep."""

from pathlib import Path
from typing import Any

import numpy as np

from sortal_model.arrays import Floats, Ints
from sortal_model.parsing.parses import Parses
from sortal_model.recipes.plans import NetworkPlan
from sortal_model.runtime.encoder import vectors_of
from sortal_model.runtime.graphs import graph_rows
from sortal_model.runtime.onnx_graph import ExportedGraph

ENCODER_FILE = "encoder.onnx"


class OnnxEncoder:
    def __init__(self, folder: Path, plan: NetworkPlan, places: Floats | None, width: int) -> None:
        self._graph, self._plan = ExportedGraph(folder / ENCODER_FILE), plan
        self._places, self._width = places, width

    def __call__(
        self, table: Floats, types: Ints, places: Ints, parses: Parses, explains: bool
    ) -> tuple[Floats, list[Floats] | None]:
        """As `Encoder`. With no attention to give, it leaves each row's pooled state at the row's first word.

        Before format 3 the graph gives nothing else.
        """
        vectors = vectors_of(table, types, self._places, places)
        nodes = np.zeros((len(types), self._width), np.float32)
        attention = np.zeros((2 * len(self._plan.layers), len(types)), np.float32)
        inner: list[Floats] = []
        for rows in graph_rows(parses, self._plan):
            inputs: dict[str, Any] = {
                "vectors": vectors.take(rows.words, axis=0),
                "lengths": rows.lengths,
                "heads": rows.heads,
            }
            pooled, *inner = self._graph.every_output(**inputs) if explains else [self._graph(**inputs)]
            if not inner:
                nodes[rows.words[0]] = pooled[:, : self._width]
                continue
            real = np.flatnonzero(rows.real)
            own = rows.words.take(real)
            nodes[own] = inner[0].take(real, axis=0)
            for whole, part in zip(attention, inner[1:], strict=True):
                whole[own] = part.mean(axis=1).take(real)
        return nodes, list(attention[..., None]) if inner else None
