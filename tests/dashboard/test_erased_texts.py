"""Kafka still holds an erased text, and the dashboard may have cached it."""

import asyncio
import json
from contextlib import closing
from pathlib import Path

from sortal.commands.store_actions import TrainingStoreActions
from sortal_dashboard.pages.labels import Labels, Nothing
from sortal_dashboard.review.history import CHARACTERS_KEPT
from sortal_dashboard.versions import Versions
from sortal_services.messages.types import Source
from sortal_training.examples.database import Database
from sortal_training.labels.suggestions import Suggestion, _remember
from support.commands import eventually, run
from support.dashboard import Dashboard
from support.loop import examples
from support.stream import document

TEXTS = {
    "decided": "red1 my passport number",
    "queued": "red2 another passport",
    "long": "red3 a long passport " + "word " * CHARACTERS_KEPT,
    "control": "blue1 not erased",
}


def produce_documents(loop):
    """Produce TEXTS and their results, and return the source of each id."""
    records = loop.stream.produce(document(document_id, text) for document_id, text in TEXTS.items())
    sources = {
        document_id: {name: getattr(record, name) for name in ("topic", "partition", "offset")}
        for document_id, record in zip(TEXTS, records, strict=True)
    }
    fields = {"label": "red", "confidence": 0.5, "scores": {"red": 0.5}, "needs_review": True, "model": "v1"}
    results = ({"id": document_id, "source": source, **fields} for document_id, source in sources.items())
    loop.stream.produce((json.dumps(result).encode() for result in results), "results")
    return sources


def erase_texts(loop, *document_ids):
    run("examples", "delete", *(f"--text={TEXTS[name]}" for name in document_ids), *loop.flags)


def test_no_response_or_correction_contains_an_erased_text(loop):
    def get_responses():
        [decision] = [entry for entry in dashboard.post("history")["decisions"] if entry["key"] == "first"]
        return {
            "live": dashboard.get("live"),
            "waiting": dashboard.get("waiting"),
            "review": dashboard.turn(),
            "history": decision,
            "search": dashboard.post("history", containing="passport"),
            "reopen": dashboard.post("reopen", source=decision["source"], place=decision["place"]),
            "why": dashboard.post("why", source=sources["decided"]),
        }

    def assert_texts_are_absent():
        responses = get_responses()
        assert "passport" not in json.dumps(responses) and responses["search"]["decisions"] == []
        for endpoint in ("live", "waiting", "review"):
            assert TEXTS["control"] in json.dumps(responses[endpoint])
        assert all("erased" in responses[endpoint]["error"] for endpoint in ("reopen", "why"))

    def wait_until_loaded(queue_size):
        items = dashboard.queue(queue_size)
        eventually(lambda: len(dashboard.get("live")["latest"]) == len(TEXTS))
        return {item["result"]["id"]: item for item in items}

    loop.train(examples(each=6))
    sources = produce_documents(loop)
    with closing(Dashboard(loop.flags)) as dashboard:
        items = wait_until_loaded(queue_size=4)
        assert dashboard.act("decide", items["decided"], "first", labels=["red"]) is None
        assert all("passport" in json.dumps(response) for response in get_responses().values())

        erase_texts(loop, "decided", "queued", "long")
        assert dashboard.act("decide", items["queued"], labels=["red"]) is None  # from a tab that showed it
        corrections = [json.loads(record.value) for record in loop.stream.read("corrections", 2)]
        assert {row["id"]: row.get("text") for row in corrections} == {
            "decided": TEXTS["decided"],
            "queued": None,
        }
        assert_texts_are_absent()

        dashboard.close()
        dashboard.start()
        wait_until_loaded(queue_size=1)
        assert_texts_are_absent()

        erase_texts(loop, "control")
        eventually(lambda: TEXTS["control"] not in json.dumps([dashboard.get("live"), dashboard.turn()]))


def test_no_text_is_served_until_the_erasures_can_be_read(loop):
    loop.train(examples(each=6))
    sources = produce_documents(loop)
    (Path(loop.models) / "examples.sqlite").write_text("this is not a database")
    with closing(Dashboard(loop.flags)) as dashboard:
        assert "examples.sqlite" in dashboard.post("why", source=sources["decided"])["error"]


def test_an_erasure_discards_cached_suggestions(loop, monkeypatch):
    async def find_suggestions():
        await page.works["suggest"](Nothing())
        while (response := await page.works["suggestions"]())["state"] == "looking":
            await asyncio.sleep(0.05)
        return json.dumps(response)

    loop.train(examples(each=6))
    sources = [Source(**source) for source in produce_documents(loop).values()]
    Database(loop.store).run(lambda db: _remember(db, {"group": sources}))
    # The clustering needs a sentence encoder. The group's members are still read from Kafka.
    groups = [Suggestion("group", len(sources), 1, 1, 1, "red", words=[], examples=[])]
    monkeypatch.setattr("sortal.commands.store_actions.call_in_child", lambda *arguments: groups)
    versions = Versions(loop.store, TrainingStoreActions(loop.settings))
    page = Labels(versions)
    with asyncio.Runner() as runner:
        assert "passport" in runner.run(find_suggestions())
        erase_texts(loop, "decided", "queued", "long")
        runner.run(versions.erasures.refresh())
        assert runner.run(page.works["suggestions"]()) == {"state": "not asked"}
        response = runner.run(find_suggestions())
    assert TEXTS["control"] in response and "passport" not in response
