"""A file as CoNLL-U sentences."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import structlog

from sortal_model.parsing.choice import ParserChoice
from sortal_model.parsing.conllu import FORM, Sentence, numbered_heads, read_sentences, to_sentences
from sortal_model.runtime.batches import in_batches
from sortal_model.text.preparing import refusal_for
from sortal_model.text.words import Words
from sortal_services.cache.parser import with_cache
from sortal_services.files.columns import ReadOptions
from sortal_services.files.reading import read_rows
from sortal_services.files.rows import Row
from sortal_services.files.text import content_suffix, read_lines
from sortal_services.settings import Settings

log = structlog.get_logger()


def parse_file(path: Path, choice: ParserChoice, settings: Settings) -> Iterator[Sentence]:
    with with_cache(choice.open(), settings, patient=True) as parser:
        if content_suffix(path) != ".conllu":
            for rows in in_batches(
                _usable(read_rows(path, ReadOptions(settings))), choice.batch_words, lambda row: len(row.text)
            ):
                yield from to_sentences(parser.parse([row.text for row in rows]), [row.id for row in rows])
            return
        sentences = read_sentences(read_lines(path, settings.encoding))
        for batch in in_batches(sentences, choice.batch_words, lambda each: len(" ".join(each.column(FORM)))):
            parses = parser.attach(Words.given([sentence.column(FORM) for sentence in batch]))
            heads = numbered_heads(parses).tolist()
            for sentence, (first, last) in zip(batch, pairwise(parses.words.text_bounds), strict=True):
                sentence.set_heads(heads[first:last])
                yield sentence


def _usable(rows: Iterable[Row]) -> Iterator[Row]:
    for row in rows:
        if refusal := refusal_for(row.text):
            log.warning("row left out", at=row.place, cause=row.problem or refusal.message)
        else:
            yield row
