"""What `sortal retrain` prints, and how it runs on a schedule."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sortal.commands.descriptions import describe_traffic
from sortal.commands.output import print_lines
from sortal_services.processes import Child, until_stopped
from sortal_services.settings import Settings
from sortal_services.store.models import ModelStore
from sortal_services.store.retrainer import read_retrainer, reporting
from sortal_training.retraining.run import Report, retrain
from sortal_training.retraining.schedule import run_on_schedule


def describe_run(report: Report) -> Iterator[str]:
    if report.refitted:
        yield f"{report.refitted} is the champion: it is the one before it, fitted again without the erased texts"
    if report.removed:
        yield f"removed, for having learnt erased texts: {', '.join(report.removed)}"
    for why, count in report.wrong.items():
        yield f"{count:,} corrections are set aside, since {why}; see `sortal examples list`"
    if report.idle_because and not report.refitted:
        yield f"nothing to do: {report.idle_because}"
    for attempt in report.attempts:
        outcome = "is the champion" if attempt.promoted else f"is not promoted ({attempt.verdict.decision})"
        outcome = "has passed, and is the shadow" if attempt.is_shadow else outcome
        yield f"{attempt.version} {outcome}: {attempt.verdict.reason}"
        for new, old, left_out in attempt.splits:
            yield f"{new} is split from {old}: {left_out:,} examples of {old} look like {new}, and are left out"
        yield from describe_traffic(attempt.verdict)
        if asked := len(attempt.verdict.disagreements):
            yield f"to settle it, decide {asked} documents in the dashboard or from `sortal models disagreements`"
        if attempt.is_shadow:
            yield f"see `sortal models show {attempt.version}`, and approve it with `sortal models promote`"
        if attempt.set_aside:
            yield f"{attempt.set_aside:,} corrections are set aside; see `sortal examples list`"
    yield from report.waiting


def retrain_once(
    settings: Settings, flags: Mapping[str, Any], from_scratch: bool, recipe: str | None, promote: bool
) -> str:
    """Returns its outcome. In a store with no model, it makes the first from the names that the dashboard was given."""
    store = ModelStore(settings)
    if store.champion() is None and not read_retrainer(store.storage).request:
        raise store.no_model()  # before anything is written to what may be the wrong place
    with reporting(store.storage) as (request, said):
        if request and request.labels and store.champion() is None:
            from sortal.training import train

            said.append(f"{train(labels=request.labels, **flags).version} is the champion")
            outcome = "promoted"
        else:
            said += describe_run(report := retrain(settings, from_scratch, recipe, promote))
            outcome = report.outcome
    print_lines(said)
    return outcome


def retrain_on_schedule(
    expression: str, settings: Settings, flags: Mapping[str, object], switches: Sequence[str]
) -> None:
    # As variables, since a command line shows a Redis password to every user of the machine.
    environment = os.environ | {f"SORTAL_{name.upper()}": str(value) for name, value in flags.items()}

    def run() -> int:
        """In a process of its own, which gives its memory back and cannot take the schedule down with it."""
        child = Child(
            [sys.executable, "-P", "-m", "sortal", "retrain", *switches],
            env=environment,
        )
        try:
            return child.process.wait()
        finally:
            child.stop(15)

    with until_stopped():
        run_on_schedule(expression, settings, run)
