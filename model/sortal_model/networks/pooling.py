"""From the nodes' states to a text's logits, in two steps: within each row, then over a text's rows."""

import torch
from torch import Tensor, nn

from sortal_model.networks.layers import Dropout, real_steps
from sortal_model.recipes.plans import NetworkPlan


def pool_rows(states: Tensor, lengths: Tensor, pooling: str) -> Tensor:
    """[steps, rows, width] to each row's maxima, or to its sums with its length beside them."""
    states = states * real_steps(states.shape[0], lengths)[..., None]
    if pooling == "max":
        return states.amax(dim=0)  # a text's maximum counts from zero, so zeroed padding changes nothing
    return torch.cat([states.sum(dim=0), lengths[:, None]], dim=1)


class Readout(nn.Module):
    def __init__(self, plan: NetworkPlan, width: int, labels: int) -> None:
        super().__init__()
        self._takes_mean = plan.pooling == "mean"
        linear = nn.Linear(width, labels)
        if plan.graph_gives_logits:  # only the bias is learnt
            nn.init.eye_(linear.weight).requires_grad_(False)
        self.output = nn.Sequential(Dropout(plan.schedule.dropout * (not plan.graph_gives_logits)), linear)

    def forward(self, states: Tensor, texts: Tensor, count: int) -> Tensor:
        """`pool_rows`' output and each row's text, of `count`, to [texts, labels]."""
        pooled = states.new_zeros(count, states.shape[1]).scatter_reduce(
            0, texts[:, None].expand_as(states), states, "sum" if self._takes_mean else "amax"
        )
        return self.output(pooled[:, :-1] / pooled[:, -1:].clamp(min=1) if self._takes_mean else pooled)
