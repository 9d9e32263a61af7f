"""`balanced` and a taught `fast`, from label names alone to whole training sets. Stopped, it goes on where it was.

Unlabelled text is always from a training file. `--speed` times the versions that an earlier run has left.
"""

import json
import random
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median

import numpy as np
from huggingface_hub.constants import HF_HOME
from platformdirs import user_cache_path
from sklearn.linear_model import LogisticRegression

from common import TITLES, arguments, automation, numbered, percent, report, rows_of, sortal, written
from contenders import Contender, leave_their_core, one_round
from peers import minilm, set_fit
from sortal import Classifier
from sortal.local.servers import local_servers
from sortal_model.text.labels import spelt_out
from sortal_services.settings import Settings
from sortal_training.fit.options import DEFAULT_ENCODER

_MPNET = "sentence-transformers/all-mpnet-base-v2"


@dataclass(frozen=True)
class Case:
    title: str
    data: str
    examples: str | None = "train"  # None: only the labels' names
    unlabelled: str | None = None
    flags: tuple[str, ...] = ()
    lopsided: bool = False


CASES = {
    "few": Case("CLINC, 10 a label", "clinc", "train-10"),
    "taught": Case("The same and unlabelled text", "clinc", "train-10", "unlabelled"),
    "fast": Case("That, as `fast`", "clinc", "train-10", "unlabelled", ("--recipe", "fast")),
    "cascade": Case("That, as `cascade`", "clinc", "train-10", "unlabelled", ("--recipe", "cascade")),
    "mpnet": Case(
        "That, with mpnet as the teacher",
        "clinc",
        "train-10",
        "unlabelled",
        ("--recipe", "fast", "--teacher", _MPNET),
    ),
    **{
        f"{name}-names{'-lopsided' * lopsided}": Case(
            f"{TITLES[name]}, names alone{', lopsided' * lopsided}", name, None, "train", (), lopsided
        )
        for lopsided in (False, True)
        for name in ("clinc", "agnews", "dbpedia")
    },
    **{name: Case(f"All of {TITLES[name]}", name) for name in ("mr", "r8", "r52", "ohsumed", "clinc")},
}


def rows_for(case: Case, part: str) -> list[dict]:
    """Where it is lopsided, the labels' shares fall as 1/rank."""
    rows = rows_of(options.data / case.data / f"{part}.jsonl.gz")
    labels, chance = sorted({row["label"] for row in rows}) if case.lopsided else [], random.Random(1)
    random.Random(2).shuffle(labels)
    return [row for row in rows if not labels or chance.random() < 1 / (1 + labels.index(row["label"]))]


def names_of(case: Case) -> list[str]:
    return sorted({row["label"] for row in rows_of(options.data / case.data / "train.jsonl.gz")})


def train(case: Case, models: Path) -> dict:
    if not (cost := models / "cost.json").exists():
        with tempfile.TemporaryDirectory() as scratch:
            given = [options.data / case.data / f"{case.examples}.jsonl.gz"]
            if not case.examples:
                given = ["--labels", Path(scratch) / "labels.txt"]
                given[1].write_text("\n".join(names_of(case)))
            if case.unlabelled:
                texts = ({"text": row["text"]} for row in rows_for(case, case.unlabelled))
                given += ["--unlabelled", written(texts, Path(scratch) / "texts.jsonl")]
            # With the encoder ready, but no sentence vectors kept from another case.
            if (cache := user_cache_path("sortal")).is_dir():
                shutil.copytree(cache, Path(scratch) / "sortal", ignore=shutil.ignore_patterns("*.sqlite*"))
            run = sortal(
                "train",
                *given,
                *case.flags,
                "--models",
                models,
                "--promote",
                XDG_CACHE_HOME=scratch,
                HF_HOME=HF_HOME,
            )
        cost.write_text(
            json.dumps({"Training, s": round(run.seconds), "Peak memory, MB": round(run.megabytes)})
        )
    return json.loads(cost.read_text())


def by_minilm(case: Case, texts: list[str]) -> list[str]:
    """Under logistic regression; or with no examples, the nearest name."""
    embed = minilm.embedder()
    if not case.examples:
        names = names_of(case)
        return [names[n] for n in (embed(texts) @ embed(list(map(spelt_out, names))).T).argmax(axis=1)]
    rows = rows_for(case, case.examples)
    regression = LogisticRegression(alpha=0.05, max_iter=1000)
    return regression.fit(embed([row["text"] for row in rows]), [row["label"] for row in rows]).predict(
        embed(texts)
    )


def accuracy(rows: list[dict], labels) -> str:
    return percent(float(np.mean(np.array(labels) == [row["label"] for row in rows])))


def time_it(case: Case, models: Path, test: list[dict]) -> None:
    version = models / "versions" / json.loads((models / "champion.json").read_text())["champion"]
    contenders = {Contender("sortal", rounds=3): models}
    if (version / "encoder").is_dir():
        contenders[Contender("Its encoder alone", "own_encoder")] = version
    if case.data == "clinc":
        (folder := options.work.absolute() / "teaching" / "minilm").mkdir(exist_ok=True)
        if not any(folder.iterdir()):
            minilm.train(options.data / "clinc", folder)
        contenders[Contender("MiniLM", "minilm")] = folder
    random.Random(0).shuffle(test)
    warm_up, rows = (
        list(numbered(test, 200, len(test))),
        test[: int(100_000 / fmean(len(row["text"].split()) for row in test))],
    )
    speeds = {
        each.name: len(rows)
        / median(one_round(each, folder, servers, warm_up, rows)["cpu_seconds"] for _ in range(each.rounds))
        for each, folder in contenders.items()
    }
    report("teaching-speed", case.title, speeds)


parser = arguments(__doc__)
parser.add_argument("cases", nargs="*", default=list(CASES))
parser.add_argument("--speed", action="store_true")
parser.add_argument("--setfit", action="store_true", help="score only SetFit, on ten a label")
options = parser.parse_args()

if options.setfit:
    case = CASES["few"]
    pairs, test = (
        [(row["text"], row["label"]) for row in rows_for(case, case.examples)],
        rows_for(case, "test"),
    )
    for title, encoder, prefix in (
        ("e5", DEFAULT_ENCODER, "query: "),
        ("MiniLM", "sentence-transformers/all-MiniLM-L6-v2", ""),
    ):
        labels = set_fit.predict(encoder, prefix, pairs, [row["text"] for row in test])
        report("setfit", f"SetFit on {title}", {"Accuracy": accuracy(test, labels)})
elif options.speed:
    leave_their_core()
    with local_servers(Settings()) as servers:
        for name in options.cases:
            time_it(CASES[name], options.work.absolute() / "teaching" / name, rows_for(CASES[name], "test"))
else:
    for name in options.cases:
        case, models = CASES[name], options.work.absolute() / "teaching" / name
        cost, test = train(case, models), rows_for(case, "test")
        texts = [row["text"] for row in test]
        with Classifier.load(models) as classifier:
            results = classifier.classify(texts)
        figures = {
            "sortal": accuracy(test, [each.label for each in results]),
            "Passed on, %": percent(fmean(each.stage == "encoder" for each in results)),
            "MiniLM": None if case.examples == "train" else accuracy(test, by_minilm(case, texts)),
        }
        report("teaching", case.title, figures | cost)
        if case.examples and not case.flags:
            report("automation", case.title, automation([row["label"] for row in test], results))
