"""A version's network, from its first vectors to its exported files. Importing this brings torch."""

from collections.abc import Mapping, Sequence, Set
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from sortal_model.arrays import Flags, Floats, write_arrays
from sortal_model.catalogue.networks.assembled import Assembled
from sortal_model.networks.lstm_gat import LstmGat
from sortal_model.networks.trainable import Trainable
from sortal_model.networks.transformer import Transformer
from sortal_model.parsing.parses import Parses
from sortal_model.recipes.plans import AnyPlan, NetworkPlan
from sortal_model.recipes.schedules import TransformerPlan
from sortal_model.runtime.exported import WEIGHTS_FILE
from sortal_model.runtime.word_vectors import WordVectors, has_vectors
from sortal_model.text.words import WORDS_AT_ONCE, Words
from sortal_model.version.reports import Epoch
from sortal_training.catalogue.network import assemble, save_graph
from sortal_training.examples.example import Example
from sortal_training.fit.corpus import Corpus
from sortal_training.fit.distillation import distilled
from sortal_training.fit.epochs import Labelled, fit_afresh, fit_further, fit_taught, is_wide, logits_of
from sortal_training.fit.options import FitOptions, StartingPoint
from sortal_training.fit.targets import OneLabel, Probabilities
from sortal_training.fit.torch_setup import seeded
from sortal_training.fit.vocabulary import commonest
from sortal_training.pretrained.checked_export import export_word_encoder
from sortal_training.pretrained.sentence_encoders import pretrained_transformer
from sortal_training.pretrained.vector_sources import load_vectors

_MOST_WHOLE_WORDS = 40_000


class NetworkLearner:
    def __init__(
        self, plan: AnyPlan, corpus: Corpus, options: FitOptions, start: StartingPoint | None
    ) -> None:
        self._plan, self._corpus, self._options, self._start = plan, corpus, options, start
        self._source = _source(plan, options.source_for(plan), corpus, start)
        self._train, self._held_out = _labelled(corpus, plan)
        self.epochs: list[Epoch] = []

    @property
    def word_vectors(self) -> WordVectors | None:
        return self._source if isinstance(self._source, WordVectors) else None

    def fit(self, folds: Sequence[Flags], from_examples: bool = True) -> list[Floats]:
        """For each fold, its logits from another network that was trained without it."""
        plan, corpus, start, train, seed = (
            self._plan,
            self._corpus,
            self._start,
            self._train,
            self._options.seed,
        )
        with seeded(seed, one_thread=not is_wide(plan)) as random:
            self._network = network = _untrained(plan, self._source, corpus, seed)
            if start and start.learnt:
                load_weights(network, start, corpus.labels)
                self.epochs = fit_further(network, train, self._are_new(start.learnt.learnt), random)
            elif from_examples:
                self.epochs = fit_afresh(network, train, self._held_out, random)
                self._distil(random)
            on_folds = []
            for fold in folds:
                other = _untrained(plan, self._source, corpus, seed)
                fit_afresh(other, train.take(np.flatnonzero(~fold)), self._held_out, random)
                on_folds.append(logits_of(other, train.take(np.flatnonzero(fold))))
            self._sample = _sample_of(train, plan, random)
            self._network.settle()
        return on_folds

    def _distil(self, random: np.random.Generator) -> None:
        depth = self._plan.transformer and self._plan.transformer.depth
        if depth and isinstance(self._source, Transformer) and depth < self._source.depth:
            assert isinstance(self._network, LstmGat)
            self._network, epochs = distilled(self._network, depth, self._train, random)
            self.epochs += epochs

    def score(self, parses: Parses) -> Floats:
        return self._score_by(self._network, parses)

    def _score_by(self, network: Trainable, parses: Parses) -> Floats:
        with seeded(0, one_thread=not is_wide(self._plan)):
            return logits_of(network, Labelled(parses, OneLabel(np.zeros(len(parses.words.texts)), 0)))

    def teach(self, graphs: Sequence[Parses], probabilities: Probabilities) -> None:
        """It goes on with the examples, each twice, and these texts; unless that turns out to do harm."""
        assert isinstance(self._network, LstmGat)
        own, network = self._train, deepcopy(self._network, {id(self._source): self._source})
        lesson = Labelled(
            Parses.join([own.parses, own.parses, *graphs]), probabilities.after(own.labels).after(own.labels)
        )
        with seeded(self._options.seed) as random:
            epochs, sample = fit_taught(network, lesson, random), _sample_of(lesson, self._plan, random)
        if not self._corpus.shows_a_loss(self.score, partial(self._score_by, network)):
            network.settle()
            self._network, self._sample, self.epochs = network, sample, self.epochs + epochs

    def save(self, folder: Path) -> None:
        save_network(self._network, self._sample, folder)

    def _are_new(self, learnt: Mapping[int, Set[str]]) -> Flags:
        def is_known(each: Example) -> bool:
            own = learnt.get(each.key)
            return own is not None and (
                set(each.labels) == own if self._options.multi_label else each.label in own
            )

        return ~np.array(list(map(is_known, self._corpus.train.examples)))


def _sample_of(texts: Labelled, plan: AnyPlan, random: np.random.Generator) -> Words:
    return texts.parses.take(next(texts.pieces(random.permutation(len(texts.labels)), plan))).words


def _untrained(
    plan: AnyPlan, source: Transformer | WordVectors | None, corpus: Corpus, seed: int
) -> LstmGat | Assembled:
    if isinstance(plan, NetworkPlan):
        assert source
        keys, text_counts = corpus.word_counts
        return LstmGat(
            plan,
            source,
            len(corpus.labels),
            keys[commonest(text_counts, _MOST_WHOLE_WORDS * plan.tunes_vectors)],
        )
    return assemble(
        plan, corpus.train.graphs, corpus.unlabelled_graphs, corpus.train.targets.prior(), source, seed
    )


def _source(
    plan: AnyPlan, name: str | None, corpus: Corpus, start: StartingPoint | None
) -> Transformer | WordVectors | None:
    if name is None:
        return None
    if plan.transformer:
        return _transformer(plan.transformer, name, corpus, start)
    return _vectors(name, corpus, start)


def _labelled(corpus: Corpus, plan: AnyPlan) -> tuple[Labelled, Labelled]:
    graphs = Parses.join([*corpus.train.graphs, *corpus.held_out.graphs])
    graphs = graphs.leading(plan.transformer.words_learnt if plan.transformer else WORDS_AT_ONCE)
    both = Labelled(graphs, corpus.train.targets.followed_by(corpus.held_out.targets))
    learnt, held = np.split(np.arange(len(both.labels)), [len(corpus.train.targets)])
    return both.take(learnt), both.take(held)


def _transformer(
    plan: TransformerPlan, source: str, corpus: Corpus, start: StartingPoint | None
) -> Transformer:
    if start and start.learnt:
        return Transformer.blank(start.version.folder, plan.window)
    return pretrained_transformer(source, [each.text for each in corpus.train.examples], plan.window)


def _vectors(source: str, corpus: Corpus, start: StartingPoint | None) -> WordVectors:
    batches = [batch.words for batch in corpus.to_learn_from]
    keys, text_counts = corpus.word_counts
    if start and start.version.manifest.vectors == source and has_vectors(start.version.folder):
        # A word that only deleted examples had leaves no trace.
        return WordVectors.load(start.version.folder).keeping(keys)
    # A word of one text is spelt from pieces, as a new word will be, so the network learns to read those.
    wanted = keys[commonest(text_counts, _MOST_WHOLE_WORDS, always_kept=0)]
    spellings: dict[int, str] = {}
    for words in batches:
        types = np.flatnonzero(np.isin(words.type_keys, wanted, assume_unique=True))
        spellings.update(zip(words.type_keys[types].tolist(), words.spell_types(types), strict=True))
        wanted = np.setdiff1d(wanted, words.type_keys[types], assume_unique=True)
    return load_vectors(source, spellings, [text for words in batches for text in words.texts])


def save_network(network: LstmGat | Assembled, sample: Words, folder: Path) -> None:
    """`sample` is some of the texts that it learnt from."""
    # Half the bits do for a transformer's weights.
    weights = {
        name: (value.half() if name.startswith("source.") else value).numpy()
        for name, value in network.state_dict().items()
        if not name.startswith("_")
    }
    if isinstance(network, LstmGat) and network.plan.tunes_vectors:
        weights["words"] = network.words
    write_arrays(folder / WEIGHTS_FILE, **weights)
    if isinstance(source := network.source, Transformer):
        source.save_layout(folder)
    elif source:
        source.save(folder)
    if isinstance(network, Assembled):
        save_graph(network, folder)
    elif isinstance(source, Transformer):
        export_word_encoder(source, sample, folder)


def load_weights(network: Trainable, start: StartingPoint, labels: Sequence[str]) -> None:
    """A label that the start does not know starts as the average of those that it does."""
    weights = load_file(start.version.folder / WEIGHTS_FILE)
    row_of = {label: row for row, label in enumerate(start.labels)}
    for name in network.label_weights():
        with_average = torch.cat([weights[name], weights[name].mean(dim=0, keepdim=True)])
        weights[name] = with_average[[row_of.get(label, -1) for label in labels]]
    for_training_alone = {name: own for name, own in network.state_dict().items() if name.startswith("_")}
    network.load_state_dict(weights | for_training_alone)
