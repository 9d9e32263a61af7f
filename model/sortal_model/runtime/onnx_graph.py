"""Runs the graphs that torch exported."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnxruntime
from numpy.typing import NDArray

from sortal_model.arrays import Floats


class ExportedGraph:
    def __init__(self, path: Path, without: Sequence[str] = ()) -> None:
        """`without` names rewritings that ONNX Runtime should leave out."""
        options = onnxruntime.SessionOptions()
        # Processes, not threads, use the other cores.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        # A memory plan is kept for every shape ever seen, and ours keep changing.
        options.enable_mem_pattern = False
        options.log_severity_level = 3
        # A graph may name files for its weights, which would be read from the working folder. Ours never do.
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
        self._session = onnxruntime.InferenceSession(
            path.read_bytes(),
            options,
            ["CPUExecutionProvider"],
            disabled_optimizers=list(without),
            enable_fallback=0,
        )
        # It keeps the file's bytes, 45 MB for an encoder, only to be able to move to another device.
        self._session._model_bytes = None
        self._outputs = [output.name for output in self._session.get_outputs()]

    def __call__(self, **inputs: NDArray[Any]) -> Floats:
        return self._session.run(self._outputs[:1], inputs)[0]

    def every_output(self, **inputs: NDArray[Any]) -> list[Floats]:
        return self._session.run(self._outputs, inputs)
