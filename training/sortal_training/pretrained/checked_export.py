"""Exports a transformer to ONNX, at the lowest precision whose output agrees with the float model's."""

from collections.abc import Callable
from pathlib import Path
from typing import get_args

import numpy as np
import structlog
import torch
from torch import Tensor, nn

from sortal_model.arrays import Floats, Ints
from sortal_model.errors import SortalError
from sortal_model.networks.transformer import Precision, Transformer
from sortal_model.runtime.exported import TRANSFORMER_FILE
from sortal_model.runtime.sentence_encoder import StateFunction, load_state_function, unit
from sortal_model.text.words import Words
from sortal_training.fit.torch_setup import export

log = structlog.get_logger()

# Between the vectors of the export and those of the float model.
MIN_MEAN_COSINE, MIN_COSINE = 0.99, 0.97
_MAX_CHECKED_TOKENS = 1000


class _HalfTable(nn.Module):
    """The embedding table is most of an encoder's size, and needs no more than 16 bits."""

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.table = nn.Embedding.from_pretrained(table.half())

    def forward(self, pieces: Tensor) -> Tensor:
        return self.table(pieces).float()


def export_transformer(
    transformer: Transformer,
    calibration_sample: Words,
    compute_vectors: Callable[[StateFunction], Floats],
    output_directory: Path,
    use_half_table: bool = False,
) -> Precision:
    """`compute_vectors` returns the [texts, width] vectors that are compared, from a model's states."""

    @torch.no_grad()
    def compute_float_states(token_ids: Ints) -> Floats:
        return transformer(torch.from_numpy(token_ids)).numpy()

    transformer.cpu().eval()
    expected_vectors = unit(compute_vectors(compute_float_states))
    for precision in get_args(Precision):
        served = transformer.to_serve(calibration_sample, precision)
        if use_half_table:
            served.body.set_input_embeddings(_HalfTable(served.body.get_input_embeddings().weight))
        token_ids = torch.arange(15).view(3, 5)  # the exporter would treat equal sizes as one dimension
        export(served, {"pieces": (token_ids, 2)}, output_directory / TRANSFORMER_FILE)
        del served
        actual_vectors = unit(compute_vectors(load_state_function(output_directory)))
        cosines = 1 - np.square(actual_vectors - expected_vectors).sum(axis=1) / 2  # 1 for two zero vectors
        mean_cosine, min_cosine = float(cosines.mean()), float(cosines.min())
        is_accepted = mean_cosine >= MIN_MEAN_COSINE and min_cosine >= MIN_COSINE
        log.info(
            "the export matches the float model"
            if is_accepted
            else "the export differs from the float model",
            precision=precision,
            mean_cosine=round(mean_cosine, 4),
            min_cosine=round(min_cosine, 4),
        )
        if is_accepted:
            return precision
    raise SortalError(
        f"the ONNX export of this {transformer.body.config.model_type} model differs from the original even in "
        f"float32: the mean cosine is {mean_cosine:.3f} and the lowest {min_cosine:.3f}, where "
        f"{MIN_MEAN_COSINE} and {MIN_COSINE} are required; choose another model with --encoder"
    )


def export_word_encoder(transformer: Transformer, sample: Words, output_directory: Path) -> Precision:
    """For a network that reads the transformer's states. The mean state of the first windows is compared."""
    windows = transformer.cutter.cut(sample)
    window_count = max(1, int(np.searchsorted(windows.bounds[1:], _MAX_CHECKED_TOKENS)))
    inputs = np.split(windows.pieces, windows.bounds[1:-1])[:window_count]

    def compute_vectors(compute_states: StateFunction) -> Floats:
        return np.stack([compute_states(token_ids[None]).mean(axis=0) for token_ids in inputs])

    return export_transformer(transformer, sample, compute_vectors, output_directory)
