"""What a challenger takes over from the champion."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from sortal_model.recipes.plans import Recipe
from sortal_model.version.manifest import Lineage
from sortal_services.store.version import Version
from sortal_training.examples.current import Current
from sortal_training.examples.example import Example
from sortal_training.examples.split import Split
from sortal_training.fit.languages import languages_in, suited
from sortal_training.fit.options import DEFAULT_ENCODER, Choices, FitOptions, StartingPoint
from sortal_training.labels.new_labels import LabelSplit, settle_splits

_MOST_INHERITED = 500_000  # hashes of streamed texts that the weights may remember, which erasure needs


@dataclass(frozen=True)
class ChallengerPlan:
    recipe: Recipe
    split: Split  # to fit on
    options: FitOptions
    lineage: Lineage
    start: StartingPoint
    label_splits: Sequence[LabelSplit]


def plan_challenger(
    champion: Version,
    current: Current,
    origins: Mapping[str, str],
    from_scratch: bool,
    streamed: Sequence[Example] = (),
    recipe: Recipe | None = None,
) -> ChallengerPlan:
    """`origins` has the new labels that may have been split from old ones. `recipe` replaces the champion's."""
    was, names = champion.manifest, current.names
    pairs = ((names.get(new), names.get(old)) for new, old in was.lineage.splits.items())
    earlier = {new: old for new, old in pairs if new and old and new != old}
    label_splits, split = settle_splits(
        current.merged.split, earlier, origins, current.champion.learnt, was.cleaning
    )
    splits = {each.new: each.old for each in label_splits}
    kept = list(filter(None, names.values()))
    # Weights keep traces of borders that a merge or a split has moved. Where the
    # examples have doubled, there is little to save.
    warm = not (
        from_scratch
        or recipe
        or not was.recipe.can_train_further
        or len(set(kept)) < len(kept)
        or splits != earlier
        or len(split.train) > 2 * was.trained_on
        or len(current.champion.inherited) > _MOST_INHERITED
    )
    lineage = replace(
        was.lineage,
        digest=current.merged.split.digest,
        parent=champion.name,
        warm_start=warm and was.recipe.plan is not None,
        label_changes=len(current.relabelling.changes),
        splits=splits,
    )
    start = StartingPoint(
        champion, current.champion if warm else None, [names[label] for label in was.labels]
    )
    source = was.vectors or DEFAULT_ENCODER
    precision = was.review.target if was.review else None
    options = FitOptions(
        was.parser,
        source,
        source,
        was.seed,
        precision,
        was.cleaning,
        was.multi_label,
        tuple(dict.fromkeys([*languages_in(split.train, was.cleaning), *was.languages])),
        text_columns=was.text_columns,
    )
    if was.teaching:
        options = dataclasses.replace(options, encoder=was.teaching.encoder, teacher=was.teaching.teacher)
    if recipe:
        choices = Choices(
            options,
            was.parser.name,
            parser_folder=was.parser.folder,
            vectors=was.vectors if was.recipe.network else None,
            wants_teaching=recipe.ends_in_encoder,
        )
        recipe, suiting = suited(recipe, choices, split.train)
        options = dataclasses.replace(suiting, parser=was.parser, languages=options.languages)
    split = split.with_streamed(streamed) if options.teacher else split
    return ChallengerPlan(recipe or was.recipe, split, options, lineage, start, label_splits)
