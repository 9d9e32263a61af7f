"""Graph attention over undirected dependency trees."""

import torch
from torch import Tensor, nn

from sortal_model.networks.geometric import GATConv


class TreeAttention(nn.Module):
    """Graph attention (Veličković and others, 2018), in which word i hears itself, its head and its dependents.

    h'[i] = sum(a[i, j] W h[j]), where a[i] = softmax(leaky_relu(u · [W h[i]; W h[j]])) over those j.
    """

    def __init__(self, in_width: int, heads: int, width: int) -> None:
        super().__init__()
        self.layer = GATConv(in_width, width, heads=heads, add_self_loops=False)

    def forward(self, nodes: Tensor, heads: Tensor) -> Tensor:
        """[nodes, in_width] and each node's head to [nodes, heads * width]. A root's head is itself."""
        own = torch.arange(nodes.shape[0], device=nodes.device)
        dependents = own[heads != own]
        arcs = torch.stack([dependents, heads[dependents]])
        return self.layer(nodes, torch.cat([arcs, arcs.flip(0), own.expand(2, -1)], dim=1))
