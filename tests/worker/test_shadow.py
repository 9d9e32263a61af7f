import shutil

import pytest

import sortal
from sortal_services.settings import Settings
from sortal_services.store.models import ModelStore
from sortal_services.store.shadow import begin_trial
from sortal_training.retraining.run import retrain
from support.commands import TEXTS, eventually, json_lines, run
from support.loop import LABELS, examples, made_up
from support.stream import document, numbered


@pytest.mark.slow
def test_a_shadow_is_compared_on_live_traffic_and_publishes_nothing(stream, quick_models):
    def command(*words, **options):
        return run("models", *words, "--models", quick_models, **options)

    store = ModelStore(Settings(models=str(quick_models)))
    worker = stream.create().start_worker(models=quick_models, champion_poll_seconds=0.1)
    assert "is the champion" in command("shadow", "v1", status=1).stderr
    assert "v2 is the shadow on 100%" in command("shadow", "v2", "--share", 1).stdout
    worker.await_event("shadow")
    stream.produce(document(str(n), text) for n, text in enumerate(TEXTS))
    old, new = (sortal.Classifier.load(quick_models, name).classify(TEXTS) for name in ("v1", "v2"))
    differing = {str(n) for n in range(len(TEXTS)) if old[n].label != new[n].label}
    eventually(lambda: store.trial().figures.documents == len(TEXTS))

    assert [each["model"] for each in stream.results(len(TEXTS))] == ["v1"] * len(TEXTS)
    metrics = worker.metrics()
    assert metrics["shadow_documents_total", "changed"] == len(differing) > 0
    assert metrics["shadow_needs_review_total", "shadow"] == sum(each.needs_review for each in new)
    assert 0 < metrics["shadow_cpu_seconds_total", "shadow"] < 5
    assert f"agrees with v1 on {1 - len(differing) / len(TEXTS):.1%}" in command("show", "v2").stdout
    asked = json_lines(command("disagreements", *stream.flags).stdout)
    assert asked and {each["id"] for each in asked} <= differing
    assert TEXTS[0] not in (quick_models / "shadow.json").read_text()

    command("promote", "v2")
    worker.await_event("shadow", 2)
    assert store.trial() is None and ("shadow_documents_total", "changed") not in worker.metrics()


@pytest.mark.parametrize("fault", ["stall", "fail-all", "damaged"])
@pytest.mark.slow
def test_a_slow_or_broken_shadow_holds_up_no_result(stream, quick_models, models, fault):
    """The faults are in the network, which only the shadow has."""
    shutil.copytree(models / "versions" / "v1", shadow := quick_models / "versions" / "v3")
    if fault == "damaged":
        (shadow / "ngrams.safetensors").write_bytes(b"")
    begin_trial(ModelStore(Settings(models=str(quick_models))).storage, "v3", 1)
    stream.switch(fault).touch()
    worker = stream.create().start_worker(models=quick_models, champion_poll_seconds=0.1)
    worker.await_event("shadow")
    stream.produce([document("0", f"STALL {TEXTS[0]}")])
    if fault == "stall":
        eventually(stream.switch("stalled").exists)
    else:
        worker.await_event("the shadow has trouble")
    stream.produce(numbered(12_000, start=1))
    assert stream.ids(12_001) == list(range(12_001))
    assert worker.get("/readyz")[0] == 200 and worker.stop() == 0


@pytest.mark.slow
def test_no_promote_leaves_a_passing_version_as_the_shadow_until_a_person_approves(loop):
    loop.train()
    loop.correct(made_up("pink", 60), "pink")
    assert (
        "v2 has passed, and is the shadow" in run("retrain", "--no-promote", "--strict", *loop.flags).stdout
    )
    assert (loop.store.champion(), loop.store.trial().version) == ("v1", "v2")
    loop.train(examples(each=5))
    again = retrain(loop.settings.model_copy(update={"keep_versions": 1}), promote=False)
    assert "v2, which waits as the shadow" in again.idle_because and "v2" in loop.store.versions()
    loop.command("models", "promote", "v2")
    assert loop.store.trial() is None and "nothing is new since v2" in loop.retrain().idle_because


def test_an_erasure_ends_the_trial_of_a_version_that_learnt_the_text(loop):
    loop.train()
    loop.correct(made_up("pink", 60), "pink")
    retrain(loop.settings, promote=False)
    digest = loop.store.open("v2").digest
    run("examples", "delete", "c0", *loop.flags)
    assert retrain(loop.settings, promote=False).removed == ["v2"]
    assert loop.store.open(loop.store.trial().version).digest != digest


@pytest.mark.slow
def test_decisions_on_a_shadows_disagreements_settle_a_gate_that_had_no_traffic(loop):
    loop.train(examples(each=2))
    for label in LABELS:
        loop.correct(made_up(label, 10, seed=1), label)
    assert loop.decisions() == ["unproven"] and loop.store.question() is None
    loop.command("models", "shadow", "v2", "--share", "1")
    loop.stream.start_worker(models=loop.models, champion_poll_seconds=0.1).await_event("shadow")
    truth = dict(examples(each=100, seed=2))
    loop.stream.produce(document(str(n), text) for n, text in enumerate(truth))
    eventually(lambda: loop.store.trial().figures.documents == len(truth))
    asked = json_lines(run("models", "disagreements", *loop.flags).stdout)
    loop.send(*({"id": each["id"], "text": each["text"], "label": truth[each["text"]]} for each in asked))
    [attempt] = loop.retrain().attempts
    assert attempt.promoted and attempt.verdict.comparisons[0].examples == "disagreements"
