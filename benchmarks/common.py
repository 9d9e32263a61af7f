"""What the benchmarks share. Each takes a folder of NAME/train.jsonl.gz and NAME/test.jsonl.gz."""

import argparse
import gzip
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, cycle
from pathlib import Path

SORTAL = [sys.executable, "-m", "sortal"]
TITLES = {
    "mr": "MR",
    "r8": "R8",
    "r52": "R52",
    "ohsumed": "Ohsumed",
    "imdb": "IMDb",
    "20ng": "20NG",
    "trec": "TREC",
} | {"agnews": "AG News", "dbpedia": "DBpedia", "clinc": "CLINC"}
DOCS = Path(__file__).parents[1] / "docs"


def arguments(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument(
        "--work", type=Path, default=Path("benchmarks/.work"), help="trained models are kept here"
    )
    parser.add_argument("--write", action="store_true", help="put the figures in the tables of docs/")
    return parser


def text_of(path: Path) -> str:
    return gzip.decompress(path.read_bytes()).decode()


def rows_of(path: Path) -> list[dict]:
    return [json.loads(line) for line in text_of(path).split("\n") if line]


def columns_of(path: Path) -> tuple[list[str], list[str]]:
    """Texts and labels."""
    rows = rows_of(path)
    return [row["text"] for row in rows], [row["label"] for row in rows]


def words_in(rows: list[dict]) -> int:
    return sum(len(row["text"].split()) for row in rows)


def numbered(rows: list[dict], count: int, first: int = 0) -> Iterator[dict]:
    """Any number of rows, each ending in a number of its own, so that no text is repeated."""
    numbers = range(first, first + count)
    return (row | {"id": str(n), "text": f"{row['text']} {n}"} for n, row in zip(numbers, cycle(rows)))


def written(rows: Iterable[dict], path: Path) -> Path:
    with path.open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


@dataclass(frozen=True)
class Run:
    output: str
    seconds: float
    cpu_seconds: float
    megabytes: float  # the peak of its largest process


def sortal(*flags: object, keep_output: bool = True, **environment: str) -> Run:
    started = time.perf_counter()
    environment = {"SORTAL_LOG_LEVEL": "warning", **os.environ, **environment}
    with subprocess.Popen(
        [*SORTAL, *map(str, flags)],
        stdout=subprocess.PIPE if keep_output else subprocess.DEVNULL,
        text=True,
        env=environment,
    ) as child:
        output = child.stdout.read() if keep_output else ""
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"sortal {flags[0]} failed")
    return Run(output, time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def trained(options: argparse.Namespace, name: str, recipe: str = "fast") -> Path:
    """A store, trained once."""
    models = options.work.absolute() / name / recipe
    if not (models / "champion.json").exists():
        sortal("train", options.data / name / "train.jsonl.gz", "--recipe", recipe, "--models", models)
    return models


def percent(share: float | None) -> str | None:
    return None if share is None else f"{100 * share:.1f}"


def automation(true: Sequence[str], results: Sequence) -> dict:
    """In hindsight: the most that any threshold on confidence could make automatic, at the default precision."""
    pairs = sorted(zip(results, true, strict=True), key=lambda pair: -pair[0].confidence)
    hits = accumulate(each.label == label for each, label in pairs)
    most = max((count for count, own in enumerate(hits, 1) if own >= 0.95 * count), default=0)
    automatic = [each.label == label for each, label in pairs if not each.needs_review]
    return {
        "Automatic, %": percent(len(automatic) / len(pairs)),
        "In hindsight, %": percent(most / len(pairs)),
        "Their precision, %": percent(sum(automatic) / len(automatic)) if automatic else None,
        "Unfamiliar, %": percent(sum(each.review_reason == "unfamiliar" for each in results) / len(pairs)),
    }


def report(table: str, name: object, figures: dict[str, object]) -> None:
    """Prints a row. With --write, it also goes into the table that follows `<!-- table: TABLE -->` in docs/."""
    cells = {heading: _shown(value) for heading, value in figures.items()}
    print(json.dumps({"table": table, "row": str(name), **cells}, ensure_ascii=False), flush=True)
    if "--write" in sys.argv:
        write_row(table, str(name), cells)


def write_row(table: str, name: str, cells: dict[str, str]) -> None:
    """Other rows and columns stay, so a part of a benchmark can be run again alone."""
    pattern = re.compile(rf"(<!-- table: {table} -->\n)((?:\|.*\n)*)")
    [page] = (page for page in DOCS.glob("*.md") if pattern.search(page.read_text()))
    lines = pattern.search(page.read_text())[2].splitlines()
    (_, *headings), *rest = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines] or [[""]]
    rows = {own: dict(zip(headings, values, strict=True)) for own, *values in rest[1:]}
    rows[name], headings = rows.get(name, {}) | cells, list(dict.fromkeys([*headings, *cells]))
    body = [[own, *(values.get(heading, "") for heading in headings)] for own, values in rows.items()]
    written = "".join(
        f"| {' | '.join(line)} |\n" for line in (["", *headings], ["---", *["--:"] * len(headings)], *body)
    )
    page.write_text(pattern.sub(lambda found: found[1] + written, page.read_text()))


def _shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "" if value is None else f"{value:,}" if type(value) is int else str(value)
