"""Commands for whoever runs it, and those that bring their own servers."""

from pathlib import Path
from typing import Annotated, Any

import typer

from sortal.commands import options as flag
from sortal.commands.output import print_json, print_lines, print_table
from sortal_model.errors import SortalError

app = typer.Typer()


@app.command()
@flag.for_settings("models", "brokers", "redis", "prefix")
def config(context: typer.Context, as_json: flag.Json = False) -> None:
    """Print the settings in force, and where each comes from. Secrets are masked."""
    settings = flag.begin(context)
    from sortal_services.settings import origins

    values = settings.model_dump(mode="json") | {"security_protocol": settings.protocol}
    found = origins(flag.given_settings(context))
    rows = [(name, value, found.get(name, "default")) for name, value in values.items()]
    if as_json:
        print_json({name: {"value": value, "origin": origin} for name, value, origin in rows})
    else:
        print_table(
            ["setting", "value", "from"], [(name, _shown(value), origin) for name, value, origin in rows]
        )


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        value = [f"{name}={each}" for name, each in value.items()]
    return ",".join(value) if isinstance(value, list) else "" if value is None else str(value)


@app.command()
@flag.for_settings("models", "brokers", "redis", "prefix", "group", "delivery", "parser_dir")
def doctor(context: typer.Context, as_json: flag.Json = False) -> None:
    """Check brokers, topics, rights, Redis and the model store. Exits 1 if there is a problem."""
    settings = flag.begin(context)
    from sortal.commands.doctor import examine

    findings = []
    for finding in examine(settings):
        findings.append(finding)
        if not as_json:
            print_lines([f"{finding.state:8} {finding.check}: {finding.detail}"])
    if as_json:
        print_json([finding._asdict() for finding in findings])
    if any(finding.state == "problem" for finding in findings):
        raise typer.Exit(1)


@app.command()
def schema(
    message: Annotated[str, typer.Argument(metavar="document|result|correction")],
    avro: Annotated[bool, typer.Option("--avro", help="A result's Avro schema instead.")] = False,
) -> None:
    """Print a message's JSON Schema."""
    from sortal_services.messages.results import result_schema
    from sortal_services.messages.types import schema_of

    if avro and message != "result":
        raise SortalError("only results have an Avro schema of ours; the others are read by their producers'")
    print(result_schema("avro") if avro else schema_of(message))


@app.command()
@flag.for_settings("models", "brokers", "prefix", "group", "parser_dir")
def dashboard(
    context: typer.Context,
    dashboard_http: Annotated[
        str | None,
        typer.Option("--http", metavar="HOST:PORT", help="Where to listen.", show_default="127.0.0.1:8450"),
    ] = None,
    redis: flag.Unused = None,
) -> None:
    """Serve the web page: watch the stream, review labels, see why, and choose the champion."""
    settings = flag.begin(context)
    from sortal.commands.store_actions import TrainingStoreActions
    from sortal_dashboard.app import serve_dashboard
    from sortal_services.processes import run_until_stopped

    run_until_stopped(serve_dashboard(settings, TrainingStoreActions(settings)))


@app.command()
@flag.for_settings("processes", "explain", "models", "redis", "parser_dir")
def serve(
    context: typer.Context,
    serve_http: Annotated[
        str | None,
        typer.Option("--http", metavar="HOST:PORT", help="Where to listen.", show_default="127.0.0.1:8451"),
    ] = None,
    brokers: flag.Unused = None,
    prefix: flag.Unused = None,
) -> None:
    """Answer POST /classify with the champion. Needs no broker."""
    settings = flag.begin(context)
    from sortal_services.processes import run_until_stopped
    from sortal_worker.endpoint import serve_http as serving

    run_until_stopped(serving(settings))


@app.command()
def local(
    context: typer.Context,
    kafka_port: Annotated[int, typer.Option(min=1, max=65535, metavar="N")] = 9092,
    redis_port: Annotated[int, typer.Option(min=1, max=65535, metavar="N")] = 6379,
    folder: Annotated[
        Path | None,
        typer.Option("--dir", metavar="D", help="Keep the data here.", show_default="deleted at the end"),
    ] = None,
    prefix: flag.Prefix = None,
) -> None:
    """Run Apache Kafka and Redis on loopback, with the topics, until stopped."""
    settings = flag.begin(context)
    from sortal.local.servers import local_servers
    from sortal_services.processes import until_stopped

    with until_stopped(), local_servers(settings, kafka_port, redis_port, folder) as servers:
        print(f"ready: --brokers {servers.kafka.address} --redis {servers.redis.url}", flush=True)
        servers.wait()


@app.command()
def demo(
    context: typer.Context,
    exit_at_end: Annotated[
        bool, typer.Option("--exit", help="Stop at the end, and do not wait for Ctrl-C.")
    ] = False,
) -> None:
    """Start the servers, train on example tickets and stream more through a worker."""
    flag.begin(context)
    from sortal.demo.show import run_demo
    from sortal_services.processes import until_stopped

    with until_stopped():
        run_demo(stay=not exit_at_end)
