"""Compares recipes on one split. It runs only what is not saved yet."""

import hashlib
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import msgspec
import structlog
from msgspec import structs

from sortal_model.errors import SortalError
from sortal_model.recipes.plans import Recipe
from sortal_model.version.manifest import FORMAT
from sortal_services.settings import Settings
from sortal_training.evaluation.runs import ExampleFile, Run, make_run
from sortal_training.evaluation.table import Row, mark_best, row_of
from sortal_training.examples.example import Example
from sortal_training.examples.files import checked
from sortal_training.fit.options import Choices

log = structlog.get_logger()
_TESTED_ONE_IN = 5


@dataclass(frozen=True)
class Plan:
    recipes: Sequence[Recipe]
    choices: Choices
    seeds: int
    out: Path
    sample: float = 1.0
    keep_models: bool = False
    saved_only: bool = False
    unlabelled: Sequence[Example] = ()  # for the recipes that take them


def compare(examples: list[Example], test: list[Example] | None, plan: Plan, settings: Settings) -> list[Row]:
    """With no `test`, a part of the examples is set aside as that."""
    examples = checked(examples, settings)
    if test is None:
        examples, test = set_test_aside(examples)
    elif shared := len({each.key for each in examples} & {each.key for each in test}):
        log.warning("test texts that are in the training file too, and flatter every score", count=shared)
    if len({label for example in examples for label in example.labels}) < 2:
        raise SortalError("a comparison needs at least 2 different labels; check --label-column")
    if not test:
        raise SortalError(
            "there is nothing to test on: give --test a labelled file, or a label five examples"
        )
    if shared := len({each.key for each in plan.unlabelled} & {each.key for each in test}):
        log.warning("test texts that are among the unlabelled ones, as no new document will be", count=shared)
    examples = sample_of(examples, plan.sample)
    log.info("comparing", examples=len(examples), test=len(test))
    (plan.out / "runs").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        comparison = _Comparison(examples, test, plan, settings, Path(scratch))
        rows = [comparison.row(recipe) for recipe in plan.recipes]
    mark_best(rows)
    return rows


class _Comparison:
    def __init__(
        self, train: list[Example], test: list[Example], plan: Plan, settings: Settings, scratch: Path
    ) -> None:
        self._plan, self._settings, self._scratch = plan, settings, scratch
        self._train, self._test = (
            ExampleFile(scratch / "train").write(train),
            ExampleFile(scratch / "test").write(test),
        )
        self._data = _digest([[(each.text, each.label) for each in part] for part in (train, test)])
        self._unlabelled = ExampleFile(scratch / "unlabelled").write(plan.unlabelled)
        self._unlabelled_data = _digest([each.text for each in plan.unlabelled])

    def row(self, recipe: Recipe) -> Row:
        runs, not_run = [], None
        choices = self._plan.choices
        for seed in range(choices.options.seed, choices.options.seed + self._plan.seeds):
            try:
                runs.append(self._run(recipe, replace(choices, options=replace(choices.options, seed=seed))))
            except SortalError as error:
                not_run = str(error)
                if not self._plan.saved_only:
                    log.error("not run", recipe=recipe.name, seed=seed, cause=not_run)
                break
        return row_of(recipe.name, runs, not_run, choices.options.multi_label)

    def _run(self, recipe: Recipe, choices: Choices) -> Run:
        # A change to anything that a result depends on makes it another run.
        data = [self._data, self._unlabelled_data] if recipe.takes_unlabelled else self._data
        causes = [data, structs.replace(recipe, summary=""), choices, version("sortal"), FORMAT]
        name = f"{recipe.name.partition(':')[0]}-{_digest(causes)}"
        saved = self._plan.out / "runs" / f"{name}.json"
        try:
            return msgspec.json.decode(saved.read_bytes(), type=Run)
        except FileNotFoundError, msgspec.DecodeError:  # the second if a kill cut its writing short
            if self._plan.saved_only:
                raise SortalError("no saved result") from None
        models = (self._plan.out / "runs" if self._plan.keep_models else self._scratch) / name
        shutil.rmtree(models, ignore_errors=True)
        # The cache would make speed depend on which recipe ran first.
        settings = self._settings.model_copy(update={"models": str(models), "redis": None})
        run = make_run(recipe, choices, self._train, self._unlabelled, self._test, settings)
        saved.write_bytes(msgspec.json.encode(run))
        kept = {"models": str(models)} if self._plan.keep_models else {}
        log.info(
            "finished",
            recipe=recipe.name,
            seed=choices.options.seed,
            accuracy=round(run.evaluation.accuracy, 4),
            **kept,
        )
        if not kept:
            shutil.rmtree(models)
        return run


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()[:16]


def _shuffled_keys(examples: Sequence[Example]) -> list[list[int]]:
    """Each label's distinct texts, in an order that owes nothing to the file's or to the hold-out's.

    A text with several counts under its rarest.
    """
    keys, sizes = defaultdict(set), Counter(label for example in examples for label in example.labels)
    for example in examples:
        keys[min(example.labels, key=sizes.__getitem__, default="")].add(example.key)
    return [sorted(own, key=lambda key: (key >> 8 & 0xFFFFFF, key)) for own in keys.values()]


def set_test_aside(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """A fifth of each label's texts, with all their copies, goes to the second list."""
    tested = {key for keys in _shuffled_keys(examples) for key in keys[::-1][: len(keys) // _TESTED_ONE_IN]}
    return [each for each in examples if each.key not in tested], [
        each for each in examples if each.key in tested
    ]


def sample_of(examples: Sequence[Example], share: float) -> list[Example]:
    """That share of each label's texts, and at least one. A smaller sample is part of a larger one."""
    kept = {key for keys in _shuffled_keys(examples) for key in keys[: max(1, round(share * len(keys)))]}
    return [example for example in examples if example.key in kept]
