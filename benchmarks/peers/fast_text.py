"""fastText, with the n-grams and epochs that do best on a tenth of the training set."""

import random
import string
from itertools import product
from pathlib import Path

import fasttext

from common import rows_of

_MARK = "__label__"
# One character for another, which is the quickest preparation that Python has.
_WITHOUT_PUNCTUATION = str.maketrans(dict.fromkeys(string.punctuation + "\n", " "))


def _prepared(text: str) -> str:
    return text.lower().translate(_WITHOUT_PUNCTUATION)


def train(data: Path, folder: Path) -> None:
    rows = rows_of(data / "train.jsonl.gz")
    lines = [f"{_MARK}{row['label'].replace(' ', '~')} {_prepared(row['text'])}\n" for row in rows]
    random.Random(0).shuffle(lines)
    cut = len(lines) // 10
    for name, part in {"all": lines, "fit": lines[cut:], "check": lines[:cut]}.items():
        (folder / name).write_text("".join(part))

    def fitted(name: str, ngrams: int, epochs: int):
        # Each thread fills a tenth of the first weights; with fewer, the rest is whatever memory held.
        options = {"dim": 50, "lr": 1.0, "bucket": 1_000_000, "thread": 10, "verbose": 0}
        return fasttext.train_supervised(str(folder / name), wordNgrams=ngrams, epoch=epochs, **options)

    schedules = (5, 25) if len(lines) > 20_000 else (10, 50)
    best = max(
        product((1, 2), schedules), key=lambda each: fitted("fit", *each).test(str(folder / "check"))[1]
    )
    fitted("all", *best).save_model(str(folder / "model.bin"))
    (folder / "chosen.txt").write_text(f"n-grams of up to {best[0]}, {best[1]} epochs")


def load(folder: Path):
    model = fasttext.load_model(str(folder / "model.bin"))
    names = {label: label.removeprefix(_MARK).replace("~", " ") for label in model.labels}

    def classify(texts: list[str]):
        labels, chances = model.predict([_prepared(text) for text in texts])
        return [names[each[0]] for each in labels], [float(each[0]) for each in chances]

    return classify
