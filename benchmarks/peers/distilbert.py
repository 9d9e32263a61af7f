"""DistilBERT, fine-tuned, in ONNX Runtime with 8-bit weights."""

import json
import random
from pathlib import Path

from scipy.special import softmax

from common import rows_of
from peers.encoding import encoder

_NAME = "distilbert/distilbert-base-uncased"
_LONGEST, _LONGEST_SERVED = 128, 512  # word pieces. The second is all that it can read
_EPOCHS, _BATCH, _RATE = 2, 16, 5e-5


def train(data: Path, folder: Path) -> None:
    import torch
    from transformers import (
        AutoModelForSequenceClassification,
        AutoTokenizer,
        get_linear_schedule_with_warmup,
    )

    from sortal_training.fit.torch_setup import device, halved_precision

    torch.manual_seed(0)
    rows = rows_of(data / "train.jsonl.gz")
    labels = sorted({row["label"] for row in rows})
    tokenizer = AutoTokenizer.from_pretrained(_NAME)
    model = AutoModelForSequenceClassification.from_pretrained(
        _NAME, num_labels=len(labels), attn_implementation="eager"
    )
    model.to(device()).train()
    model.get_input_embeddings().requires_grad_(False)
    optimizer = torch.optim.AdamW(
        [each for each in model.parameters() if each.requires_grad], _RATE, fused=True
    )
    batches = [batch for epoch in range(_EPOCHS) for batch in _batches(rows, random.Random(epoch))]
    schedule = get_linear_schedule_with_warmup(optimizer, len(batches) // 10, len(batches))
    for batch in batches:
        texts = [row["text"] for row in batch]
        inputs = tokenizer(texts, truncation=True, max_length=_LONGEST, padding=True, return_tensors="pt")
        inputs = inputs.to(device())
        targets = torch.tensor([labels.index(row["label"]) for row in batch], device=device())
        with halved_precision():
            loss = model(inputs["input_ids"], inputs["attention_mask"], labels=targets).loss
        loss.backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    (folder / "labels.json").write_text(json.dumps(labels))
    export(folder)


def _batches(rows: list[dict], chance: random.Random) -> list[list[dict]]:
    rows = sorted(rows, key=lambda row: min(6 * _LONGEST, len(row["text"])) * chance.uniform(0.8, 1.2))
    batches = [rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH)]
    return chance.sample(batches, len(batches))


def export(folder: Path) -> None:
    import onnx
    import torch
    from onnxruntime.quantization import quantize_dynamic
    from transformers import AutoModelForSequenceClassification

    from sortal_training.fit.torch_setup import export

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = AutoModelForSequenceClassification.from_pretrained(
                folder, attn_implementation="eager"
            )

        def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
            return self.model(input_ids, attention_mask).logits

    inputs = {name: (torch.ones(3, 7, dtype=torch.int64), 2) for name in ("input_ids", "attention_mask")}
    export(Logits(), inputs, folder / "model.onnx")
    graph = onnx.load(folder / "model.onnx")
    graph.graph.ClearField("value_info")
    quantize_dynamic(graph, folder / "model.onnx", ["MatMul"], per_channel=True, reduce_range=True)


def load(folder: Path):
    labels = json.loads((folder / "labels.json").read_text())
    encode = encoder(
        folder / "model.onnx",
        folder / "tokenizer.json",
        _LONGEST_SERVED,
        lambda logits, _: softmax(logits, 1),
    )

    def classify(texts: list[str]):
        chances = encode(texts)
        return [labels[index] for index in chances.argmax(1)], chances.max(1).tolist()

    return classify
