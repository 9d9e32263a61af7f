"""The encoder's part of a version: how it is fitted, and what it makes of unlabelled text."""

import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Literal

import numpy as np
from scipy.special import expit

from sortal_model.arrays import Flags, Floats, Ints
from sortal_model.runtime.exported import TRANSFORMER_FILE
from sortal_model.runtime.sentence_encoder import ENCODER_FOLDER, Head, SentenceEncoder, unit
from sortal_model.runtime.sentence_pipeline import Card
from sortal_model.scoring.blend import ENCODER, NGRAMS, Blend, softmax
from sortal_model.scoring.novelty import Novelty
from sortal_model.text.labels import spelt_out
from sortal_services.progress import progress_bar
from sortal_services.serving.pipeline import available_cores
from sortal_training.calibration.blend import fit_blend
from sortal_training.calibration.cross_validation import folds_of, linear_on_folds
from sortal_training.examples.example import NAME_ID, STREAM_ID, Example
from sortal_training.fit.corpus import ENOUGH_TO_COMPARE, Corpus, within_budget
from sortal_training.fit.linear import FittedNgrams
from sortal_training.fit.options import FitOptions, StartingPoint
from sortal_training.fit.targets import Probabilities, Targets, score_of
from sortal_training.pretrained.encoders import compute_model_digest, digest_of_file
from sortal_training.pretrained.sentence_cache import cached_vectors
from sortal_training.pretrained.sentence_encoders import (
    export_pretrained,
    in_torch,
    should_export_again,
)
from sortal_training.teaching.fine_tuning import fine_tuned
from sortal_training.teaching.heads import balancing, cluster_around, fit_head, nearest_rows
from sortal_training.teaching.novelty import fit_novelty, new_topics

_FOLDS, _ENOUGH_SCORED = 5, 1500
_MOST_EXAMPLES, _MOST_CHARACTERS = 30_000, 12_000_000
_TEXTS_AT_ONCE = 2000
# Fine-tuning is tried if there are so many held-out examples to judge it, and the frozen encoder leaves room.
_FEWEST_TO_JUDGE, _LITTLE_ROOM = 40, 0.97
_TEXTS_SAMPLED = 50
_FEW_A_LABEL = 5
_NEIGHBOURS, _NEIGHBOURS_SAY = 10, 0.7
_WHOLLY_UNFAMILIAR = 1.4  # a novelty score
_SAME_TEMPLATE, _COPIES_KEPT = 0.93, 3


class SentenceVectors:
    """An encoder's, each made once in a training. Those of stored examples are kept for the next too."""

    def __init__(self, encoder: SentenceEncoder, identity: str | None, threads: int) -> None:
        """With no `identity` it will never be used again."""
        self._encoder, self._threads = encoder, threads
        self._identity = identity and f"{identity} {encoder.pipeline.compute_digest()}"
        self._made: dict[str, Floats] = {}

    @staticmethod
    def served_from(folder: Path) -> SentenceVectors:
        return SentenceVectors(
            SentenceEncoder.load(folder), digest_of_file(folder / TRANSFORMER_FILE), available_cores()
        )

    def of(self, texts: Sequence[Example]) -> Floats:
        new = [each for each in texts if each.text not in self._made]
        if self._identity and (stored := [each for each in new if not each.id.startswith(STREAM_ID)]):
            self._note(stored, cached_vectors(self._identity, stored, self._compute))
        if passing := [each for each in new if each.text not in self._made]:
            self._note(passing, self._compute([each.text for each in passing]))
        width = len(next(iter(self._made.values())))
        return np.array([self._made[each.text] for each in texts], np.float32).reshape(-1, width)

    def _note(self, texts: Sequence[Example], vectors: Floats) -> None:
        self._made.update(zip((each.text for each in texts), vectors, strict=True))

    def _compute(self, texts: Sequence[str]) -> Floats:
        order = np.argsort(list(map(len, texts)))  # texts of one length are read together
        runs = np.array_split(order, min(len(order), max(4 * self._threads, len(order) // _TEXTS_AT_ONCE)))
        parts = []
        with (
            ThreadPoolExecutor(self._threads) as pool,
            progress_bar("Sentence vectors", len(texts)) as advance,
        ):
            for part in pool.map(lambda run: self._encoder.vectors([texts[n] for n in run]), runs):
                parts.append(part)
                advance(len(part))
        return np.concatenate(parts)[np.argsort(order)]


class _Regression:
    """A head on one encoder's vectors of the examples, and of the labels' names."""

    def __init__(self, vectors: SentenceVectors, corpus: Corpus, is_tuned: bool = False) -> None:
        self._is_tuned = is_tuned
        chosen = {each.key for each in within_budget(corpus.train.examples, _MOST_EXAMPLES, _MOST_CHARACTERS)}
        self.vectors, self._corpus = vectors, corpus
        self._used = np.array([each.key in chosen for each in corpus.train.examples])
        self.own = vectors.of(list(compress(corpus.train.examples, self._used)))
        self.targets = corpus.train.targets[self._used]
        self.centre = self.own.mean(axis=0)
        self.names = vectors.of([Example.of(spelt_out(label), [], NAME_ID) for label in corpus.labels])
        self.head = self.fitted_without(np.zeros(len(self._used), bool))

    @cached_property
    def novelty(self) -> Novelty | None:
        held_out = self.vectors.of(self._corpus.held_out.examples)
        return fit_novelty(self.own, self.targets, held_out, can_fold=not self._is_tuned)

    def fitted_without(self, fold: Flags) -> Head:
        kept, count = ~fold[self._used], len(self.names)
        # Names are unlike texts in much the same way, so that difference is taken off.
        names = unit(self.names - self.names.mean(axis=0)) + self.centre
        table = np.concatenate([self.targets[kept].as_table(), np.eye(count, dtype=np.float32)])
        targets = Probabilities(table, count, self.targets.are_independent)
        return fit_head(np.concatenate([self.own[kept], names]), targets, self.centre, balancing(targets))

    def on_folds(self, folds: Sequence[Flags]) -> Iterator[tuple[Head, Floats]]:
        """For each, a head that has not learnt it, and its examples' vectors."""
        for fold in folds:
            yield (
                self.fitted_without(fold),
                self.vectors.of(list(compress(self._corpus.train.examples, fold))),
            )


class Teacher:
    def __init__(
        self, corpus: Corpus, options: FitOptions, start: StartingPoint | None, scratch: Path, is_served: bool
    ) -> None:
        """Unless it `is_served`, no last stage needs `options.encoder`."""
        assert options.teacher
        self._corpus, self._options, self._folder = corpus, options, scratch / "frozen"
        self.method: Literal["frozen", "fine-tuned", "names"] = "frozen"
        self.scores: dict[str, float] = {}
        self._is_inherited = self._is_settled = self._neighbours_help = False
        self._served: _Regression | None = None
        self._topics: list[list[Example]] = []  # the groups of unlabelled texts that fit no label
        # The frozen encoder's logits beside the linear part's, on the held-out examples and then on folds.
        self.cross_validated: tuple[Floats, Targets] | None = None
        if is_served or options.teacher == options.encoder:
            vectors = self._served_vectors(start)
            self._served = self._teaching = _Regression(vectors, corpus, self._is_inherited)
        if options.teacher != options.encoder:
            encoder, identity = in_torch(options.teacher), compute_model_digest(options.teacher)
            self._teaching = _Regression(SentenceVectors(encoder, identity, 1), corpus)
        # Distances are always this one's, since fine-tuning draws every text towards some label.
        self._first = self._teaching
        self.unlabelled = self._without_floods(corpus.unlabelled)
        self._is_name = np.array([each.id.startswith(NAME_ID) for each in corpus.train.examples])
        sizes = corpus.train.targets[~self._is_name].as_table().sum(axis=0)
        has_few = np.quantile(sizes, 0.25) < _FEW_A_LABEL if self._is_name.any() else np.median(sizes) < 3
        if has_few and len(self.unlabelled) >= 2 * len(corpus.labels):
            self._cluster()

    def _centred(self, texts: Sequence[Example]) -> Floats:
        return unit(self._first.vectors.of(texts) - self._first.centre)

    def _served_vectors(self, start: StartingPoint | None) -> SentenceVectors:
        """A champion lends its encoder, unless the start is from scratch and it is fine-tuned or outdated."""
        was = start.version.manifest.teaching if start else None
        is_tuned = was is not None and was.serves_fine_tuned
        if (
            start
            and (earlier := start.version.folder / ENCODER_FOLDER).is_dir()
            and (start.learnt or not (is_tuned or should_export_again(earlier, self._options.encoder)))
        ):
            shutil.copytree(earlier, self._folder)
            # Fine-tuning starts from the source's settings, which a head for a legacy card does not fit.
            is_final = start.learnt or Card.load(earlier).is_legacy
            if is_final and self._options.teacher == self._options.encoder:
                self._is_settled, self._is_inherited = True, is_tuned
                self.method = "fine-tuned" if is_tuned else "frozen"
        else:
            self._folder.mkdir()
            texts = [each.text for each in (*self._corpus.train.examples, *self._corpus.unlabelled)]
            export_pretrained(self._options.encoder, texts, self._folder)
        return SentenceVectors.served_from(self._folder)

    def _without_floods(self, texts: Sequence[Example]) -> Sequence[Example]:
        """Of the texts that are all but one template, a few stay."""
        if not texts:
            return texts
        vectors = self._centred(texts)
        copies = np.concatenate(
            [(part @ vectors.T > _SAME_TEMPLATE).sum(axis=1) for part in np.array_split(vectors, 40)]
        )
        return list(compress(texts, np.random.default_rng(0).random(len(texts)) * copies < _COPIES_KEPT))

    def _cluster(self) -> None:
        own, train = self._teaching, self._corpus.train
        vectors, names = own.vectors.of(train.examples), own.names
        named = train.targets[self._is_name].as_table().T
        names = np.where(named.sum(axis=1, keepdims=True) > 0, unit(named @ vectors[self._is_name]), names)
        texts = own.vectors.of(self.unlabelled)
        own.head = cluster_around(names, texts, vectors[~self._is_name], train.targets[~self._is_name])
        self.method = "names"

    def choose(self, linear: FittedNgrams) -> Blend:
        """Frozen or fine-tuned, by the score beside the linear part. Returns the blend of the two parts."""
        corpus, seed = self._corpus, self._options.seed
        train, held_out = corpus.train, corpus.held_out
        folds = [] if self._is_inherited else folds_of(train, _FOLDS)
        folds = folds[
            : int(np.searchsorted(np.cumsum([len(held_out.examples), *map(sum, folds)]), _ENOUGH_SCORED))
        ]
        on_folds = list(self._teaching.on_folds(folds))
        margins = corpus.on_held_out(linear.scorer.score)
        outputs = {
            NGRAMS: np.concatenate([margins, *linear_on_folds(linear, train, folds, seed)]),
            ENCODER: np.concatenate(
                [self.logits(held_out.examples), *(head.logits(own) for head, own in on_folds)]
            ),
        }
        targets = held_out.targets.followed_by(*(train.targets[fold] for fold in folds))
        blend = fit_blend(outputs, targets, np.ones(len(targets)), train.targets, None)
        self.cross_validated = (blend.logits(outputs), targets) if folds else None
        if len(targets):
            self.scores[self.method] = score_of(blend.logits(outputs), targets)
        if self.unlabelled and on_folds:
            self._neighbours_help = self._do_neighbours_help(
                on_folds, targets[np.arange(len(margins), len(targets))]
            )
        if self._is_settled or len(margins) < _FEWEST_TO_JUDGE or self.scores["frozen"] > _LITTLE_ROOM:
            return blend

        tuned = _Regression(
            self._fine_tuned(folder := self._folder.with_name("tuned")), corpus, is_tuned=True
        )
        own = {NGRAMS: margins, ENCODER: tuned.head.logits(tuned.vectors.of(held_out.examples))}
        other = fit_blend(own, held_out.targets, np.ones(len(margins)), train.targets, blend)
        logits = {"frozen": blend.logits(outputs)[: len(margins)], "fine-tuned": other.logits(own)}
        self.scores = {method: score_of(each, held_out.targets) for method, each in logits.items()}
        # It is seldom worse, so a few examples must show that by more than a standard error.
        losses = held_out.targets.marks(logits["frozen"])[0] - held_out.targets.marks(logits["fine-tuned"])[0]
        if losses.sum() > np.linalg.norm(losses) * (len(losses) < ENOUGH_TO_COMPARE):
            return blend
        if self._teaching is self._served:
            self._folder, self._served = folder, tuned
        self.method, self._teaching = "fine-tuned", tuned
        return other

    def _fine_tuned(self, folder: Path) -> SentenceVectors:
        source, train = self._options.teacher, self._corpus.train
        assert source
        encoder = fine_tuned(source, self._teaching.head, train, self._options.seed)
        if self._teaching is not self._served:
            return SentenceVectors(encoder.freeze(), None, 1)
        folder.mkdir()
        sample = [each.text[:1000] for each in within_budget(train.examples, _TEXTS_SAMPLED)]
        encoder.export(sample, folder)
        return SentenceVectors.served_from(folder)

    def _do_neighbours_help(self, on_folds: Sequence[tuple[Head, Floats]], targets: Targets) -> bool:
        """Whether the examples are labelled better when the nearest unlabelled texts have a say."""
        texts, centred = self._teaching.vectors.of(self.unlabelled), self._centred(self.unlabelled)
        chances = expit if targets.are_independent else softmax
        alone, voted = [], []
        for head, own in on_folds:
            near = nearest_rows(unit(own - self._teaching.centre), centred, _NEIGHBOURS)[0]
            alone.append(chances(head.logits(own)))
            voted.append(_with_votes(alone[-1], chances(head.logits(texts)), near))
        before, after = (score_of(np.concatenate(each) - 0.5, targets) for each in (alone, voted))
        return after >= before

    def logits(self, texts: Sequence[Example]) -> Floats:
        return self._teaching.head.logits(self._teaching.vectors.of(texts))

    def served_logits(self, texts: Sequence[Example]) -> Floats:
        assert self._served
        return self._served.head.logits(self._served.vectors.of(texts))

    def on_folds(self, folds: Sequence[Flags], served: bool) -> list[Floats]:
        own = self._served if served and self._served else self._teaching
        return [head.logits(vectors) for head, vectors in own.on_folds(folds)]

    def refined(self, texts: Sequence[Example], chances: Floats) -> tuple[Floats, Floats]:
        """The texts' probabilities after their neighbours' say; and from 0 to 1, how near each is to a label."""
        own = self._teaching
        if self._neighbours_help:
            centred = self._centred(texts)
            chances = _with_votes(chances, chances, nearest_rows(centred, centred, _NEIGHBOURS + 1)[0])
        if self.method == "names":
            cosines = (unit(own.vectors.of(texts) - own.head.centre) @ unit(own.head.weights.T).T).max(axis=1)
            return chances, np.interp(cosines, np.median(cosines) * np.array([0.4, 0.6]), [0, 1])
        if not (novelty := self._first.novelty):
            return chances, np.ones(len(texts))
        vectors = self._first.vectors.of(texts)
        groups = new_topics(novelty, vectors, self._first.own)
        # If most texts are in them, the stream is just unlike the examples, and each text is judged by itself.
        if 2 * sum(map(len, groups)) < len(texts):
            self._topics = [[texts[n] for n in own] for own in groups]
        scores = self._with_topics(novelty, self._first).score(vectors)
        return chances, np.interp(scores, [1, _WHOLLY_UNFAMILIAR], [1, 0])

    def _with_topics(self, novelty: Novelty, own: _Regression) -> Novelty:
        middles = [own.vectors.of(texts).mean(axis=0) for texts in self._topics]
        return replace(novelty, topics=np.array(middles)) if middles else novelty

    def _served_novelty(self) -> Novelty | None:
        assert self._served
        novelty = None if self.method == "names" else self._served.novelty
        return novelty and self._with_topics(novelty, self._served)

    def in_new_topics(self, texts: Sequence[Example]) -> Flags:
        keys = {each.key for own in self._topics for each in own}
        return np.array([each.key in keys for each in texts], bool)

    def finds_novel(self, texts: Sequence[Example]) -> Flags:
        """[texts] as the last stage will."""
        assert self._served
        novelty = self._served_novelty()
        return novelty.score(self._served.vectors.of(texts)) > 1 if novelty else np.zeros(len(texts), bool)

    def learn(self, texts: Sequence[Example], lesson: Probabilities) -> None:
        """Each head takes in what the whole teacher has made of the unlabelled text."""
        for own in filter(None, {self._served, self._teaching}):
            vectors = np.concatenate([own.own, own.vectors.of(texts)])
            weights = np.concatenate([2 * balancing(own.targets), np.ones(len(texts))])
            own.head = fit_head(vectors, lesson.after(own.targets), vectors.mean(axis=0), weights)

    def save(self, folder: Path) -> None:
        assert self._served
        self._served.head.save(Path(shutil.copytree(self._folder, folder / ENCODER_FOLDER)))
        if novelty := self._served_novelty():
            novelty.save(folder / ENCODER_FOLDER)


def _with_votes(own: Floats, others: Floats, near: Ints) -> Floats:
    votes = sum(others[column] for column in near.T) / near.shape[1]
    return _NEIGHBOURS_SAY * votes + (1 - _NEIGHBOURS_SAY) * own
