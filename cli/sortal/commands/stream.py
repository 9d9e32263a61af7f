"""Commands that talk to Kafka."""

from typing import Annotated

import typer

from sortal.commands import options as flag
from sortal.commands.output import print_lines, print_table
from sortal_model.errors import SortalError

app = typer.Typer()


@app.command()
@flag.for_settings(
    "delivery", "processes", "explain", "group", "models", "brokers", "redis", "prefix", "parser_dir"
)
def worker(
    context: typer.Context,
    start: Annotated[
        str | None,
        typer.Option(
            metavar="earliest|latest|TIME", help="Where a new group begins.", show_default="earliest"
        ),
    ] = None,
    http: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serve /livez, /readyz and /metrics here.")
    ] = None,
    format: Annotated[
        str | None,
        typer.Option(
            metavar="json|text|avro|json-schema|protobuf",
            help="What a document's value is.",
            show_default="json",
        ),
    ] = None,
    documents_topic: Annotated[
        list[str] | None,
        typer.Option(metavar="T", help="Repeat to read several.", show_default="PREFIX.documents"),
    ] = None,
    text_field: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH",
            help="Such as ticket.body. Repeat to join several.",
            show_default="the version's columns, or text",
        ),
    ] = None,
    id_field: Annotated[
        str | None, typer.Option(metavar="PATH", help="Holds the id.", show_default="id")
    ] = None,
    copy_fields: Annotated[
        str | None, typer.Option(metavar="PATH,...|*", help="Copy these into each result's `input`.")
    ] = None,
    results_topic: Annotated[str | None, typer.Option(metavar="T", show_default="PREFIX.results")] = None,
    version: Annotated[
        str | None,
        typer.Option(
            metavar="V", help="Relabel with this version, in a group and a results topic of its own."
        ),
    ] = None,
    exit_at_end: Annotated[
        bool, typer.Option("--exit", help="Stop at the end of what is there now.")
    ] = False,
) -> None:
    """Label the documents topic until stopped."""
    settings = flag.begin(context)
    from sortal_worker.app import run_worker
    from sortal_worker.backlog import apart_from_live_traffic

    if version:
        settings = apart_from_live_traffic(settings, flag.given_settings(context))
    run_worker(settings, version, exit_at_end)


@app.command()
@flag.for_settings("brokers", "prefix", "models", *flag.OF_FILES)
def send(context: typer.Context, file: flag.File) -> None:
    """Produce a file's rows as documents, keyed by id."""
    settings = flag.begin(context)
    import asyncio

    from sortal_services.files.columns import ReadOptions
    from sortal_services.files.reading import read_rows
    from sortal_services.kafka.sending import send_documents
    from sortal_services.serving.stored_columns import read_optional_manifest

    options = ReadOptions.for_version(settings, read_optional_manifest(settings))
    asyncio.run(send_documents(read_rows(file, options), settings))


@app.command()
@flag.for_settings("brokers", "prefix", "models", "label_separator", *flag.OF_FILES)
def correct(
    context: typer.Context,
    file: flag.File,
    confirm: Annotated[
        bool,
        typer.Option(
            "--confirm", help="A person has checked these results: also send those left as they were."
        ),
    ] = False,
    multi_label: flag.MultiLabel = False,
) -> None:
    """Produce a file's rows as corrections: a label, with an id, a source or the text."""
    settings = flag.begin(context)
    import asyncio
    from dataclasses import replace

    from sortal_services.files.columns import ReadOptions
    from sortal_services.files.label_lists import with_labels
    from sortal_services.files.reading import read_rows
    from sortal_services.kafka.sending import send_corrections
    from sortal_services.serving.stored_columns import read_optional_manifest

    options = ReadOptions.for_version(settings, read_optional_manifest(settings))
    rows = read_rows(file, replace(options, needs_label=True, needs_text=False, multi_label=multi_label))
    asyncio.run(send_corrections(with_labels(rows, multi_label, settings.label_separator), settings, confirm))


@app.command()
def tail(
    context: typer.Context,
    start: Annotated[
        str | None,
        typer.Option(metavar="earliest|latest|TIME", help="Where to begin.", show_default="earliest"),
    ] = None,
    count: Annotated[int | None, typer.Option(min=1, metavar="N", help="Stop after this many.")] = None,
    exit_at_end: Annotated[
        bool, typer.Option("--exit", help="Stop at the end of what is there now.")
    ] = False,
    topic: Annotated[
        str | None,
        typer.Option(metavar="T", help="A topic that results are routed to.", show_default="PREFIX.results"),
    ] = None,
    dead_letters: Annotated[
        bool, typer.Option("--dead-letters", help="Print their causes and sources instead.")
    ] = False,
    brokers: flag.Brokers = None,
    prefix: flag.Prefix = None,
    models: flag.Models = None,
) -> None:
    """Print results as they arrive, one JSON object a line. Joins no consumer group."""
    settings = flag.begin(context)
    import asyncio

    from sortal.commands.tail import print_topic

    asyncio.run(print_topic(settings, topic, dead_letters, count, follow=not exit_at_end))


@app.command()
@flag.for_settings("brokers", "prefix", "group", "models")
def replay(
    context: typer.Context,
    cause: Annotated[
        list[str] | None, typer.Option(metavar="C", help="Only these; see `sortal tail --dead-letters`.")
    ] = None,
    again: Annotated[bool, typer.Option("--again", help="Those that were replayed before, too.")] = False,
    to: Annotated[
        str | None, typer.Option(metavar="TOPIC", help="Where to.", show_default="where each came from")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count them.")] = False,
) -> None:
    """Resend the dead letters that have not been resent yet."""
    settings = flag.begin(context)
    import asyncio

    from sortal.commands.erased_texts import load_optional_erased_texts
    from sortal_services.kafka.replaying import Replay, Replayer

    replayer = Replayer(
        settings, Replay(frozenset(cause or ()), again, to, dry_run), load_optional_erased_texts(settings)
    )
    try:
        asyncio.run(replayer.run())
    finally:
        print_lines(f"{count:,} {name}: {fate}" for (name, fate), count in sorted(replayer.counts.items()))
    if not replayer.counts:
        print("nothing to resend")
    if replayer.failures:
        raise SortalError(f"{replayer.failures:,} dead letters were not resent; --again tries them once more")


@app.command()
def topics(
    context: typer.Context,
    create: Annotated[bool, typer.Option("--create", help="Create those that are missing.")] = False,
    partitions: Annotated[
        int, typer.Option(min=1, metavar="N", help="The most workers that can share a topic.")
    ] = 6,
    replicas: Annotated[
        int | None, typer.Option(min=1, metavar="N", show_default="3, or one a broker")
    ] = None,
    msk: Annotated[bool, typer.Option("--msk", help="Name the rights as Amazon MSK's IAM actions.")] = False,
    brokers: flag.Brokers = None,
    prefix: flag.Prefix = None,
    group: flag.Group = None,
    delivery: flag.Delivery = None,
) -> None:
    """Show the topics and rights that a cluster needs."""
    settings = flag.begin(context)
    import asyncio

    from sortal_services.kafka.rights import needs
    from sortal_services.kafka.topics import Topics, create_topics
    from sortal_services.messages.readers import READ_BY_SCHEMA

    created = asyncio.run(create_topics(settings, partitions, replicas)) if create else []
    rows = []
    for need in needs(settings):
        is_new = need.resource == "topic" and need.name in created and need.only_for != "replay"
        rights = ", ".join(need.on_msk if msk else need.rights)
        rows.append((need.resource, need.name, rights, need.only_for or "worker", "created" * is_new))
    print_table(["resource", "name", "sortal needs", "for", ""], rows)
    if not msk:
        print("Amazon MSK's IAM has other names, such as WriteDataIdempotently; --msk shows those.")
    if {settings.format, settings.corrections_format} & READ_BY_SCHEMA:
        print(
            "In the Schema Registry, it needs to read the values' schemas, and each subject that they refer to."
        )
    if settings.results_format != "json":
        subjects = ", ".join(f"{name}-value" for name in Topics.of(settings).outputs)
        print(
            f"In the Schema Registry, it needs to read {subjects}; and to write, unless its schema is there."
        )
