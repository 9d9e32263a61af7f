"""A transformer's attention as one operator of ONNX Runtime, for export.

Written out, it is seven operators, which pass over each [heads, steps, steps] table of scores four times.
"""

from typing import Any

from torch import Tensor, nn
from torch.onnx.ops import symbolic

_NAME = "onnx_runtime"


def fuse_attention(body: Any) -> None:
    """After this, `body` can only be exported. A kind with attention of its own, such as MPNet, stays as it is."""
    from transformers import AttentionInterface, AttentionMaskInterface

    AttentionInterface.register(_NAME, _attention)
    AttentionMaskInterface.register(_NAME, _mask)
    body.set_attn_implementation(_NAME)


def _mask(**given: Any) -> Tensor | None:
    """A window has no padding, so only a layer that hears just the nearby pieces needs one."""
    from transformers.masking_utils import bidirectional_mask_function, eager_mask

    return None if given["mask_function"] is bidirectional_mask_function else eager_mask(**given)


def _attention(
    layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **given: Any
) -> tuple[Tensor, None]:
    """Each is [windows, heads, steps, width]; what is heard has heads and steps the other way round."""
    heads = query.shape[1]
    query, key, value = (each.transpose(1, 2).flatten(2) for each in (query, key, value))
    heard = symbolic(
        "com.microsoft::MultiHeadAttention",
        [query, key, value, None, None, mask],
        {"num_heads": heads, "scale": float(given.get("scaling") or 0)},  # 0: by the root of a head's width
        dtype=value.dtype,
        shape=value.shape,
        version=1,
    )
    return heard.unflatten(2, (heads, -1)), None
