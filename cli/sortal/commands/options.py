"""Flags that several commands take. Those named like a setting override it."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from sortal_services.settings import Settings

LABELLED_FILE_HELP = (
    "CSV, TSV, xlsx, Parquet, Avro, JSON or fastText; or a directory of those, or of one for each label."
)
File = Annotated[
    Path, typer.Argument(help="CSV, TSV, xlsx, Parquet, Avro, JSON, mail or plain lines; a directory; or -.")
]
LabelledFile = Annotated[Path, typer.Argument(help=LABELLED_FILE_HELP)]
Models = Annotated[
    str | None, typer.Option(metavar="DIR|URL", help="The model store.", show_default="./models")
]
Version = Annotated[str | None, typer.Option(metavar="V", help="Which version.", show_default="the champion")]
Brokers = Annotated[
    str | None, typer.Option(metavar="HOST:PORT,...", help="Kafka.", show_default="127.0.0.1:9092")
]
Prefix = Annotated[
    str | None, typer.Option(metavar="NAME", help="Begins each topic's name.", show_default="sortal")
]
Redis = Annotated[str | None, typer.Option(metavar="URL", help="The parse cache.", show_default="none")]
Processes = Annotated[
    int | None, typer.Option(metavar="N", help="Compute processes.", show_default="one a core")
]
TextColumn = Annotated[
    list[str] | None, typer.Option(metavar="C", help="Holds the text. Repeat to join several.")
]
LabelColumn = Annotated[
    list[str] | None, typer.Option(metavar="C", help="Holds the label. Repeat for a column for each label.")
]
LabelSeparator = Annotated[
    str | None,
    typer.Option(
        metavar="S", help="Between a cell's labels; `none` takes each cell whole.", show_default="detected"
    ),
]
MultiLabel = Annotated[
    bool, typer.Option("--multi-label", help="A document may have several labels, or none.")
]
IdColumn = Annotated[str | None, typer.Option(metavar="C", help="Holds the id.")]
Sheet = Annotated[str | None, typer.Option(metavar="S", help="A workbook's sheet, by name or number.")]
Clean = Annotated[
    str | None, typer.Option(metavar="html|email", help="Reduce markup to its text, here and when serving.")
]
Group = Annotated[
    str | None, typer.Option(metavar="G", help="The consumer group.", show_default="the prefix")
]
Delivery = Annotated[
    str | None,
    typer.Option(
        metavar="at-least-once|exactly-once",
        help="The second uses transactions.",
        show_default="at-least-once",
    ),
]
Encoding = Annotated[
    str | None, typer.Option(metavar="E", help="The file's encoding.", show_default="detected")
]
Parser = Annotated[
    str | None,
    typer.Option(
        metavar="builtin|chain|stanza",
        help="What builds the graph.",
        show_default="builtin for English, else chain",
    ),
]
Language = Annotated[
    str | None,
    typer.Option(metavar="L,...", help="Of the texts, such as de or de,en.", show_default="detected"),
]
ParserDir = Annotated[Path | None, typer.Option(metavar="DIR", help="Read the parser's weights from here.")]
Vectors = Annotated[
    str | None,
    typer.Option(metavar="V", help="An encoder's hub name or folder, or a GloVe or word2vec text file."),
]
Encoder = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="The transformer to serve: a hub name or a folder.", show_default="by language"
    ),
]
Teacher = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="A larger encoder to learn from, which serving does not run."),
]
TargetPrecision = Annotated[
    float | None,
    typer.Option(
        metavar="SHARE", help="How often results that need no review must be right.", show_default="0.95"
    ),
]
Unlabelled = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", help="Texts without labels to learn from."),
]
Seed = Annotated[
    int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="The same seed gives the same result.")
]
Explain = Annotated[
    bool | None, typer.Option("--explain", help="Add the words and arcs that drove each label.")
]
Unused = Annotated[str | None, typer.Option(hidden=True)]  # taken, so one set of flags suits all commands
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


OF_FILES = ("text_column", "label_column", "id_column", "encoding", "sheet")


def for_settings(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command the flags of these settings, as declared above. `begin` finds their values in the context."""

    def add_flags(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def run(**given: object) -> None:
            command(**{name: value for name, value in given.items() if name not in names})

        flags = {name: globals()[name.title().replace("_", "")] for name in names}
        added = (
            Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=flags[name]) for name in names
        )
        vars(run)["__signature__"] = Signature([*signature(command).parameters.values(), *added])
        run.__annotations__ = command.__annotations__ | flags
        return run

    return add_flags


def given_settings(context: typer.Context) -> dict[str, object]:
    from sortal_services.settings import Settings

    flags = ((name, value) for name, value in context.params.items() if name in Settings.model_fields)
    return {name: value for name, value in flags if value not in (None, (), [])}


def begin(context: typer.Context) -> Settings:
    """Settle the settings and start the log."""
    import structlog

    from sortal_services.logs import configure_logs
    from sortal_services.settings import load_settings, stray_variables

    settings = load_settings(**given_settings(context))
    configure_logs(settings.log_format, settings.log_level)
    if stray := stray_variables():
        structlog.get_logger().warning("these variables name no setting, and are ignored", names=stray)
    return settings
