"""LSTM-GAT's published tables, from `sortal compare`. Stopped, it goes on where it was.

It needs the `bench` extra, and spaCy's en_core_web_lg for its word vectors.
"""

import json
import re
from collections import Counter
from pathlib import Path

import spacy
from spacy.lang.en.stop_words import STOP_WORDS

from common import TITLES, arguments, percent, report, rows_of, sortal, written

PUBLISHED = {  # tables 2 and 5
    "paper": {"r8": 97.85, "r52": 94.74, "mr": 78.04, "ohsumed": 70.23, "imdb": 90.32},
    "paper:lstm=no": {"r8": 97.46, "r52": 94.14, "mr": 76.64, "ohsumed": 69.13, "imdb": 89.26},
    "paper:pooling=mean": {"r8": 97.64, "r52": 94.50, "mr": 77.63, "ohsumed": 63.92, "imdb": 87.04},
    "paper:layers=1": {"r8": 97.10, "r52": 93.27, "mr": 77.54, "ohsumed": 68.45, "imdb": 86.65},
}
# The lengths in the paper's table 1 are those of TextGCN's files, which lack these sets' stop words and rare words.
# Those files count a word's uses over the training and test texts together.
CLEANED, LEAST_USES = ("r8", "r52", "ohsumed"), 5

parser = arguments(__doc__)
parser.add_argument("sets", nargs="*", default=list(PUBLISHED["paper"]))
parser.add_argument("--recipe", action="append", help="repeatable; by default, paper and its three ablations")
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--pipeline", default="en_core_web_lg", help="its name or its folder")
options = parser.parse_args()
work = options.work.absolute() / "paper"


def vectors() -> Path:
    """As a GloVe text file, commonest first."""
    if not (path := work / "vectors.txt").exists():
        vocabulary, rows = spacy.load(options.pipeline).vocab, {}
        for key, row in vocabulary.vectors.key2row.items():
            rows.setdefault(vocabulary.strings[key].lower(), row)
        with (draft := path.with_suffix(".part")).open("w") as file:
            for word, row in rows.items():
                if word.split() == [word]:
                    print(
                        word, *(f"{value:.4f}" for value in vocabulary.vectors.data[row].tolist()), file=file
                    )
        draft.replace(path)
    return path


def files_of(name: str) -> list[Path]:
    paths = [options.data / name / f"{part}.jsonl.gz" for part in ("train", "test")]
    if name not in CLEANED:
        return paths
    parts = [
        [(row, re.findall(r"\w+|[,!?()]", row["text"].lower())) for row in rows_of(path)] for path in paths
    ]
    uses = Counter(word for own in parts for _, words in own for word in words)
    kept = {word for word, count in uses.items() if count >= LEAST_USES} - STOP_WORDS
    return [
        written(
            (row | {"text": " ".join(filter(kept.__contains__, words)) or row["text"]} for row, words in own),
            work / f"{name}-{path.stem}",
        )
        for own, path in zip(parts, paths, strict=True)
    ]


work.mkdir(parents=True, exist_ok=True)
for name in options.sets:
    train, test = files_of(name)
    for recipe in options.recipe or PUBLISHED:
        flags = "--recipe", recipe, "--vectors", vectors(), "--seeds", options.seeds, "--out", work / name
        [row] = json.loads(sortal("compare", train, "--test", test, *flags, "--json").output)
        if recipe.startswith("paper:") and recipe in PUBLISHED:
            table, spread = "ablations", " ({} to {})".format(*map(percent, row["interval"]))
        else:
            table, spread = "paper", f" ± {100 * row['seed_deviation']:.2f}" if row["seeds"] > 1 else ""
        report(table, f"`{recipe}`", {TITLES[name]: f"{100 * row['accuracy']:.2f}{spread}"})
        if recipe in PUBLISHED:
            report(table, f"`{recipe}`, as published", {TITLES[name]: f"{PUBLISHED[recipe][name]:.2f}"})
