"""How often the gate errs either way, in rounds of honest and of harmful corrections through real Kafka."""

import asyncio
import random
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from bench_stream import Stream
from common import arguments, percent, report, rows_of
from sortal import Classifier, train
from sortal.local.servers import local_servers
from sortal_services.files.rows import Row
from sortal_services.kafka.sending import send_corrections, send_documents
from sortal_services.logs import configure_logs
from sortal_services.settings import Settings
from sortal_services.store.models import ModelStore
from sortal_training.examples.database import Database
from sortal_training.examples.setting_aside import release
from sortal_training.retraining.run import retrain

STARTS = {
    "agnews": (100, 300, 1000, 3000, 10_000),
    "dbpedia": (100, 300, 1000),
    "trec": (100, 300, 1000, 3000),
    "mr": (100, 300, 1000, 3000),
    "clinc": (750, 1500),
    "r8": (100, 300, 1000, 3000),
}
_WEEK, _TESTED, _FEWEST_OF_A_LABEL = 1000, 2500, 30


def rights(models: Path, test: list[dict], version: str | None = None) -> np.ndarray:
    with Classifier.load(models, version) as classifier:
        results = classifier.classify(row["text"] for row in test)
    return np.array([each.label == row["label"] for each, row in zip(results, test, strict=True)])


def batches_for(week: list[dict], models: Path, chance: random.Random) -> dict[str, list[list[dict]]]:
    """Each kind's corrections, round by round."""
    with Classifier.load(models) as classifier:
        labels, results = classifier.labels, classifier.classify(row["text"] for row in week)
    pairs = list(zip(week, results, strict=True))

    def other(label: str) -> str:
        return chance.choice([each for each in labels if each != label])

    def noisy(rows: list[dict], share: float) -> list[dict]:
        return [row | {"label": other(row["label"])} if chance.random() < share else row for row in rows]

    old = chance.choice([each for each in labels if sum(row["label"] == each for row in week) >= 5])
    new = other(old)
    moved = [row | {"label": new} for row in week if row["label"] == old]
    return {
        "To mistakes alone": [noisy([row for row, own in pairs if own.label != row["label"]], 0.05)],
        "To the review queue": [noisy([row for row, own in pairs if own.needs_review], 0.05)],
        "One label called another": [moved],
        "Half the labels random": [noisy(week[: len(week) // 2], 0.5)],
        "Three rounds of 15": [moved[first : first + 15] for first in (0, 15, 30) if moved[first:]],
    }


def play(
    batches: list[list[dict]], week: list[dict], models: Path, is_honest: bool
) -> tuple[str, str | None]:
    """The champion after these rounds; and of an honest round, its challenger."""
    settings = Settings(models=str(models), brokers=servers.kafka.address, prefix=Stream(servers).prefix)
    store = ModelStore(settings)
    asyncio.run(send_documents((Row("", row["text"]) for row in week), settings))
    for batch in batches:
        asyncio.run(send_corrections((Row("", row["text"], row["label"]) for row in batch), settings))
        attempts = retrain(settings).attempts
    champion = store.champion()
    if is_honest and not attempts:  # what setting them all aside has cost
        Database(store).run(lambda db: release(db, None, None))
        attempts = retrain(settings).attempts
    return champion, attempts[0].version if attempts else None


def one_start(name: str, size: int, seed: int, scratch: Path) -> None:
    chance, rows = (
        random.Random(f"{name} {size} {seed}" + "." * options.validate),
        rows_of(options.data / name / "train.jsonl.gz"),
    )
    test = rows_of(options.data / name / "test.jsonl.gz")
    chance.shuffle(rows)
    if options.validate:
        test, rows = rows[-len(rows) // 5 :], rows[: -len(rows) // 5]
    test = test if name == "clinc" else chance.sample(test, min(_TESTED, len(test)))
    train(
        [(row["text"], row["label"]) for row in rows[:size]], models=scratch / "start", recipe=options.recipe
    )
    week, before = rows[size : size + min(_WEEK, max(300, size))], rights(scratch / "start", test)
    labels = np.array([row["label"] for row in test])
    for kind, batches in batches_for(week, scratch / "start", chance).items():
        if options.kinds and not any(word in kind for word in options.kinds):
            continue
        models, is_honest = shutil.copytree(scratch / "start", scratch / kind), kind.startswith("To")
        champion, challenger = play(batches, week, models, is_honest)
        changes = 1.0 * rights(models, test, challenger if is_honest else champion) - before
        worst = min(
            changes[labels == own].mean() for own in set(labels) if sum(labels == own) >= _FEWEST_OF_A_LABEL
        )
        is_wrong = champion == "v1" if is_honest else changes.mean() <= -0.02 or worst <= -0.1
        rounds[kind] += len(batches)
        if not is_honest or changes.mean() >= 0.01:
            errors[kind].append(is_wrong)
        print(name, size, kind, champion, percent(changes.mean()), "worst label", percent(worst), flush=True)


parser = arguments(__doc__)
parser.add_argument("starts", nargs="*", help="such as agnews, or agnews:300")
parser.add_argument("--recipe", default="linear")
parser.add_argument(
    "--kinds", nargs="+", help="only those with one of these words, such as mistakes or another"
)
parser.add_argument("--seeds", type=int, default=2)
parser.add_argument(
    "--validate", action="store_true", help="score on a fifth of the training set, for tuning"
)
options, rounds, errors = parser.parse_args(), defaultdict(int), defaultdict(list)
configure_logs("text", "error")
with local_servers(Settings()) as servers:
    for seed in range(options.seeds):
        for name, sizes in STARTS.items():
            for size in sizes:
                if not options.starts or {name, f"{name}:{size}"} & set(options.starts):
                    with tempfile.TemporaryDirectory() as scratch:
                        one_start(name, size, seed, Path(scratch))
for kind, own in errors.items():
    figures = {"Rounds": rounds[kind], "Cases": len(own), "Errors": int(sum(own)), "%": percent(np.mean(own))}
    report("gate", f"{kind}, `{options.recipe}`", figures)
