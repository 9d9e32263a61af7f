"""Commands that train, and the one that compares recipes."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sortal.commands import options as flag
from sortal.commands.output import print_json, print_lines, print_table
from sortal_model.errors import SortalError

if TYPE_CHECKING:
    from sortal_training.evaluation.table import Row

app = typer.Typer()

_USUAL_RECIPES = ["linear", "fast", "balanced", "accurate"]
_HEADINGS = ["95% interval", "macro F1", "weighted F1", "docs/s", "memory", "training"]


@app.command()
@flag.for_settings(
    "parser_dir", "models", "brokers", "prefix", "redis", "label_separator", "clean", *flag.OF_FILES
)
def train(
    context: typer.Context,
    files: Annotated[
        list[Path] | None,
        typer.Argument(help=flag.LABELLED_FILE_HELP),
    ] = None,
    labels: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The labels' names, with any descriptions. It needs no examples."),
    ] = None,
    recipe: Annotated[str, typer.Option(metavar="R", help="See `sortal recipes`.")] = "balanced",
    parser: flag.Parser = None,
    language: flag.Language = None,
    vectors: flag.Vectors = None,
    encoder: flag.Encoder = None,
    teacher: flag.Teacher = None,
    unlabelled: flag.Unlabelled = None,
    target_precision: flag.TargetPrecision = None,
    seed: flag.Seed = 0,
    promote: Annotated[
        bool, typer.Option("--promote", help="Make it the champion even if there is one.")
    ] = False,
    multi_label: flag.MultiLabel = False,
) -> None:
    """Fit a version on these files and store it."""
    flag.begin(context)
    from sortal.commands.descriptions import describe_reading, describe_score, describe_trust
    from sortal.training import train

    given: dict[str, Any] = flag.given_settings(context)
    trained = train(
        files or [],
        recipe=recipe,
        parser=parser,
        language=language,
        vectors=vectors,
        encoder=encoder,
        target_precision=target_precision,
        seed=seed,
        promote=promote,
        multi_label=multi_label,
        unlabelled=unlabelled,
        labels=labels,
        teacher=teacher,
        **given,
    )
    score = f"held-out {describe_score(trained.scores)}" if trained.scores else "too few examples to score it"
    role = "is the champion" if trained.champion else "is stored; the champion is unchanged"
    print(f"{trained.version} {role} ({len(trained.labels)} labels, {score})")
    print_lines([*describe_trust(trained.manifest), describe_reading(trained.manifest)])


@app.command()
@flag.for_settings("models", "brokers", "redis", "prefix", "parser_dir")
def retrain(
    context: typer.Context,
    schedule: Annotated[
        str | None, typer.Option(metavar="CRON", help='Stay up and run at each tick, as in "0 3 * * *".')
    ] = None,
    recipe: Annotated[
        str | None,
        typer.Option(metavar="R", help="Move to this recipe, keeping all examples and corrections."),
    ] = None,
    from_scratch: Annotated[
        bool,
        typer.Option(
            "--from-scratch", help="Do not start from the champion's weights, and run even if nothing is new."
        ),
    ] = False,
    no_promote: Annotated[
        bool,
        typer.Option(
            "--no-promote", help="Leave a version that passes as the shadow, for a person to approve."
        ),
    ] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit 3 if the gate refuses, and 4 if it cannot decide.")
    ] = False,
) -> None:
    """Learn from corrections, and promote the new version if it passes the gate."""
    settings = flag.begin(context)
    from sortal.commands.retrain import retrain_on_schedule, retrain_once

    if schedule is not None and recipe:
        raise SortalError("--recipe is for one run; later runs keep the champion's")
    if schedule is not None and strict:
        raise SortalError("--strict is for one run; with --schedule, watch the metric training_runs_total")
    if schedule is not None:
        switches = ["--from-scratch"] * from_scratch + ["--no-promote"] * no_promote
        retrain_on_schedule(schedule, settings, flag.given_settings(context), switches)
    else:
        outcome = retrain_once(settings, flag.given_settings(context), from_scratch, recipe, not no_promote)
        if strict:
            raise typer.Exit({"refused": 3, "undecided": 4}.get(outcome, 0))


@app.command()
def recipes(as_json: flag.Json = False) -> None:
    """List the recipes that `train` knows."""
    from sortal_model.recipes.presets import RECIPES

    if as_json:
        print_json(list(RECIPES.values()))
    else:
        print_table(["recipe", "what it is"], [(recipe.name, recipe.summary) for recipe in RECIPES.values()])


@app.command()
def train_parser(
    context: typer.Context,
    treebank: Annotated[Path, typer.Argument(help="CoNLL-U, gzipped or not.")],
    dev: Annotated[Path, typer.Option(metavar="FILE", help="CoNLL-U that picks the best epoch.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the weights go.")],
    unlabelled: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Texts, one a line, for the quick network to learn too."),
    ] = None,
    epochs: Annotated[int, typer.Option(min=1)] = 60,
    vectors: flag.Vectors = None,
    seed: flag.Seed = 0,
) -> None:
    """Train weights for the built-in parser; `--parser-dir` uses them."""
    flag.begin(context)
    from sortal_model.parsing.conllu import read_sentences
    from sortal_services.files.text import read_lines
    from sortal_training.fit.options import DEFAULT_ENCODER
    from sortal_training.fit.parser import train_parser, train_quick_parser

    train_part, dev_part = (list(read_sentences(read_lines(path, "utf-8"))) for path in (treebank, dev))
    texts = [line for line in read_lines(unlabelled, "utf-8") if line.strip()] if unlabelled else []
    score = train_parser(train_part, dev_part, out, epochs, seed, vectors or DEFAULT_ENCODER)
    quick = train_quick_parser(train_part, dev_part, texts, out, epochs, seed)
    print(f"UAS {score:.4f} on {dev}; {quick:.4f} by the quick network")


@app.command()
@flag.for_settings("parser_dir", "label_separator", "clean", *flag.OF_FILES)
def compare(
    context: typer.Context,
    file: flag.LabelledFile,
    test: Annotated[
        Path | None, typer.Option(metavar="FILE", help="What to score on.", show_default="a fifth of FILE")
    ] = None,
    recipe: Annotated[
        list[str] | None,
        typer.Option(metavar="R", help="Repeat for each.", show_default=", ".join(_USUAL_RECIPES)),
    ] = None,
    seeds: Annotated[
        int, typer.Option(min=1, max=100, metavar="N", help="Runs to average for each recipe.")
    ] = 1,
    sample: Annotated[
        float, typer.Option(min=0, max=1, metavar="SHARE", help="Train on this share of each label.")
    ] = 1.0,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the plot and the finished runs.")] = Path(
        "comparison"
    ),
    keep_models: Annotated[
        bool, typer.Option("--keep-models", help="Keep each run's model store too.")
    ] = False,
    saved_only: Annotated[
        bool, typer.Option("--saved-only", help="Train nothing; show what is finished.")
    ] = False,
    as_json: flag.Json = False,
    parser: flag.Parser = None,
    language: flag.Language = None,
    vectors: flag.Vectors = None,
    encoder: flag.Encoder = None,
    teacher: flag.Teacher = None,
    unlabelled: flag.Unlabelled = None,
    target_precision: flag.TargetPrecision = None,
    seed: flag.Seed = 0,
    models: flag.Unused = None,
    multi_label: flag.MultiLabel = False,
) -> None:
    """Try several recipes on the same split. Run it again to go on where it stopped."""
    settings = flag.begin(context)
    from sortal.training import add_text_columns, choices_of
    from sortal_model.recipes.presets import recipe_named
    from sortal_training.evaluation.comparison import Plan, compare
    from sortal_training.examples.files import read_examples

    recipes = list({each.name: each for each in map(recipe_named, recipe or _USUAL_RECIPES)}.values())
    choices = choices_of(
        settings, parser, language, vectors, encoder, seed, target_precision, multi_label, teacher
    )
    examples, text_selections = read_examples(file, settings, multi_label)
    choices, texts = add_text_columns(choices, text_selections, unlabelled or [], settings)
    plan = Plan(recipes, choices, seeds, out, sample, keep_models, saved_only, texts)
    text_columns = choices.options.text_columns
    test_examples = read_examples(test, settings, multi_label, text_columns).examples if test else None
    rows = compare(examples, test_examples, plan, settings)
    picture = out / "comparison.png"
    if finished := any(row.seeds for row in rows):
        from sortal_training.evaluation.plot import plot

        plot(rows, picture)
    if as_json:
        print_json(rows)
    else:
        print_table(["recipe", "micro F1" if multi_label else "accuracy", *_HEADINGS], map(_cells, rows))
        print_lines(
            f"{row.recipe}: {row.seeds} of {seeds} runs: {row.not_run}" for row in rows if row.not_run
        )
        if finished:
            print_lines(["* no other recipe is both as accurate and as fast", f"the plot is {picture}"])
    if not saved_only and any(row.not_run for row in rows):
        raise typer.Exit(1)


def _cells(row: Row) -> list[object]:
    if row.interval is None:
        return [row.recipe, *["not run"] * (len(_HEADINGS) + 1)]
    deviation = "" if row.seed_deviation is None else f" ± {row.seed_deviation:.4f}"
    return [
        row.recipe + " *" * row.best_trade_off,
        f"{row.score:.4f}{deviation}",
        f"{row.interval[0]:.3f} to {row.interval[1]:.3f}",
        row.macro_f1,
        row.weighted_f1,
        f"{row.documents_per_second:,.0f}",
        f"{row.serving_megabytes:,.0f} MB",
        f"{row.training_seconds:,.1f} s",
    ]
