"""Each node's first state: a batch to [nodes, width]."""

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.utils import scatter

from sortal_model.catalogue.graph import NONE, symmetric, with_loops
from sortal_model.catalogue.networks.batch import Batch, CataloguePart, Context
from sortal_model.catalogue.networks.sparse import Sparse
from sortal_model.catalogue.parts import Width
from sortal_model.catalogue.statistics import COLOURS
from sortal_model.networks.layers import Dropout, without_some_rows
from sortal_model.networks.transformer import Extra, Transformer
from sortal_model.parsing.features import HASHED_ROWS, UNKNOWN_WORD, shape_rows
from sortal_model.runtime.word_vectors import WordVectors
from sortal_model.text.words import Words

_ENDING = 2


class _Projection(nn.Module):
    def __init__(self, in_width: int, width: int, context: Context) -> None:
        super().__init__()
        self._word_dropout = context.plan.schedule.word_dropout
        self._dropout = Dropout(context.plan.schedule.table_dropout)
        self.linear = nn.Linear(in_width, width, bias=False)

    def forward(self, table: Tensor, rows: Tensor) -> Tensor:
        """`rows` count from 1, and 0 gives zeros."""
        projected = nn.functional.pad(self.linear(self._dropout(table)), (0, 0, 1, 0))
        return without_some_rows(projected.index_select(0, rows), self._word_dropout * self.training)


class Vectors(CataloguePart):
    """Pretrained word vectors, frozen, under a learnt projection: h = W v."""

    def __init__(self, context: Context, width: int) -> None:
        super().__init__()
        assert isinstance(context.source, WordVectors)
        self._source, self._joins_letters, self.width = context.source, context.plan.joins_letters, width
        self.projection = _Projection(context.source.table.shape[1], context.views * width, context)

    def forward(self, batch: Batch) -> Tensor:
        table, of_word = self._source.look_up(batch.words, self._joins_letters)
        rows = np.append(of_word + 1, 0)[batch.graph.words]
        return batch.present(self.projection(torch.from_numpy(table), torch.from_numpy(rows)))


class TaggedVectors(Vectors):
    """Beside a word's vector, a learnt one for what stands in for its part of speech: its ending and its shape."""

    def __init__(self, context: Context, width: int, tag_width: int) -> None:
        super().__init__(context, width)
        self.width, self.tags = width + tag_width, nn.Parameter(torch.zeros(UNKNOWN_WORD, tag_width))

    def forward(self, batch: Batch) -> Tensor:
        words = batch.words
        starts, ends = words.spans
        endings = words.characters.hash(np.maximum(starts, ends - _ENDING), ends) % HASHED_ROWS
        rows = torch.from_numpy(np.stack([endings.astype(np.int64), shape_rows(words)], axis=1))
        tags = nn.functional.embedding(rows, self.tags).sum(dim=1)
        return torch.cat([super().forward(batch), batch.present(tags)], dim=1)


class MarkedVectors(CataloguePart):
    """Word vectors, plus learnt ones for a node's type and its Weisfeiler-Lehman colour (Zhang and Zhang, 2020).

    h = W v + t[type] + c[colour]
    """

    def __init__(self, context: Context, width: int) -> None:
        super().__init__()
        self._vectors, self.width = torch.from_numpy(context.statistics.vectors), width
        self._colours = torch.from_numpy(np.append(COLOURS, context.statistics.colours))
        self.projection = _Projection(self._vectors.shape[1], width, context)
        self.types = nn.Parameter(torch.zeros(2, width))
        self.colours = nn.Parameter(torch.zeros(COLOURS + 1, width))  # the last is every document's

    def forward(self, batch: Batch) -> Tensor:
        # 0 is among them, since every graph has its document.
        distinct, rows = batch.entries.unique(return_inverse=True)
        vectors = batch.present(self.projection(self._vectors[distinct[1:] - 1].float(), rows))
        means = scatter(vectors * torch.from_numpy(batch.graph.weights)[:, None], batch.texts)
        is_document = batch.entries == 0
        vectors = torch.where(is_document[:, None], means.index_select(0, batch.texts), vectors)
        marks = self.types.index_select(0, is_document.long())
        return vectors + marks + self.colours.index_select(0, self._colours[batch.entries])


class Table(CataloguePart):
    """One-hot inputs times a learnt matrix (Yao, Mao and Luo, 2019): H = I W."""

    def __init__(self, context: Context, width: Width) -> None:
        super().__init__()
        self._word_dropout, self.width = context.plan.schedule.word_dropout, context.sized(width)
        self.table = nn.Parameter(self.new_rows(context.entries, context))

    def new_rows(self, count: int, context: Context) -> Tensor:
        return torch.empty(count, context.views * self.width).uniform_(-0.02, 0.02)

    def dropped(self, rows: Tensor) -> Tensor:
        """Dropout on one-hot inputs takes whole rows."""
        share = self._word_dropout * self.training
        return without_some_rows(rows, share) / (1 - share) if share else rows

    def forward(self, batch: Batch) -> Tensor:
        return batch.present(self.dropped(self.table.index_select(0, batch.entries - 1)))


class Counts(CataloguePart):
    """The node's count alone, with each text's scaled to length 1 (Defferrard and others, 2016): h = n / |n|."""

    width = 1

    def __init__(self, context: Context) -> None:
        super().__init__()
        self._word_dropout = context.plan.schedule.word_dropout

    def forward(self, batch: Batch) -> Tensor:
        counts = torch.from_numpy(batch.graph.weights)[:, None]
        counts = without_some_rows(counts, self._word_dropout * self.training)
        return batch.present(counts / scatter(counts**2, batch.texts).sqrt().clamp(min=1)[batch.texts])


class Pretrained(CataloguePart):
    """A transformer's first state, [CLS], averaged over a text's windows (Devlin and others, 2019).

    Its output is [texts, width].
    """

    def __init__(self, context: Context, transformer: object = None) -> None:
        super().__init__()
        assert isinstance(context.source, Transformer)
        self._read, self.width = context.source.of_windows, context.source.width

    def forward(self, batch: Batch) -> Tensor:
        return self._by_text(batch, self._read(batch.words, batch.presence))

    def _by_text(self, batch: Batch, states: Tensor) -> Tensor:
        texts, count = torch.from_numpy(batch.words.text_of_word), len(batch.words.texts)
        return scatter(states.float().cpu(), texts, dim_size=count, reduce="mean")


class GraphTokens(Pretrained):
    """The transformer also reads `count` vectors that a GCN over the vocabulary makes of each window's words.

    As in VGCN-BERT (Lu and others, 2020), they are relu(Xᵀ Â W₀) W₁, where X has the vectors of those words.
    """

    def __init__(self, context: Context, count: int, width: int, transformer: object = None) -> None:
        super().__init__(context)
        self._index, self._edges = (
            context.statistics.word_index,
            symmetric(with_loops(context.statistics.related)),
        )
        self.table = nn.Parameter(torch.empty(context.entries, width).uniform_(-0.1, 0.1))
        self.outward = nn.Linear(width, count, bias=False)

    def rows_of(self, words: Words) -> Tensor:
        """[words, width] of Â W₀, and zeros for a word that is not in the vocabulary."""
        entries = self._index.find(words.type_keys)
        rows = Sparse(self._edges[entries]).times(self.table) * torch.from_numpy(entries != NONE)[:, None]
        return rows.index_select(0, torch.from_numpy(words.types))

    def tokens(self, vectors: Tensor, rows: Tensor) -> Tensor:
        """From [windows, steps, width] and each step's row, to [windows, count, width]."""
        return self.outward((vectors.transpose(1, 2).cpu() @ rows).relu()).transpose(1, 2)

    def forward(self, batch: Batch) -> Tensor:
        return self._by_text(
            batch, self._read(batch.words, batch.presence, Extra(self.rows_of(batch.words), self.tokens))
        )
