"""One recipe with one seed. It is trained in one process and timed in another, so each has its own peak of memory."""

import resource
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec import Struct

from sortal_model.recipes.plans import Recipe
from sortal_services.processes import ONE_THREAD, settle_memory
from sortal_services.serving.pipeline import Pipeline
from sortal_services.settings import Settings
from sortal_services.store.models import ModelStore
from sortal_services.subprocess_call import call_in_child
from sortal_training.evaluation.evaluate import Evaluation, evaluate
from sortal_training.examples.example import Example
from sortal_training.fit.options import Choices

_LEAST_TIMED_SECONDS = 0.5


class Run(Struct, frozen=True):
    """As it is saved. It holds no text."""

    recipe: str
    seed: int
    evaluation: Evaluation
    promised: bool
    documents_per_second: float  # on one core, from text to result
    serving_megabytes: float
    training_seconds: float
    training_megabytes: float


@dataclass(frozen=True)
class ExampleFile:
    """Examples on disk, so that a process which only reads through them does not hold them."""

    path: Path

    def write(self, examples: Sequence[Example]) -> ExampleFile:
        self.path.write_bytes(msgspec.json.Encoder().encode_lines(examples))
        return self

    def __iter__(self) -> Iterator[Example]:
        with self.path.open("rb") as lines:
            yield from (msgspec.json.decode(line, type=Example) for line in lines)


def make_run(
    recipe: Recipe,
    choices: Choices,
    train: ExampleFile,
    unlabelled: ExampleFile,
    test: ExampleFile,
    settings: Settings,
) -> Run:
    """`settings.models` is an empty folder, where the version is left."""
    promised, seconds, megabytes = call_in_child(
        settings, _train, recipe, choices, train, unlabelled, settings
    )
    evaluation, speed, serving_megabytes = call_in_child(
        settings, _serve, test, settings, environment=ONE_THREAD
    )
    return Run(
        recipe.name, choices.options.seed, evaluation, promised, speed, serving_megabytes, seconds, megabytes
    )


def _train(
    recipe: Recipe, choices: Choices, train: ExampleFile, unlabelled: ExampleFile, settings: Settings
) -> tuple[bool, float, float]:
    from sortal_training.fit.first_version import (
        train_version,  # not in the process whose memory is serving's
    )

    started = time.monotonic()
    texts = list(unlabelled) if recipe.takes_unlabelled else []
    review = train_version(
        list(train), recipe, choices, settings, promote=True, unlabelled=texts
    ).manifest.review
    return bool(review and review.promised), time.monotonic() - started, _peak_megabytes()


def _serve(test: ExampleFile, settings: Settings) -> tuple[Evaluation, float, float]:
    version = ModelStore(settings).open(None)
    with closing(Pipeline(version, settings)) as pipeline:
        settle_memory()
        started, passes = time.process_time(), 0
        while not passes or time.process_time() - started < _LEAST_TIMED_SECONDS:
            outcomes = pipeline.stream(test, lambda example: example.text)
            evaluation = evaluate(
                ((example.labels, outcome) for example, outcome in outcomes), version.manifest.labels
            )
            passes += 1
        return evaluation, passes * evaluation.count / (time.process_time() - started), _peak_megabytes()


def _peak_megabytes() -> float:
    if sys.platform == "linux":
        # There, getrusage's figure starts at the parent's.
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024**2
