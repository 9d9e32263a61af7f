"""The torch modules. Training imports them; serving runs what they export, but for the catalogue's."""

import os
import warnings

# oneDNN would keep a thousand compiled LSTMs, a gigabyte in all, for shapes that seldom come again.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "16")

with warnings.catch_warnings():
    # torch-geometric calls the deprecated torch.jit.script as it loads.
    warnings.simplefilter("ignore")
    import torch_geometric  # noqa: F401
