"""Layers that need only a `Neighbourhood`, and so run on a text's graph, on the corpus's, and on a folded-in text."""

import torch
from torch import Tensor, nn
from torch_geometric.nn import VGAE

from sortal_model.catalogue.networks.batch import CataloguePart, Context, Neighbourhood, view_by_view
from sortal_model.catalogue.parts import Width

_FIRST_LOG_SPREAD = -3.0  # a spread of 1 would drown the faint first means
_EDGES_DRAWN = 4096


class _ViewWeights(nn.Module):
    """A matrix for each graph that a node is in."""

    def __init__(self, views: int, in_width: int, width: int) -> None:
        super().__init__()
        self.each = nn.ModuleList(nn.Linear(in_width, width, bias=False) for _ in range(views))
        for weight in self.parameters():
            nn.init.xavier_uniform_(weight)

    def forward(self, states: Tensor) -> Tensor:
        return view_by_view(list(self.each), states)


class Convolve(CataloguePart):
    """A GCN layer (Kipf and Welling, 2017): H' = relu(Â H W), where Â = D^-½ (A + I) D^-½.

    One as wide as the labels has no ReLU, and one with no `width` has the `Table` before it as W. A bias would
    outgrow the faint signals of a corpus graph and shut the ReLUs, so there is none. If `fused`, each graph's
    layer reads the states from all of them, as in TextGTL (Li and others, 2021): H'[g] = Â[g] [H[1]; H[2]; ...] W[g].
    """

    def __init__(
        self, in_width: int, context: Context, width: Width | None = None, fused: bool = False
    ) -> None:
        super().__init__()
        self.width = context.sized(width or in_width)
        views, joined = (1, context.views) if fused else (context.views, 1)
        self.weights = _ViewWeights(views, joined * in_width, joined * self.width) if width else nn.Identity()
        self._is_last = width == "labels"

    def forward(self, states: Tensor, graph: Neighbourhood) -> Tensor:
        heard = graph.spread(self.weights(states))
        return heard if self._is_last else heard.relu()


class Dense(CataloguePart):
    """Each node alone, with its states from all its graphs: h' = relu(W [h[1]; h[2]; ...]), or for labels no ReLU."""

    def __init__(self, in_width: int, context: Context, width: Width) -> None:
        super().__init__()
        self.width, self._is_last = context.sized(width), width == "labels"
        self.weights = _ViewWeights(1, context.views * in_width, self.width)

    def forward(self, states: Tensor, graph: Neighbourhood) -> Tensor:
        return self.weights(states) if self._is_last else self.weights(states).relu()


def _hops(states: Tensor, graph: Neighbourhood, count: int) -> Tensor:
    """[count, nodes, width] Â H to Â^count H."""
    hops = [states]
    for _ in range(count):
        hops.append(graph.spread(hops[-1]))
    return torch.stack(hops[1:])


class Hops(CataloguePart):
    """Propagation with no weights between the hops. SGC (Wu and others, 2019): H' = Â^K H.

    With `mean`, S²GC (Zhu and Koniusz, 2021): H' = (1 - restart) mean(Â H, ..., Â^K H) + restart H.
    """

    def __init__(
        self, in_width: int, context: Context, count: int, mean: bool = False, restart: float = 0.0
    ) -> None:
        super().__init__()
        self._count, self._mean, self._restart, self.width = count, mean, restart, in_width

    def forward(self, states: Tensor, graph: Neighbourhood) -> Tensor:
        hops = _hops(states, graph, self._count)
        return (hops.mean(dim=0) if self._mean else hops[-1]).lerp(states, self._restart)


class LeastHop(CataloguePart):
    """NMGC's fusion of hops (Lei and others, 2021): H' = relu(min(Â H, ..., Â^K H)), element by element."""

    def __init__(self, in_width: int, context: Context, count: int) -> None:
        super().__init__()
        self._count, self.width = count, in_width

    def forward(self, states: Tensor, graph: Neighbourhood) -> Tensor:
        return _hops(states, graph, self._count).amin(dim=0).relu()


class Restart(CataloguePart):
    """Hops that each keep a `share` s of the input, as in DAGNN (Wu and others, 2019): H' = (1 - s) Â H + s H₀."""

    def __init__(self, in_width: int, context: Context, count: int, share: float) -> None:
        super().__init__()
        self._count, self._share, self.width = count, share, in_width

    def forward(self, states: Tensor, graph: Neighbourhood) -> Tensor:
        heard = states
        for _ in range(self._count):
            heard = graph.spread(heard).lerp(states, self._share)
        return heard


class AutoEncode(CataloguePart):
    """T-VGAE (Xie and others, 2021): words draw latents from a GCN's means and spreads, and documents from theirs.

    In training, the products of those latents must also tell the graph's edges from random pairs, and stay near a
    standard normal; `weight` scales both losses. Serving takes the means.
    """

    def __init__(self, in_width: int, context: Context, weight: float) -> None:
        super().__init__()
        self._weight, self._words, self.width = weight, context.entries, in_width // 2
        self.weights, self._coder = _ViewWeights(1, self.width, in_width), VGAE(nn.Identity())

    def _drawn(self, states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """With the means, and the logs of the spreads."""
        means, spreads = states.chunk(2, dim=1)
        spreads = spreads + _FIRST_LOG_SPREAD
        return self._coder.reparametrize(means, spreads), means, spreads

    def forward(self, states: Tensor, graph: Neighbourhood) -> Tensor:
        of_words = self._drawn(graph.spread(states))
        of_texts = self._drawn(graph.spread(self.weights(of_words[0])))
        if self.training:
            pairs = zip(of_words, of_texts, strict=True)
            latents, *normal = (
                torch.cat([words[: self._words], texts[self._words :]]) for words, texts in pairs
            )
            edges = graph.neighbours(states.detach())[0]
            drawn = torch.randint(len(edges.rows), (_EDGES_DRAWN,))
            real = torch.stack([edges.rows[drawn], edges.columns[drawn]])
            false = torch.stack([real[0], torch.randint(self._words, (_EDGES_DRAWN,))])
            divergence = self._coder.kl_loss(*normal) / len(latents)
            self.loss = self._weight * (self._coder.recon_loss(latents, real, false) + divergence)
        return of_texts[0]


class Exchange(CataloguePart):
    """Each copy of a node hears its copies in the other graphs, as in TensorGCN (Liu and others, 2020).

    h'[g] = leaky_relu(W[g] sum(h[k] for k != g))
    """

    def __init__(self, in_width: int, context: Context) -> None:
        super().__init__()
        self._views, self.width = context.views, in_width
        self.weights = _ViewWeights(context.views, in_width, in_width)

    def forward(self, states: Tensor, graph: Neighbourhood) -> Tensor:
        copies = states.unflatten(1, (self._views, self.width))
        others = (copies.sum(dim=1, keepdim=True) - copies).flatten(1)
        return nn.functional.leaky_relu(self.weights(others), 0.2)
