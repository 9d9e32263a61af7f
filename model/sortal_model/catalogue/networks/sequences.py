"""Layers that read a text's nodes in order."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sortal_model.catalogue.networks.batch import Batch, CataloguePart, Context, over_rows
from sortal_model.networks.layers import Recurrent

# With its forget gates open from the start, an LSTM's last state still hears the beginning of a long text.
_FORGET_BIAS = 3.0
_NODES_AT_ONCE = 2048


class Filters(CataloguePart):
    """Convolutions over the words in order (Kim, 2014), with `width` filters for each span.

    h'[i] = relu(W [h[i]; ...; h[i + span - 1]] + b), with zeros past the text's end.
    """

    def __init__(self, in_width: int, context: Context, spans: Sequence[int], width: int) -> None:
        super().__init__()
        self._spans, self.width = spans, width * len(spans)
        self.filters = nn.ModuleList(nn.Linear(span * in_width, width) for span in spans)

    def forward(self, states: Tensor, batch: Batch) -> Tensor:
        places = torch.arange(len(states))[:, None] + torch.arange(max(self._spans))
        ends = torch.from_numpy(batch.graph.bounds)[batch.texts + 1, None]
        padded = nn.functional.pad(states, (0, 0, 0, 1))
        places = places.where(places < ends, len(states))
        stretches = (nn.functional.embedding(some, padded) for some in places.split(_NODES_AT_ONCE))
        return torch.cat([self._filtered(each) for each in stretches])

    def _filtered(self, stretches: Tensor) -> Tensor:
        """From [nodes, longest span, width]."""
        spans = zip(self._spans, self.filters, strict=True)
        return torch.cat([own(stretches[:, :span].flatten(1)) for span, own in spans], dim=1).relu()


class Lstm(CataloguePart):
    """An LSTM over each text's nodes in order (Hochreiter and Schmidhuber, 1997): h'[i] = LSTM(h[i], h'[i - 1])."""

    def __init__(self, in_width: int, context: Context, width: int, both_ways: bool = False) -> None:
        super().__init__()
        self.width, self.lstm = width, Recurrent(in_width, width, both_ways)
        for name, bias in self.lstm.named_parameters():
            if name.endswith("bias_ih_l0"):
                bias.data.view(4, -1)[1] = _FORGET_BIAS

    def forward(self, states: Tensor, batch: Batch) -> Tensor:
        return over_rows(states, batch.graph.bounds, self.lstm, self.width)
