"""What `--explain` costs, and how much deleting its words lowers the score, beside deleting as many at random."""

import random
import tempfile
from pathlib import Path
from statistics import fmean

from common import TITLES, arguments, numbered, report, rows_of, sortal, trained, written
from sortal import Classifier
from sortal_model.text.tokenizer import tokenize

_DOCUMENTS, _WORDS_TIMED = 1000, 1_000_000


def without(text: str, spans: set[tuple[int, int]]) -> str:
    for start, end in sorted(spans, reverse=True):
        text = text[:start] + text[end:]
    return text


def spans_of(text: str) -> list[tuple[int, int]]:
    words = tokenize([text])
    return list(zip(words.starts.tolist(), words.ends.tolist(), strict=True))


parser = arguments(__doc__)
parser.add_argument("names", nargs="*", default=["mr", "r8", "ohsumed"])
options, chance = parser.parse_args(), random.Random(0)
for name in options.names:
    models, rows = trained(options, name), rows_of(options.data / name / "test.jsonl.gz")
    texts, classifier = (
        [row["text"] for row in chance.sample(rows, _DOCUMENTS)],
        Classifier.load(models, explain=True),
    )
    results = classifier.classify(texts)
    named = [
        {
            span
            for each in result.evidence
            for span in ([each.head, each.dependent] if each.head else [(each.start, each.end)])
        }
        for result in results
    ]
    at_random = [
        set(chance.sample(spans_of(text), len(spans))) for text, spans in zip(texts, named, strict=True)
    ]
    falls = [
        fmean(
            old.confidence - new.scores.get(old.label, 0)
            for old, new in zip(results, again, strict=True)
            if not new.error
        )
        for again in (
            classifier.classify(map(without, texts, spans, strict=True)) for spans in (named, at_random)
        )
    ]
    with tempfile.TemporaryDirectory() as scratch:
        count = round(_WORDS_TIMED / fmean(len(text.split()) for text in texts))
        command = [
            "classify",
            written(numbered(rows, count), Path(scratch) / "rows.jsonl"),
            "--models",
            models,
            "--processes",
            1,
        ]
        plain, explained = (sortal(*command, *flag).cpu_seconds for flag in ([], ["--explain"]))
    report(
        "evidence",
        TITLES[name],
        {
            "Mean fall in the score": falls[0],
            "For as many words at random": falls[1],
            "More CPU time, %": round(100 * (explained / plain - 1)),
        },
    )
