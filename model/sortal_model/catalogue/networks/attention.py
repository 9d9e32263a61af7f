"""Layers in which a node weighs what it hears."""

from functools import partial

import torch
from torch import Tensor, nn
from torch_geometric.utils import scatter, softmax

from sortal_model.catalogue.networks.batch import (
    Batch,
    CataloguePart,
    Context,
    Neighbourhood,
    over_rows,
    view_by_view,
)
from sortal_model.catalogue.networks.sparse import Sparse
from sortal_model.catalogue.parts import Width
from sortal_model.networks.geometric import GATConv
from sortal_model.networks.layers import real_steps

_TYPES = 3
_leaky = partial(nn.functional.leaky_relu, negative_slope=0.2)


def _attention(scores: Tensor, edges: Sparse, weights: Tensor | None = None) -> Tensor:
    """[edges, heads] a softmax over each node's edges. `weights` [edges] are its prior."""
    if weights is not None:
        scores = scores + weights.log()[:, None]
    return softmax(scores, edges.rows, num_nodes=edges.matrix.shape[0])


def _additive(edges: Sparse, as_hearer: Tensor, as_sender: Tensor) -> Tensor:
    """Each node's [nodes, width] to each edge's sum."""
    return as_hearer.index_select(0, edges.rows) + as_sender.index_select(0, edges.columns)


def _heard(edges: Sparse, states: Tensor, attention: Tensor) -> Tensor:
    """Each head of the [edges, heads] attention moves its own part of the states."""
    return view_by_view([partial(edges.times, weights=own) for own in attention.T.contiguous()], states)


class GraphAttention(CataloguePart):
    """GAT (Veličković and others, 2018), added to its input: h'[i] = h[i] + elu(sum(a[i, j] W h[j])).

    If `weighted`, a[i, j] also grows with the edge's weight, which in GTNT (Mei and others, 2021) differs by direction.
    """

    def __init__(self, in_width: int, context: Context, heads: int, weighted: bool = False) -> None:
        super().__init__()
        self._weighted, self.width = weighted, in_width
        self.weights, self.scores = nn.Linear(in_width, in_width), nn.Linear(in_width, 2 * heads)

    def forward(self, states: Tensor, batch: Batch) -> Tensor:
        edges, weights, _ = batch.neighbours(states)
        scores = _leaky(_additive(edges, *self.scores(states).chunk(2, dim=1)))
        attention = _attention(scores, edges, weights if self._weighted else None)
        return states + nn.functional.elu(_heard(edges, self.weights(states), attention))


class CosineAttention(CataloguePart):
    """Edges weigh by how alike their ends' states are: h'[i] = sum(softmax(β cos(h[i], h[j])) h[j]), with β learnt.

    That is AGNN (Thekumparampil and others, 2018). With a `width`, h' goes on through a matrix and a ReLU, as in IGCN
    (Tang and others, 2020).
    """

    def __init__(self, in_width: int, context: Context, width: int | None = None) -> None:
        super().__init__()
        self.width, self.sharpness = width or in_width, nn.Parameter(torch.ones(1))
        self.outward = nn.Sequential(nn.Linear(in_width, width), nn.ReLU()) if width else nn.Identity()

    def forward(self, states: Tensor, graph: Neighbourhood) -> Tensor:
        edges, weights, senders = graph.neighbours(states)
        directions = nn.functional.normalize(senders)
        cosines = edges.products(directions[-len(states) :], directions)
        return self.outward(
            _heard(edges, senders, _attention(self.sharpness * cosines[:, None], edges, weights))
        )


class DualAttention(CataloguePart):
    """HGAT (Hu and others, 2019) over entities, topics and documents, each type t with a matrix: z[j] = W[t] h[j].

    A node first weighs the types, by itself and its mean neighbour of each: a[t] = softmax(u[t] · [z[i]; mean z[j]]).
    Then its neighbours: b[j] = softmax(v · a[t] [z[i]; z[j]]), and h'[i] = sum(b[j] z[j]), under a ReLU but for labels.
    """

    def __init__(self, in_width: int, context: Context, width: Width) -> None:
        super().__init__()
        self.width, self._is_last = context.sized(width), width == "labels"
        self._borders = [
            len(context.statistics.words),
            context.entries,
        ]  # among the senders, between the types
        self.weights = nn.ModuleList(nn.Linear(in_width, self.width, bias=False) for _ in range(_TYPES))
        # For each type and then for nodes: as the one that hears, and as the one that sends.
        self.scores = nn.Linear(self.width, 2 * (_TYPES + 1), bias=False)

    def forward(self, states: Tensor, graph: Neighbourhood) -> Tensor:
        edges, weights, senders = graph.neighbours(states)
        typed = zip(self.weights, senders.tensor_split(self._borders), strict=True)
        senders = torch.cat([linear(own) for linear, own in typed])
        as_hearer, as_sender = self.scores(senders).chunk(2, dim=1)
        as_hearer, types = (
            as_hearer[-len(states) :],
            torch.bucketize(edges.columns, torch.tensor(self._borders), right=True),
        )
        slots, slot_count = edges.rows * _TYPES + types, _TYPES * len(states)  # a node's edges of one type
        totals = scatter(weights, slots, dim_size=slot_count)
        said = as_sender.flatten().index_select(0, edges.columns * (_TYPES + 1) + types)
        means = scatter(weights * said, slots, dim_size=slot_count) / totals.clamp(min=1e-9)
        by_type = _leaky(as_hearer[:, :_TYPES] + means.view(-1, _TYPES))
        of_types = by_type.masked_fill(totals.view(-1, _TYPES) == 0, -torch.inf).softmax(dim=1)
        scores = _additive(edges, as_hearer[:, _TYPES:], as_sender[:, _TYPES:])
        scores = _leaky(of_types.flatten().index_select(0, slots)[:, None] * scores)
        heard = _heard(edges, senders, _attention(scores, edges, weights))
        return heard if self._is_last else heard.relu()


class GatedAttention(CataloguePart):
    """ReGNN (Li and others, 2019): one GRU cell, at each step, takes in the neighbours by additive attention.

    h'[i] = GRU(sum(softmax(u · tanh(W h[i] + U h[j])) h[j]), h[i])
    """

    def __init__(self, in_width: int, context: Context, steps: int, inner: int = 8) -> None:
        super().__init__()
        self._steps, self.width, self.cell = steps, in_width, nn.GRUCell(in_width, in_width)
        self.inward, self.scores = nn.Linear(in_width, 2 * inner), nn.Linear(inner, 1, bias=False)

    def forward(self, states: Tensor, batch: Batch) -> Tensor:
        edges = batch.neighbours(states)[0]
        for _ in range(self._steps):
            scores = self.scores(_additive(edges, *self.inward(states).chunk(2, dim=1)).tanh())
            states = self.cell(_heard(edges, states, _attention(scores, edges)), states)
        return states


class Diffuse(CataloguePart):
    """Attention diffusion, as in DADGNN (Liu and others, 2021): H' = H + sum(θ[k] A^k relu(H W) for k to `hops`) W'.

    A is an attention matrix over the edges, and θ a learnt mixture.
    """

    def __init__(self, in_width: int, context: Context, hops: int, heads: int) -> None:
        super().__init__()
        self.width = in_width
        self.inward, self.outward = nn.Linear(in_width, in_width), nn.Linear(in_width, in_width)
        self.scores = nn.Linear(in_width, 2 * heads)  # as the node that hears, and as the one that sends
        self.hop_shares = nn.Parameter(-0.5 * torch.arange(hops + 1.0))  # before a softmax

    def diffused(self, states: Tensor, edges: Sparse) -> Tensor:
        attention = _attention(_leaky(_additive(edges, *self.scores(states).chunk(2, dim=1))), edges)
        powers = [states]
        while len(powers) < len(self.hop_shares):
            powers.append(_heard(edges, powers[-1], attention))
        return torch.tensordot(self.hop_shares.softmax(dim=0), torch.stack(powers), 1)

    def forward(self, states: Tensor, batch: Batch) -> Tensor:
        heard = self.diffused(self.inward(states).relu(), batch.neighbours(states)[0])
        return states + self.outward(heard)


class HyperAttention(CataloguePart):
    """HyperGAT (Ding and others, 2020): f = relu(sum(a[k] W h[k])) for a hyperedge, then h' = elu(sum(b[j] W' f[j])).

    torch-geometric's `HypergraphConv` has one score for both directions, so this is two of its `GATConv`.
    """

    def __init__(self, in_width: int, context: Context, width: int) -> None:
        super().__init__()
        self.width = width
        self.to_hyperedges = GATConv(in_width, width, add_self_loops=False)
        self.to_nodes = GATConv((width, in_width), width, add_self_loops=False)

    def forward(self, states: Tensor, batch: Batch) -> Tensor:
        members = Sparse(batch.graph.hyperedges)
        # A hyperedge has no state yet, so all ask alike.
        edges, blank = members.edge_index, states.new_zeros(members.matrix.shape[0], states.shape[1])
        hyperedges = self.to_hyperedges((states, blank), edges).relu()
        return nn.functional.elu(self.to_nodes((hyperedges, states), edges.flip(0)))


class SelfAttention(CataloguePart):
    """Among the nodes of a sentence or a sampled graph (Vaswani and others, 2017): H' = H + softmax(Q Kᵀ / √d) V W.

    As in TG-Transformer, `typed` gives documents weights of their own, and `graph_residual` adds Â H₀.
    """

    def __init__(
        self, in_width: int, context: Context, heads: int, typed: bool = False, graph_residual: bool = False
    ) -> None:
        super().__init__()
        self._heads, self._graph_residual, self.width = heads, graph_residual, in_width
        self.of_words = nn.Linear(in_width, 3 * in_width)  # queries, keys and values
        self.of_documents = nn.Linear(in_width, 3 * in_width) if typed else None
        self.outward = nn.Linear(in_width, in_width)

    def _attend(self, padded: Tensor, lengths: Tensor) -> Tensor:
        """[steps, rows, 3 * width] to [steps, rows, width]."""
        asked, keys, values = padded.unflatten(2, (3, self._heads, -1)).permute(2, 1, 3, 0, 4)
        real = real_steps(len(padded), lengths).T[:, None, None]
        heard = nn.functional.scaled_dot_product_attention(asked, keys, values, real)
        return heard.permute(2, 0, 1, 3).flatten(2)

    def forward(self, states: Tensor, batch: Batch) -> Tensor:
        assert batch.graph.rows is not None
        inputs = self.of_words(states)
        if self.of_documents:
            documents = batch.entries == 0
            inputs = inputs.index_put((documents,), self.of_documents(states[documents]))
        states = states + self.outward(over_rows(inputs, batch.graph.rows, self._attend, self.width))
        return states + batch.spread(batch.steps[0]) if self._graph_residual else states
