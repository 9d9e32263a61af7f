"""Training from Python, and for the command."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sortal.library import Location, library_settings
from sortal_model.errors import SortalError
from sortal_model.recipes.plans import Recipe
from sortal_model.recipes.presets import DEFAULT_RECIPE, RECIPES, recipe_named
from sortal_model.text.preparing import Refusal, prepared
from sortal_services.files.columns import select_training_columns
from sortal_services.files.frames import is_frame
from sortal_services.files.label_values import convert_integral_labels, labels_in, with_marks_read
from sortal_services.files.rows import Row
from sortal_services.settings import Settings
from sortal_training.examples.example import LONGEST_LABEL, Example
from sortal_training.examples.files import name_as_example, read_examples, read_label_names, read_unlabelled
from sortal_training.fit.first_version import Trained, train_version
from sortal_training.fit.options import DEFAULT_PRECISION, Choices, FitOptions


def train(
    data: Location | Iterable[Location | tuple[str, str | Iterable[str]]] | Any = (),
    *,
    models: Location | None = None,
    recipe: str = DEFAULT_RECIPE,
    parser: str | None = None,
    language: str | None = None,
    vectors: Location | None = None,
    encoder: Location | None = None,
    target_precision: float | None = None,
    seed: int = 0,
    promote: bool = False,
    multi_label: bool = False,
    unlabelled: Location | Iterable[Location] | None = None,
    labels: Location | Iterable[str] | Mapping[str, str] | None = None,
    teacher: Location | None = None,
    **settings: object,
) -> Trained:
    """Fit a version on a file, several files, a data frame or (text, label) pairs, and store it.

    It becomes the champion if there is none, or with `promote`. Any other setting, such as
    `text_column` or `redis`, can be given by name. `unlabelled` names files of texts to learn from.
    `labels` is a file of the labels' names, the names themselves, or a mapping to their descriptions.
    """
    chosen = library_settings(models, **settings)
    choices = choices_of(
        chosen, parser, language, vectors, encoder, seed, target_precision, multi_label, teacher
    )
    plan = recipe_named(recipe)
    _refuse_unused(plan, vectors, encoder, unlabelled, teacher or labels)
    if isinstance(labels, str | os.PathLike):
        examples = read_label_names(Path(labels), chosen)
    else:
        described = labels if isinstance(labels, Mapping) else dict.fromkeys(labels or (), "")
        examples = [name_as_example(name, description) for name, description in described.items()]
    is_single_source = isinstance(data, str | os.PathLike) or is_frame(data)
    if isinstance(data, Mapping) and not is_single_source:
        raise SortalError(
            "a mapping as `data` must hold columns; for one from texts to labels, pass data.items()"
        )
    items: Any = [data] if is_single_source else data
    rows, text_selections = [], []
    for number, item in enumerate(items, 1):
        if isinstance(item, str | os.PathLike) or is_frame(item):
            source = Path(item) if isinstance(item, str | os.PathLike) else item
            training_data = read_examples(source, chosen, multi_label)
            examples += training_data.examples
            text_selections += training_data.text_selections
        elif isinstance(item, Mapping):
            raise SortalError(f"example {number} is a mapping; pass (text, label) pairs, or a data frame")
        else:
            rows.append(_row(number, *item))
    examples += [_example(row, chosen, multi_label) for row in convert_integral_labels(with_marks_read(rows))]
    paths = [unlabelled] if isinstance(unlabelled, str | os.PathLike) else unlabelled or []
    choices, texts = add_text_columns(choices, text_selections, map(Path, paths), chosen)
    return train_version(examples, plan, choices, chosen, promote, texts)


def add_text_columns(
    choices: Choices,
    text_selections: Sequence[Sequence[str]],
    unlabelled_paths: Iterable[Path],
    settings: Settings,
) -> tuple[Choices, list[Example]]:
    """Return `choices` with the text columns to store, and the unlabelled texts, which are read by those columns.

    Without `text_selections` from labelled files, the unlabelled files determine the columns.
    """
    stored_columns = select_training_columns(text_selections) if text_selections else ()
    unlabelled = [read_unlabelled(path, settings, stored_columns) for path in unlabelled_paths]
    text_columns = stored_columns or select_training_columns(
        [columns for data in unlabelled for columns in data.text_selections]
    )
    texts = [text for data in unlabelled for text in data.examples]
    return replace(choices, options=replace(choices.options, text_columns=text_columns)), texts


def _refuse_unused(
    recipe: Recipe, vectors: object, encoder: object, unlabelled: object, teaching: object
) -> None:
    name, plan = recipe.name, recipe.plan
    if encoder and not (recipe.ends_in_encoder or (plan and plan.transformer)):
        raise SortalError(f"the recipe {name} runs no encoder; add --recipe accurate, or use --vectors")
    if teaching and not recipe.can_be_taught:
        raise SortalError(f"the recipe {name} has no teacher for --labels or --teacher; leave out --recipe")
    if vectors and plan and plan.transformer:
        raise SortalError(f"the recipe {name} takes --encoder in place of --vectors")
    if vectors and plan and not plan.uses_vectors:
        raise SortalError(f"the recipe {name} learns its words from the examples alone; leave out --vectors")
    if unlabelled and not recipe.takes_unlabelled:
        able = ", ".join(each.name for each in RECIPES.values() if each.takes_unlabelled)
        raise SortalError(f"the recipe {name} learns nothing from --unlabelled; choose from {able}")


def choices_of(
    settings: Settings,
    parser: str | None,
    language: str | None,
    vectors: Location | None,
    encoder: Location | None,
    seed: int,
    target_precision: float | None,
    multi_label: bool,
    teacher: Location | None,
) -> Choices:
    precision = DEFAULT_PRECISION if target_precision is None else target_precision
    return Choices(
        FitOptions(seed=seed, target_precision=precision, cleaning=settings.clean, multi_label=multi_label),
        parser,
        language,
        str(settings.parser_dir.absolute()) if settings.parser_dir else None,
        os.fspath(vectors) if vectors else None,
        os.fspath(encoder) if encoder else None,
        os.fspath(teacher) if teacher else None,
    )


def _row(number: int, text: object, label: object) -> Row:
    is_list = isinstance(label, Iterable) and not isinstance(label, str | Mapping)
    given = list(label) if is_list else [label]  # type: ignore[call-overload]
    # pandas marks a missing value as NaN.
    if not isinstance(text, str) or any(
        each is None or each != each or not str(each).strip() for each in given
    ):
        raise SortalError(f"example {number} needs a text, and a label of 1 to {LONGEST_LABEL} characters")
    try:
        labels = [
            name for each in given for name in (labels_in(each) if isinstance(each, Mapping) else [str(each)])
        ]
    except ValueError:
        raise SortalError(f"example {number}: its label is neither names nor names with marks") from None
    return Row(f"example {number}", text, id=f"file::{number}", labels=labels)


def _example(row: Row, settings: Settings, multi_label: bool) -> Example:
    if row.problem or row.labels is None or max(map(len, row.labels), default=0) > LONGEST_LABEL:
        raise SortalError(
            f"{row.place}: {row.problem or f'it needs a label of 1 to {LONGEST_LABEL} characters'}"
        )
    if len(row.labels) != 1 and not multi_label:
        raise SortalError(f"{row.place} has {len(row.labels)} labels; pass multi_label=True")
    if isinstance(refusal := prepared(row.text, settings.clean), Refusal):
        raise SortalError(f"{row.place}: {refusal.message}")
    return Example.of(row.text, row.labels, row.id)
