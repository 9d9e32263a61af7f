"""Small layers over padded rows, written so that they export to ONNX and padding changes nothing."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

_LEVELS = 256


class Dropout(nn.Module):
    """Takes eight choices from each random number. torch's own takes one, and a sixth of a CPU's training."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.p = share  # under torch's name, by which transformers reads it

    def forward(self, values: Tensor) -> Tensor:
        if not (dropped := round(self.p * _LEVELS) * self.training):
            return values
        count = values.numel()
        numbers = torch.empty(-(-count // 8), dtype=torch.int64, device=values.device).random_(-(2**63), None)
        kept = numbers.view(torch.uint8)[:count].view(values.shape) >= dropped
        return values * kept.view(torch.uint8).to(values.dtype).mul_(_LEVELS / (_LEVELS - dropped))


def without_some_rows(rows: Tensor, share: float) -> Tensor:
    return rows * (torch.rand(len(rows), 1).to(rows) >= share) if share else rows


def real_steps(steps: int, lengths: Tensor) -> Tensor:
    """[steps, rows] False on padding."""
    return torch.arange(steps, device=lengths.device)[:, None] < lengths


class Recurrent(nn.Module):
    """An LSTM (Hochreiter and Schmidhuber, 1997) in one direction, or in both with their states side by side.

    Packed sequences do not export, so the second direction reads each row mirrored within its length.
    """

    def __init__(self, in_width: int, out_width: int, both_ways: bool = True) -> None:
        super().__init__()
        hidden = out_width // 2 if both_ways else out_width
        self.onward = nn.LSTM(in_width, hidden)
        self.backward = nn.LSTM(in_width, hidden) if both_ways else None

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        """[steps, rows, in_width] and [rows] to [steps, rows, out_width]."""
        onward = self.onward(inputs)[0]
        if self.backward is None:
            return onward
        steps, rows = inputs.shape[:2]
        step = torch.arange(steps, device=inputs.device)[:, None]
        mirror = (lengths - 1 - step).clamp(min=0) * rows + torch.arange(rows, device=inputs.device)

        def mirrored(states: Tensor) -> Tensor:
            # A look-up of whole rows, which ONNX Runtime copies far faster than single elements.
            return nn.functional.embedding(mirror, states.flatten(0, 1))

        return torch.cat([onward, mirrored(self.backward(mirrored(inputs))[0])], dim=2)


class Convolution(nn.Module):
    """Each word's state from its own and two others', d away: h'[i] = relu(W [h[i - d]; h[i]; h[i + d]] + b)."""

    def __init__(self, in_width: int, out_width: int, dilation: int = 1) -> None:
        super().__init__()
        self.linear, self.dilation = nn.Linear(3 * in_width, out_width), dilation

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        """[steps, rows, in_width] and [rows] to [steps, rows, out_width]."""
        inputs, away = inputs * real_steps(inputs.shape[0], lengths)[..., None], self.dilation
        padded = nn.functional.pad(inputs, (0, 0, 0, 0, away, away))
        return self.linear(torch.cat([padded[: -2 * away], inputs, padded[2 * away :]], dim=2)).relu()


def checkpointed(module: nn.Module, work: Callable[..., Tensor], *inputs: object) -> Tensor:
    """`work(*inputs)`. For evidence it is done again on the way back, as all its states together would not fit."""
    if module.training or not any(isinstance(each, Tensor) and each.requires_grad for each in inputs):
        return work(*inputs)
    # The newer kind keeps small records between the large buffers, and the heap then grows with the text.
    return checkpoint(work, *inputs, use_reentrant=True, preserve_rng_state=False)
