"""Layers that pass messages along the edges of a text's own graph."""

from typing import Literal

import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch_geometric.utils import scatter

from sortal_model.arrays import bounds_of
from sortal_model.catalogue.graph import averaging, symmetric
from sortal_model.catalogue.networks.batch import Batch, CataloguePart, Context
from sortal_model.catalogue.networks.sparse import Sparse
from sortal_model.networks.geometric import GatedGraphConv, SimpleConv


class _GatedOverSparse(GatedGraphConv):
    """One sparse product, in place of a message for each edge."""

    def propagate(self, edges: Sparse, x: Tensor, edge_weight: None) -> Tensor:
        return edges.times(x)


class Gated(CataloguePart):
    """A GRU cell takes in the weighted sum of the neighbours (Li and others, 2016): H' = GRU(A H W, H)."""

    def __init__(
        self,
        in_width: int,
        context: Context,
        steps: int = 1,
        weights: Literal["symmetric", "mean"] = "symmetric",
    ) -> None:
        super().__init__()
        self._normalised = symmetric if weights == "symmetric" else averaging
        self.width, self.layer = in_width, _GatedOverSparse(in_width, steps)

    def forward(self, states: Tensor, batch: Batch) -> Tensor:
        return self.layer(states, Sparse(self._normalised(batch.graph.edges)))


class MaxBlend(CataloguePart):
    """Text-Level-GNN (Huang and others, 2019): h'[i] = (1 - η[i]) max(e[i, j] h[j] for neighbours j) + η[i] h[i].

    e is learnt for each pair of words, and η for each word.
    """

    def __init__(self, in_width: int, context: Context, steps: int) -> None:
        super().__init__()
        self._steps, self.width, self.layer = steps, in_width, SimpleConv(aggr="max")
        # The first of each is shared by all that are too rare for one of their own.
        self.pair_weights = nn.Parameter(torch.ones(len(context.statistics.pairs) + 1))
        self.own_shares = nn.Parameter(torch.zeros(context.entries + 1, 1))  # before a sigmoid

    def forward(self, states: Tensor, batch: Batch) -> Tensor:
        edges = Sparse(batch.graph.edges).edge_index
        weights = self.pair_weights.index_select(0, torch.from_numpy(batch.graph.pairs) + 1)
        own_share = self.own_shares.index_select(0, batch.entries).sigmoid()
        for _ in range(self._steps):
            states = self.layer(states, edges, weights).lerp(states, own_share)
        return states


class MaxNeighbour(CataloguePart):
    """`MaxBlend` with fixed edges and one η, as at the bottom of MLGNN (Liao and others, 2021)."""

    def __init__(self, in_width: int, context: Context) -> None:
        super().__init__()
        self.width, self.layer = in_width, SimpleConv(aggr="max")
        self.own_share = nn.Parameter(torch.ones(1))  # before a sigmoid

    def forward(self, states: Tensor, batch: Batch) -> Tensor:
        return self.layer(states, Sparse(batch.graph.edges).edge_index).lerp(states, self.own_share.sigmoid())


class LearntEdges(CataloguePart):
    """A GCN over the given edges and the candidates that it chooses, as in TextSSL (Piao and others, 2022).

    H' = relu(H W1 + Â H W2 + C H W3). Training draws C with Gumbel noise, and serving draws nothing.
    """

    def __init__(
        self, in_width: int, context: Context, threshold: float = 0.5, temperature: float = 0.5
    ) -> None:
        super().__init__()
        self._temperature, self._threshold, self.width = temperature, threshold, in_width
        self.scores = nn.Linear(in_width, 2)  # as the node that hears, and as the one that sends
        self.own, self.near, self.far = (nn.Linear(in_width, in_width) for _ in range(3))

    def chosen(self, states: Tensor, candidates: Sparse) -> tuple[Sparse, Tensor]:
        """The edges, and their weights."""
        hearing, sending = self.scores(states).T
        scores = hearing.index_select(0, candidates.rows) + sending.index_select(0, candidates.columns)
        if self.training:
            scores = scores + torch.rand_like(scores).logit(1e-6)  # the difference of two Gumbel draws
        # An edge fades in from the threshold. At a step, a batch's last bits could change a text's scores.
        weights = (scores / self._temperature).sigmoid() - self._threshold
        kept = weights.gt(0).nonzero()[:, 0]
        bounds = bounds_of(candidates.rows[kept].bincount(minlength=len(states)).numpy())
        contents = candidates.weights[kept].numpy(), candidates.columns[kept].numpy(), bounds
        edges = Sparse(csr_array(contents, shape=candidates.matrix.shape))
        return edges, weights.index_select(0, kept) / (1 - self._threshold)

    def forward(self, states: Tensor, batch: Batch) -> Tensor:
        edges, weights = self.chosen(states, Sparse(batch.graph.candidates))
        far = edges.times(states, weights) / (1 + scatter(weights, edges.rows, dim_size=len(states)))[:, None]
        return (self.own(states) + self.near(batch.spread(states)) + self.far(far)).relu()
