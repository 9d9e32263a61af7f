"""Examples as a model reads them: cleaned, parsed in batches, and with their labels as numbers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sortal_model.arrays import Floats, Ints, Keys
from sortal_model.errors import SortalError
from sortal_model.parsing.parses import Parser, Parses
from sortal_model.recipes.plans import Recipe
from sortal_model.runtime.batches import in_batches
from sortal_model.runtime.graphs import graphs_of
from sortal_model.runtime.sentence_encoder import MOST_PIECES
from sortal_model.text.preparing import prepared
from sortal_model.text.words import Words
from sortal_services.progress import progress_bar
from sortal_training.examples.example import MOST_LABELS, Example
from sortal_training.examples.split import Split
from sortal_training.fit.options import FitOptions
from sortal_training.fit.targets import Targets, score_of, targets_of
from sortal_training.fit.vocabulary import texts_with_each_word, with_the_common

ENOUGH_TO_COMPARE = 300  # held-out examples
_MOST_TAUGHT, _MOST_TAUGHT_CHARACTERS = 20_000, 4_000_000


@dataclass(frozen=True)
class Part:
    examples: Sequence[Example]
    graphs: Sequence[Parses]  # in batches
    targets: Targets

    @property
    def words(self) -> list[Words]:
        return [batch.words for batch in self.graphs]


@dataclass(frozen=True)
class Corpus:
    labels: list[str]
    train: Part
    held_out: Part  # only from files and random review: those alone are like real traffic
    unlabelled: Sequence[Example]
    read: Callable[[Sequence[Example]], list[Parses]]  # in batches

    @staticmethod
    def of(split: Split, parser: Parser, recipe: Recipe, options: FitOptions) -> Corpus:
        def readable(examples: Sequence[Example]) -> list[Example]:
            texts = ((each, prepared(each.text, options.cleaning)) for each in examples)
            return [replace(each, text=text) for each, text in texts if isinstance(text, str)]

        def read(examples: Sequence[Example]) -> list[Parses]:
            graphs = []
            with progress_bar("Reading", len(examples)) as advance:
                for texts in in_batches((each.text for each in examples), options.parser.batch_words, len):
                    graphs.append(
                        parser.parse(texts) if joins_by_arcs else graphs_of(texts, parser, recipe.plan)
                    )
                    advance(len(texts))
            return graphs

        def part(examples: Sequence[Example]) -> Part:
            return Part(examples, read(examples), targets_of(examples, labels, options.multi_label))

        # Such a recipe parses now, and never when it serves.
        joins_by_arcs = recipe.assembly and "dependency" in recipe.assembly.relations
        train = readable(split.train)
        labels = sorted({label for each in train for label in each.labels})
        if not 2 <= len(labels) <= MOST_LABELS:
            raise SortalError(
                f"training needs from 2 to {MOST_LABELS:,} different labels, and the examples have {len(labels):,}; "
                "check --label-column"
            )
        known = set(labels)
        held_out = [each for each in readable(split.held_out) if options.multi_label or each.label in known]
        unlabelled = readable([*split.unlabelled, *split.streamed])
        return Corpus(
            labels,
            part(train),
            part(held_out),
            within_budget(unlabelled) if options.teacher else unlabelled,
            read,
        )

    @cached_property
    def unlabelled_graphs(self) -> list[Parses]:
        return self.read(self.unlabelled)

    @property
    def to_learn_from(self) -> list[Parses]:
        return [*self.train.graphs, *self.unlabelled_graphs]

    @cached_property
    def word_counts(self) -> tuple[Keys, Ints]:
        own, others = texts_with_each_word(self.train.words), [each.words for each in self.unlabelled_graphs]
        return with_the_common(own, texts_with_each_word(others)) if others else own

    def on_held_out(self, scores_of: Callable[[Parses], Floats]) -> Floats:
        """[held-out examples, labels]"""
        return np.concatenate([np.zeros((0, len(self.labels))), *map(scores_of, self.held_out.graphs)])

    def shows_a_loss(self, before: Callable[[Parses], Floats], after: Callable[[Parses], Floats]) -> bool:
        if len(targets := self.held_out.targets) < ENOUGH_TO_COMPARE:
            return False
        return score_of(self.on_held_out(after), targets) < score_of(self.on_held_out(before), targets)


def within_budget(
    texts: Sequence[Example], most: int = _MOST_TAUGHT, characters: int = _MOST_TAUGHT_CHARACTERS
) -> list[Example]:
    """As many as an encoder has time for, in an order that owes nothing to theirs. It reads only a text's start."""
    shuffled = sorted(texts, key=lambda each: each.key >> 16 & 0xFFFFFFFF)[:most]
    sizes = np.cumsum([min(len(each.text), 6 * MOST_PIECES) for each in shuffled])
    return shuffled[: np.searchsorted(sizes, characters)]
