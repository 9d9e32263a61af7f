"""Commands that run a model or a parser over a file."""

import sys
from typing import Annotated

import typer

from sortal.commands import options as flag
from sortal.commands.output import print_json, print_table

app = typer.Typer()

_CONFUSIONS_SHOWN = 10


@app.command()
@flag.for_settings("explain", "processes", "models", "redis", "parser_dir", *flag.OF_FILES)
def classify(context: typer.Context, file: flag.File, version: flag.Version = None) -> None:
    """Print one JSON result for each row, in order. Needs no broker."""
    settings = flag.begin(context)
    from sortal_model.errors import SortalError
    from sortal_model.text.preparing import Refusal
    from sortal_services.files.columns import ReadOptions
    from sortal_services.files.reading import read_rows
    from sortal_services.logs import printable
    from sortal_services.processes import settle_memory
    from sortal_services.serving.rows import classify_rows
    from sortal_services.store.models import ModelStore

    chosen = ModelStore(settings).open(version)
    settle_memory()
    rows, file_errors = read_rows(file, ReadOptions.for_version(settings, chosen.manifest)), []
    for batch in classify_rows(rows, chosen, settings):
        lines: list[object] = []
        for row, outcome in batch:
            if row.is_unreadable_file:
                file_errors.append(row.problem)
            elif isinstance(outcome, Refusal):
                lines.append({"id": row.id, "error": outcome.message})
            else:
                outcome.id, outcome.metadata = row.id, row.metadata
                lines.append(outcome)
        print_json(*lines)
    for message in file_errors:
        print(printable(str(message)), file=sys.stderr)
    if file_errors:
        raise SortalError(
            f"{len(file_errors):,} files could not be read; fix them, or move them out of {file}"
        )


@app.command()
@flag.for_settings(
    "explain", "processes", "models", "redis", "parser_dir", "text_column", "id_column", "encoding", "sheet"
)
def backfill(
    context: typer.Context,
    source: Annotated[str, typer.Argument(metavar="IN", help="A file, a folder, or an s3:// prefix.")],
    output: Annotated[
        str, typer.Argument(metavar="OUT", help="A folder or an s3:// prefix for the Parquet files.")
    ],
    version: flag.Version = None,
    ray: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Run on Ray: auto or HOST:PORT on a cluster node, or local."),
    ] = None,
) -> None:
    """Label stored files into Parquet. Run it again to go on where it stopped."""
    settings = flag.begin(context)
    from sortal_model.errors import SortalError
    from sortal_services.backfill.run import backfill
    from sortal_services.logs import printable
    from sortal_services.processes import settle_memory

    settle_memory()
    report = backfill(source, output, version, ray, settings)
    refused = f"; {report.refused:,} have an error and no label" if report.refused else ""
    print(
        f"{report.version} labelled {report.rows:,} documents{refused}"
        if report.rows or report.failures
        else "nothing is left to label"
    )
    for failure in report.failures:
        print(printable(failure), file=sys.stderr)
    if report.failures:
        raise SortalError(
            f"{len(report.failures):,} paths could not be read; fix or move them, and run this again"
        )


@app.command()
@flag.for_settings("processes", "models", "redis", "parser_dir", "label_separator", *flag.OF_FILES)
def evaluate(
    context: typer.Context, file: flag.File, version: flag.Version = None, as_json: flag.Json = False
) -> None:
    """Score a version on a labelled file."""
    settings = flag.begin(context)
    from msgspec.structs import asdict, astuple

    from sortal_services.store.models import ModelStore
    from sortal_training.evaluation.evaluate import evaluate_file

    chosen = ModelStore(settings).open(version)
    scores = evaluate_file(file, chosen, settings)
    if as_json:
        return print_json({"model": chosen.name, **asdict(scores)})
    main = {"accuracy": scores.accuracy}
    if chosen.manifest.multi_label:
        main = {"micro F1": scores.micro_f1, "all labels right": scores.accuracy}
    overall = chosen.name, *main.values(), scores.macro_f1, scores.weighted_f1, scores.count, scores.refused
    print_table(["model", *main, "macro F1", "weighted F1", "rows", "refused"], [overall])
    print()
    trust = scores.calibration_error, scores.automatic, scores.automatic_precision or "-"
    print_table(
        [
            "calibration error",
            "automatic",
            "their micro F1" if chosen.manifest.multi_label else "their precision",
        ],
        [trust],
    )
    print()
    by_label = [(label, *astuple(each)) for label, each in scores.labels.items()]
    print_table(["label", "precision", "recall", "F1", "rows"], by_label)
    if scores.confusions:
        print()
        print_table(["label", "mistaken for", "rows"], map(astuple, scores.confusions[:_CONFUSIONS_SHOWN]))
    return None


@app.command()
@flag.for_settings("parser_dir", "redis", "text_column", "id_column", "encoding", "sheet")
def parse(
    context: typer.Context,
    file: flag.File,
    parser: Annotated[str, typer.Option(metavar="builtin|stanza", help="The dependency parser.")] = "builtin",
    language: Annotated[str, typer.Option(metavar="L,...", help="For Stanza, such as de or de,en.")] = "en",
) -> None:
    """Print dependency trees as CoNLL-U. A .conllu file keeps its words and gets new heads."""
    settings = flag.begin(context)
    from sortal_model.parsing.choice import ParserChoice
    from sortal_services.files.conllu import parse_file

    choice = ParserChoice(parser, language, str(settings.parser_dir) if settings.parser_dir else None)
    for sentence in parse_file(file, choice, settings):
        sys.stdout.buffer.write(str(sentence).encode("utf-8", "replace"))
