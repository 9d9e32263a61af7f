import asyncio
import json
import random
import time
from contextlib import closing
from itertools import permutations, product
from string import ascii_lowercase
from types import SimpleNamespace

import pytest
from confluent_kafka import Producer

import sortal
from sortal.commands.store_actions import TrainingStoreActions
from sortal.local.server import free_port
from sortal_dashboard.review.history import Decisions, wording_of
from sortal_dashboard.review.leases import LEASE_SECONDS, Leases
from sortal_dashboard.review.queue import ReviewQueue, _lot_of
from sortal_dashboard.stream.results import TimedResult
from sortal_dashboard.stream.watcher import Watcher
from sortal_dashboard.versions import Versions
from sortal_services.messages.types import Correction, Record, Source
from sortal_services.settings import Settings
from sortal_services.store.models import ModelStore
from sortal_training.examples.current import current_examples
from sortal_training.examples.database import Database
from support.commands import eventually, run
from support.dashboard import Dashboard
from support.loop import LABELS, examples, made_up
from support.stream import document


def test_another_site_can_neither_read_nor_promote(tmp_path):
    with closing(Dashboard(["--models", tmp_path, "--brokers", f"127.0.0.1:{free_port()}"])) as dashboard:
        client, rebound = dashboard.client, f"evil.example:{dashboard.port}"
        assert client.get("/api/live", headers={"Origin": dashboard.url}).status_code == 200
        for headers in (
            {"Host": rebound, "Origin": f"http://{rebound}"},
            {"Origin": "http://evil.example"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "same-site"},
        ):
            assert client.get("/api/live", headers=headers).status_code == 403
            assert client.post("/api/promote", json={"version": "v1"}, headers=headers).status_code == 403
        assert (
            client.post("/api/promote", content="{}", headers={"Content-Type": "text/plain"}).status_code
            == 415
        )
        assert "frame-ancestors 'none'" in client.get("/").headers["Content-Security-Policy"]
        assert "no version" in dashboard.post("promote", version="../x", champion=None)["error"]
        assert "no model" in dashboard.post("why", text="hello")["error"]


@pytest.mark.slow
def test_beyond_loopback_it_takes_a_token(tmp_path):
    flags = ["--models", tmp_path, "--brokers", f"127.0.0.1:{free_port()}"]
    for environment in ({}, {"SORTAL_DASHBOARD_TOKEN": "short"}):
        refused = run("dashboard", "--http", f"0.0.0.0:{free_port()}", *flags, env=environment, status=1)
        assert "needs a token" in refused.stderr
    with closing(Dashboard(flags, dashboard_token="x" * 16, dashboard_hosts="sortal.example")) as dashboard:
        for token, status in (("", 401), ("Bearer y", 401), (f"Bearer {'x' * 16}", 200)):
            headers = {"Authorization": token, "Host": "sortal.example"}
            assert dashboard.client.get("/api/live", headers=headers).status_code == status


@pytest.mark.slow
def test_decisions_outlast_a_restart_and_near_duplicates_go_with_them(loop):
    loop.train()
    worker = loop.stream.start_worker(models=loop.models)
    notice = "Order {} could not be delivered to the address that you gave us last week"
    texts = [notice.format(1), notice.format(2).upper(), f"{notice.format(3)}!", made_up("red", 1)[0]]
    # Hashed with its topic's name, an offset falls in the random sample one time in ten. Those are left blank.
    free = (
        offset for offset in range(100) if _lot_of(Source(loop.stream.topic("documents"), 0, offset)) >= 0.1
    )
    at = dict(zip(free, texts, strict=False))
    loop.stream.produce(
        {"value": document(str(n), at.get(n, " ")), "partition": 0} for n in range(max(at) + 1)
    )
    loop.stream.produce([b"not a result"], "results")
    loop.stream.read("results", 5)
    with closing(Dashboard(loop.flags)) as dashboard:
        unsure, sure = dashboard.queue(2)
        assert (unsure["copies"], sure["text"]) == (2, texts[3])
        for _ in range(2):  # as when its answer was lost
            assert dashboard.act("decide", unsure, "first", labels=["blue"], reviewer="Ada") is None
        assert dashboard.act("decide", unsure, labels=["red"]) == "Ada has called it blue"
        assert dashboard.act("decide", sure, "second", labels=["blue"]) is None
        assert "has called it" in dashboard.act("undo", sure, undoes="first")
        assert dashboard.act("undo", sure, undoes="second") is None
        dashboard.close()
        dashboard.start()
        assert [item["text"] for item in dashboard.queue(1)] == [texts[3]]
        assert dashboard.act("decide", sure, "second", labels=["blue"]) is None
        assert [each["key"] for each in dashboard.post("history")["decisions"]] == ["first"]
        eventually(lambda: dashboard.get("live")["lag"] == 0)
    assert len(loop.stream.read("corrections")) == 3
    assert len(worker.events("ready")) == 1  # the group never rebalanced
    loop.retrain()
    assert list(loop.corrections().values()) == [(unsure["text"], "blue")]


def test_the_sample_is_unbiased_the_rest_is_least_sure_first_and_memory_is_bounded():
    chance, queue = random.Random(0), ReviewQueue(Decisions(), is_erased=lambda key: False)
    for first in range(0, 100_000, 2000):
        confidences = (chance.random() for _ in range(2000))
        results = [
            TimedResult(str(n), "a", own, {}, own < 0.5, "v1", source=Source("t", 0, n))
            for n, own in enumerate(confidences, first)
        ]
        queue.observe(results, "v1")
        for seen in queue.without_text():
            queue.take_text(seen, "".join(chance.choices(ascii_lowercase, k=12)))
    items = queue.items()[:30]
    unsure = [item.result.confidence for item in items if not item.at_random]
    assert unsure == sorted(unsure) and unsure[-1] < 0.001 and len(items) - len(unsure) == 3
    assert sum(seen.confidence for seen in queue._sampled.values()) / 50 == pytest.approx(0.5, abs=0.1)
    assert sum(len(part) for part in vars(queue).values() if isinstance(part, dict)) < 5000


def test_random_reviews_estimate_accuracy_and_are_held_out_like_the_files(loop):
    loop.train()
    records = []
    for review, seed in ((b"random", 1), (b"unsure", 2)):
        for n, text in enumerate(made_up("red", 60, seed)):
            headers = [
                ("sortal.review", review),
                ("sortal.reviewed", b"v1 right" if n % 4 and seed == 1 else b"v1 wrong"),
            ]
            records.append(
                {
                    "value": json.dumps({"id": f"{seed} {n}", "text": text, "label": "red"}).encode(),
                    "headers": headers,
                }
            )
    loop.stream.produce(records, "corrections")
    with closing(Dashboard(loop.flags)) as dashboard:
        eventually(lambda: dashboard.turn()["decided"] == 120)
        estimate = dashboard.turn()["estimate"]
    assert (estimate["accuracy"], estimate["count"]) == (0.75, 60)
    loop.retrain()
    split = (
        Database(loop.store)
        .run(lambda db: current_examples(db, loop.store, "v2", loop.settings))
        .merged.split
    )
    kinds = [
        {each.id[0] for each in part if each.correction}
        for part in (split.held_out, split.held_out_corrections)
    ]
    assert kinds == [{"1"}, {"2"}]


def test_why_never_shows_another_record_in_a_results_place(loop):
    loop.train()
    loop.stream.start_worker(models=loop.models)
    loop.stream.produce([{"value": document("1", "the old text"), "partition": 0}])
    [result] = loop.stream.results(1)
    with closing(Dashboard(loop.flags)) as dashboard:
        assert dashboard.post("why", source=result["source"])["text"] == "the old text"
        loop.stream.make_again("documents")
        loop.stream.produce([{"value": document("1", "the new text"), "partition": 0}])
        eventually(
            lambda: "no longer holds" in dashboard.post("why", source=result["source"]).get("error", "")
        )
        assert dashboard.post("why", source=loop.stream.results(2)[1]["source"])["text"] == "the new text"


@pytest.mark.parametrize("failure", [asyncio.CancelledError(), KeyError("a document's words")])
def test_a_follower_that_dies_shows_on_the_page_and_starts_again(failure, tmp_path):
    async def job():
        if not shown:
            shown.append(None)
            raise failure
        shown.append(watcher.troubles)
        yield
        shown.append(watcher.troubles)
        asyncio.current_task().cancel()

    settings, shown = Settings(models=str(tmp_path)), []
    watcher = Watcher(settings, Versions(ModelStore(settings), TrainingStoreActions(settings)))
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(watcher._keep_up("job", job))
    _, [failed], recovered = shown
    assert "Error at " in failed and "words" not in failed and recovered == []


def test_only_texts_with_the_same_words_are_folded():
    texts = [
        "I do want a refund",
        "I do not want a refund",
        "👍 this",
        "👎 this",
        "x " * 2000 + "yes",
        "x " * 2000 + "no",
    ]
    assert len(set(map(wording_of, texts))) == len(texts)
    assert wording_of("Order 17: I do want a REFUND!") == wording_of("order 4 i do want a refund")


def test_a_text_that_is_decided_does_not_return_as_a_sample_nor_after_many_skips():
    queue = ReviewQueue(decisions := Decisions(), is_erased=lambda key: False)
    words = ["".join(pair) for pair in product(ascii_lowercase, repeat=2)][:500]
    decisions.observe(Record("c", 0, 0, 0, None, b"", ()), Correction("a", text=words[0]))
    queue.observe(
        (TimedResult(str(n), "a", n / 1000, {}, True, "v1", source=Source("t", 0, n)) for n in range(1000)),
        "v1",
    )
    queue.look_past(500)
    for _ in range(30):
        for seen in queue.without_text():
            queue.take_text(seen, words[0 if int(seen.id) >= 500 else int(seen.id)])
        queue.observe([], "v1")
    texts = [item.text for item in queue.items()]
    assert words[0] not in texts and len(set(texts)) == len(texts) > 400


def test_hands_never_overlap_are_shared_out_and_lapse(monkeypatch):
    leases, items = Leases(), [SimpleNamespace(key=str(n)) for n in range(6)]

    def deal(seat, holding):
        return leases.deal(seat, holding, [], "unsure", items)

    first = [each.key for each in deal("a", []).items]
    assert (len(first), deal("b", []).items, deal("a", first).most) == (6, [], 3)
    deal("a", first[:3])
    assert deal("b", []).items == items[3:]
    later = time.monotonic() + LEASE_SECONDS
    monkeypatch.setattr("sortal_dashboard.review.leases.time", SimpleNamespace(monotonic=lambda: later))
    assert deal("b", []).items == items and deal("a", first[:3]).taken == first[:3]


@pytest.mark.slow
def test_the_last_hour_is_counted_whole_after_a_start_with_no_marker_and_no_routed_copy(loop):
    loop.stream.make("blue")
    producer = Producer({"bootstrap.servers": loop.stream.brokers, "transactional.id": loop.stream.prefix})
    producer.init_transactions(30)

    def send(count, seconds_ago, topic="results", labels=("red",), end=producer.commit_transaction):
        fields = {
            "label": labels[0],
            "labels": labels,
            "confidence": 1,
            "scores": {},
            "needs_review": False,
            "model": "v1",
        }
        value = json.dumps({"id": "1", **fields, "source": {"topic": "t", "partition": 0, "offset": 0}})
        producer.begin_transaction()
        for _ in range(count):
            producer.produce(
                loop.stream.topic(topic), value, timestamp=int(1000 * (time.time() - seconds_ago))
            )
        producer.flush(30)
        end(30)

    send(5000, 4000)
    send(40_000, 1800)
    send(3000, 60, end=producer.abort_transaction)
    for topic in ("results", "blue"):
        send(30_000 if topic == "results" else 5000, 30, topic, ("red", "blue"))
    with closing(Dashboard(loop.flags, routes=f"blue={loop.stream.topic('blue')}")) as dashboard:
        eventually(lambda: dashboard.get("live")["total"] > 68_700 and dashboard.get("live")["workers"] == 0)
        time.sleep(1)
        assert dashboard.get("live")["total"] == pytest.approx(70_000, rel=0.02)
        colours = {each["label"]: each["colour"] for each in dashboard.get("live")["labels"]}
        send(1, 0, labels=("amber",))
        labels = eventually(lambda: len(own := dashboard.get("live")["labels"]) == 3 and own)
        assert colours.items() < {each["label"]: each["colour"] for each in labels}.items()


@pytest.mark.slow
def test_a_dead_letter_counts_once_however_often_it_is_replayed_and_goes_when_it_is_mended(
    stream, quick_models
):
    def letters():
        return [
            (each["cause"], each["count"], each["replays"]) for each in dashboard.get("live")["dead_letters"]
        ]

    stream.create().produce([b"just text"])
    worker = stream.start_worker(models=quick_models)
    with closing(Dashboard([*stream.flags, "--models", quick_models])) as dashboard:
        for replays in range(2):
            eventually(lambda replays=replays: letters() == [("not-json", 1, replays)])
            assert dashboard.post("replay", cause="not-json")["fates"] == ["1 resent"]
        eventually(lambda: letters() == [("not-json", 1, 2)])
        worker.stop()
        stream.start_worker(models=quick_models, format="text")
        dashboard.post("replay", cause="not-json")
        eventually(lambda: letters() == [] and stream.results())


@pytest.mark.slow
def test_a_change_of_champion_is_refused_unless_it_names_what_is_so(quick_models):
    sortal.train(examples(each=5), models=quick_models, recipe="linear")
    for version in ("v2", "v3"):
        run("models", "promote", version, "--models", quick_models)
    with closing(Dashboard(["--models", quick_models, "--brokers", f"127.0.0.1:{free_port()}"])) as dashboard:
        seen = {"version": "v2", "champion": "v3", "is_rollback": True}
        first, second = (dashboard.post("promote", **seen) for _ in range(2))
        assert "error" not in first and "meanwhile" in second["error"] and second["champion"] == "v2"
        assert "meanwhile" in dashboard.post("promote", version="v1", champion="v3")["error"]


def test_why_explains_any_label_finds_words_far_into_a_text_and_owns_up_to_another_version(tmp_path):
    rows = [
        (f"{one} {other}", [first, second])
        for first, second in permutations(LABELS, 2)
        for one, other in zip(made_up(first, 20, second), made_up(second, 20, first), strict=True)
    ]
    sortal.train(rows, models=tmp_path, recipe="linear", multi_label=True)
    text = f"{'and ' * 5000}{made_up('red', 1)[0]} {made_up('blue', 1)[0]}"
    with closing(Dashboard(["--models", tmp_path, "--brokers", f"127.0.0.1:{free_port()}"])) as dashboard:
        for label in ("red", "blue"):
            found = dashboard.post("why", text=text, label=label, model="v9")
            assert max(found["pieces"], key=lambda piece: piece[2])[1].startswith(label)
            assert (found["model"], found["in_place_of"], found["is_whole"]) == ("v1", "v9", False)


def test_a_versions_mistakes_are_all_recorded_and_their_texts_are_found(tmp_path):
    rows = [(text, [label, *["rare"] * (n % 9 == 0)]) for n, (text, label) in enumerate(examples())]
    manifest = sortal.train(rows, models=tmp_path, recipe="linear", multi_label=True).manifest
    cells = {(label, given): count for label, given, count in manifest.insight.cells if label != given}
    assert sum(cells.values()) >= round(manifest.held_out * (1 - manifest.scores["accuracy"])) > 0
    with closing(Dashboard(["--models", tmp_path, "--brokers", f"127.0.0.1:{free_port()}"])) as dashboard:
        found = dashboard.post("mistakes", version="v1", confusion=["rare", ""])["mistakes"]
    assert len(found) == cells["rare", ""] and all(
        (text, sorted(labels)) in [(t, sorted(own)) for t, own in rows] for text, labels, _ in found
    )
