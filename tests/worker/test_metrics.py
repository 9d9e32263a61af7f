import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from sortal import SortalError
from sortal.local.server import find_program
from sortal_services.settings import Settings
from sortal_services.store.models import ModelStore
from sortal_services.store.runs import read_runs, record_run
from support.commands import ROOT, TEXTS, UNSEEN, eventually, run
from support.stream import document

ALERTS = ROOT / "deploy" / "alerts.yml"


def promtool(*words, **options):
    try:
        program = find_program("promtool", "prometheus", "prometheus")
    except SortalError:
        if os.environ.get("CI"):
            raise
        pytest.skip("promtool is not installed")
    done = subprocess.run([program, *words], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_metrics_add_up_over_compute_processes_and_show_drift(stream, models, redis_server, tmp_path):
    store = shutil.copytree(models, tmp_path / "store")
    run("retrain", "--models", store, *stream.create().flags)
    worker = stream.start_worker(
        models=store, processes=2, redis=redis_server.url, batch_words=500, cache_timeout_ms=2000
    )

    def after(records, total):
        stream.produce(records)
        return eventually(lambda: (found := worker.metrics())["confidence_count",] == total and found)

    count = len(TEXTS)
    after(
        [b"junk", {"key": b"gone", "value": None}, *(document(n, text) for n, text in enumerate(TEXTS))],
        count,
    )
    usual = after((document(n, text) for n, text in enumerate(TEXTS)), 2 * count)
    assert [usual["documents_total", name] for name in ("result", "dead_letter", "tombstone")] == [
        2 * count,
        1,
        1,
    ]
    assert (
        usual["parse_cache_requests_total", "hit"] + usual["parse_cache_requests_total", "miss"] == 2 * count
    )
    assert usual["parse_cache_requests_total", "hit"] > 0.8 * count
    results = stream.results()
    assert usual["predictions_total", "login"] == sum(result["label"] == "login" for result in results)
    assert usual["confidence_sum",] == pytest.approx(sum(result["confidence"] for result in results))
    assert usual["batch_size_sum",] == usual["end_to_end_seconds_count",] == 2 * count + 1
    assert all(
        usual["stage_duration_seconds_sum", stage] > 0 for stage in ("decode", "parse", "score", "write")
    )
    assert usual["label_drift",] < 0.15 and abs(usual["unknown_words_drift",]) < 0.05
    eventually(lambda: worker.metrics().get(("consumer_lag", "0", stream.topic("documents"))) == 0)
    assert worker.metrics()["training_runs_total", "idle"] == 1
    assert usual["ready", "worker"] == 1

    odd = [f"{row.text} {'zq xv kj ' * 4}" for row in UNSEEN if row.label == "login"] * 20
    drifted = after((document(n, text) for n, text in enumerate(odd)), 2 * count + len(odd))
    assert drifted["label_drift",] > 0.3 and drifted["unknown_words_drift",] > 0.1

    assert set(re.findall(r"sortal_(\w+)", ALERTS.read_text())) <= {name for name, *_ in drifted}
    promtool("check", "metrics", input=worker.get("/metrics")[1])


def test_the_alert_rules_fire_when_they_should():
    promtool("check", "rules", "--lint=all", ALERTS)
    promtool("test", "rules", Path(__file__).with_name("alerts_test.yml"))


def test_refusals_are_counted_until_a_promotion(location):
    store = ModelStore(Settings(models=location))
    store.check_writable()
    record_run(store.storage, "failed")
    assert read_runs(store.storage).last_success == 0
    in_a_row = []
    for outcome in ("refused", "idle", "refused", "promoted"):
        record_run(store.storage, outcome)
        in_a_row.append(read_runs(store.storage).refusals_in_a_row)
    assert in_a_row == [1, 1, 2, 0] and read_runs(store.storage).outcomes["refused"] == 2
