import gc
import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import structlog
from typer.testing import CliRunner

from sortal.demo.stage import tickets
from sortal.library import configure_library_logs
from sortal.main import app

SORTAL = [sys.executable, "-m", "sortal"]
# Servers and Ray take over the process that they run in.
SUBPROCESS_ARGUMENTS = {"dashboard", "demo", "local", "serve", "worker", "--ray", "--schedule"}
ROOT = Path(__file__).parents[2]
INPUTS, RELEASED, FAULTY = (ROOT / "tests" / name for name in ("inputs", "released", "support/faulty"))
FAST_STORE = RELEASED / "format-3" / "store"  # an encoder would spend minutes on a long backlog
configure_library_logs()  # or the reader's log line would be printed on import
TICKETS = tickets()
TRAINING, UNSEEN = TICKETS[:600], TICKETS[600:]
TEXTS = [row.text for row in UNSEEN]


def pairs(rows):
    return [(row.text, row.label) for row in rows]


def run(*arguments, status=0, **process_options):
    """Run a `sortal` command, assert its exit `status`, and return its `stdout` and `stderr`.

    It runs in this process, which saves seconds of imports, unless it needs a process of its own.
    """
    arguments = list(map(str, arguments))
    is_main_thread = threading.current_thread() is threading.main_thread()  # CliRunner replaces sys.stdout
    if process_options or not is_main_thread or not SUBPROCESS_ARGUMENTS.isdisjoint(arguments):
        return run_subprocess(*arguments, status=status, **process_options)
    with restore_process_state():
        result = CliRunner().invoke(app, arguments, prog_name="sortal", catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return subprocess.CompletedProcess(arguments, result.exit_code, result.stdout, result.stderr)


def run_subprocess(*arguments, input=None, status=0, env=None, program=SORTAL):
    completed = subprocess.run(
        [*program, *map(str, arguments)],
        input=input,
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
    )
    assert completed.returncode == status, completed.stderr
    return completed


@contextmanager
def restore_process_state():
    """Undo a command's changes to the logging, garbage collector and signal configuration."""
    structlog_config = structlog.get_config() if structlog.is_configured() else None
    logger, gc_threshold = logging.getLogger("sortal"), gc.get_threshold()
    log_level = logger.level
    signal_handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    structlog.reset_defaults()
    try:
        with patch.object(logging.root, "handlers", []):
            yield
    finally:
        structlog.reset_defaults()
        if structlog_config:
            structlog.configure(**structlog_config)
        logger.setLevel(log_level)
        logging.captureWarnings(False)
        gc.unfreeze()
        gc.set_threshold(*gc_threshold)
        for number, handler in signal_handlers.items():
            signal.signal(number, handler)


def json_lines(text):
    return [json.loads(line) for line in text.split("\n") if line]


def write_rows(path, rows):
    path.write_text("".join(json.dumps({"id": r.id, "text": r.text, "label": r.label}) + "\n" for r in rows))
    return path


def write_texts(path, texts):
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


def accuracy(classifier, rows):
    results = classifier.classify(row.text for row in rows)
    return sum(result.label == row.label for result, row in zip(results, rows, strict=True)) / len(rows)


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value
