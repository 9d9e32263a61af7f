"""LSTM-GAT: an LSTM reads the words in order, then graph attention follows the dependency arcs."""

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor, nn

from sortal_model.arrays import Keys, find
from sortal_model.networks.layers import Dropout, Recurrent, without_some_rows
from sortal_model.networks.pooling import Readout, pool_rows
from sortal_model.networks.trainable import Trainable
from sortal_model.networks.transformer import Transformer
from sortal_model.networks.tree_attention import TreeAttention
from sortal_model.parsing.parses import Parses
from sortal_model.recipes.plans import NetworkPlan
from sortal_model.recipes.schedules import Schedule
from sortal_model.runtime.batches import GPU_SIZES, TORCH_SIZES, WIDE_TORCH_SIZES
from sortal_model.runtime.graphs import PLACES, graph_rows, places_of
from sortal_model.runtime.word_vectors import NO_WORDS, WordVectors
from sortal_model.text.words import Words


class RowEncoder(nn.Module):
    def __init__(self, plan: NetworkPlan, in_width: int, labels: int = 0) -> None:
        super().__init__()
        self._plan = plan
        self.dropout = Dropout(plan.schedule.dropout)
        self.lstm = Recurrent(in_width, plan.lstm_width, plan.lstm_both_ways) if plan.lstm_width else None
        self.layers = nn.ModuleList()
        self.width = plan.lstm_width or in_width
        for layer in plan.layers:
            self.layers.append(TreeAttention(self.width, layer.heads, layer.width or labels))
            self.width = layer.heads * (layer.width or labels)

    def forward(self, vectors: Tensor, lengths: Tensor, heads: Tensor) -> Tensor:
        """[steps, rows, in_width], with `GraphRows`' lengths and heads, to what `Readout` takes."""
        nodes = self.dropout(vectors)
        if self.lstm:
            nodes = self.dropout(self.lstm(nodes, lengths))
        nodes = nodes.flatten(0, 1)
        for layer in self.layers:
            heard = layer(nodes, heads)
            is_added = self._plan.residual and heard.shape[1] == nodes.shape[1]
            gives_logits = self._plan.graph_gives_logits and layer is self.layers[-1]
            # Pooling counts from zero. Under a ReLU, a rare label that fell below that would never come back.
            heard = nn.functional.elu(heard) + 1 if gives_logits else heard.relu()
            nodes = nodes + heard if is_added else heard
        return pool_rows(nodes.unflatten(0, vectors.shape[:2]), lengths, self._plan.pooling)


class LstmGat(Trainable):
    """`source` gives each word its first vector."""

    plan: NetworkPlan

    def __init__(
        self, plan: NetworkPlan, source: WordVectors | Transformer, labels: int, words: Keys = NO_WORDS
    ) -> None:
        """It learns a change to the vectors of the sorted `words`."""
        super().__init__()
        self.plan = plan
        self.source = source
        width = plan.vector_width
        if isinstance(source, WordVectors):
            self.projection = nn.Linear(source.table.shape[1], width, bias=False) if width else nn.Identity()
            width = width or source.table.shape[1]
            self._table_dropout = Dropout(plan.schedule.table_dropout)
        else:
            width = source.width
        self.words, self.table = words, nn.Parameter(torch.zeros(len(words), width)) if len(words) else None
        self.places = nn.Parameter(torch.zeros(PLACES, width)) if plan.places else None
        self.encoder = RowEncoder(plan, width, labels)
        self.readout = Readout(plan, self.encoder.width, labels)

    def forward(self, parses: Parses) -> Tensor:
        """[texts, labels] logits."""
        return self.from_vectors(self._vectors_of(parses.words), parses)

    def from_vectors(self, vectors: Tensor, parses: Parses) -> Tensor:
        """[words, width] to [texts, labels] logits."""
        sizes = WIDE_TORCH_SIZES if self.plan.is_wide and self.plan.lstm_width else TORCH_SIZES
        rows = list(graph_rows(parses, self.plan, **(sizes if vectors.is_cpu else GPU_SIZES)))
        states = [
            self.encoder(
                nn.functional.embedding(self._tensor(row.words), vectors),
                self._tensor(row.lengths),
                self._tensor(row.heads),
            )
            for row in rows
        ]
        texts = self._tensor(np.concatenate([row.texts for row in rows]))
        return self.readout(torch.cat(states).float(), texts, len(parses.words.texts))

    def follow(self, schedule: Schedule) -> None:
        """From now on it is trained so, and not as its plan said."""
        self.plan = replace(self.plan, schedule=schedule)
        for layer in self.modules():
            if isinstance(layer, Dropout):
                layer.p = schedule.table_dropout if layer is self._table_dropout else schedule.dropout

    def _vectors_of(self, words: Words) -> Tensor:
        """[words, width]"""
        if isinstance(self.source, Transformer):
            vectors = self.source.of_words(words)
        else:
            table, of_word = map(self._tensor, self.source.look_up(words, self.plan.joins_letters))
            vectors = nn.functional.embedding(of_word, self.projection(self._table_dropout(table)))
        if self.table is not None:
            rows = self._tensor(find(self.words, words.keys))
            vectors = vectors + nn.functional.embedding(rows.clamp(min=0), self.table) * (rows >= 0)[:, None]
        vectors = without_some_rows(vectors, self.plan.schedule.word_dropout * self.training)
        if self.places is not None:
            vectors = vectors + nn.functional.embedding(self._tensor(places_of(words)), self.places)
        return vectors

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(next(self.readout.parameters()).device)
