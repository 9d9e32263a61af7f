"""What a part is given: once, as it is made, and then for each batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from sortal_model.arrays import Ints
from sortal_model.catalogue.graph import Graph, symmetric, with_loops
from sortal_model.catalogue.networks.sparse import Sparse
from sortal_model.catalogue.parts import Assembly, PartPlan, Width
from sortal_model.catalogue.statistics import Statistics
from sortal_model.networks.transformer import Transformer
from sortal_model.runtime.batches import TORCH_SIZES, buckets
from sortal_model.runtime.word_vectors import WordVectors
from sortal_model.text.words import Words


@dataclass(frozen=True)
class Context:
    plan: Assembly
    statistics: Statistics
    source: WordVectors | Transformer | None

    @property
    def labels(self) -> int:
        return len(self.statistics.prior)

    @property
    def views(self) -> int:
        return self.plan.views

    @property
    def entries(self) -> int:
        return len(self.statistics.words) + (self.plan.text_graph.topic_count if self.plan.text_graph else 0)

    def sized(self, width: Width) -> int:
        return self.labels if isinstance(width, str) else width


class CataloguePart(nn.Module):
    """An encoder, a layer or a readout. A recipe gives its class's name, and the arguments that follow `context`."""

    named: ClassVar[dict[str, Callable[..., CataloguePart]]] = {}
    width: int  # of its output
    loss: Tensor | float = 0.0  # that its last pass in training adds to each example's

    def __init_subclass__(cls) -> None:
        cls.named[cls.__name__] = cls

    @classmethod
    def made(cls, plan: PartPlan, *leading: object) -> CataloguePart:
        settings = dict(plan)
        return cls.named[settings.pop("part")](*leading, **settings)


class Neighbourhood(Protocol):
    def spread(self, states: Tensor) -> Tensor:
        """The normalised adjacency matrix, with a loop at each node, times the states."""

    def neighbours(self, states: Tensor) -> tuple[Sparse, Tensor, Tensor]:
        """For a layer that weighs edges itself: those of the one graph with loops, their weights, and the senders.

        The senders' states end with `states`.
        """


@dataclass
class Batch:
    graph: Graph
    words: Words
    presence: Tensor | None = None  # [words] ones, whose gradient is the evidence
    steps: list[Tensor] = field(default_factory=list)  # the states after the encoder and each layer so far

    @cached_property
    def texts(self) -> Tensor:
        """[nodes]"""
        return torch.from_numpy(self.graph.texts)

    @cached_property
    def entries(self) -> Tensor:
        """[nodes] counted from 1, so that 0 is for a node that has none."""
        assert self.graph.entries is not None
        return torch.from_numpy(self.graph.entries.astype(np.int64) + 1)

    @cached_property
    def _normalised(self) -> list[Sparse]:
        return [Sparse(symmetric(with_loops(each))) for each in (self.graph.edges, *self.graph.more_edges)]

    def spread(self, states: Tensor) -> Tensor:
        return view_by_view([each.times for each in self._normalised], states)

    def neighbours(self, states: Tensor) -> tuple[Sparse, Tensor, Tensor]:
        """In the last of its graphs."""
        edges = Sparse(with_loops([self.graph.edges, *self.graph.more_edges][-1]))
        return edges, edges.weights, states

    def present(self, values: Tensor) -> Tensor:
        """[nodes, width] unchanged, but traced to the nodes' words."""
        if self.presence is None:
            return values
        return values * nn.functional.pad(self.presence, (0, 1), value=1)[self.graph.words, None]


def view_by_view(works: Sequence[Callable[[Tensor], Tensor]], states: Tensor) -> Tensor:
    views = zip(works, states.chunk(len(works), dim=1), strict=True)
    return torch.cat([work(own) for work, own in views], dim=1)


def over_rows(states: Tensor, bounds: Ints, work: Callable[[Tensor, Tensor], Tensor], width: int) -> Tensor:
    """Runs `work` on padded rows, [steps, rows, in_width] and [rows] lengths, and returns [nodes, width]."""
    outputs, place, done = [states.new_zeros(0, width)], np.empty(len(states), np.int64), 0
    for bucket in buckets(bounds, **TORCH_SIZES):
        padded = nn.functional.embedding(torch.from_numpy(bucket.words), states)
        outputs.append(work(padded, torch.from_numpy(bucket.lengths)).flatten(0, 1))
        real = bucket.real
        place[bucket.words[real]] = done + np.flatnonzero(real)
        done += real.size
    return torch.cat(outputs).index_select(0, torch.from_numpy(place))
