"""The model store, in a folder and on a real S3 server."""

import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest
from fsspec.asyn import sync
from s3fs import S3FileSystem

from sortal import SortalError
from sortal_services.settings import Settings
from sortal_services.store.lock import Busy, _Lease, retraining_lock
from sortal_services.store.models import ChampionChanged, ModelStore
from sortal_services.store.pointer import Pointer, Promotion
from sortal_services.store.storage import Conflict
from sortal_training.examples.database import Database, fact, set_fact


def opened(location):
    store = ModelStore(Settings(models=location))
    store.check_writable()
    return store


def at_once(work, count=4):
    barrier = threading.Barrier(count)

    def run(number):
        barrier.wait()
        return work(number)

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(run, range(count)))


@pytest.mark.slow
def test_versions_added_at_once_get_their_own_numbers(location, tmp_path):
    def add(number):
        (folder := tmp_path / str(number)).mkdir()
        (folder / "manifest.json").write_text(str(number))
        return opened(location).add(folder)

    names = at_once(add)
    assert sorted(names) == opened(location).versions() == ["v1", "v2", "v3", "v4"]
    assert [opened(location).storage.read(f"versions/{name}/manifest.json") for name in names] == [
        b"0",
        b"1",
        b"2",
        b"3",
    ]
    opened(location).remove("v2")
    assert opened(location).versions() == ["v1", "v3", "v4"]


@pytest.fixture
def version_directory(tmp_path):
    (directory := tmp_path / "version").mkdir()
    (directory / "manifest.json").write_text("{}")
    return directory


def test_a_name_is_not_reused_after_a_removal_or_a_failed_upload(location, version_directory, monkeypatch):
    store = opened(location)
    assert [store.add(version_directory) for _ in range(2)] == ["v1", "v2"]
    store.remove("v2")
    assert opened(location).add(version_directory) == "v3"
    store.storage.remove("versions/v3")  # as an operator would, without sortal
    assert opened(location).add(version_directory) == "v4"

    publish = store.storage.publish

    def publish_and_fail(source, name):
        publish(source, name)
        raise OSError("the connection was lost")

    monkeypatch.setattr(store.storage, "publish", publish_and_fail)
    with pytest.raises(OSError, match="connection was lost"):
        store.add(version_directory)
    for name in store.versions():
        store.remove(name)
    assert opened(location).add(version_directory) == "v6"


def test_a_name_is_not_reused_in_a_store_without_a_counter(location, version_directory):
    store = opened(location)
    for name in ("v1", "v2"):  # as earlier releases added them
        store.storage.publish(version_directory, f"versions/{name}")
    store.remove("v2")
    assert opened(location).add(version_directory) == "v3"


def test_only_one_of_several_writers_moves_the_pointer(location):
    opened(location).promote("v1", "train", Pointer())
    seen = opened(location).pointer()

    def promote(number):
        try:
            opened(location).promote(f"v{number + 2}", "gate", seen)
        except ChampionChanged:
            return None
        return f"v{number + 2}"

    assert list(filter(None, at_once(promote))) == [opened(location).champion()]
    with pytest.raises(Conflict):
        opened(location).storage.replace("champion.json", b"{}", None)


def test_no_change_to_the_examples_store_overwrites_another(location):
    def add_one(db):
        set_fact(db, "count", str(int(fact(db, "count") or 0) + 1))

    at_once(lambda _: Database(opened(location)).run(add_one))
    assert Database(opened(location)).run(lambda db: fact(db, "count")) == "4"


def test_a_newer_examples_store_is_left_alone(location):
    Database(opened(location)).run(lambda db: db.execute("PRAGMA user_version = 99").close())
    with pytest.raises(SortalError, match="upgrade sortal"):
        Database(opened(location)).run(lambda db: None)


def test_the_lock_is_held_while_its_holder_lives_and_expires_when_it_dies(location):
    storage = opened(location).storage
    with retraining_lock(storage, 2):
        time.sleep(2.5)
        with pytest.raises(Busy), retraining_lock(storage, 2):
            pass
    stalled = _Lease(storage, 1)
    stalled.acquire()
    with retraining_lock(storage, 2) as check:
        check()
        with pytest.raises(SortalError, match="another took over"):
            stalled.renew()


def test_each_rollback_goes_one_champion_further_back():
    steps = [("v1", "train"), ("v2", "gate"), ("v3", "gate"), ("v2", "rollback"), ("v4", "gate")]
    pointer = Pointer("v4", [Promotion(name, datetime.now(UTC), by) for name, by in steps])
    assert pointer.line == ["v4", "v2", "v1"]
    assert pointer.since_last_choice == ["v2", "v4"]


@contextmanager
def with_if_match(monkeypatch, rewritten):
    """The real server, seeing each If-Match as another would."""
    call = S3FileSystem._call_s3

    def call_s3(self, method, **named):
        if "IfMatch" in named and (tag := rewritten(named.pop("IfMatch"))):
            named["IfMatch"] = tag
        return sync(self.loop, call, self, method, **named)

    with monkeypatch.context() as patch:
        patch.setattr(S3FileSystem, "call_s3", call_s3)
        yield


NEVER = f'"{"0" * 32}"'


def test_a_server_that_takes_an_etag_only_without_its_quotes_is_written_safely(s3_server, monkeypatch):
    def add_one(db):
        set_fact(db, "count", str(int(fact(db, "count") or 0) + 1))

    location = f"s3://tests/{uuid.uuid4().hex}"
    with with_if_match(monkeypatch, lambda tag: NEVER if '"' in tag else f'"{tag}"'):
        for _ in range(2):
            with retraining_lock(opened(location).storage, 2) as check:
                check()
        at_once(lambda _: Database(ModelStore(Settings(models=location))).run(add_one))
        assert Database(opened(location)).run(lambda db: fact(db, "count")) == "4"


@pytest.mark.parametrize(
    ("rewritten", "said"),
    [
        (lambda tag: NEVER, "whose condition holds"),
        (lambda tag: None, "ignores conditional writes"),
        (lambda tag: NEVER if '"' in tag else None, "ignores conditional writes"),
    ],
    ids=["never met", "ignored", "ignored without quotes"],
)
def test_a_server_whose_conditions_do_not_work_is_refused(s3_server, monkeypatch, rewritten, said):
    with with_if_match(monkeypatch, rewritten), pytest.raises(SortalError, match=said):
        opened(f"s3://tests/{uuid.uuid4().hex}")


def test_the_examples_are_downloaded_from_s3_only_when_somebody_else_has_changed_them(s3_server, monkeypatch):
    def set_to(value):
        return lambda db: set_fact(db, "a", value)

    def failing(db):
        set_fact(db, "a", "lost")
        raise SortalError

    settings, downloads = Settings(models=f"s3://tests/{uuid.uuid4().hex}"), []
    ours, theirs = Database(ModelStore(settings)), Database(ModelStore(settings))
    download = ours.store.storage._download
    monkeypatch.setattr(
        ours.store.storage, "_download", lambda *given: downloads.append(1) or download(*given)
    )
    ours.run(set_to("1"))
    ours.run(set_to("2"))
    assert (ours.run(lambda db: fact(db, "a")), len(downloads)) == ("2", 1)
    theirs.run(set_to("3"))
    with pytest.raises(SortalError):
        ours.run(failing)
    assert ours.run(lambda db: fact(db, "a")) == "3"
