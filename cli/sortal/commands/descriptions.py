"""Versions, verdicts and suggestions, in words."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from sortal_model.scoring.blend import ENCODER
from sortal_model.version.manifest import Manifest, main_measure
from sortal_model.version.reports import Move, Teaching, Verdict
from sortal_services.store.pointer import Pointer
from sortal_services.store.shadow import Trial
from sortal_training.calibration.review import examples_needed

if TYPE_CHECKING:
    from sortal_training.labels.suggestions import Suggestion

_MOVES_SHOWN = 5


def describe_traffic(verdict: Verdict) -> Iterator[str]:
    if traffic := verdict.traffic:
        yield f"{traffic.share:.1%} of {traffic.documents:,} recent documents would change label"
        yield from _describe_moves(traffic.moves)


def _describe_moves(moves: Sequence[Move]) -> Iterator[str]:
    return (f"  {move.old} -> {move.new}: {move.count:,}" for move in moves[:_MOVES_SHOWN])


def describe_trial(trial: Trial) -> Iterator[str]:
    seen = trial.figures
    since = f"since {trial.since:%Y-%m-%d %H:%M} UTC"
    yield f"{trial.version} is the shadow on {100 * trial.share:g}% of the documents, {since}"
    if count := seen.documents:
        yield f"it agrees with {trial.against} on {1 - seen.changed / count:.1%} of {count:,} documents"
        yield from _describe_moves(seen.moves)
        for name, own in ((trial.against, seen.champion), (trial.version, seen.shadow)):
            cost = f"{1000 * own.cpu_seconds / count:.3g} ms of CPU a document"
            yield f"{name} sends {own.needs_review / count:.1%} of them to review, and takes {cost}"
    else:
        yield "no worker has reported on it yet"
    if seen.skipped or seen.failed:
        yield f"it had no time for {seen.skipped:,} others, and failed on {seen.failed:,}; see the workers' logs"


def describe_score(scores: Mapping[str, float]) -> str:
    measure = main_measure(scores)
    return f"{measure.replace('_f1', ' F1')} {scores[measure]:.4f}"


def describe_reading(manifest: Manifest) -> str:
    parts = [
        f"text: {' + '.join(manifest.text_columns)}",
        f"languages: {', '.join(manifest.languages) or 'unknown'}",
    ]
    if manifest.recipe.network or manifest.recipe.parses:
        parts.append(f"parser: {manifest.parser_identity}")
    if manifest.vectors:
        parts.append(f"vectors: {manifest.vectors}")
    return "; ".join(parts)


def _describe_teaching(teaching: Teaching) -> str:
    how = "grouping texts around the labels' names" if teaching.method == "names" else teaching.method
    scores = ", ".join(f"{method} {score:.4f}" for method, score in teaching.scores.items())
    lesson = f"; it taught on {teaching.unlabelled:,} unlabelled texts" if teaching.unlabelled else ""
    lesson = (
        f"; it taught on {teaching.variations:,} variations of the examples"
        if teaching.variations
        else lesson
    )
    return f"teacher: {teaching.teacher}, {how}{f' (out of sample: {scores})' if scores else ''}{lesson}"


def describe_trust(manifest: Manifest) -> Iterator[str]:
    """How a version compares with the linear recipe, and what `needs_review` is worth."""
    own, linear = manifest.scores, manifest.linear_scores
    if linear and manifest.recipe.plan:
        yield (
            f"held-out {describe_score(own)} and macro F1 {own['macro_f1']:.4f}; "
            f"linear has {linear[main_measure(own)]:.4f} and {linear['macro_f1']:.4f}"
        )
    if teaching := manifest.teaching:
        yield _describe_teaching(teaching)
    names = manifest.recipe.cascade.stages if manifest.recipe.cascade else ()
    for stage, name, later in zip(manifest.cascade, names, names[1:], strict=False):
        yield (
            f"too few examples to tell when {name} is sure, so every text goes on to {later}"
            if stage.sure_above is None
            else f"{name} answers if it leads by over {stage.sure_above:g}; {stage.passed_on:.1%} go on to {later}"
        )
    if teaching and manifest.recipe.ends_in_encoder and ENCODER not in manifest.blend.weights:
        yield "passing texts on to the encoder would gain nothing, so this version has no such stage"
    review = manifest.review
    sureness = "an expected F1" if manifest.multi_label else "a confidence"
    threshold = f"needs_review below {sureness} of {manifest.review_below:g}"
    if not review or not manifest.held_out:
        yield threshold
    else:
        wording = ", with a micro F1 of {:.3f}" if manifest.multi_label else ", and {:.1%} of those are right"
        right = wording.format(review.right / review.automatic) if review.automatic else ""
        share = review.automatic / manifest.held_out
        yield f"{threshold}: {share:.1%} of {manifest.held_out:,} held-out examples are automatic{right}"
    if review and not review.promised:
        yield (
            f"too little data to promise a precision of {review.target:g}: "
            f"that takes at least {examples_needed(review.target):,} examples that the model is sure of and "
            "gets right without having learnt them"
        )


def describe_version(name: str, manifest: Manifest, pointer: Pointer) -> Iterator[str]:
    lineage = manifest.lineage
    yield f"{name}{' (champion)' if name == pointer.champion else ''}, created {manifest.created:%Y-%m-%d %H:%M} UTC"
    yield f"recipe {manifest.recipe.name}, seed {manifest.seed}"
    yield describe_reading(manifest)
    origin = "its training files"
    if lineage.parent:
        how = "from its weights" if lineage.warm_start else "from scratch"
        change = "and corrections" if manifest.verdict else "less the erased"
        origin = f"the examples of {lineage.parent} {change}, {how}"
    yield f"fitted on {manifest.trained_on:,} examples: {origin}"
    yield f"labels: {', '.join(manifest.labels)}"
    yield from (f"{new} is split from {old}" for new, old in lineage.splits.items())
    scores = ", ".join(f"{measure} {value:.4f}" for measure, value in manifest.scores.items())
    yield f"on {manifest.held_out:,} held-out examples from files: {scores or 'no scores'}"
    yield from describe_trust(manifest)
    if verdict := manifest.verdict:
        yield f"gate: {verdict.decision}: {verdict.reason}"
        for each in verdict.comparisons:
            yield f"  against {each.against} on {each.count:,} from {each.examples}: +{each.gained} -{each.lost}"
        yield from describe_traffic(verdict)
    for step in pointer.history:
        if step.version == name:
            yield f"made champion by {step.by} at {step.at:%Y-%m-%d %H:%M} UTC"


def describe_suggestions(suggestions: Sequence[Suggestion]) -> Iterator[str]:
    for each in suggestions:
        yield (
            f"group {each.group}: {each.documents:,} documents, from {each.earlier_share:.1%} to "
            f"{each.later_share:.1%} of recent traffic, nearest to {each.nearest_label}"
        )
        yield f"  words: {', '.join(each.words)}"
        yield from (f"  - {text}" for text in each.examples)
    yield (
        "to learn one, run `sortal labels name GROUP LABEL`"
        if suggestions
        else "no group of recent documents stands apart from the labels"
    )
