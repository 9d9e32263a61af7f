"""Commands for the model store."""

from typing import Annotated

import typer

from sortal.commands import options as flag
from sortal.commands.output import print_json, print_lines, print_table

app = typer.Typer(help="Look after the stored versions.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="V", help="Such as v2.")]


@app.command("list")
def list_versions(context: typer.Context, as_json: flag.Json = False, models: flag.Models = None) -> None:
    """List the versions, oldest first."""
    settings = flag.begin(context)
    from sortal_model.version.manifest import main_measure
    from sortal_services.store.models import ModelStore, list_versions

    entries = list_versions(ModelStore(settings))
    if as_json:
        return print_json(entries)
    rows = [
        (
            entry.version,
            "champion" if entry.champion else "shadow" * entry.shadow,
            entry.problem or entry.recipe,
            f"{entry.created:%Y-%m-%d %H:%M}" if entry.created else "",
            len(entry.labels),
            entry.trained_on,
            entry.scores.get(main_measure(entry.scores), ""),
            entry.decision or "",
        )
        for entry in entries
    ]
    measure = "accuracy or micro F1" if any("micro_f1" in entry.scores for entry in entries) else "accuracy"
    return print_table(
        ["version", "", "recipe", "created (UTC)", "labels", "examples", f"held-out {measure}", "gate"], rows
    )


@app.command()
def show(
    context: typer.Context, version: Name, as_json: flag.Json = False, models: flag.Models = None
) -> None:
    """Show where a version came from, its scores and the gate's verdict."""
    settings = flag.begin(context)
    from msgspec.structs import asdict

    from sortal.commands.descriptions import describe_trial, describe_version
    from sortal_services.store.models import ModelStore

    store = ModelStore(settings)
    manifest, pointer = store.manifest(version), store.pointer()
    trial = own if (own := store.trial()) and own.version == version else None
    if as_json:
        promotions = [step for step in pointer.history if step.version == version]
        print_json(
            {
                "version": version,
                "champion": version == pointer.champion,
                **asdict(manifest),
                "promotions": promotions,
                "shadow": trial,
            }
        )
    else:
        print_lines(
            [*describe_version(version, manifest, pointer), *(describe_trial(trial) if trial else ())]
        )


@app.command()
@flag.for_settings("models", "brokers", "prefix")
def disagreements(context: typer.Context) -> None:
    """Print the documents that the gate or the shadow asks about. Fill in each label, and send them with `correct`."""
    settings = flag.begin(context)
    from sortal_model.errors import SortalError
    from sortal_services.messages.types import Source
    from sortal_services.store.models import ModelStore
    from sortal_training.examples.database import Database
    from sortal_training.examples.erasure import load_erased_texts
    from sortal_training.examples.stream import documents_at

    store = ModelStore(settings)
    erased_texts = load_erased_texts(Database(store))
    if not (question := store.question(erased_texts.keys)):
        raise SortalError("no version is waiting for decisions; see `sortal models list`")
    asked = {Source(*each.source): each for each in question.disagreements}
    blank = {"labels": None} if store.manifest(question.version).multi_label else {"label": ""}
    for source, document in documents_at(list(asked), settings, erased_texts).items():
        # In no telling order, so that nobody leans towards either version.
        either = " | ".join(sorted(", ".join(own) for own in (asked[source].old, asked[source].new)))
        print_json(
            {"id": document.id_at(source), "text": document.text, "either": either, **blank, "source": source}
        )


@app.command()
@flag.for_settings("models", "parser_dir")
def shadow(
    context: typer.Context,
    version: Annotated[
        str | None, typer.Argument(metavar="[V]", help="Without one, show the shadow.")
    ] = None,
    share: Annotated[
        float | None, typer.Option(metavar="S", help="Of the documents, from 0 to 1.", show_default="0.1")
    ] = None,
    off: Annotated[bool, typer.Option("--off", help="Have no shadow.")] = False,
) -> None:
    """Have running workers try a version on live traffic. Nothing of it is published."""
    settings = flag.begin(context)
    from sortal.commands.descriptions import describe_trial
    from sortal_model.errors import SortalError
    from sortal_services.serving.pipeline import Pipeline
    from sortal_services.store.models import ModelStore
    from sortal_services.store.shadow import USUAL_SHARE, begin_trial, end_trial

    store = ModelStore(settings)
    if off and version:
        raise SortalError("give a version or --off, not both")
    if share is not None and not (version and 0 < share <= 1):
        raise SortalError("--share goes with a version, and is above 0 and at most 1")
    if version:
        if version == store.champion():
            raise SortalError(f"{version} is the champion; a shadow is another version to compare with it")
        Pipeline(store.open(version), settings).close()  # as for a promotion, it must load and answer
        begin_trial(store.storage, version, share or USUAL_SHARE)
    elif off and (trial := store.trial()):
        end_trial(store.storage, trial.version)
    print_lines(describe_trial(trial) if (trial := store.trial()) else ["there is no shadow"])


@app.command("precision")
def set_precision(
    context: typer.Context,
    share: Annotated[float | None, typer.Argument(metavar="[SHARE]", help="Such as 0.98.")] = None,
    label: Annotated[str | None, typer.Option(metavar="L", help="Only for results with this label.")] = None,
    reset: Annotated[bool, typer.Option("--reset", help="Take that target away again.")] = False,
    as_json: flag.Json = False,
    models: flag.Models = None,
) -> None:
    """Show or change how often the results that need no review must be right. Workers follow."""
    settings = flag.begin(context)
    from msgspec.structs import replace

    from sortal_model.errors import SortalError
    from sortal_model.text.labels import normalised
    from sortal_services.store.models import ModelStore
    from sortal_services.store.review import ReviewSettings, change_review, read_review, thresholds_of

    champion = (store := ModelStore(settings)).open()
    if reset and share is not None:
        raise SortalError("give a precision or --reset, not both")
    if label and (reset or share is not None):
        from sortal_training.examples.database import Database
        from sortal_training.labels.propagation import sync_precision_targets

        sync_precision_targets(Database(store), champion.name)

    def get_target_key(review: ReviewSettings, label: str) -> str:
        """`label` is the champion's name for it, or the name that it has been given since."""
        current_names = review.get_current_names(champion.manifest)
        keys = {name: name for name in current_names.values()}
        keys |= {normalised(old): new for old, new in current_names.items()}
        if not reset and normalised(label) not in keys:
            raise SortalError(f"{champion.name} has no label {label!r}; see `sortal labels list`")
        return keys.get(normalised(label), normalised(label))

    target_key = get_target_key(read_review(store.storage), label) if label else None

    def change(review: ReviewSettings) -> ReviewSettings:
        ReviewSettings(share)  # which checks it
        if target_key is None:
            return replace(review, precision=share)
        targets = {name: target for name, target in review.labels.items() if name != target_key}
        return replace(review, labels=targets | ({target_key: share} if share else {}))

    if reset or share is not None:
        change_review(store.storage, change)
    thresholds = thresholds_of(champion, read_review(store.storage))
    if as_json:
        return print_json(thresholds)
    rows = [
        (
            each.label or ("(the others)" if thresholds[1:] else "(all)"),
            f"{each.precision:g}" if each.precision else "",
            "yes" if each.promised else "too little data",
            f"{each.review_below:g}" if each.review_below <= 1 else "always",
            "" if each.automatic is None else f"{each.automatic:.0%}",
        )
        for each in thresholds
    ]
    return print_table(["label", "precision", "promised", "needs review below", "automatic"], rows)


@app.command()
def promote(
    context: typer.Context, version: Name, models: flag.Models = None, parser_dir: flag.ParserDir = None
) -> None:
    """Make a version the champion, whatever the gate said. Workers swap to it."""
    _change_champion(context, version)


@app.command()
def rollback(context: typer.Context, models: flag.Models = None, parser_dir: flag.ParserDir = None) -> None:
    """Go back to the champion before this one, and set aside the corrections that came in between."""
    _change_champion(context, None)


def _change_champion(context: typer.Context, version: str | None) -> None:
    settings = flag.begin(context)
    from sortal_training.retraining.versions import change_champion

    champion, set_aside = change_champion(settings, version, is_rollback=version is None)
    print(f"{champion} is the champion")
    if set_aside:
        print(f"{set_aside:,} corrections are set aside; see `sortal examples list`")
