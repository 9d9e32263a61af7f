"""CoNLL-U, the format of Universal Dependencies."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise

import numpy as np

from sortal_model.arrays import Ints, owners
from sortal_model.errors import SortalError
from sortal_model.parsing.parses import Parses

ID, FORM, LEMMA, UPOS, XPOS, FEATS, HEAD, DEPREL, DEPS, MISC = range(10)


@dataclass
class Sentence:
    comments: list[str] = field(default_factory=list)
    # Also holds the lines for multi-word tokens (1-2) and empty nodes (1.1).
    lines: list[list[str]] = field(default_factory=list)

    @property
    def words(self) -> list[list[str]]:
        return [line for line in self.lines if line[ID].isdecimal()]

    def column(self, index: int) -> list[str]:
        return [word[index] for word in self.words]

    def set_heads(self, heads: Sequence[int]) -> None:
        """Relations and the enhanced graph described the old heads, so they go."""
        self.lines = [line for line in self.lines if "." not in line[ID]]
        for word, head in zip(self.words, heads, strict=True):
            word[HEAD], word[DEPREL], word[DEPS] = str(head), "dep" if head else "root", "_"

    def __str__(self) -> str:
        return "\n".join([*self.comments, *map("\t".join, self.lines), "\n"])


def read_sentences(lines: Iterable[str]) -> Iterator[Sentence]:
    sentence = Sentence()
    for number, line in enumerate(chain(lines, [""]), 1):
        line = line.rstrip("\r\n")
        if line.startswith("#"):
            sentence.comments.append(line)
        elif line.strip():
            columns = line.split("\t")
            if len(columns) != MISC + 1 or not columns[FORM]:
                raise SortalError(f"line {number} is not CoNLL-U: a word has 10 columns, separated by tabs")
            sentence.lines.append(columns)
        elif sentence.words:
            yield sentence
            sentence = Sentence()


def numbered_heads(parses: Parses) -> Ints:
    """Heads as CoNLL-U counts them: from 1 within the sentence, and 0 for the root."""
    bounds = parses.words.sentence_bounds
    return np.where(parses.to_head == 0, 0, parses.heads - bounds[owners(bounds)] + 1)


def to_sentences(parses: Parses, text_ids: Sequence[str]) -> Iterator[Sentence]:
    words = parses.words
    forms, heads = words.forms(), numbered_heads(parses).tolist()
    starts, ends = words.starts.tolist(), words.ends.tolist()
    number = 0
    for first, last in pairwise(words.sentence_bounds.tolist()):
        owner = words.text_of_word[first]
        text, text_id = words.texts[owner], _one_line(text_ids[owner])
        sentence = Sentence()
        if first == words.text_bounds[owner]:
            sentence.comments.append(f"# newdoc id = {text_id}")
            number = 0
        number += 1
        sentence.comments.append(f"# sent_id = {text_id}-{number}")
        sentence.comments.append(f"# text = {_one_line(text[starts[first] : ends[last - 1]])}")
        for index in range(first, last):
            misc = f"TokenRange={starts[index]}:{ends[index]}"
            if text[ends[index] : ends[index] + 1].strip():
                misc = f"SpaceAfter=No|{misc}"
            sentence.lines.append([str(index - first + 1), _one_line(forms[index]), *"_" * 7, misc])
        sentence.set_heads(heads[first:last])
        yield sentence


def _one_line(text: str) -> str:
    return " ".join(text.split())
