"""Runs a transformer in ONNX Runtime, with texts of about one length in a batch so that it reads little padding."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

_PIECES_A_CALL = 512


def encoder(
    graph: Path, tokenizer_file: Path, longest: int, pool: Callable
) -> Callable[[list[str]], np.ndarray]:
    """Only the first `longest` word pieces of a text are read."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]
    tokenizer = Tokenizer.from_file(str(tokenizer_file))
    tokenizer.no_padding()
    tokenizer.enable_truncation(longest)

    def encode(texts: list[str]) -> np.ndarray:
        pieces = [each.ids for each in tokenizer.encode_batch_fast(texts)]
        order = np.argsort([-len(each) for each in pieces])
        outputs, done = [], 0
        while done < len(texts):
            steps = len(pieces[order[done]])
            chosen = order[done : (done := done + _PIECES_A_CALL // steps)]
            ids = np.array([pieces[index] + [0] * (steps - len(pieces[index])) for index in chosen])
            mask = (ids > 0).astype(np.int64)
            inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
            outputs.append(pool(session.run(None, {name: inputs[name] for name in names})[0], mask))
        return np.concatenate(outputs)[np.argsort(order)]

    return encode
