"""What became of retraining runs. A run ends before any scrape, so it leaves this for workers to expose."""

import time

import msgspec
import structlog
from msgspec import Struct

from sortal_services.store.storage import Storage, decoded, update

log = structlog.get_logger()

OUTCOMES = ("promoted", "shadowed", "refused", "undecided", "idle", "failed")
_FILE = "retraining.json"


class Runs(Struct):
    outcomes: dict[str, int] = {}
    last_success: float = 0  # Unix seconds. A refusal is no failure
    refusals_in_a_row: int = 0
    corrections: int = 0


def read_runs(storage: Storage) -> Runs:
    return decoded(storage.read(_FILE), Runs) or Runs()


def record_run(storage: Storage, outcome: str, corrections: int | None = None) -> None:
    """These are only figures, so failing to keep them does not fail the run."""

    def counted(seen: bytes | None) -> bytes:
        runs = decoded(seen, Runs) or Runs()
        runs.outcomes[outcome] = runs.outcomes.get(outcome, 0) + 1
        runs.last_success = runs.last_success if outcome == "failed" else time.time()
        is_refusal, has_passed = outcome in ("refused", "undecided"), outcome in ("promoted", "shadowed")
        runs.refusals_in_a_row = 0 if has_passed else runs.refusals_in_a_row + is_refusal
        runs.corrections = runs.corrections if corrections is None else corrections
        return msgspec.json.encode(runs)

    try:
        update(storage, _FILE, counted)
    except OSError as error:
        log.warning("cannot record the run's outcome", cause=str(error))
