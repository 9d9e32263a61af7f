"""The graph of the training texts, and the rule by which a new text is folded into it.

Words and topics are the anchors. A pass over the whole graph records what they send at each propagation, and where
documents hear each other, what the examples send too. A new text hears that record and sends nothing back, so no
text that is served can change another's scores.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import torch
from scipy.sparse import block_array, csr_array, eye_array, hstack
from torch import Tensor

from sortal_model.arrays import Ints
from sortal_model.catalogue.graph import Graph, with_loops
from sortal_model.catalogue.networks.assembled import Assembled
from sortal_model.catalogue.networks.batch import Batch, Context
from sortal_model.catalogue.networks.encoders import Table
from sortal_model.catalogue.networks.sparse import Sparse
from sortal_model.catalogue.parts import TextGraph

_NO_EXAMPLES: Ints = np.zeros(0, np.int64)


def link_weights(graph: Graph, context: Context) -> list[csr_array]:
    """[texts, senders] for each view. The senders are the anchors, and then any examples."""
    if not context.plan.relations:
        return list(graph.nearest)
    to_anchors = graph.as_rows(context.entries)
    return [hstack([to_anchors, own], format="csr") for own in graph.nearest] or [to_anchors] * context.views


class Links:
    """From documents to those that they hear, in one view."""

    def __init__(
        self, weights: csr_array, one_way: bool, anchors: int = 0, presence: Tensor | None = None
    ) -> None:
        """`presence` has a 1 for each link to one of the first so many `anchors`."""
        self.edges, self._anchors, self._presence = Sparse(weights), anchors, presence
        self._sums = torch.from_numpy(weights.sum(axis=1))[:, None]
        self.degrees = 1 + self._sums
        lengths = torch.from_numpy(weights.power(2).sum(axis=1))[:, None].sqrt().clamp(min=1e-9)
        self._scale: Tensor = 1 / lengths if one_way else self.degrees**-0.5
        self._own: Tensor = (not one_way) / self.degrees

    def _traced(self, edges: Sparse) -> Tensor | None:
        """Their weights, with those to anchors traced to the text's words."""
        if self._presence is None:
            return None
        ones = torch.ones_like(edges.weights)
        return edges.weights * ones.masked_scatter(edges.columns < self._anchors, self._presence)

    def mean_of(self, anchors: Tensor) -> Tensor:
        return self.edges.times(anchors, self._traced(self.edges)) / self._sums.clamp(min=1e-9)

    def heard(self, sent: Tensor, own: Tensor) -> Tensor:
        """The documents' rows of one propagation. What is `sent` already has the senders' share of the scaling."""
        return self.edges.times(sent, self._traced(self.edges)) * self._scale + own * self._own

    def with_loops(self) -> tuple[Sparse, Tensor]:
        """[documents, senders + documents] and the weights."""
        loops = eye_array(len(self.degrees), dtype=np.float32, format="csr")
        edges = Sparse(hstack([self.edges.matrix, loops], format="csr"))
        return edges, edges.weights if (traced := self._traced(edges)) is None else traced


class CorpusGraph:
    """One view. Its nodes are the anchors and then the documents."""

    def __init__(
        self, among_anchors: csr_array, links: csr_array, one_way: bool, examples: Ints = _NO_EXAMPLES
    ) -> None:
        """`among_anchors` has no loops. `links` is [documents, senders], and `examples` are the documents that send."""
        self.documents, self.anchors = links.shape[0], among_anchors.shape[0]
        self._links, self._among_anchors = Links(links, one_way), Sparse(with_loops(among_anchors))
        to_anchors = links[:, : self.anchors].T.tocsr()
        self._to_anchors = None if one_way else Sparse(to_anchors)
        self.senders = torch.from_numpy(np.append(np.arange(self.anchors), self.anchors + examples))
        degrees = 1 + among_anchors.sum(axis=1) + (not one_way) * to_anchors.sum(axis=1)
        of_anchors = torch.from_numpy(degrees.astype(np.float32))[:, None]
        self._scale = torch.cat([of_anchors, self._links.degrees]) ** -0.5  # [nodes, 1]

    def propagate(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """The normalised adjacency matrix times the states; and what was sent to the documents."""
        anchors, documents = (states * self._scale).split([self.anchors, self.documents])
        heard, sent = self._among_anchors.times(anchors), states[: self.anchors]
        if self._to_anchors:
            heard = heard + self._to_anchors.times(documents)
            sent = torch.cat(
                [anchors, documents.index_select(0, self.senders[self.anchors :] - self.anchors)]
            )
        by_documents = self._links.heard(sent, states[self.anchors :])
        return torch.cat([heard * self._scale[: self.anchors], by_documents]), sent

    @cached_property
    def edges(self) -> Sparse:
        """[nodes, nodes] with loops, as they are weighted."""
        links, nodes = self._links.edges.matrix, self.anchors + self.documents
        placed = csr_array(
            (links.data, self.senders.numpy()[links.indices], links.indptr), (self.documents, nodes)
        )
        loops = eye_array(self.documents, nodes, k=self.anchors, dtype=np.float32)
        heard = self._to_anchors.matrix if self._to_anchors else csr_array((self.anchors, self.documents))
        return Sparse(
            block_array([[hstack([self._among_anchors.matrix, heard])], [placed + loops]], format="csr")
        )


class Recording:
    """One pass over the whole graph."""

    def __init__(self, views: Sequence[CorpusGraph]) -> None:
        self._views = views
        self.sent: list[Tensor] = []

    def spread(self, states: Tensor) -> Tensor:
        each = map(CorpusGraph.propagate, self._views, states.chunk(len(self._views), dim=1), strict=True)
        heard, sent = zip(*each, strict=True)
        self.sent.append(torch.cat([own.detach() for own in sent], dim=1))
        return torch.cat(heard, dim=1)

    def neighbours(self, states: Tensor) -> tuple[Sparse, Tensor, Tensor]:
        [graph] = self._views
        self.sent.append(states.detach()[graph.senders])
        return graph.edges, graph.edges.weights, states


class FoldingIn:
    """One pass for new texts."""

    def __init__(self, views: Sequence[Links], sent: Iterable[Tensor]) -> None:
        self._views, self._sent = views, iter(sent)

    def spread(self, states: Tensor) -> Tensor:
        sent, own = (each.chunk(len(self._views), dim=1) for each in (next(self._sent), states))
        return torch.cat(list(map(Links.heard, self._views, sent, own, strict=True)), dim=1)

    def neighbours(self, states: Tensor) -> tuple[Sparse, Tensor, Tensor]:
        [links] = self._views
        return *links.with_loops(), torch.cat([next(self._sent), states])


class Anchored(Assembled):
    """All that serving needs. It has the senders' messages, and no word of any training text."""

    def __init__(self, context: Context, sent: Sequence[Tensor]) -> None:
        super().__init__(context)
        assert isinstance(context.plan.builder, TextGraph)
        self._context, self._builder, self.sent = context, context.plan.builder, sent
        self._anchors = context.entries if context.plan.relations else 0

    def _steps_of(self, batch: Batch) -> list[Tensor]:
        graph, encoder, one_way = batch.graph, self.encoder, self._builder.one_way
        presence = None if batch.presence is None else batch.present(torch.ones(len(graph), 1))[:, 0]
        # Under a table, a new text has no identity that training saw, so its words stand in for one.
        if isinstance(encoder, Table):
            entries = self._context.entries
            first = self._from_words(Links(graph.as_rows(entries), one_way, entries, presence), encoder.table)
        else:
            first = encoder(batch)
        views = [Links(own, one_way, self._anchors, presence) for own in link_weights(graph, self._context)]
        return self._through_layers([first], FoldingIn(views, self.sent))

    def _from_words(self, links: Links, table: Tensor) -> Tensor:
        if self._builder.documents == "zero":
            return table.new_zeros(len(links.degrees), table.shape[1])
        return links.mean_of(table)
