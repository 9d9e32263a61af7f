"""The loop of corrections, retraining and the gate, on public data through real Kafka."""

import random
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean

from bench_stream import Loop
from common import arguments, percent, report, rows_of, sortal
from sortal.local.servers import local_servers
from sortal_services.settings import Settings


@contextmanager
def loop_on(name: str) -> Iterator[tuple[Loop, list[dict], list[dict]]]:
    rows = rows_of(options.data / name / "train.jsonl.gz")
    random.Random(options.seed).shuffle(rows)
    test = rows_of(options.data / name / "test.jsonl.gz")
    if options.validate:
        test, rows = rows[: len(rows) // 5], rows[len(rows) // 5 :]
    with tempfile.TemporaryDirectory() as folder:
        yield Loop(servers, Path(folder)), rows, test


def speed() -> None:
    """Retraining after 200 corrections on R8, beside the full training."""
    with loop_on("r8") as (loop, rows, test):
        full = loop.train(rows[200:])
        before = loop.scores(test)["accuracy"]
        again = loop.correct_and_retrain(rows[:200])
        after = loop.scores(test)["accuracy"]
        report(
            "learning",
            "200 more examples of R8",
            {
                "Before": percent(before),
                "After": percent(after),
                "Also": f"{again.seconds:.0f} s, where a full training takes {full.seconds:.0f}",
            },
        )


def harm() -> None:
    """A batch that calls one class another, and then a good batch."""
    with loop_on("r8") as (loop, rows, test):
        loop.train(rows[:2500])
        before = loop.scores(test)["accuracy"]
        loop.correct_and_retrain([row | {"label": "trade"} for row in rows[2500:] if row["label"] == "crude"])
        after_harm = loop.scores(test)["model"]
        loop.correct_and_retrain([row for row in rows[2500:3000] if row["label"] != "crude"])
        after = loop.scores(test)
        report(
            "learning",
            "Half of R8; a harmful batch, then a good one",
            {
                "Before": percent(before),
                "After": percent(after["accuracy"]),
                "Also": f"the champion is {after_harm}, then {after['model']}",
            },
        )


def new_class() -> None:
    """A running worker learns a class that training never saw, from corrections that carry only an id."""
    for name, streamed in (("agnews", 2000), ("dbpedia", 1000)):
        with loop_on(name) as (loop, rows, test):
            missing = max(row["label"] for row in rows)
            loop.train([row for row in rows[streamed:] if row["label"] != missing])
            before = loop.scores(test)["accuracy"]
            worker = loop.stream.start_worker(*loop.models)
            try:
                loop.stream.produce(rows[:streamed])
                given = {result["id"]: result["label"] for result in loop.stream.results(streamed)}
                wrong = [
                    {"id": row["id"], "label": row["label"]}
                    for row in rows[:streamed]
                    if given[row["id"]] != row["label"]
                ]
                loop.correct_and_retrain(wrong)
                scores = loop.scores(test)  # which also gives the worker time to swap
                loop.stream.produce(test)
                live = {result["id"]: result for result in loop.stream.results(streamed + len(test))}
            finally:
                worker.stop(30)
            answered = Counter(live[row["id"]]["model"] for row in test)
            also = f"recall {percent(scores['labels'][missing]['recall'])}; served by {', '.join(answered)}"
            report(
                "learning",
                f"{name} without {missing}",
                {
                    "Corrections": len(wrong),
                    "Before": percent(before),
                    "After": percent(scores["accuracy"]),
                    "Also": also,
                },
            )


def rounds() -> None:
    """From a quarter of R52, twelve rounds of corrections to its mistakes on the rest, 5% of them wrong."""
    with loop_on("r52") as (loop, rows, test):
        chance, labels = random.Random(options.seed), sorted({row["label"] for row in rows})
        loop.train(rows[: len(rows) // 4])
        rest, promoted, corrections, first = rows[len(rows) // 4 :], 0, 0, loop.scores(test)
        for number in range(12):
            mistakes = loop.mistakes(rest[number::12])
            sent = [
                row | {"label": chance.choice([label for label in labels if label != row["label"]])}
                if chance.random() < 0.05
                else row
                for row in mistakes
            ]
            promoted += "is the champion" in loop.correct_and_retrain(sent).output
            corrections += len(sent)
        last = loop.scores(test)
        report(
            "learning",
            "A quarter of R52; twelve rounds on its mistakes",
            {
                "Corrections": corrections,
                "Before": percent(first["accuracy"]),
                "After": percent(last["accuracy"]),
                "Also": f"{promoted} promoted",
            },
        )


def stream_alone() -> None:
    """From ten examples a label, one retraining on 10,000 documents and no correction."""
    with loop_on("clinc") as (loop, _, test):
        if (trained := options.work / "teaching" / "few" / "cost.json").exists():  # by teaching.py
            shutil.copytree(trained.parent, loop.models[1])
        else:
            loop.train(rows_of(options.data / "clinc" / "train-10.jsonl.gz"))
        texts = rows_of(options.data / "clinc" / "unlabelled.jsonl.gz")
        loop.stream.produce(random.Random(options.seed).sample(texts, 10_000))
        print(sortal("retrain", *loop.models, *loop.stream.flags).output)
        accuracy, passed = [], []
        for version in ("v1", "v2"):
            results = loop.results(test, "--version", version)
            accuracy.append(
                fmean(own["label"] == row["label"] for own, row in zip(results, test, strict=True))
            )
            passed.append(percent(fmean(own["stage"] == "encoder" for own in results)))
        figures = {"Corrections": 0, "Before": percent(accuracy[0]), "After": percent(accuracy[1])}
        also = "the encoder gets {}%, then {}%".format(*passed)
        report("learning", "CLINC, 10 a label; 10,000 documents", figures | {"Also": also})


CASES = {case.__name__: case for case in (stream_alone, speed, harm, new_class, rounds)}
parser = arguments(__doc__)
parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
parser.add_argument("--seed", type=int, default=0)
parser.add_argument(
    "--validate", action="store_true", help="score on a fifth of the training set, for tuning"
)
options = parser.parse_args()
with local_servers(Settings()) as servers:
    for case in options.cases:
        CASES[case]()
