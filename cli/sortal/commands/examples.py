"""Commands for the examples store."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from sortal.commands import options as flag
from sortal.commands.output import print_json, print_lines, print_table
from sortal_model.errors import SortalError

if TYPE_CHECKING:
    from sqlite3 import Connection

    from sortal_training.examples.current import Current

app = typer.Typer(help="Look after the stored examples and corrections.", no_args_is_help=True)

Ids = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="As `export` and `list` show them.")]


def with_examples[Value](
    context: typer.Context, work: Callable[[Connection, Callable[[], Current]], Value]
) -> Value:
    """`work` gets the open store, and a way to the examples that the next version would have."""
    settings = flag.begin(context)
    from sortal_training.examples.current import current_examples
    from sortal_training.examples.database import open_examples
    from sortal_training.examples.setting_aside import follow_promotions

    database, champion = open_examples(settings)
    store = database.store

    def caught_up(db: Connection) -> Value:
        follow_promotions(db, store)
        return work(db, lambda: current_examples(db, store, champion, settings))

    return database.run(caught_up)


@app.command("list")
def list_unused(context: typer.Context, as_json: flag.Json = False, models: flag.Models = None) -> None:
    """List the corrections that are not being learnt from, and why."""
    from sortal_training.examples import stored

    entries, losses, current = with_examples(
        context, lambda db, current: (list(stored.history(db)), stored.losses(db), current())
    )
    unused = [
        entry
        for entry in entries
        if entry.state != "deleted" and entry.number not in current.merged.split.corrections
    ]
    for entry in unused:
        if entry.number in current.unusable:
            entry.state, entry.note = "invalid", current.unusable[entry.number]
        elif entry.state == "active":
            entry.state, entry.note = "waiting", current.why_waiting(entry.number)
    if as_json:
        return print_json(unused)
    rows = [
        (each.state, each.id or each.record, ", ".join(each.labels or []) or each.label or "", each.note)
        for each in unused
    ]
    print_table(["state", "id", "label", "why"], rows)
    return print_lines(f"lost from {loss}" for loss in losses)


@app.command()
def export(
    context: typer.Context,
    history: Annotated[
        bool, typer.Option("--history", help="Every correction ever taken in, instead.")
    ] = False,
    unlabelled: Annotated[
        bool, typer.Option("--unlabelled", help="The texts that its graph has without labels, instead.")
    ] = False,
    all_texts: Annotated[
        bool, typer.Option("--all", help="Every stored text, whichever version uses it, instead.")
    ] = False,
    models: flag.Models = None,
) -> None:
    """Print the champion's examples with the corrections applied, as JSON Lines that `train` reads."""
    from sortal_training.examples import stored
    from sortal_training.examples.database import open_database
    from sortal_training.examples.inventory import list_stored_texts

    if all_texts:
        if history or unlabelled:
            raise SortalError("--all cannot be combined with --history or --unlabelled")
        database = open_database(flag.begin(context))
        for stored_text in database.run(lambda db: list(list_stored_texts(db, database.store))):
            print_json(stored_text)
        return
    if history:
        for entry in with_examples(context, lambda db, _: list(stored.history(db))):
            print_json(entry)
        return
    current = with_examples(context, lambda _, current: current())
    split = current.merged.split
    if unlabelled:
        for each in split.unlabelled:
            print_json({"id": each.id, "text": each.text})
        return
    corrected = {example.key for example in split.held_out_corrections}
    held_out = [*(each for each in split.held_out if each.key not in corrected), *split.held_out_corrections]
    for is_held_out, examples in ((False, split.train), (True, held_out)):
        for each in examples:
            origin = "file" if each.correction is None else "correction"
            print_json(
                {
                    "id": each.id,
                    "text": each.text,
                    **({"labels": each.labels} if current.multi_label else {"label": each.label}),
                    "origin": origin,
                    "held_out": is_held_out,
                }
            )


@app.command()
@flag.for_settings("models", "brokers", "prefix")
def delete(
    context: typer.Context,
    ids: Ids = None,
    text: Annotated[
        list[str] | None, typer.Option(metavar="T", help="Also this text, whatever its id.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every text of an id that has several.")] = False,
) -> None:
    """Erase texts for good. The next `retrain` replaces every version that has learnt them."""
    settings = flag.begin(context)
    from sortal.commands.erase import erase_texts

    if not (ids or text):
        raise SortalError("say which: ids, or --text T")
    erase_texts(settings, ids or [], text or [], everything)


@app.command()
@flag.for_settings("models", "brokers", "prefix")
def follow(context: typer.Context) -> None:
    """Tell the store that its topics have moved to these, and take in their corrections."""
    settings = flag.begin(context)
    from sortal_services.kafka.topics import Topics
    from sortal_training.examples.database import open_examples
    from sortal_training.examples.intake import take_in

    take_in(open_examples(settings)[0], settings, moved=True)
    print(f"the store takes its corrections from {Topics.of(settings).corrections}")


@app.command()
def release(
    context: typer.Context,
    ids: Ids = None,
    version: Annotated[
        str | None, typer.Option(metavar="V", help="Those set aside with this version.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="All that are set aside.")] = False,
    models: flag.Models = None,
) -> None:
    """Let corrections that were set aside into the next retraining run."""
    from sortal_training.examples import setting_aside

    if not (ids or version or everything):
        raise SortalError("say which: ids, --version V or --all")
    print(f"{with_examples(context, lambda db, _: setting_aside.release(db, ids, version)):,} released")
