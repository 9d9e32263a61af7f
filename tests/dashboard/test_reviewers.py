"""What people type in the review page is what is saved, whoever else types and whatever the network does."""

import json
import random
import signal
import time
from contextlib import closing
from itertools import product
from string import ascii_lowercase

import pytest
from playwright.sync_api import expect

from sortal.local.kafka import KafkaServer
from sortal.local.server import free_port
from support.dashboard import Dashboard, slow_link
from support.loop import LABELS, Loop, examples
from support.stream import Stream, document

WORDS = ["".join(letters) for letters in product(ascii_lowercase, repeat=3)]


def with_results(loop, count):
    loop.train(examples(each=50))
    loop.stream.start_worker(models=loop.models)
    loop.stream.produce(document(str(n), f"red1 {WORDS[n]}") for n in range(count))
    loop.stream.results(count)
    return Dashboard(loop.flags)


def saved(stream):
    """By text, the label and the reviewer of each decision that holds. No document may be decided twice over."""
    holding = {}
    for record in stream.read("corrections"):
        if record.value is None:
            del holding[record.key]
        else:
            assert record.key not in holding
            holding[record.key] = json.loads(record.value), dict(record.headers)["sortal.reviewer"].decode()
    return {own["text"]: (own["label"], reviewer) for own, reviewer in holding.values()}


def sit_down(page, dashboard, name, script=None):
    if script:
        page.add_init_script(script)
    page.goto(f"{dashboard.url}/#review")
    page.get_by_label("Your name").fill(name)
    page.keyboard.press("Enter")
    page.locator(".document").wait_for()
    return page


def shown(page):
    return page.locator(".document").inner_text()


def until_saved(page):
    page.wait_for_function(
        "() => !Object.keys(localStorage).some((name) => name.startsWith('act '))", timeout=90_000
    )


@pytest.mark.slow
def test_a_fast_typist_on_a_slow_link_gets_exactly_what_was_typed(loop, page, apart):
    with closing(apart(with_results, loop, 20)) as dashboard:
        dashboard.queue(8)
        dashboard.turn(queue=None)
        sit_down(page, dashboard, "Ada", slow_link(500))
        first, second, third = shown(page), *page.locator(".upcoming li > span").all_inner_texts()[:2]
        page.keyboard.type("\n/returns\n/typo\nu/blu\n")
        until_saved(page)
        expected = {first: ("red", "Ada"), second: ("returns", "Ada"), third: ("blue", "Ada")}
        assert apart(saved, loop.stream) == expected
        assert "typo" not in dashboard.turn(queue=None)["labels"]
        page.get_by_role("link", name="Why", exact=True).focus()
        page.keyboard.press("Enter")
        expect(page.get_by_label("Text")).to_be_visible()
        assert apart(saved, loop.stream) == expected


@pytest.mark.slow
def test_undo_skips_and_history_outlast_another_page_a_reload_and_a_restart(loop, page, apart):
    with closing(apart(with_results, loop, 150)) as dashboard:
        sit_down(page, dashboard, "Ada")
        skipped = set()
        for _ in range(120):
            skipped.add(shown(page))
            page.keyboard.press("s")
        decided = []
        for _ in range(3):
            decided.append(shown(page))
            page.keyboard.type("/green\n")
        shown(page)
        page.keyboard.press("w")
        expect(page.get_by_text("Evidence", exact=True)).to_be_visible()
        page.go_back()
        expect(page.get_by_role("button", name="Skip")).to_be_visible()
        page.keyboard.press("u")
        assert shown(page) == decided[2] and len(skipped) == 120
        until_saved(page)

        dashboard.close()
        dashboard.start()
        page.reload()
        assert shown(page) not in skipped
        page.keyboard.press("u")
        expect(page.locator(".document")).to_have_text(decided[1])
        page.keyboard.type("/blue\n")
        page.get_by_role("listitem").filter(has_text=decided[0]).get_by_role("button", name="Change").click()
        expect(page.locator(".document")).to_have_text(decided[0])
        page.keyboard.type("/black\n")
        until_saved(page)
    assert apart(saved, loop.stream) == {decided[0]: ("black", "Ada"), decided[1]: ("blue", "Ada")}


@pytest.mark.slow
def test_four_reviewers_lose_and_double_nothing_over_a_link_that_drops_answers(loop, new_page, apart):
    chance, meant = random.Random(0), {}
    with closing(apart(with_results, loop, 460)) as dashboard:
        pages = {name: sit_down(new_page(), dashboard, name, slow_link(200, lost=0.1)) for name in "ABCD"}
        while len(meant) < 400:
            for name, page in pages.items():
                text, label = shown(page), chance.choice(LABELS)
                assert text not in meant
                if chance.random() < 0.15:
                    page.keyboard.type("/slip\nu")
                page.keyboard.type("\n" if label == "red" else f"/{label}\n")
                meant[text] = label, name
        for page in pages.values():
            until_saved(page)
    assert apart(saved, loop.stream) == meant


@pytest.mark.slow
def test_every_page_recovers_from_two_minutes_without_the_broker_and_no_decision_is_lost(
    tmp_path, new_page, apart
):
    (kafka := KafkaServer(tmp_path / "kafka", free_port())).start()
    try:
        with (
            closing(Stream(kafka.address, tmp_path, None)) as stream,
            closing(apart(with_results, loop := apart(Loop, stream, tmp_path / "models"), 30)) as dashboard,
        ):
            review, others = (
                sit_down(new_page(), dashboard, "Ada"),
                {name: new_page() for name in ("live", "why", "labels", "models")},
            )
            for name, page in others.items():
                page.goto(f"{dashboard.url}/#{name}")
            expect(others["live"].get_by_text("30 in the last hour")).to_be_visible()
            expect(review.locator(".upcoming li > span")).to_have_count(4)

            # First it holds requests unanswered, which may yet land, and then it is gone.
            kafka.child.process.send_signal(signal.SIGSTOP)
            first = shown(review)
            review.keyboard.type("/blue\n")
            second = shown(review)
            review.keyboard.type("/green\nu/black\n")
            expect(review.locator("#unsaved")).to_have_text("4 unsaved")
            expect(others["live"].get_by_text("so these figures are that old")).to_be_visible()
            expect(others["live"].locator(".stat", has_text="Lag")).to_contain_text("not known")
            time.sleep(40)
            kafka.child.stop()
            time.sleep(70)
            for page in (review, *others.values()):
                expect(page.locator("#trouble")).to_contain_text("Kafka")
                expect(page.locator("#trouble")).not_to_contain_text("Error")
            kafka.start()

            until_saved(review)
            apart(stream.produce, [document("later", "a later document")])
            expect(others["live"].get_by_text("a later document")).to_be_visible(timeout=90_000)
            for page in (review, *others.values()):
                expect(page.locator("#trouble")).to_be_hidden(timeout=60_000)
            apart(loop.retrain)
            assert dict(loop.corrections().values()) == {first: "blue", second: "black"}
    finally:
        kafka.stop()
