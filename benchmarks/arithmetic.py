"""One core's peak in matrix products, beside the multiply-adds that `fast` needs for a word, and its own rate."""

import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from common import TITLES, arguments, columns_of, report, trained
from sortal_model.networks.head_scorer import ConvolutionalScorer
from sortal_model.networks.lstm_gat import RowEncoder
from sortal_model.networks.quantization import QuantizedLinear
from sortal_model.parsing.builtin import BuiltinParser
from sortal_model.runtime.batches import in_batches
from sortal_model.runtime.model import Model
from sortal_model.runtime.onnx_graph import ExportedGraph
from sortal_training.fit.torch_setup import export

_ROWS, _WIDTH = 2048, 512


def least_seconds(work, rounds: int) -> float:
    times = []
    for _ in range(rounds):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return min(times)


def peak(layer: torch.nn.Module, name: str) -> float:
    """Multiply-adds a second, in ONNX Runtime."""
    with tempfile.TemporaryDirectory() as folder:
        export(layer, {name: (torch.zeros(_ROWS, _WIDTH), 1)}, Path(folder) / "product.onnx")
        graph = ExportedGraph(Path(folder) / "product.onnx")
    inputs = {name: np.random.default_rng(0).random((_ROWS, _WIDTH), np.float32)}
    return _ROWS * _WIDTH**2 / least_seconds(lambda: graph(**inputs), 50)


def weights_in(module: torch.nn.Module) -> int:
    """Each weight of a matrix is used once for each word."""
    return sum(each.numel() for each in module.parameters() if each.dim() == 2)


options = arguments(__doc__).parse_args()
linear = torch.nn.Linear(_WIDTH, _WIDTH, bias=False)
floats, bytes_ = peak(linear, "input"), peak(QuantizedLinear(linear, 0, 1), "inputs")
report("arithmetic", "The peak in 32 bits", {"Billion multiply-adds a second": floats / 1e9})
report("arithmetic", "The peak in 8 bits", {"Billion multiply-adds a second": bytes_ / 1e9})
for name in ("r8", "ohsumed"):
    model, parser = Model(trained(options, name) / "versions" / "v1"), BuiltinParser(quick=True)
    plan, texts = model.manifest.recipe.network, columns_of(options.data / name / "test.jsonl.gz")[0][:1500]
    lengths = np.diff(parser.tokenize(texts).sentence_bounds)
    scorer = ConvolutionalScorer(64)
    arcs = scorer.as_head.out_features * (lengths @ lengths) / lengths.sum()
    batches = list(in_batches(texts, model.manifest.batch_words, len))
    # The LSTM's inputs meet their weights only once for each distinct word of a batch.
    repeats = 1 - sum(len(parser.tokenize(batch).type_keys) for batch in batches) / lengths.sum()
    saved = repeats * 4 * plan.lstm_width * plan.vector_width
    a_word = weights_in(scorer) + arcs + weights_in(RowEncoder(plan, plan.vector_width)) - saved
    seconds = least_seconds(lambda: [model.predict(batch, parser) for batch in batches], 3)  # noqa: B023
    rate = a_word * lengths.sum() / seconds
    report(
        "arithmetic",
        f"`fast` on {TITLES[name]}",
        {"Billion multiply-adds a second": float(rate / 1e9), "For each word": round(a_word)},
    )
