"""The accuracy tables of docs/benchmarks.md, from `sortal compare`. Stopped, it goes on where it was."""

import json

from common import TITLES, arguments, percent, report, sortal

_SETS = ("r8", "r52", "mr", "ohsumed", "imdb", "20ng", "trec", "agnews", "dbpedia", "clinc")
# Each table's runs: data and recipe.
TABLES = {
    "accuracy": [(name, recipe) for recipe in ("linear", "fast", "accurate") for name in _SETS],
    "graph": [
        (name, f"fast:edges={edges}") for name in ("mr", "trec", "ohsumed") for edges in ("chain", "none")
    ],
}

parser = arguments(__doc__)
parser.add_argument("tables", nargs="*", default=list(TABLES))
parser.add_argument("--only", action="append", help="a data set or a recipe; repeatable")
options = parser.parse_args()

for table in options.tables:
    for name, recipe in TABLES[table]:
        chosen = set(options.only or ())
        if any(own and not own & {name, recipe} for own in (chosen & set(_SETS), chosen - set(_SETS))):
            continue
        flags = [
            *(options.data / name / "train.jsonl.gz", "--test", options.data / name / "test.jsonl.gz"),
            *("--recipe", recipe, "--target-precision", 0.98),
            *("--out", options.work / "accuracy" / name, "--json"),
        ]
        [row] = json.loads(sortal("compare", *flags).output)
        report(table, f"`{recipe}`", {TITLES[name]: percent(row["accuracy"])})
        if (table, recipe) == ("accuracy", "fast"):
            figures = {
                "Calibration error": f"{row['calibration_error']:.3f}",
                "Automatic, %": percent(row["automatic"]),
                "Their precision, %": percent(row["automatic_precision"]),
                "Promised": "yes" if row["promised"] else "no",
                "Training, s": round(row["training_seconds"]),
                "Its peak memory, MB": round(row["training_megabytes"]),
            }
            report("confidence", TITLES[name], figures)
