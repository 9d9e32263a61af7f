"""What a later `backfill` run does to the output of an earlier one, and inputs that it cannot read."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import fsspec
import pandas
import polars
import pyarrow.parquet as pq
import pytest

from sortal.local.server import free_port
from sortal_services.backfill import parts, scheduling
from sortal_services.backfill.storage import Place
from sortal_services.settings import Settings
from sortal_services.store.models import ModelStore
from support.commands import RELEASED, run

UNREADABLE_JSON = "[" + '{"id": 9001, "text": "second"}, ' * 25 + "]]"


def format_rows(ids):
    return "".join(json.dumps({"id": id, "text": f"Where is parcel {id}?"}) + "\n" for id in ids)


@dataclass
class Backfill:
    source: Path
    output: Path
    models: Path

    def write(self, name, ids):
        (path := self.source / name).parent.mkdir(exist_ok=True)
        path.write_text(format_rows(ids))
        return path

    def run(self, *flags, status=0):
        arguments = self.source, self.output, "--models", self.models, "--processes", 1, *flags
        return run("backfill", *arguments, status=status)

    def read(self, column):
        return sorted(pq.read_table(self.output)[column].to_pylist())

    def read_ids(self):
        return sorted(map(int, self.read("id")))


@pytest.fixture
def backfill(tmp_path, quick_models):
    (tmp_path / "in").mkdir()
    return Backfill(tmp_path / "in", tmp_path / "out", quick_models)


@pytest.fixture
def small_parts(monkeypatch):
    """Parts have 10 rows, and a file of 40 rows is a task by itself."""
    monkeypatch.setattr(parts, "_ROWS_A_PART", 10)
    monkeypatch.setattr(scheduling, "_BYTES_PER_TASK", 1500)


class Killed(BaseException):
    pass


def run_until_killed(backfill, change_count):
    """Stop the run before the next write or deletion after `change_count`. Return whether it was stopped."""
    remaining_changes = iter(range(change_count))

    def limit_calls(method):
        def call(*arguments):
            if next(remaining_changes, None) is None:
                raise Killed
            method(*arguments)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("write", "delete"):
            patch.setattr(Place, name, limit_calls(getattr(Place, name)))
        try:
            backfill.run()
        except Killed:
            return True
    return False


def test_rows_of_deleted_files_survive_a_change_to_another_file_of_their_group(backfill):
    paths = [backfill.write(f"{n}.jsonl", range(1000 * n, 1000 * n + 1000)) for n in range(3)]
    backfill.run()
    paths[0].unlink()
    paths[1].unlink()
    backfill.write("2.jsonl", range(2000, 3001))
    assert "labelled 1,001 documents" in backfill.run().stdout
    assert backfill.read_ids() == list(range(3001))
    assert "nothing is left" in backfill.run().stdout
    assert (
        len(polars.read_parquet(f"{backfill.output}/")) == len(pandas.read_parquet(backfill.output)) == 3001
    )


@pytest.mark.parametrize("row_count", [5, 40], ids=["grouped", "alone"])
def test_a_file_that_becomes_unreadable_keeps_its_rows_until_they_are_replaced(
    backfill, small_parts, row_count
):
    backfill.write("a.json", range(row_count))
    backfill.write("b.jsonl", range(row_count, 50))
    backfill.run()
    (backfill.source / "a.json").write_text(UNREADABLE_JSON + " " * 30 * row_count)
    backfill.write("c.jsonl", [50])
    for expected in ("labelled 1 documents", "labelled 0 documents"):
        completed = backfill.run(status=1)
        assert "a.json" in completed.stderr and expected in completed.stdout
        assert backfill.read_ids() == list(range(51))
    backfill.write("a.json", range(1, row_count))
    backfill.run()
    assert backfill.read_ids() == list(range(1, 51))


def test_every_unreadable_file_of_a_group_is_named_and_the_others_are_labelled(backfill):
    for index, channel in enumerate(("billing", "login", "shipping")):
        backfill.write(f"{channel}/2026-03-01.json", range(8 * index, 8 * index + 8))
    for name in ("channels.json", "users.json"):
        (backfill.source / name).write_text('[{"id": "C1", "name": "billing"}]')
    for expected in ("labelled 24 documents", "labelled 0 documents"):
        completed = backfill.run(status=1)
        assert "channels.json" in completed.stderr and "users.json" in completed.stderr
        assert expected in completed.stdout and backfill.read_ids() == list(range(24))
    for name in ("channels.json", "users.json"):
        (backfill.source / name).unlink()
    assert "nothing is left" in backfill.run().stdout


def test_a_kill_at_any_step_of_a_replacement_loses_no_row_and_the_next_run_leaves_no_duplicate(
    backfill, small_parts, tmp_path
):
    files = {"a": range(4), "b": range(4, 12), "c": range(12, 15), "large": range(15, 55)}
    paths = {name: backfill.write(f"{name}.jsonl", ids) for name, ids in files.items()}
    backfill.run()
    shutil.copytree(backfill.output, tmp_path / "before")
    paths["a"].unlink()
    paths["c"].rename(backfill.source / "renamed.jsonl")
    backfill.write("b.jsonl", [*files["b"], 55])
    backfill.write("large.jsonl", [*files["large"], 56])
    change_count = 0
    while run_until_killed(backfill, change_count):
        assert set(backfill.read_ids()) >= set(range(55))
        backfill.run()
        assert backfill.read_ids() == list(range(57))
        shutil.rmtree(backfill.output)
        shutil.copytree(tmp_path / "before", backfill.output)
        change_count += 1
    assert change_count > 10 and backfill.read_ids() == list(range(57))


def test_rows_of_an_unfinished_file_are_kept_with_a_warning_when_it_is_deleted(backfill, small_parts):
    path = backfill.write("a.jsonl", range(40))
    assert run_until_killed(backfill, 4)
    path.unlink()
    backfill.write("b.jsonl", [20])
    assert "a.jsonl" in backfill.run().stderr
    assert backfill.read_ids() == list(range(21))


def test_a_deleted_part_is_written_again(backfill, small_parts):
    for name, ids in {"a": range(8), "b": range(8, 16), "large": range(16, 56)}.items():
        backfill.write(f"{name}.jsonl", ids)
    backfill.run()
    for path in backfill.output.glob("part-*-000000.parquet"):
        path.unlink()
    backfill.run()
    assert backfill.read_ids() == list(range(56))


def test_a_renamed_file_replaces_its_rows(location, quick_models):
    filesystem, root = fsspec.url_to_fs(location, **{} if "://" in location else {"auto_mkdir": True})
    for name, ids in {"a.jsonl": [0, 1], "b.jsonl": [2, 3]}.items():
        filesystem.pipe_file(f"{root}/in/{name}", format_rows(ids).encode())
    command = "backfill", f"{location}/in", f"{location}/out", "--models", quick_models, "--processes", 1
    run(*command)
    filesystem.mv(f"{root}/in/a.jsonl", f"{root}/in/c.jsonl")
    run(*command)
    table = pq.read_table(f"{root}/out", filesystem=filesystem).sort_by("id")
    assert table["file"].to_pylist() == ["c.jsonl", "c.jsonl", "b.jsonl", "b.jsonl"]


@pytest.mark.parametrize(
    ("suffix", "contents", "modified_at", "expected_files"),
    [
        (".jsonl", [format_rows([1, 2]), format_rows([3, 4])], 1000.5, ["new", "new", "old", "old"]),
        (".txt", ["Thank you", "Thank you"], 1000, ["new", "old"]),
        (".txt", ["Thank you", "Thank you"], 1000.5, ["new"]),
    ],
    ids=["other content", "equal documents from an archive", "renamed document"],
)
def test_the_same_size_and_time_alone_do_not_make_a_rename(
    backfill, suffix, contents, modified_at, expected_files
):
    for name, content in zip(("old", "new"), contents, strict=True):
        (path := backfill.source / f"{name}{suffix}").write_text(content)
        os.utime(path, (modified_at, modified_at))
        backfill.run()
        path.unlink()
    assert backfill.read("file") == [name + suffix for name in expected_files]


def test_links_and_unusual_names_are_labelled_and_a_dangling_link_is_named(backfill, tmp_path):
    backfill.write("_unsorted/a.jsonl", [0])
    backfill.write(os.fsdecode(b"caf\xe9.jsonl"), [1])
    backfill.write("../elsewhere/b.jsonl", [2])
    for name, target in {"linked": "../elsewhere", "results": "../out", "dangling": "missing"}.items():
        (backfill.source / name).symlink_to(target)
    assert "in/dangling" in backfill.run(status=1).stderr
    (backfill.source / "dangling").unlink()
    assert "nothing is left" in backfill.run().stdout
    backfill.write(os.fsdecode(b"caf\xe9.jsonl"), [1, 3])
    backfill.run()
    assert backfill.read_ids() == [0, 1, 2, 3]


def test_a_delta_table_is_refused_by_name(backfill):
    backfill.write("_delta_log/00000000000000000000.json", [])
    polars.DataFrame({"id": ["t2"], "text": ["deleted"]}).write_parquet(backfill.source / "part-0.parquet")
    assert "is a Delta Lake table" in backfill.run(status=1).stderr
    assert not backfill.output.exists()


def test_an_unfinished_run_continues_after_its_version_is_pruned(backfill, small_parts, tmp_path):
    backfill.write("a.jsonl", range(40))
    backfill.write("b.jsonl", range(40, 80))
    assert run_until_killed(backfill, 8)
    run("models", "promote", "v2", "--models", backfill.models)
    ModelStore(Settings(models=str(backfill.models))).remove("v1")
    assert "name the version to continue with" in backfill.run("--version", "v1", status=1).stderr
    other_store = shutil.copytree(backfill.models, tmp_path / "other")
    assert "check --models" in backfill.run("--models", other_store, status=1).stderr
    completed = backfill.run()
    assert "v2 labelled 40 documents" in completed.stdout and "removed from the store" in completed.stderr
    assert backfill.read_ids() == list(range(80)) and backfill.read("model") == ["v1"] * 40 + ["v2"] * 40


def test_a_run_that_another_has_overtaken_deletes_nothing(backfill, monkeypatch):
    backfill.write("a.jsonl", [0])
    backfill.write("b.jsonl", [1])
    write = Place.write

    def write_and_run_again(output, name, data):
        write(output, name, data)
        if name.startswith("part-"):
            monkeypatch.undo()
            backfill.write("c.jsonl", [2])
            backfill.run()

    monkeypatch.setattr(Place, "write", write_and_run_again)
    assert "another backfill is writing" in backfill.run(status=1).stderr
    assert backfill.read_ids() == [0, 1, 2]


def test_an_output_directory_of_the_previous_release_resumes(backfill):
    """It has a complete task of a, b and c, and the second of two parts of d."""
    shutil.copytree(RELEASED / "backfill-5", backfill.output)
    plan = json.loads((plan_path := backfill.output / "_backfill.json").read_text())
    plan["options"]["input"] = str(backfill.source)
    plan_path.write_text(json.dumps(plan))
    backfill.models = RELEASED / "format-5" / "store"
    for name, ids in {"renamed-b.jsonl": [2, 3], "c.jsonl": [4, 5], "d.jsonl": range(6, 10)}.items():
        os.utime(backfill.write(name, ids), (1000.5, 1000.5))
    assert "labelled 6 documents" in backfill.run().stdout
    assert sorted(polars.read_parquet(f"{backfill.output}/")["id"].cast(int)) == list(range(10))
    assert "nothing is left" in backfill.run().stdout


@pytest.mark.slow
def test_an_unreachable_s3_is_reported_in_one_line(backfill):
    environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_MAX_ATTEMPTS": "1",
    }
    backfill.write("a.jsonl", [0])
    for paths in (("s3://bucket/path", backfill.output), (backfill.source, "s3://bucket/path")):
        stderr = run("backfill", *paths, "--models", backfill.models, env=environment, status=1).stderr
        assert stderr.startswith("error: cannot access s3://bucket/path: ") and stderr.count("\n") == 1


@pytest.mark.parametrize("scheme", ["ray://", pytest.param("", marks=pytest.mark.slow)])
def test_ray_outside_a_cluster_node_is_refused_with_the_job_command(backfill, monkeypatch, scheme):
    monkeypatch.setenv("RAY_py_gcs_connect_timeout_s", "1")
    monkeypatch.setenv("RAY_NUM_REDIS_GET_RETRIES", "1")
    backfill.write("a.jsonl", [0])
    stderr = backfill.run("--ray", f"{scheme}127.0.0.1:{free_port()}", status=1).stderr
    assert "must run on a node" in stderr and "ray job submit" in stderr and "Traceback" not in stderr
