"""The catalogue's torch modules, which both train and serve."""

import sortal_model.networks  # noqa: F401  (it loads torch-geometric quietly)
