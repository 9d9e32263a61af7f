"""torch-geometric's layers, without the file for TorchScript that each leaves in the temporary folder."""

from torch_geometric import nn


class _Unscripted:
    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        pass


class GATConv(_Unscripted, nn.GATConv):
    pass


class GatedGraphConv(_Unscripted, nn.GatedGraphConv):
    pass


class SimpleConv(_Unscripted, nn.SimpleConv):
    pass
