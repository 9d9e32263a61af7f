"""A recipe on xlang: each language alone, and all in one file. Each model is also shown the others."""

import json
import tempfile
from pathlib import Path
from statistics import fmean

from sklearn.linear_model import LogisticRegression

from common import arguments, numbered, percent, report, rows_of, sortal, written
from scoring import LETTERS, WORDS, by_svm, scores
from sortal_training.fit.options import DEFAULT_ENCODER, MULTILINGUAL_ENCODER
from sortal_training.pretrained.sentence_encoders import in_torch

parser = arguments(__doc__)
parser.add_argument("only", nargs="*", help="languages, or all")
parser.add_argument("--recipe", default="balanced")
options = parser.parse_args()
train, test = (rows_of(options.data / "xlang" / f"{part}.jsonl.gz") for part in ("train", "test"))
languages = list(dict.fromkeys(row["language"] for row in train))


def pairs_in(rows: list[dict], own: list[str]) -> list[tuple[str, str]]:
    return [(row["text"], row["label"]) for row in rows if row["language"] in own]


def by_the_encoder(own: list[str]) -> str:
    """The same encoder in 32 bits, under logistic regression."""
    encoder = in_torch(DEFAULT_ENCODER if own == ["en"] else MULTILINGUAL_ENCODER)
    (examples, labels), (texts, true) = (zip(*pairs_in(rows, own), strict=True) for rows in (train, test))
    regression = LogisticRegression(alpha=0.05, max_iter=1000).fit(encoder.vectors(examples), labels)
    return scores(true, regression.predict(encoder.vectors(texts)))


with tempfile.TemporaryDirectory() as scratch:
    for language in options.only or [*languages, "all"]:
        own = languages if language == "all" else [language]
        models = options.work / "xlang" / options.recipe / language
        if not (models / "champion.json").exists():
            rows = [row for row in train if row["language"] in own]
            sortal(
                "train",
                written(rows, Path(scratch) / "train.jsonl"),
                "--recipe",
                options.recipe,
                "--models",
                models,
            )
        classify = ["classify", "--models", models, "--processes", 1]
        results = map(
            json.loads, sortal(*classify, written(test, Path(scratch) / "test.jsonl")).output.splitlines()
        )
        pairs = list(zip(test, results, strict=True))
        answers = [(row["label"], result["label"]) for row, result in pairs if row["language"] in own]
        foreign = [result["needs_review"] for row, result in pairs if row["language"] not in own]
        # The difference between two sizes leaves out the time to start.
        traffic = [row for row in test if row["language"] in own]
        small, large = (
            sortal(*classify, written(numbered(traffic, count), Path(scratch) / "many.jsonl"))
            for count in (200, 2200)
        )
        report(
            "languages",
            language,
            {
                "SVM": by_svm(pairs_in(train, own), pairs_in(test, own), WORDS + LETTERS),
                "Frozen encoder": by_the_encoder(own),
                f"`{options.recipe}`": scores(*zip(*answers, strict=True)),
                "Other languages sent to review, %": percent(fmean(foreign)) if foreign else None,
                "Documents a CPU second": round(2000 / (large.cpu_seconds - small.cpu_seconds)),
            },
        )
