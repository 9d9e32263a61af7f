"""`balanced` beside `fast`, frozen MiniLM and a TF-IDF linear SVM, on small and lopsided training sets.

The SVM learns from every example, and is given the better of its two n-gram settings on the test set itself.
"""

import random
import string
import tempfile
from collections import defaultdict

import numpy as np
from sklearn.linear_model import LogisticRegression

from common import arguments, automation, percent, report, rows_of
from peers.minilm import embedder
from scoring import by_svm, scores
from sortal import Classifier, train

parser = arguments(__doc__)
parser.add_argument("cases", nargs="*")
parser.add_argument(
    "--validation", action="store_true", help="score on other training rows, not on the test set"
)
options = parser.parse_args()


def pairs_of(name: str, part: str) -> list[tuple[str, str]]:
    pairs = [(row["text"], row["label"]) for row in rows_of(options.data / name / f"{part}.jsonl.gz")]
    random.Random(0).shuffle(pairs)
    return pairs


def sample(name: str, each: int, others: dict[int, int] | None = None, words: int = 0, tested: int = 2000):
    """`each` examples of a label, or as many as `others` gives for its place in the alphabet."""
    by_label = defaultdict(list)
    for pair in (rows := [pair for pair in pairs_of(name, "train") if len(pair[0].split()) >= words]):
        by_label[pair[1]].append(pair)
    taken = [
        pair
        for place, label in enumerate(sorted(by_label))
        for pair in by_label[label][: (others or {}).get(place, each)]
    ]
    unseen = set(rows) - set(taken)
    test = [pair for pair in rows if pair in unseen] if options.validation else pairs_of(name, "test")
    return taken, [pair for pair in test if len(pair[0].split()) >= words][:tested]


def lopsided(name: str):
    taken, test = sample(name, 0, {0: 950, 1: 50}, tested=10_000)
    common, rare = ([pair for pair in test if pair[1] == label] for label in (taken[0][1], taken[-1][1]))
    return taken, common + rare[: len(common) // 19]


def many_labels():
    parts = {
        name: sample(name, 10, tested=500) for name in ("r52", "ohsumed", "dbpedia", "trec", "agnews", "mr")
    }
    return [
        [(text, f"{name} {label}") for name, own in parts.items() for text, label in own[n]] for n in (0, 1)
    ]


CASES = {
    **{f"{name}-20": lambda name=name: sample(name, 20) for name in ("trec", "agnews", "dbpedia")},
    **{f"{name}-100": lambda name=name: sample(name, 100) for name in ("trec", "agnews")},
    "dbpedia-one-example": lambda: sample("dbpedia", 50, {0: 1}),
    "agnews-95-to-5": lambda: lopsided("agnews"),
    "mr-95-to-5": lambda: lopsided("mr"),
    "101-labels": many_labels,
    "imdb-long": lambda: sample("imdb", 60, words=800, tested=300),
}


def strange_texts() -> list[str]:
    choose = random.Random(0)
    return [
        " ".join(
            "".join(choose.choices(letters, k=choose.randint(2, 9))) for _ in range(choose.randint(3, 30))
        )
        for letters in (string.ascii_lowercase, "asdfghjkl", "абвгдежзиклмнопрстуфх")
        for _ in range(100)
    ]


embed = embedder()
for case in options.cases or CASES:
    taken, test = CASES[case]()
    texts, true = zip(*test, strict=True)
    examples, labels = zip(*taken, strict=True)
    regression = LogisticRegression(alpha=0.05, max_iter=1000).fit(embed(list(examples)), labels)
    figures = {"SVM": by_svm(taken, test), "MiniLM": scores(true, regression.predict(embed(list(texts))))}
    for recipe in ("fast", "balanced"):
        with tempfile.TemporaryDirectory() as models:
            train(taken, models=models, recipe=recipe)
            with Classifier.load(models) as classifier:
                results, out_of_domain = classifier.classify(texts), classifier.classify(strange_texts())
        figures[f"`{recipe}`"] = scores(true, [result.label for result in results])
    report(
        "small-sets",
        case,
        {
            **figures,
            "Passed on, %": percent(np.mean([result.stage == "encoder" for result in results])),
            "Gibberish flagged, %": percent(np.mean([result.needs_review for result in out_of_domain])),
        },
    )
    report("automation", case, automation(true, results))
