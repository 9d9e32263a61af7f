"""Fits a recipe's parts, lets a teacher teach them, and blends them into its stages."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import structlog
from msgspec import structs

from sortal_model.arrays import Flags, Floats
from sortal_model.linear.pooled import PooledScorer
from sortal_model.parsing.parses import Parses
from sortal_model.recipes.plans import Recipe
from sortal_model.recipes.presets import USUAL_NGRAMS
from sortal_model.runtime.parts import open_network
from sortal_model.scoring.blend import ENCODER, NETWORK, NGRAMS, POOLED, Blend, Stage
from sortal_model.scoring.out_of_domain import DomainCheck
from sortal_model.scoring.review import NEVER_AUTOMATIC, Marks
from sortal_model.version.reports import Epoch, Teaching
from sortal_training.calibration.blend import (
    LEAST_PASSED_ON,
    fit_blend,
    keeping_the_gain,
    passing_on,
    suspicion_of,
)
from sortal_training.calibration.cross_validation import (
    cross_validated,
    folds_of,
    held_out_weights,
    linear_on_folds,
)
from sortal_training.calibration.review import borrowed, marks_of
from sortal_training.examples.example import Example
from sortal_training.fit.corpus import ENOUGH_TO_COMPARE, Corpus
from sortal_training.fit.linear import fit_ngrams
from sortal_training.fit.options import FitOptions, StartingPoint
from sortal_training.fit.pooled import PooledLearner
from sortal_training.fit.targets import Targets, score_of
from sortal_training.fit.vocabulary import fit_domain_check
from sortal_training.teaching.lessons import SOFTENING, Lesson
from sortal_training.teaching.variations import variations_of

if TYPE_CHECKING:
    from sortal_training.fit.network import NetworkLearner
    from sortal_training.teaching.teacher import Teacher

log = structlog.get_logger()

_FEW_HELD_OUT = 40
_FOLDS = 3
_NETWORKS_SAY = 0.15  # beside an encoder that scores better, until held-out examples show otherwise
_FEWEST_TAUGHT = 100
_TAUGHT_SHARES = {NGRAMS: 0.3, POOLED: 0.7, NETWORK: 0.7}  # word vectors gain more from a lesson
_MOST_EXAMPLES_VARIED = 3000
_TEACHERS_WORD = 200  # in calibration, all that it says of those counts as so many examples


@dataclass(frozen=True)
class Parts:
    stages: list[Stage]
    logits: Floats  # [held-out examples, labels]
    linear: Floats  # the linear part's alone, untaught
    marks: Marks  # all that is known of how it does on new texts, beginning with the held-out examples
    epochs: list[Epoch]
    teaching: Teaching | None
    domain: DomainCheck


@dataclass
class _Unseen:
    """The parts' outputs on texts that they have not learnt. The held-out examples come first."""

    outputs: dict[str, Floats]
    targets: Targets
    weights: Floats
    labelled: int  # so many have true labels, and the rest a teacher's
    graphs: Sequence[Parses]  # of the rest


def fit_parts(
    recipe: Recipe, corpus: Corpus, folder: Path, options: FitOptions, start: StartingPoint | None
) -> Parts:
    with tempfile.TemporaryDirectory() as scratch:
        return _Fitting(recipe, corpus, options, start, Path(scratch)).finish(folder)


class _Fitting:
    def __init__(
        self, recipe: Recipe, corpus: Corpus, options: FitOptions, start: StartingPoint | None, scratch: Path
    ) -> None:
        self._recipe, self._corpus, self._options, self._start = recipe, corpus, options, start
        train, held_out, plan = corpus.train, corpus.held_out, recipe.plan
        # Fitted for every recipe, since it is the score to beat.
        self._ngrams = fit_ngrams(recipe.ngrams or USUAL_NGRAMS, train.words, train.targets, options.seed)
        self._linear = corpus.on_held_out(self._ngrams.scorer.score)
        self._importance: Floats = np.ones(len(self._linear))
        self._linear_unseen = self._linear, held_out.targets
        if not options.multi_label:
            margins, targets = cross_validated(self._ngrams, train, len(self._linear), options.seed)
            self._importance = held_out_weights(
                self._linear.argmax(axis=1) != held_out.targets.values,
                margins.argmax(axis=1) != targets.values,
            )
            self._linear_unseen = (
                np.concatenate([self._linear, margins]),
                held_out.targets.followed_by(targets),
            )
        self._familiar = [] if options.teacher else corpus.unlabelled  # the texts that count as of its domain
        self._teacher: Teacher | None = None
        if options.teacher:  # only now, or for a network, is torch worth waiting for
            from sortal_training.teaching import teacher

            self._teacher = teacher.Teacher(corpus, options, start, scratch, recipe.ends_in_encoder)
        by_names = self._teacher is not None and self._teacher.method == "names"
        self._with_encoder = self._teacher.choose(self._ngrams) if self._teacher and not by_names else None

        self._earlier = start.version.manifest.stages if start and start.learnt else []
        # A few held-out examples cannot tell a network that carries the model from one that has learnt nothing.
        can_fold = recipe.can_be_taught and (options.multi_label or not self._earlier) and not by_names
        self._folds = folds_of(train, _FOLDS) if can_fold and len(held_out.examples) < _FEW_HELD_OUT else []
        self._on_folds = (
            {NGRAMS: list(linear_on_folds(self._ngrams, train, self._folds, options.seed))}
            if recipe.ngrams
            else {}
        )
        self._network: NetworkLearner | None = None
        if plan:
            from sortal_training.fit import network

            log.info(
                "building graphs",
                parser=options.parser.name,
                edges=plan.edges,
                vectors=options.source_for(plan),
            )
            self._network = network.NetworkLearner(plan, corpus, options, start)
            self._on_folds[NETWORK] = self._network.fit(self._folds, from_examples=not by_names)

    def finish(self, folder: Path) -> Parts:
        recipe, corpus, teacher, held_out = self._recipe, self._corpus, self._teacher, self._corpus.held_out
        texts, is_real = self._texts_to_teach()
        plan, vectors, pooled = recipe.network, self._network and self._network.word_vectors, None
        # Elsewhere it adds nothing to the network.
        if plan and vectors and (recipe.begins_linear or (texts and is_real)):
            pooled = PooledLearner(vectors, plan.joins_letters, corpus.train)
            self._on_folds[POOLED] = pooled.on_folds([] if texts else self._folds)
        untaught, answers = self._teach(texts, is_real, pooled) if texts else ([], None)
        scorers: dict[str, Callable[[Parses], Floats]] = (
            {NGRAMS: self._ngrams.scorer.score} if recipe.ngrams else {}
        )
        if recipe.ngrams:
            self._ngrams.scorer.save(folder)
        if self._network and recipe.plan:
            self._network.save(folder)
            scorers[NETWORK] = open_network(folder, recipe.plan).score  # just as it will be served
        if plan and pooled:
            pooled.save(folder)
            scorers[POOLED] = PooledScorer(folder, plan.joins_letters).score
        unseen = self._unseen(scorers, untaught, answers, with_folds=not texts)

        student = self._student(list(scorers), unseen, is_taught=bool(texts))
        last, cascade, domain = Stage(student), list[Stage](), self._domain_check()
        known = np.ones(len(unseen.targets))
        if teacher and unseen.labelled == len(self._linear):  # examples on folds would have no new word
            texts_words = [*held_out.words, *(each.words for each in unseen.graphs)]
            known = np.concatenate([known[:0], *map(domain.known_share, texts_words)])
        labelled = unseen.targets[np.arange(unseen.labelled)]
        if recipe.cascade and recipe.begins_linear:
            first = Stage(self._student([part for part in scorers if part != NETWORK], unseen, bool(texts)))
            share, outputs = recipe.cascade.share, unseen.outputs
            stage = (
                None if share else keeping_the_gain(first, student, outputs, known, labelled, bool(untaught))
            )
            cascade.append(stage or passing_on(share or LEAST_PASSED_ON, first, first.blend.leads(outputs)))
        if teacher and recipe.ends_in_encoder:
            later = self._last_blend(student, unseen, is_taught=bool(untaught))
            # Texts of a topic that is already seen to be new must not set what is usual.
            usual = np.append(np.ones(unseen.labelled, bool), ~teacher.in_new_topics(untaught))
            suspicion = partial(suspicion_of, student.logits(unseen.outputs)[usual], known[usual])
            quick = Stage(student, suspicion=suspicion(sparingly=bool(untaught) and bool(usual.all())))
            if stage := keeping_the_gain(quick, later, unseen.outputs, known, labelled, bool(untaught)):
                last, cascade = Stage(later), [*cascade, stage]
                teacher.save(folder)
            else:
                last = Stage(student, suspicion=suspicion(sparingly=True))

        logits, is_novel = self._answers([*cascade, last], unseen.outputs, known)
        linear = {NGRAMS: self._linear}
        alone = fit_blend(linear, held_out.targets, self._importance, corpus.train.targets, None)
        marks = marks_of(last.blend, logits, unseen.targets)
        own = replace(
            marks,
            sureness=np.where(is_novel, NEVER_AUTOMATIC, marks.sureness),
            weights=marks.weights * unseen.weights,
        )
        marks = own[np.arange(unseen.labelled)]
        if unseen.labelled == len(self._linear):  # else it has been cross-validated itself
            marks = marks.followed_by(borrowed(marks, *self._proxy(last.blend, alone), own.sureness))
        teaching = None
        if teacher and self._options.teacher:
            counts = len(texts) * is_real, len(texts) * (not is_real)
            teaching = Teaching(
                self._options.encoder, self._options.teacher, teacher.method, teacher.scores, *counts
            )
        return Parts(
            [*cascade, last],
            logits[: len(self._linear)],
            alone.logits(linear),
            marks,
            self._network.epochs if self._network else [],
            teaching,
            domain,
        )

    def _proxy(self, blend: Blend, linear: Blend) -> tuple[Marks, int]:
        """The evidence of the likest model that has any beyond its held-out examples, and how many those are."""
        if self._teacher and self._teacher.cross_validated:
            return marks_of(blend, *self._teacher.cross_validated), len(self._linear)
        if self._teacher and (start := self._start) and start.learnt:
            marks, held_out = Marks.load(start.version.folder), start.version.manifest.held_out
            if len(marks) > held_out:
                number = {label: n for n, label in enumerate(self._corpus.labels)}
                today = np.array([number.get(label or "", -1) for label in start.labels])
                return replace(marks, labels=today[marks.labels]), held_out
        margins, targets = self._linear_unseen
        return marks_of(blend, linear.logits({NGRAMS: margins}), targets), len(self._linear)

    def _domain_check(self) -> DomainCheck:
        corpus = self._corpus
        known = corpus if self._familiar is corpus.unlabelled else replace(corpus, unlabelled=self._familiar)
        return fit_domain_check([each.words for each in known.to_learn_from], *known.word_counts)

    def _answers(
        self, stages: Sequence[Stage], outputs: Mapping[str, Floats], known: Floats
    ) -> tuple[Floats, Flags]:
        """As a worker would give them: the logits, and which of the held-out examples are unfamiliar."""
        *cascade, last = stages
        is_novel = last.is_suspect(logits := last.blend.logits(outputs), known)
        if self._teacher and ENCODER in last.blend.weights:
            is_novel[: len(self._linear)] = self._teacher.finds_novel(self._corpus.held_out.examples)
        for stage in reversed(cascade):
            goes_on = stage.passes_on(outputs, own := stage.blend.logits(outputs), known)
            logits, is_novel = np.where(goes_on[:, None], logits, own), is_novel & goes_on
        return logits, is_novel

    def _student(self, parts: Sequence[str], unseen: _Unseen, is_taught: bool) -> Blend:
        if not is_taught:
            earlier = (stage.blend for stage in self._earlier if set(stage.blend.weights) == set(parts))
            return self._blend_of(parts, unseen, next(earlier, None))
        total = sum(_TAUGHT_SHARES[part] for part in parts)
        shares = {
            part: _TAUGHT_SHARES[part] / total / (SOFTENING if part == NETWORK else 1) for part in parts
        }
        return self._blend_of(parts, unseen, shares=shares)

    def _blend_of(
        self,
        parts: Sequence[str],
        unseen: _Unseen,
        near: Blend | None = None,
        only_labelled: bool = False,
        shares: Mapping[str, float] | None = None,
    ) -> Blend:
        rows = np.arange(unseen.labelled if only_labelled else len(unseen.targets))
        outputs = {part: unseen.outputs[part][rows] for part in parts}
        return fit_blend(
            outputs, unseen.targets[rows], unseen.weights[rows], self._corpus.train.targets, near, shares
        )

    def _unseen(
        self,
        scorers: Mapping[str, Callable[[Parses], Floats]],
        untaught: Sequence[Example],
        answers: Targets | None,
        with_folds: bool,
        served: bool = True,
    ) -> _Unseen:
        """What was fitted on folds says nothing of a part that has since been taught."""
        corpus, teacher, folds = self._corpus, self._teacher, self._folds if with_folds else []
        graphs = corpus.read(untaught) if untaught else []
        outputs = {
            part: np.concatenate(
                [corpus.on_held_out(score), *self._on_folds[part][: len(folds)], *map(score, graphs)]
            )
            for part, score in scorers.items()
        }
        if teacher and (self._recipe.ends_in_encoder or not served):
            logits = teacher.served_logits if served else teacher.logits
            outputs[ENCODER] = np.concatenate(
                [logits(corpus.held_out.examples), *teacher.on_folds(folds, served), logits(untaught)]
            )
        targets = corpus.held_out.targets.followed_by(*(corpus.train.targets[fold] for fold in folds))
        weights = [self._importance, np.ones(len(targets) - len(self._linear))]
        weights.append(np.full(len(untaught), min(1, _TEACHERS_WORD / max(1, len(untaught)))))
        return _Unseen(
            outputs,
            targets.followed_by(answers) if answers else targets,
            np.concatenate(weights),
            len(targets),
            graphs,
        )

    def _last_blend(self, student: Blend, unseen: _Unseen, is_taught: bool) -> Blend:
        """Of all parts. A teacher's labels would flatter its own part, so only true ones move it from its start."""
        if is_taught or not self._with_encoder:
            mixed = [(0.5, student), (0.5, self._blend_of([ENCODER], unseen))]
        else:
            mixed = [(1.0, self._with_encoder)]
            if NETWORK in unseen.outputs:
                network = self._blend_of([NETWORK], unseen)
                own, others = (
                    score_of(each.logits(unseen.outputs), unseen.targets)
                    for each in (network, self._with_encoder)
                )
                say = 0.5 if own >= others else _NETWORKS_SAY
                mixed = [(1 - say, self._with_encoder), (say, network)]
        weights = {
            part: sum(share * own.weights.get(part, 0) for share, own in mixed) for part in unseen.outputs
        }
        # Each tag's threshold takes more examples than are ever held out of a small set.
        only_labelled = not self._options.multi_label
        return self._blend_of(list(weights), unseen, structs.replace(student, weights=weights), only_labelled)

    def _texts_to_teach(self) -> tuple[Sequence[Example], bool]:
        """And whether they are real. Variations say little of real texts, so the held-out examples must do that."""
        teacher, corpus = self._teacher, self._corpus
        if teacher and (teacher.method == "names" or len(teacher.unlabelled) >= _FEWEST_TAUGHT):
            return (teacher.unlabelled if self._teacher_is_no_worse() else []), True
        is_small = (
            len(corpus.train.examples) <= _MOST_EXAMPLES_VARIED
            and len(corpus.held_out.examples) >= _FEW_HELD_OUT
        )
        if not (teacher and is_small and not self._earlier and self._teacher_is_no_worse()):
            return [], True
        vectors = self._network.word_vectors if self._network else None
        return variations_of(corpus.train.words, vectors, self._options.seed), False

    def _scorers(self) -> dict[str, Callable[[Parses], Floats]]:
        return {NGRAMS: self._ngrams.scorer.score} | ({NETWORK: self._network.score} if self._network else {})

    @cached_property
    def _whole_teacher(self) -> tuple[Blend, Blend, _Unseen]:
        """The blend of the encoder with the untaught parts; theirs alone; and what both were fitted on."""
        unseen = self._unseen(self._scorers(), [], None, with_folds=True, served=False)
        student = self._blend_of(list(self._scorers()), unseen)
        return self._last_blend(student, unseen, is_taught=False), student, unseen

    def _teacher_is_no_worse(self) -> bool:
        """It has the student's own parts in it, so only many examples can show that it is."""
        if not self._with_encoder or len(self._linear) < ENOUGH_TO_COMPARE:
            return True
        *blends, unseen = self._whole_teacher
        whole, student = (score_of(each.logits(unseen.outputs), unseen.targets) for each in blends)
        return whole > student

    def _teach(
        self, texts: Sequence[Example], is_real: bool, pooled: PooledLearner | None
    ) -> tuple[Sequence[Example], Targets | None]:
        """Returns the real texts that are kept back, with labels drawn from the teacher's probabilities."""
        assert self._teacher and self._recipe.ngrams
        lesson = Lesson(
            self._teacher, self._corpus, texts, is_real, self._teachers_chances, self._options.seed
        )
        ngrams = lesson.taught_ngrams(self._recipe.ngrams)
        if not self._corpus.shows_a_loss(self._ngrams.scorer.score, ngrams.scorer.score):
            self._ngrams = ngrams
        if is_real:
            self._familiar = lesson.familiar
            lesson.teach_heads()
        if pooled:
            lesson.teach_pooled(pooled)
        if self._network:
            lesson.teach_network(self._network)
        return lesson.kept_back()

    def _teachers_chances(self, texts: Sequence[Example], graphs: Sequence[Parses]) -> Floats:
        assert self._teacher
        outputs, blend = {ENCODER: self._teacher.logits(texts)}, Blend({ENCODER: 1})
        if self._with_encoder:
            blend = self._whole_teacher[0]
            for part, score in self._scorers().items():
                outputs[part] = np.concatenate(list(map(score, graphs)))
        return blend.probabilities(blend.logits(outputs)).astype(np.float32)
