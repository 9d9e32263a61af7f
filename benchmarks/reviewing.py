"""What goes to review: documents that fit no label, and week after week of the queue's decisions."""

import json
import random
import shutil
import tempfile
from collections import Counter
from pathlib import Path
from statistics import fmean

from bench_stream import Loop
from common import arguments, percent, report, rows_of, sortal
from sortal.local.servers import local_servers
from sortal_services.settings import Settings
from sortal_training.labels.suggestions import members_of


def part(name: str, own: str) -> list[dict]:
    return rows_of(options.data / name / f"{own}.jsonl.gz")


def on_clinc(loop: Loop, case: str, *flags: object) -> None:
    if (trained := options.work / "teaching" / case / "cost.json").exists():  # by teaching.py
        shutil.copytree(trained.parent, loop.models[1])
    else:
        sortal("train", options.data / "clinc" / "train-10.jsonl.gz", *flags, *loop.models)


def flagged(known: list[dict], new: list[dict]) -> dict:
    return {
        "New topics in review, %": percent(fmean(each["needs_review"] for each in new)),
        "The others in review, %": percent(fmean(each["needs_review"] for each in known)),
    }


def out_of_scope(loop: Loop) -> None:
    on_clinc(loop, "taught", "--unlabelled", options.data / "clinc" / "unlabelled.jsonl.gz")
    known, new = (loop.results(part("clinc", f"{kind}{TESTED}")) for kind in ("", "out-of-scope-"))
    report("novelty", "CLINC, 10 a label and unlabelled text", flagged(known, new))


def left_out(loop: Loop) -> None:
    """The stream that it retrains on has only training rows."""
    rows, test, missing = part("dbpedia", "train"), part("dbpedia", "test"), ("Plant", "Film")
    random.Random(0).shuffle(rows)
    examples, streamed = [row for row in rows[1000:] if row["label"] not in missing], rows[:1000]
    label_of = {row["text"]: row["label"] for row in streamed}
    loop.train(examples)
    loop.stream.produce(streamed)
    for title in ("DBpedia without two labels", "The same, retrained on a stream that has them"):
        if title.startswith("The same"):
            print(
                sortal(
                    "retrain", *loop.models, *loop.stream.flags, SORTAL_RETRAIN_AFTER_DOCUMENTS="1000"
                ).output
            )
        results = loop.results(test)
        known, new = (
            [own for own, row in zip(results, test, strict=True) if (row["label"] in missing) == kind]
            for kind in (False, True)
        )
        groups = json.loads(sortal("labels", "suggest", "--json", *loop.models, *loop.stream.flags).output)
        print(f"{len(groups)} groups: {[each['words'] for each in groups]}")
        purities = []
        for group in groups[:2]:
            settings = Settings(
                models=str(loop.models[1]), brokers=servers.kafka.address, prefix=loop.stream.prefix
            )
            sent = Counter(label_of[row.text] for row in members_of(settings, group["group"]))
            [(label, count)] = sent.most_common(1)
            purities.append(f"{label} {count / sent.total():.0%}")
        unfamiliar = percent(fmean(each.get("review_reason") == "unfamiliar" for each in results))
        more = {"Unfamiliar, % of all": unfamiliar, "The first suggestions": ", ".join(purities)}
        report("novelty", f"{title} ({results[0]['model']})", flagged(known, new) | more)


def weeks(loop: Loop) -> None:
    """Each week 1,000 messages come, and every one that needs review is decided."""
    on_clinc(loop, "few")
    learnt, test = {row["text"] for row in part("clinc", "train-10")}, part("clinc", TESTED)
    rows = random.Random(0).sample([row for row in part("clinc", "train") if row["text"] not in learnt], 3000)
    for week in range(4):
        decided = []
        if week:
            loop.stream.produce(own := rows[week - 1 :: 3])
            decided = [
                row for row, result in zip(own, loop.results(own), strict=True) if result["needs_review"]
            ]
            loop.correct_and_retrain(decided)
        scores = loop.scores(test)
        figures = {
            "Accuracy": "accuracy",
            "Automatic, %": "automatic",
            "Their precision, %": "automatic_precision",
        }
        report(
            "weeks",
            f"After week {week}" if week else "At the start",
            {"Decisions": len(decided), "Champion": scores["model"]}
            | {title: percent(scores[name]) for title, name in figures.items()},
        )


CASES = {case.__name__: case for case in (out_of_scope, left_out, weeks)}
parser = arguments(__doc__)
parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
parser.add_argument("--validate", action="store_true", help="score on CLINC's development sets, for tuning")
options = parser.parse_args()
TESTED = "dev" if options.validate else "test"
with local_servers(Settings()) as servers:
    for case in options.cases:
        with tempfile.TemporaryDirectory() as folder:
            CASES[case](Loop(servers, Path(folder)))
