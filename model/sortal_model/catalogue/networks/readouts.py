"""From a batch's `steps` to [texts, labels] logits. The weights that have a row for each label are in `output`."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.nn import DenseGCNConv
from torch_geometric.nn.aggr import AttentionalAggregation, MultiAggregation

from sortal_model.catalogue.graph import counted, symmetric
from sortal_model.catalogue.networks.batch import Batch, CataloguePart, Context
from sortal_model.catalogue.networks.sparse import Sparse
from sortal_model.networks.layers import Dropout, checkpointed
from sortal_model.runtime.batches import TORCH_SIZES, buckets

_TEXTS_AT_ONCE = 32  # each has a state at every word of the vocabulary


class Pooling(CataloguePart):
    def __init__(self, width: int, context: Context) -> None:
        super().__init__()
        self._dropout, self.output = Dropout(context.plan.schedule.dropout), nn.Linear(width, context.labels)

    def pooled(self, batch: Batch) -> Tensor:
        raise NotImplementedError

    def forward(self, batch: Batch) -> Tensor:
        return self.output(self._dropout(self.pooled(batch)))


class Pool(Pooling):
    """The sum, mean or maximum of the nodes; several `ways` are added.

    If `gated`, each node is first sigmoid(w h) tanh(W h), as in TextING (Zhang and others, 2020).
    """

    def __init__(
        self,
        in_width: int,
        context: Context,
        ways: Sequence[Literal["sum", "mean", "max"]],
        gated: bool = False,
    ) -> None:
        super().__init__(in_width, context)
        self.gate = nn.Linear(in_width, 1 + in_width) if gated else None
        self.ways = MultiAggregation(list(ways), mode="sum")

    def pooled(self, batch: Batch) -> Tensor:
        states = batch.steps[-1]
        if self.gate:
            gate, values = self.gate(states).split([1, states.shape[1]], dim=1)
            states = gate.sigmoid() * values.tanh()
        return self.ways(states, batch.texts, dim_size=batch.graph.text_count)


class Ends(Pooling):
    """An LSTM's last state, in each direction that it reads."""

    def __init__(self, in_width: int, context: Context, both_ways: bool = False) -> None:
        super().__init__(in_width, context)
        self._onward = in_width // 2 if both_ways else in_width

    def pooled(self, batch: Batch) -> Tensor:
        states, bounds = batch.steps[-1], batch.graph.bounds
        firsts, lasts = (
            bounds[:-1].clip(max=len(states) - 1),
            bounds[1:] - 1,
        )  # any will do for a text with none
        return torch.cat([states[lasts, : self._onward], states[firsts, self._onward :]], dim=1)


class Attend(Pooling):
    """Attention pooling: sum(softmax(u tanh(W h)) h).

    `with_master` reads every layer, and sets its master node beside its words (Nikolentzos and others, 2020).
    """

    def __init__(self, in_width: int, context: Context, with_master: bool = False) -> None:
        read = len(context.plan.layers) if with_master else 1
        super().__init__(in_width * read * (1 + with_master), context)
        self._with_master = with_master
        self.each = nn.ModuleList(
            AttentionalAggregation(
                nn.Sequential(nn.Linear(in_width, in_width), nn.Tanh(), nn.Linear(in_width, 1))
            )
            for _ in range(read)
        )

    def pooled(self, batch: Batch) -> Tensor:
        graph, pooled = batch.graph, []
        words = torch.from_numpy(np.flatnonzero(graph.words >= 0))
        for attend, states in zip(self.each, batch.steps[-len(self.each) :], strict=True):
            pooled.append(
                attend(states.index_select(0, words), batch.texts[words], dim_size=graph.text_count)
            )
            if self._with_master:
                pooled.append(states[graph.bounds[1:] - 1])
        return torch.cat(pooled, dim=1)


class Clusters(Pooling):
    """DiffPool (Ying and others, 2018): nodes share themselves out among clusters, S = softmax(Â H W).

    The clusters have states Sᵀ H and edges Sᵀ Â S, over their sizes. One more GCN layer runs on those, and the
    text is the mean and the maximum of its clusters.
    """

    def __init__(self, in_width: int, context: Context, count: int) -> None:
        super().__init__(2 * in_width, context)
        self.assign, self.layer = nn.Linear(in_width, count), DenseGCNConv(in_width, in_width)

    def coarsened(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """[texts, clusters, width] states and [texts, clusters, clusters] edges."""
        states, graph = batch.steps[-1], batch.graph
        shares = batch.spread(self.assign(states)).softmax(dim=1)
        members = Sparse(counted(graph.texts, np.arange(len(graph)), (graph.text_count, len(graph))))
        pooled = torch.cat([states, batch.spread(shares), states.new_ones(len(states), 1)], dim=1)
        sums = torch.stack([members.times(pooled, own) for own in shares.T.contiguous()], dim=1)
        means = sums[..., :-1] / sums[..., -1:].clamp(min=1e-6)
        return means[..., : states.shape[1]], means[..., states.shape[1] :]

    def pooled(self, batch: Batch) -> Tensor:
        clusters = self.layer(*self.coarsened(batch)).relu()
        return torch.cat([clusters.mean(dim=1), clusters.amax(dim=1)], dim=1)


class Own(CataloguePart):
    """The document node's state, averaged over the graphs. Its steps have a row for each text.

    BertGCN (Lin and others, 2021) mixes in a linear head on the encoder: `graph_share` Z + (1 - `graph_share`) W h.
    """

    def __init__(self, in_width: int, context: Context, graph_share: float = 1.0) -> None:
        super().__init__()
        self._graph_share, self._shape = graph_share, (context.views, in_width)
        self.output = nn.ParameterDict({"bias": torch.zeros(context.labels)})
        if graph_share < 1:
            self.output["weight"] = nn.Linear(context.source.width, context.labels).weight  # type: ignore[union-attr]

    def forward(self, batch: Batch) -> Tensor:
        logits = batch.steps[-1].unflatten(1, self._shape).mean(dim=1)
        if self._graph_share < 1:
            logits = (
                self._graph_share * logits
                + (1 - self._graph_share) * batch.steps[0] @ self.output["weight"].T
            )
        return logits + self.output["bias"]


def squashed(vectors: Tensor) -> Tensor:
    """A length l becomes l² / (1 + l²)."""
    lengths = torch.linalg.vector_norm(vectors, dim=-1, keepdim=True)
    return vectors * lengths / (1 + lengths**2)


class Capsules(CataloguePart):
    """A capsule for each label, which the nodes vote for by dynamic routing (Sabour, Frosst and Hinton, 2017).

    s[l] = sum(c[i, l] W[l] u[i]), where c = softmax(b), and each round adds W[l] u[i] · squash(s[l]) to b[i, l].
    """

    def __init__(self, in_width: int, context: Context, width: int, rounds: int = 3) -> None:
        super().__init__()
        self._rounds, self.primary = rounds, nn.Linear(in_width, in_width)
        votes = torch.randn(context.labels, width, in_width) / in_width**0.5
        self.output = nn.ParameterDict({"votes": votes, "bias": torch.zeros(context.labels)})

    def routed(self, nodes: Tensor, shares: Tensor) -> Tensor:
        """[rows, steps, width] and each node's [rows, steps, 1] share of its row to [rows, labels, capsule].

        Votes are linear, so nodes are mixed before they vote, and no node's vote for each label is ever held.
        """
        votes = self.output["votes"]
        agreement = nodes.new_zeros(*nodes.shape[:2], len(votes))
        for left in reversed(range(self._rounds)):
            coupling = agreement.softmax(dim=2) * shares * len(votes)
            capsules = torch.einsum("lcw,rlw->rlc", votes, coupling.transpose(1, 2) @ nodes)
            if left:
                agreement = agreement + nodes @ torch.einsum("lcw,rlc->rwl", votes, squashed(capsules))
        return capsules

    def forward(self, batch: Batch) -> Tensor:
        nodes, bias = squashed(self.primary(batch.steps[-1])), self.output["bias"]
        logits = bias.expand(batch.graph.text_count, -1)
        for bucket in buckets(batch.graph.bounds, **TORCH_SIZES):
            padded = nn.functional.embedding(torch.from_numpy(bucket.words.T), nodes)
            shares = torch.from_numpy((bucket.real / bucket.lengths).T.astype(np.float32))[..., None]
            # The length before squashing ranks the labels alike, and is not held below 1.
            lengths = torch.linalg.vector_norm(self.routed(padded, shares), dim=2)
            logits = logits.index_add(0, torch.from_numpy(bucket.rows), lengths)
        return logits


class Spectral(CataloguePart):
    """Chebyshev filters over the vocabulary's graph (Defferrard and others, 2016): y = relu(sum(θ[k] T[k](L) x)).

    `ChebConv` would work out the Laplacian again at each call, and hold a message for each edge.
    """

    def __init__(self, in_width: int, context: Context, terms: int, filters: int) -> None:
        super().__init__()
        self._size = context.entries
        self._laplacian = Sparse(-symmetric(context.statistics.related))  # scaled to lie within ±1
        self.filters = nn.Parameter(torch.randn(filters, terms) / terms**0.5)
        weight = torch.zeros(context.labels, filters * self._size)
        self.output = nn.ParameterDict({"weight": weight, "bias": torch.zeros(context.labels)})

    def filtered(self, signals: Tensor) -> Tensor:
        """[words, texts] to [filters, words, texts]."""
        terms = [signals, self._laplacian.times(signals)]
        while len(terms) < self.filters.shape[1]:
            terms.append(2 * self._laplacian.times(terms[-1]) - terms[-2])
        return torch.tensordot(self.filters, torch.stack(terms), 1)

    def _logits(self, values: Tensor, entries: Tensor, texts: Tensor, count: int) -> Tensor:
        signals = values.new_zeros(self._size, count).index_put((entries, texts), values)
        return (self.output["weight"] @ self.filtered(signals).relu().flatten(0, 1)).T

    def forward(self, batch: Batch) -> Tensor:
        count, logits = batch.graph.text_count, []
        for first, last in pairwise([*range(0, count, _TEXTS_AT_ONCE), count]):
            own = slice(*batch.graph.bounds[[first, last]])
            inputs = batch.steps[-1][own, 0], batch.entries[own] - 1, batch.texts[own] - first, last - first
            logits.append(checkpointed(self, self._logits, *inputs))
        return torch.cat(logits) + self.output["bias"]
