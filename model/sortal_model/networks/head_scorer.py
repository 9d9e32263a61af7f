"""The built-in parser's networks: an accurate one, and a quick one."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sortal_model.networks.layers import Convolution, Dropout, Recurrent, real_steps
from sortal_model.networks.quantization import (
    QuantizedConvolution,
    QuantizedLinear,
    QuantizedRecurrent,
    clipping_range,
)

_FARTHEST = 24
_BARRIERS = 16


class HeadScorer(nn.Module):
    """Arc scores as in Dozat and Manning (2017), with a bias for distance: s[i, j] = D h[i] · H h[j] + b[j - i]."""

    def __init__(self, state_width: int, arc_width: int, dropout: float) -> None:
        super().__init__()
        self.state_width, self.dropout = state_width, Dropout(dropout)
        self.as_dependent = nn.Linear(state_width, arc_width)
        self.as_head = nn.Linear(state_width, arc_width)
        self.distance_bias = nn.Embedding(2 * _FARTHEST + 1, 1)
        nn.init.zeros_(self.distance_bias.weight)

    def encode(self, vectors: Tensor, lengths: Tensor) -> Tensor:
        """[steps, rows, width] to [steps, rows, state_width]."""
        raise NotImplementedError

    def quantize(self, vectors: Tensor, lengths: Tensor) -> None:
        """For export, with the scales that these sentences need."""
        raise NotImplementedError

    def affinity(self, states: Tensor) -> Tensor:
        return _products(self.as_dependent(states), self.as_head(states))

    def score(self, states: Tensor, lengths: Tensor) -> Tensor:
        """[rows, dependent, head] log-probabilities. A root's head is itself."""
        steps = states.shape[0]
        position = torch.arange(steps, device=states.device)
        distance = (position - position[:, None]).clamp(-_FARTHEST, _FARTHEST) + _FARTHEST
        padding = torch.where(real_steps(steps, lengths), 0.0, -1e4).T[:, None]
        return (self.affinity(states) + self.distance_bias(distance)[..., 0] + padding).log_softmax(dim=2)

    def forward(self, vectors: Tensor, lengths: Tensor) -> Tensor:
        return self.score(self.encode(vectors, lengths), lengths)


class RecurrentScorer(HeadScorer):
    def __init__(self, width: int, state_width: int = 124) -> None:
        super().__init__(state_width, arc_width=64, dropout=0.25)
        self.before = Convolution(width, state_width)
        self.lstm = Recurrent(state_width, state_width)
        self.after = Convolution(state_width, state_width)

    def encode(self, vectors: Tensor, lengths: Tensor) -> Tensor:
        nearby = self.dropout(self.before(self.dropout(vectors), lengths))
        states = self.dropout(self.lstm(nearby, lengths))
        return self.dropout(states + self.after(states, lengths))

    @torch.no_grad()
    def quantize(self, vectors: Tensor, lengths: Tensor) -> None:
        nearby = self.eval().before(vectors, lengths)
        added = self.after(self.lstm(nearby, lengths), lengths)
        of_vectors, of_nearby, of_added = map(_reach, (vectors, nearby, added))
        quantized = {
            "before": QuantizedConvolution(self.before, of_vectors, of_nearby),
            "lstm": QuantizedRecurrent(self.lstm, torch.full([self.state_width], of_nearby)),
            "after": QuantizedConvolution(self.after, 1, of_added),
            "as_dependent": QuantizedLinear(self.as_dependent, -1, 1 + of_added),
            "as_head": QuantizedLinear(self.as_head, -1, 1 + of_added),
        }
        for name, layer in quantized.items():
            setattr(self, name, layer)


class ConvolutionalScorer(HeadScorer):
    """Convolutions cannot see what stands between two words, so an arc also pays for each word that it spans.

    With c[i] the running sum of sigmoid(B h[i]), it loses |T h[i] · (c[j] - c[i])|.
    """

    def __init__(self, width: int, state_width: int = 48, dilations: Sequence[int] = (1, 2)) -> None:
        super().__init__(state_width, arc_width=32, dropout=0)
        widths = [width, *[state_width] * len(dilations)]
        self.layers = nn.ModuleList(map(Convolution, widths[:-1], widths[1:], dilations, strict=True))
        self.as_barrier, self.tolls = nn.Linear(state_width, _BARRIERS), nn.Linear(state_width, _BARRIERS)

    def encode(self, vectors: Tensor, lengths: Tensor) -> Tensor:
        return self._states(vectors, lengths)[-1]

    def _states(self, vectors: Tensor, lengths: Tensor) -> list[Tensor]:
        first, *others = self.layers
        states = [vectors, first(vectors, lengths)]
        for layer in others:
            states.append(states[-1] + layer(states[-1], lengths))
        return states

    def affinity(self, states: Tensor) -> Tensor:
        passed, tolls = self.as_barrier(states).sigmoid().cumsum(dim=0), self.tolls(states)
        paid = _products(tolls, passed) - (tolls * passed).sum(dim=2).T[..., None]
        return super().affinity(states) - paid.abs()

    @torch.no_grad()
    def quantize(self, vectors: Tensor, lengths: Tensor) -> None:
        *inputs, states = self._states(vectors, lengths)
        for number, (layer, own) in enumerate(zip(self.layers, inputs, strict=True)):
            assert isinstance(layer, Convolution)
            self.layers[number] = QuantizedConvolution(layer, _reach(own), _reach(layer(own, lengths)))
        for name in ("as_dependent", "as_head", "as_barrier", "tolls"):
            setattr(self, name, QuantizedLinear(getattr(self, name), 0, _reach(states)))


def _products(of_dependents: Tensor, of_heads: Tensor) -> Tensor:
    """Two [steps, rows, width] to [rows, dependent, head]."""
    return of_dependents.transpose(0, 1) @ of_heads.permute(1, 2, 0)


def _reach(values: Tensor) -> float:
    return float(clipping_range(values.reshape(-1, 1)))
