"""Several parsers, each for the texts in its own language."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from sortal_model.arrays import Ints
from sortal_model.parsing.parses import Parser, Parses
from sortal_model.text.languages import likeliest_among
from sortal_model.text.words import Words


class PolyglotParser:
    def __init__(self, parsers: Mapping[str, Parser]) -> None:
        """A text in none of the languages goes to the first."""
        self._parsers = parsers
        own, _, releases = zip(*(parser.identity.partition("+") for parser in parsers.values()), strict=True)
        self.identity = f"{','.join(own)}+{releases[0]}"

    def tokenize(self, texts: Sequence[str]) -> Words:
        def unparsed(parser: Parser, chosen: Ints) -> Parses:
            return Parses.without_arcs(parser.tokenize([texts[index] for index in chosen]))

        return self._by_language(texts, unparsed).words

    def attach(self, words: Words) -> Parses:
        whole = Parses.without_arcs(words)
        return self._by_language(words.texts, lambda parser, chosen: parser.attach(whole.take(chosen).words))

    def parse(self, texts: Sequence[str]) -> Parses:
        return self._by_language(
            texts, lambda parser, chosen: parser.parse([texts[index] for index in chosen])
        )

    def _by_language(self, texts: Sequence[str], work: Callable[[Parser, Ints], Parses]) -> Parses:
        languages = list(self._parsers)
        found = np.array([likeliest_among(languages, text) for text in texts], str)
        groups = [np.flatnonzero(found == language) for language in languages]
        parts = map(work, self._parsers.values(), groups, strict=True)
        return Parses.join(list(parts)).take(np.argsort(np.concatenate(groups)))
