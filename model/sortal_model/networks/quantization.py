"""Trained layers in 8-bit arithmetic, for export.

ONNX Runtime's usual way scales numbers by the largest and smallest in the whole batch, so a text's scores would
depend on its neighbours. Here every scale is fixed, and a row's output is the same, bit for bit, in any batch.
"""

from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.onnx.ops import symbolic

from sortal_model.networks.layers import Convolution, Recurrent, real_steps

ANCHORS = 2  # a direction runs fastest if, with these, its width is a multiple of 16
_SATURATED = 30.0
_LARGEST_WEIGHT = 63  # with all 8 bits, sums overflow on processors without VNNI
_GATES = [0, 3, 1, 2]  # torch has input, forget, cell, output; ONNX has input, output, forget, cell
_CLIPPED_SHARE = 1e-4


def clipping_range(samples: Tensor) -> Tensor:
    """[samples, width] to [width] how far from 0 each column goes, but for a few outliers."""
    kept = max(1, round(len(samples) * (1 - _CLIPPED_SHARE)))
    return 1.1 * samples.abs().kthvalue(kept, dim=0).values.clamp(min=1e-6)


class _Quantizer:
    """256 evenly spaced numbers, with 0 among them. Whatever lies beyond is clipped."""

    def __init__(self, least: float, most: float) -> None:
        least, most = min(0, least), max(1e-6, most)
        self.step = torch.tensor((most - least) / 255)
        self.zero = (-least / self.step).round().to(torch.uint8)

    def place(self, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """As an operator takes them."""
        whole = symbolic(
            "QuantizeLinear", [values, self.step, self.zero], dtype=torch.uint8, shape=values.shape
        )
        return whole, self.step, self.zero


class QuantizedLinear(nn.Module):
    @torch.no_grad()
    def __init__(self, trained: nn.Linear, least: float, most: float) -> None:
        """Inputs are clipped at `least` and `most`."""
        super().__init__()
        self._quantizer = _Quantizer(least, most)
        self._weights, self._scale, _ = _rounded(trained.weight.T.contiguous())
        self._bias = None if trained.bias is None else trained.bias.detach()

    def forward(self, inputs: Tensor) -> Tensor:
        whole, step, zero = self._quantizer.place(inputs)
        return symbolic(
            "com.microsoft::MatMulIntegerToFloat",
            [whole, self._weights, step, self._scale, zero, None, self._bias],
            dtype=inputs.dtype,
            shape=(*inputs.shape[:-1], len(self._scale)),
            version=1,
        )


@torch.no_grad()
def quantize_linear_layers(
    module: nn.Module, run_on_samples: Callable[[], object], skip_down_projections: bool = False
) -> None:
    """Replace every linear layer that runs, using the range of its inputs.

    A down projection has fewer outputs than inputs. In a transformer, its inputs have the largest outliers.
    """
    seen: defaultdict[nn.Module, list[float]] = defaultdict(list)
    hooks = [
        layer.register_forward_pre_hook(
            lambda layer, inputs: seen[layer].extend(map(float, inputs[0].aminmax()))
        )
        for layer in module.modules()
        if isinstance(layer, nn.Linear)
        and not (skip_down_projections and layer.out_features < layer.in_features)
    ]
    run_on_samples()
    for hook in hooks:
        hook.remove()
    for parent in list(module.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.Linear) and layer in seen:
                setattr(parent, name, QuantizedLinear(layer, min(seen[layer]), max(seen[layer])))


class QuantizedConvolution(nn.Module):
    @torch.no_grad()
    def __init__(self, trained: Convolution, in_reach: float, out_reach: float) -> None:
        super().__init__()
        self._in, self._out = (
            _Quantizer(-in_reach, in_reach),
            _Quantizer(0, out_reach),
        )  # the second is the ReLU too
        weights, scale, zero = _rounded(trained.linear.weight.T)
        # [out_width, in_width, 3 steps, 1 row]
        self._weights = weights.unflatten(0, (3, -1)).permute(2, 1, 0)[..., None].contiguous(), scale, zero
        self._bias = (trained.linear.bias / scale / self._in.step).round().int()
        self._dilation = trained.dilation

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        inputs = inputs * real_steps(inputs.shape[0], lengths)[..., None]
        out, shape = (self._out.step, self._out.zero), (1, *inputs.shape[:2], len(self._bias))
        whole = symbolic(
            "com.microsoft::QLinearConv",
            [*self._in.place(inputs[None]), *self._weights, *out, self._bias],
            {"channels_last": 1, "pads": [self._dilation, 0] * 2, "dilations": [self._dilation, 1]},
            dtype=torch.uint8,
            shape=shape,
            version=1,
        )
        return symbolic("DequantizeLinear", [whole, *out], dtype=inputs.dtype, shape=shape).squeeze(0)


class QuantizedRecurrent(nn.Module):
    """ONNX Runtime's LSTM takes no scales. So all inputs and states lie within ±1, and two anchors are just that."""

    @torch.no_grad()
    def __init__(self, trained: Recurrent, reach: Tensor) -> None:
        """Inputs are clipped at `reach`."""
        super().__init__()
        lstms = [lstm for lstm in (trained.onward, trained.backward) if lstm]
        self._hidden, self._directions = trained.onward.hidden_size, len(lstms)
        self._shrink = 1 / reach

        def by_gate(name: str) -> Tensor:
            """[directions, inputs, gates, units], with zeros for the anchors among the units."""
            weights = torch.stack([getattr(lstm, f"{name}_l0") for lstm in lstms])
            gates = weights.view(len(lstms), 4, self._hidden, -1)[:, _GATES]
            return pad(gates.permute(0, 3, 1, 2), (0, ANCHORS))

        self._anchors = torch.tensor([1.0, -1.0])
        of_inputs = by_gate("weight_ih") * reach[:, None, None]
        self._of_inputs, self._of_states = (
            _rounded(pad(each.flatten(2), (0, 0, 0, ANCHORS))) for each in (of_inputs, by_gate("weight_hh"))
        )
        bias = by_gate("bias_ih") + by_gate("bias_hh")
        # An anchor's gates are wide open, and its cell is far from 0 before the first step.
        bias[..., -ANCHORS:] = _SATURATED
        bias[..., -1, -ANCHORS:] *= self._anchors
        self._bias = pad(bias.flatten(1), (0, bias[0].numel()))  # ONNX has a second bias
        self._first = pad(self._anchors, (self._hidden, 0))

    def forward(self, inputs: Tensor, lengths: Tensor) -> Tensor:
        """As `Recurrent`'s, with zeros on padding."""
        steps, rows = inputs.shape[:2]
        inputs = (inputs * self._shrink).clamp(-1, 1)
        inputs = torch.cat([inputs, self._anchors.expand(steps, rows, -1)], dim=2)
        first, units = self._first.expand(self._directions, rows, -1), len(self._first)
        weights, *scales = zip(self._of_inputs, self._of_states, strict=True)
        of_inputs, of_states = zip(*scales, strict=True)
        states = symbolic(
            "com.microsoft::DynamicQuantizeLSTM",
            [
                inputs,
                *weights,
                self._bias,
                lengths.int(),
                first,
                first * _SATURATED,
                None,
                *of_inputs,
                *of_states,
            ],
            {"hidden_size": units, "direction": "bidirectional" if self._directions == 2 else "forward"},
            dtype=inputs.dtype,
            shape=(steps, self._directions, rows, units),
            version=1,
        )
        return states.transpose(1, 2)[..., : self._hidden].flatten(2)


def _rounded(weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """[..., inputs, outputs] as whole numbers; each output's scale; and its zero."""
    scale = weights.abs().amax(dim=-2).clamp(min=1e-9) / _LARGEST_WEIGHT
    whole = (weights / scale.unsqueeze(-2)).round().to(torch.int8)
    return whole, scale, torch.zeros_like(scale, dtype=torch.int8)
