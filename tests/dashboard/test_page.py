import json
from contextlib import closing

import pytest
from playwright.sync_api import expect

from sortal.local.server import free_port
from support.commands import TICKETS
from support.dashboard import Dashboard, retrainer, slow_link
from support.loop import LABELS, examples, made_up
from support.stream import document

MARKUP = """<img src=x onerror="window.hit=1"><script>window.hit=1</script>"""


def corrections(stream, count):
    return [json.loads(record.value or "null") for record in stream.read("corrections", count)]


def test_a_label_is_corrected_by_keyboard_and_its_version_is_promoted_and_seen_live(loop, page, apart):
    stream = loop.stream
    apart(loop.train)
    stream.start_worker(models=loop.models, champion_poll_seconds=0.1)
    texts = [
        f"{red} {pink}"
        for red, pink in zip(
            ("red1", "red2", "red3"), ("oddly new", "quite other", "unlike all"), strict=True
        )
    ]
    apart(
        stream.produce, [{"value": document(f"d{n}", text), "partition": 0} for n, text in enumerate(texts)]
    )
    with closing(Dashboard(loop.flags)) as dashboard:
        first, second, _ = dashboard.queue(3)
        dashboard.turn(queue=None)  # which gives them back
        page.goto(f"{dashboard.url}/#review")
        shown = page.locator(".document")
        expect(shown).to_have_text(first["text"])
        page.keyboard.press("Enter")
        expect(shown).to_have_text(second["text"])
        page.keyboard.press("u")
        expect(shown).to_have_text(first["text"])
        page.keyboard.type("/blu\n")
        expect(shown).to_have_text(second["text"])
        page.keyboard.type("/pink\n")
        expect(page.locator("#toast")).to_have_text("Sent: pink")
        sent = sorted(filter(None, apart(corrections, stream, 4)), key=lambda each: each["label"])
        expected = [("blue", first), ("pink", second), ("red", first)]
        assert [(each["label"], each["text"], each["source"]) for each in sent] == [
            (label, item["text"], item["result"]["source"]) for label, item in expected
        ]

        # So strict a margin cannot be proven, which leaves the promotion to a person.
        assert apart(loop.decisions, gate_margin=0.001) == ["unproven"]
        assert list(loop.corrections().values()) == [(first["text"], "blue")]
        page.get_by_role("link", name="Models").click()
        page.get_by_role("button", name="Promote v2").click()
        expect(page.locator("#champion")).to_have_text("champion v2")
        assert "overrides the gate, which found it unproven" in page.dialogs[-1]
        expect(page.get_by_text("would change label")).to_be_visible()
        stream.workers[0].await_event("swapped")
        apart(stream.produce, [document("later", "a later document")])
        page.get_by_role("link", name="Live", exact=True).click()
        expect(page.get_by_role("row").filter(has_text="a later document")).to_contain_text("v2")
        expect(page.get_by_role("img", name="Label mix")).to_contain_text("v2")

        page.get_by_role("link", name="Models").click()
        page.get_by_role("button", name="Roll back to v1").click()
        page.get_by_role("button", name="Release", exact=True).click()
        assert "1 correction that v1 has not learnt will be set aside" in page.dialogs[-1]
        expect(page.locator("#toast")).to_contain_text("1 released")
        assert loop.store.champion() == "v1"


@pytest.fixture
def truth(loop):
    """Request it before `page`: it runs a command on the main thread, whose event loop the browser then holds."""
    return loop.leave_undecided()


@pytest.mark.slow
def test_the_documents_that_an_undecided_gate_asks_about_are_a_queue_that_settles_it(
    loop, truth, page, apart
):
    with closing(Dashboard(loop.flags)) as dashboard:
        page.goto(f"{dashboard.url}/#models?version=v2")
        page.get_by_role("link", name="the queue").click()
        expect(page.get_by_text("It passes if it is right on")).to_be_visible()
        for _ in range(40):
            page.keyboard.type(f"/{truth[page.locator('.document').inner_text()]}\n")
        expect(page.get_by_text("40 of 40 decided")).to_be_visible()
        expect(page.get_by_text("the next retraining will promote v2")).to_be_visible()
    [attempt] = apart(loop.retrain).attempts
    assert attempt.promoted and "40 documents on which they differ" in attempt.verdict.reason


@pytest.mark.slow
def test_markup_stays_text_on_every_page_and_several_labels_are_picked(loop, page, apart):
    labels = [MARKUP, "__proto__", *LABELS[:2]]
    apart(
        loop.train,
        [(text, [labels[LABELS.index(label)]]) for text, label in examples(each=100)],
        multi_label=True,
    )
    loop.stream.start_worker(models=loop.models)
    text = f"😀 {MARKUP} {made_up('red', 1)[0]}"
    apart(loop.stream.produce, [document(MARKUP, text), MARKUP.encode()])
    with closing(Dashboard(loop.flags, dashboard_token="a long enough secret")) as dashboard:
        page.goto(dashboard.url)
        page.get_by_label("Token").fill("a long enough secret")
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Replay not-json").click()
        expect(page.locator("#toast")).to_have_text("1 resent")
        page.get_by_role("link", name=text).click()
        expect(page.locator(".document")).to_have_text(text)
        expect(page.locator("mark", has_text="red").first).to_be_visible()
        for name in ("Live", "Labels", "Review"):
            page.get_by_role("link", name=name, exact=True).click()
            expect(page.locator("main")).to_contain_text(MARKUP)
            assert page.locator("main img, main script").count() == 0
        expect(page.locator(".document")).to_have_text(text)
        page.keyboard.type("/__pro\n\n")
        assert apart(corrections, loop.stream, 1)[0]["labels"] == [MARKUP, "__proto__"]
        assert page.evaluate("window.hit") is None


def test_arcs_are_drawn_for_a_pasted_text_even_without_kafka(models, page):
    with closing(Dashboard(["--models", models, "--brokers", f"127.0.0.1:{free_port()}"])) as dashboard:
        page.goto(f"{dashboard.url}/#why")
        page.get_by_label("Text").fill("My parcel never arrived.")
        page.keyboard.press("Control+Enter")
        expect(page.locator(".scores .given")).to_contain_text("shipping")
        expect(page.locator(".arcs path")).to_have_count(4)
        expect(page.locator("#trouble")).to_contain_text("cannot reach Kafka")
        page.get_by_role("link", name="Models").click()
        for name in ("Loss by epoch", "Precision against automation"):
            expect(page.get_by_role("img", name=name)).to_be_visible()


@pytest.mark.slow
def test_why_keeps_what_is_being_typed_and_drops_an_answer_to_another_text(quick_models, page):
    with closing(Dashboard(["--models", quick_models, "--brokers", f"127.0.0.1:{free_port()}"])) as dashboard:
        page.add_init_script(slow_link(500))
        page.goto(f"{dashboard.url}/#why")
        (field := page.get_by_label("Text")).fill("I was charged")
        page.keyboard.press("Control+Enter")
        page.keyboard.type(" twice")
        expect(page.locator(".document")).to_have_text("I was charged")
        expect(field).to_have_value("I was charged twice")
        page.get_by_label("Version").select_option("v2")
        expect(page.locator(".about")).to_contain_text("v2")
        field.fill(" ")
        page.keyboard.press("Control+Enter")
        expect(page.get_by_text("Cannot explain that")).to_be_visible()
        assert page.locator(".document").count() == 0


@pytest.mark.slow
def test_labels_are_renamed_and_retired_and_the_retrainer_is_asked_from_the_page(loop, page, apart):
    apart(loop.train)
    loop.stream.start_worker(models=loop.models)
    apart(loop.stream.produce, [document(str(n), text) for n, text in enumerate(made_up("red", 30, seed=3))])
    with closing(Dashboard(loop.flags)) as dashboard, retrainer(loop):
        page.goto(f"{dashboard.url}/#labels")
        page.get_by_role("checkbox", name="red").check()
        page.get_by_label("New name").fill("crimson")
        page.get_by_role("button", name="Rename").click()
        expect(page.get_by_role("row").filter(has_text="was red")).to_contain_text("100%")
        page.get_by_role("checkbox", name="black").check()
        page.get_by_role("button", name="Retire").click()
        expect(page.get_by_role("button", name="Reopen black")).to_be_visible()
        page.get_by_role("link", name="Review").click()
        expect(page.locator(".choices .name")).to_have_count(3)
        assert set(page.locator(".choices .name").all_inner_texts()) == {"crimson", "green", "blue"}

        page.get_by_role("link", name="Models").click()
        page.get_by_role("button", name="Retrain now").click()
        expect(page.get_by_text("v2 is the champion")).to_be_visible(timeout=120_000)
        expect(page.get_by_text("linear 100.0%")).to_have_count(2, timeout=120_000)
    assert loop.store.manifest("v2").labels == ["blue", "crimson", "green"]


@pytest.mark.slow
def test_what_is_set_aside_is_counted_kept_fresh_and_released_only_as_meant(loop, page, apart):
    apart(loop.train)
    with closing(Dashboard(loop.flags)) as dashboard:
        page.goto(f"{dashboard.url}/#models")
        page.wait_for_selector("[data-loaded]")
        apart(loop.correct, made_up("red", 300), "blue")
        apart(loop.retrain)
        expect(page.get_by_text("Showing 50 of 300")).to_be_visible()
        (first := page.get_by_role("button", name="Release", exact=True).first).scroll_into_view_if_needed()
        box = first.bounding_box()
        for _ in range(2):
            page.mouse.click(box["x"] + 5, box["y"] + 5)
            expect(page.get_by_text("Showing 50 of 299")).to_be_visible()
        page.get_by_role("button", name="Release all").click()
        expect(page.locator("#toast")).to_contain_text("299 released")
        assert "249 are not shown" in page.dialogs[-1]


@pytest.mark.slow
def test_a_team_gets_from_no_model_to_a_new_label_without_a_terminal(loop, page, apart):
    known, new = ([row for row in TICKETS if (row.label == "returns") == own] for own in (False, True))
    apart(loop.stream.produce, [document(row.id, row.text) for row in known[:150]])
    with closing(Dashboard(loop.flags)) as dashboard, retrainer(loop):
        page.goto(dashboard.url)
        expect(page.get_by_text("150 documents waiting")).to_be_visible()
        page.get_by_label("Labels").fill(
            "\n".join({row.label for row in known}).replace("billing", "billing: charges")
        )
        page.get_by_role("button", name="Train the first version").click()
        expect(page.get_by_text("It began")).to_be_visible()
        expect(page.get_by_text("No worker is running, so 150 documents are waiting")).to_be_visible(
            timeout=480_000
        )

        apart(loop.send, *({"text": row.text, "label": row.label} for row in known[150:400]))
        apart(loop.stream.produce, [document(row.id, row.text) for row in (*known[400:], *new)])
        page.get_by_role("link", name="Labels").click()
        page.get_by_role("button", name="Look for new topics").click()
        expect(boxes := page.locator(".group").first.get_by_role("checkbox")).not_to_have_count(
            0, timeout=180_000
        )
        count, left_out = boxes.count(), page.locator(".group li").first.text_content()
        boxes.first.uncheck()
        page.get_by_label("Its label").first.fill("returns")
        page.get_by_role("button", name=f"Send {count - 1}").first.click()
        expect(page.get_by_text("sent as returns")).to_be_visible()
    sent = [
        each["text"] for each in apart(corrections, loop.stream, 249 + count) if each["label"] == "returns"
    ]
    assert len(sent) == count - 1 and left_out not in sent
