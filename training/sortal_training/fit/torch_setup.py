"""The device, the precision and the random numbers that torch trains with, and its export to ONNX."""

import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from sortal_services.serving.pipeline import available_cores


def device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def has_bfloat16() -> bool:
    """Intel's AVX-512 instructions for it are slower than those for 32 bits. Its AMX and AMD's are faster."""
    if device() == "cuda":
        return torch.cuda.is_bf16_supported(False)
    has = torch.cpu.get_capabilities().get
    return bool(has("amx_bf16") or (has("avx512_bf16") and has("sse4a")))  # only AMD has SSE4a


def halved_precision(wanted: bool = True) -> torch.autocast:
    """bfloat16 where the hardware has it, which about doubles the speed of wide layers. Emulated, it is far slower."""
    return torch.autocast(device(), torch.bfloat16, wanted and has_bfloat16())


@contextmanager
def seeded(seed: int, one_thread: bool = True) -> Iterator[np.random.Generator]:
    """Make torch repeatable for a while, and leave it as the calling program had it.

    A small network gains about a tenth from a second thread on an idle machine, and is several times
    slower for it on a busy one.
    """
    threads = torch.get_num_threads()
    was_strict = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    filled = torch.utils.deterministic.fill_uninitialized_memory  # type: ignore[attr-defined]
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        torch.set_num_threads(
            1 if one_thread else min(threads, available_cores())
        )  # torch ignores a CPU quota
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
        try:
            yield np.random.default_rng(seed)
        finally:
            torch.use_deterministic_algorithms(was_strict, warn_only=only_warned)
            torch.utils.deterministic.fill_uninitialized_memory = filled  # type: ignore[attr-defined]
            torch.set_num_threads(threads)


def export(module: nn.Module, inputs: Mapping[str, tuple[Tensor, int]], path: Path) -> None:
    """`inputs` gives, for each argument of `forward`, a sample and how many leading sizes are free."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # torch's notes to itself
        program = torch.onnx.export(
            module.eval(),
            tuple(sample for sample, _ in inputs.values()),
            input_names=list(inputs),
            dynamic_shapes=[
                dict.fromkeys(range(free), torch.export.Dim.DYNAMIC) for _, free in inputs.values()
            ],
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    graph = model.graph
    # These hold stack traces, with the paths of the machine that trained.
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
    onnx.save(model, path)
