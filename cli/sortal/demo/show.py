"""The demo's story."""

import asyncio
import signal
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from sortal.commands.descriptions import describe_suggestions
from sortal.commands.retrain import describe_run
from sortal.demo.stage import Stage, tickets
from sortal.local.servers import local_servers
from sortal.training import train
from sortal_services.files.rows import Row
from sortal_services.kafka.sending import send_corrections, send_documents
from sortal_services.logs import configure_logs
from sortal_services.settings import Settings
from sortal_training.labels.suggestions import name_group, suggest
from sortal_training.retraining.run import retrain

_NEW_LABEL = "returns"


def run_demo(stay: bool) -> None:
    configure_logs("text", "warning")
    Stage.heading("Starting Apache Kafka and Redis on this machine")
    with (
        tempfile.TemporaryDirectory(prefix="sortal-demo-") as folder,
        local_servers(Settings.model_construct()) as servers,
        closing(Stage(servers, Path(folder))) as stage,
    ):
        _tell(stage)
        if stay:
            stage.invite()
            signal.pause()


def _tell(stage: Stage) -> None:
    known = [row for row in tickets() if row.label != _NEW_LABEL]
    new = [row for row in tickets() if row.label == _NEW_LABEL]
    names, backlog, first = sorted({row.label for row in known}), known[:250], known[250:500]
    second, last = _mixed(known[500:700], new[:100]), _mixed(known[700:], new[100:120])
    settings = stage.settings

    stage.heading(
        f"1. Training on {len(backlog)} model-written support tickets with no labels, and five names"
    )
    stage.say(", ".join(names))
    asyncio.run(send_documents(backlog, settings))
    trained = train(labels=names, models=settings.models, brokers=settings.brokers, redis=stage.redis_url)
    stage.say(f"{trained.version} is the champion")

    stage.heading("2. Streaming new tickets through a worker")
    stage.start_worker()
    stage.start_dashboard()
    given = {result.id: result for result in asyncio.run(stage.stream(first))}
    decided = [row for row in first if given[row.id].needs_review or given[row.id].label != row.label]

    stage.heading(
        f"3. Deciding the {len(decided)} that need review or are wrong, by id alone, and retraining"
    )
    asyncio.run(send_corrections([Row(row.place, label=row.label, id=row.id) for row in decided], settings))
    champion = _retrain(stage) or trained.version

    stage.heading(f"4. The same worker has swapped versions. Customers begin to ask about {_NEW_LABEL}")
    asyncio.run(stage.stream(second, pausing_until=champion))

    stage.heading("5. Asking what is new, as `sortal labels suggest` does")
    groups = suggest(settings)
    for line in describe_suggestions(groups[:1]):
        stage.say(line)
    if groups:
        count = name_group(settings, groups[0].group, _NEW_LABEL)
        stage.heading(f"6. Calling that group {_NEW_LABEL}, which sends {count} corrections, and retraining")
        champion = _retrain(stage) or champion

    stage.heading("7. The stream goes on")
    asyncio.run(stage.stream(last, pausing_until=champion))


def _retrain(stage: Stage) -> str | None:
    """The new champion, if the gate lets one pass."""
    report = retrain(stage.settings)
    for line in describe_run(report):
        stage.say(line)
    return next((attempt.version for attempt in report.attempts if attempt.promoted), None)


def _mixed(*kinds: Sequence[Row]) -> list[Row]:
    """Each kind spread evenly over the whole."""
    placed = [(index / len(rows), row.id, row) for rows in kinds for index, row in enumerate(rows)]
    return [row for _, _, row in sorted(placed)]
