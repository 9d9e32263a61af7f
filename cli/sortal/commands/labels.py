"""Commands that change the set of labels."""

from typing import Annotated

import typer

from sortal.commands import options as flag
from sortal.commands.examples import with_examples
from sortal.commands.output import print_json, print_lines, print_table

app = typer.Typer(help="Find new labels, and rename, merge, retire and accept them.", no_args_is_help=True)

Label = Annotated[str, typer.Argument(metavar="LABEL")]
Labels = Annotated[list[str], typer.Argument(metavar="LABEL...")]
_NEXT_STEP = "workers follow once `sortal retrain` has run"


@app.command("list")
def list_labels(context: typer.Context, as_json: flag.Json = False, models: flag.Models = None) -> None:
    """List the labels that the next version would have, and their former names."""
    from sortal_training.labels import editing

    entries = with_examples(context, lambda _, current: editing.list_labels(current()))
    if as_json:
        return print_json(entries)
    rows = [
        (
            each.label,
            each.state,
            each.examples,
            each.held_out,
            ", ".join(each.former_names),
            each.resembles or "",
        )
        for each in entries
    ]
    return print_table(["label", "state", "examples", "held out", "former names", "resembles"], rows)


@app.command()
@flag.for_settings("models", "brokers", "prefix")
def suggest(context: typer.Context, as_json: flag.Json = False) -> None:
    """Show groups of recent documents that fit no label."""
    settings = flag.begin(context)
    from sortal.commands.descriptions import describe_suggestions
    from sortal_training.labels import suggestions

    found = suggestions.suggest(settings)
    return print_json(found) if as_json else print_lines(describe_suggestions(found))


@app.command()
@flag.for_settings("models", "brokers", "prefix")
def name(
    context: typer.Context, group: Annotated[str, typer.Argument(help="As `suggest` shows it.")], label: Label
) -> None:
    """Give a suggested group a new label or an old one, by sending corrections for its typical documents."""
    settings = flag.begin(context)
    from sortal_training.labels.suggestions import name_group

    print_lines([f"{name_group(settings, group, label):,} corrections are sent; {_NEXT_STEP}"])


@app.command()
def rename(
    context: typer.Context, old: Label, new: Annotated[str, typer.Argument()], models: flag.Models = None
) -> None:
    """Give a label another name. Corrections may go on using the old one."""
    from sortal_training.labels import editing

    done = with_examples(context, lambda db, current: editing.rename(db, current(), old, new))
    _propagate_rename(context, [old], new)
    print_lines([f"{done}; {_NEXT_STEP}"])


@app.command()
def merge(
    context: typer.Context,
    labels: Labels,
    into: Annotated[
        str | None,
        typer.Option(metavar="LABEL", help="An old or a new label.", show_default="the last named"),
    ] = None,
    models: flag.Models = None,
) -> None:
    """Make several labels one."""
    from sortal_training.labels import editing

    sources, target = (labels, into) if into else (labels[:-1], labels[-1])
    done = with_examples(context, lambda db, current: editing.merge(db, current(), sources, target))
    _propagate_rename(context, sources, target)
    print_lines([f"{done}; {_NEXT_STEP}"])


@app.command()
def retire(context: typer.Context, labels: Labels, models: flag.Models = None) -> None:
    """Stop giving these labels. Their examples stay in the store, unused."""
    from sortal_training.labels import editing

    done = with_examples(context, lambda db, current: editing.retire(db, current(), labels))
    print_lines([f"{done}; {_NEXT_STEP}"])


@app.command()
def accept(context: typer.Context, labels: Labels, models: flag.Models = None) -> None:
    """Take a new label that waits as a label of its own, though it resembles another."""
    from sortal_training.labels import editing

    print_lines([with_examples(context, lambda db, current: editing.accept(db, current(), labels))])


@app.command()
def reopen(context: typer.Context, label: Label, models: flag.Models = None) -> None:
    """Restore a retired label with its examples, or let a former name be a label again."""
    from sortal_training.labels import editing

    print_lines([with_examples(context, lambda db, current: editing.reopen(db, current(), label))])


def _propagate_rename(context: typer.Context, old_labels: list[str], new_label: str) -> None:
    import structlog

    from sortal_services.settings import load_settings
    from sortal_training.examples.database import open_examples
    from sortal_training.labels.propagation import describe_stale_routes, sync_precision_targets

    settings = load_settings(**flag.given_settings(context))
    sync_precision_targets(*open_examples(settings))
    for warning in describe_stale_routes(settings, ((label, new_label) for label in old_labels)):
        structlog.get_logger().warning(warning)
