"""Keeps reviewers' decisions on the champion's results as evidence for its review threshold."""

from contextlib import closing

import numpy as np
from msgspec.structs import replace

from sortal_model.runtime.batches import in_batches
from sortal_model.scoring.review import NEVER_AUTOMATIC, Mark
from sortal_services.serving.pipeline import Pipeline
from sortal_services.settings import Settings
from sortal_services.store.models import ModelStore
from sortal_services.store.review import Decisions, change_review
from sortal_services.store.version import Version
from sortal_training.examples.current import Current
from sortal_training.examples.example import Example

_MOST_KEPT = 1000  # of each kind, the newest


def renew_threshold(store: ModelStore, champion: Version, current: Current, settings: Settings) -> None:
    known = current.champion
    # Those that it was trained with were chosen by another version's doubts.
    latest = {
        each.key: each for each in current.merged.corrections if each.correction not in known.corrections
    }
    new = [
        each for each in latest.values() if each.key not in known.learnt and each.key not in known.held_out
    ]
    at_random, others = (
        [each for each in new if each.at_random == kind][-_MOST_KEPT:] for kind in (True, False)
    )
    decisions = None
    if new:
        with closing(Pipeline(champion, settings)) as pipeline:
            sample, rest = (_marks(own, pipeline, current) for own in (at_random, others))
        # A correction to an automatic result was sent because that was wrong, which says nothing of how often.
        queued = [mark for mark in rest if mark[1] < champion.review_below[mark[0]]]
        decisions = Decisions(champion.name, champion.manifest.created, sample, queued)
    change_review(store.storage, lambda review: replace(review, decisions=decisions))


def _marks(decided: list[Example], pipeline: Pipeline, current: Current) -> list[Mark]:
    marks: list[Mark] = []
    for batch in in_batches(decided, pipeline.batch_words, lambda each: len(each.text)):
        found = pipeline.submit([each.text for each in batch]).result().predictions
        answered = (each for place, each in enumerate(batch) if place not in found.refusals)
        sureness = np.where(found.other_reasons, NEVER_AUTOMATIC, found.sureness).tolist()
        for row, (example, ranked) in enumerate(zip(answered, found.ranked.tolist(), strict=True)):
            given = {
                current.names[found.labels[n]]
                for n in ranked[: 1 if found.given is None else found.given[row]]
            }
            size = (len(given) + len(example.labels)) / 2
            right = len(given.intersection(example.labels)) / size if size else 1
            marks.append((ranked[0], sureness[row], round(right, 4), size or 1))
    return marks
