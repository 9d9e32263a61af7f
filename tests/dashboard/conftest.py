from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from support.dashboard import chromium

expect.set_options(timeout=30_000)


@pytest.fixture
def new_page():
    """Each has a profile of its own. A script error, or anything that the page's policy blocks, fails the test."""
    problems = []

    def open_one(**options):
        opened = browser.new_page(**options)
        opened.dialogs = []
        opened.on("pageerror", lambda error: problems.append(str(error)))
        opened.on("console", lambda said: "Policy" in said.text and problems.append(said.text))
        opened.on("dialog", lambda dialog: (opened.dialogs.append(dialog.message), dialog.accept()))
        return opened

    with chromium() as browser:
        yield open_one
    assert not problems


@pytest.fixture
def page(new_page):
    return new_page()


@pytest.fixture
def apart():
    """The browser's driver holds this thread's event loop, and the Kafka helpers want one of their own."""
    with ThreadPoolExecutor(1) as thread:
        yield lambda work, *arguments, **options: thread.submit(work, *arguments, **options).result()
