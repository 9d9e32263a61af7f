"""MiniLM-L6 in 8 bits, frozen, under a logistic regression."""

from pathlib import Path

import joblib
import numpy as np
from huggingface_hub import hf_hub_download
from sklearn.linear_model import LogisticRegressionCV

from common import columns_of
from peers.encoding import encoder

_NAME = "Xenova/all-MiniLM-L6-v2"
_LONGEST = 256  # as its authors set it
_MOST_EXAMPLES = 8000


def embedder():
    def mean(states: np.ndarray, mask: np.ndarray) -> np.ndarray:
        sums = (mask[:, None].astype(np.float32) @ states)[:, 0]
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    files = (hf_hub_download(_NAME, name) for name in ("onnx/model_quantized.onnx", "tokenizer.json"))
    return encoder(*files, _LONGEST, mean)


def train(data: Path, folder: Path) -> None:
    texts, labels = columns_of(data / "train.jsonl.gz")
    step = -(-len(texts) // _MOST_EXAMPLES)
    regression = LogisticRegressionCV(Cs=[1, 10, 100], cv=3, max_iter=1000, scoring="accuracy")
    joblib.dump(regression.fit(embedder()(texts[::step]), labels[::step]), folder / "model.joblib")


def load(folder: Path):
    embed, regression = embedder(), joblib.load(folder / "model.joblib")

    def classify(texts: list[str]):
        chances = regression.predict_proba(embed(texts))
        return regression.classes_[chances.argmax(1)].tolist(), chances.max(1).tolist()

    return classify
