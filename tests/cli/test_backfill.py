import gzip
import json
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from operator import methodcaller

import fsspec
import pandas
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sortal
from support.commands import SORTAL, TEXTS, TRAINING, eventually, run


def lines(start, count):
    rows = ({"id": n, "text": f"{TEXTS[n % len(TEXTS)]} {n}"} for n in range(start, start + count))
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def ids_in(folder):
    return sorted(map(int, pq.read_table(folder, columns=["id"])["id"].to_pylist()))


def same_as(results, expected):
    """Arrow's rows, against `classify`'s."""
    for row, own in zip(results.to_pylist(maps_as_pydicts="strict"), expected, strict=True):
        for name in ("label", "labels", "needs_review", "review_reason", "model", "stage", "error"):
            assert row[name] == getattr(own, name)
        assert (row["scores"] or {}) == pytest.approx(own.scores, abs=1e-3)
        assert [each["text"] for each in row["evidence"] or []] == [each.text for each in own.evidence or []]
    return True


@pytest.mark.slow
def test_files_of_every_kind_are_labelled_here_or_on_s3(location, quick_models):
    files, root = (
        fsspec.url_to_fs(location, auto_mkdir=True) if "://" not in location else fsspec.url_to_fs(location)
    )
    pq.write_table(pa.table({"id": [4], "body": [TEXTS[4]]}), parquet := pa.BufferOutputStream())
    for name, data in {
        "a/rows.jsonl": lines(0, 2) + b"junk\n" + b'{"text": " ", "metadata": {"a": 1}}',
        "a/part-00000.gz": gzip.compress(lines(2, 1)),
        "b.CSV": "ID;Text\n3;I was charged twice\n".encode("utf-16"),
        "c.parquet": parquet.getvalue().to_pybytes(),
        "d.txt": b"One document,\nof two lines",
        "_SUCCESS": b"",
    }.items():
        files.pipe_file(f"{root}/{name}", data)
    command = "backfill", location, f"{location}/out", "--models", quick_models, "--version", "v2"
    assert "v2 labelled 8 documents; 2 have an error" in run(*command).stdout
    assert "nothing is left" in run(*command).stdout
    rows = {row["id"]: row for row in pq.read_table(f"{root}/out", filesystem=files).to_pylist()}
    assert rows.keys() == {*"01234", "a/rows.jsonl:3", "a/rows.jsonl:4", "d.txt"}
    assert rows["a/rows.jsonl:3"]["error"].startswith("line 3: this is not JSON")
    assert (rows["a/rows.jsonl:4"]["metadata"], rows["3"]["file"]) == ('{"a": 1}', "b.CSV")
    [expected] = sortal.Classifier.load(quick_models, "v2").classify(["I was charged twice"])
    assert (rows["3"]["label"], rows["3"]["confidence"]) == (expected.label, expected.confidence)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--ray", "local"]], ids=["here", "on Ray"])
def test_after_a_kill_it_goes_on_with_the_same_version_and_no_row_lost_or_doubled(
    tmp_path, quick_models, flags
):
    (source := tmp_path / "in").mkdir()
    (source / "a.jsonl").write_bytes(lines(0, 300_000))
    (source / "b.jsonl").write_bytes(lines(300_000, 25_000))
    command = ["backfill", source, out := tmp_path / "out", "--models", quick_models, *flags]
    with subprocess.Popen([*SORTAL, *command]) as first:
        eventually(lambda: len(list(out.glob("part-*.parquet"))) > 1, 180)
        first.kill()
    kept = {path: path.stat().st_mtime_ns for path in out.glob("part-*.parquet")}
    assert len(kept) < 33
    run("models", "promote", "v2", "--models", quick_models)
    run(*command)
    assert ids_in(out) == list(range(325_000)) and pq.read_table(out)["model"].unique().to_pylist() == ["v1"]
    assert kept == {path: path.stat().st_mtime_ns for path in kept}


@pytest.mark.slow
def test_a_file_that_is_new_changed_or_mended_is_done_and_other_changes_are_refused(tmp_path, quick_models):
    (source := tmp_path / "in").mkdir()
    command = ["backfill", source, out := tmp_path / "out", "--models", quick_models]
    assert "there is no file" in run(*command, status=1).stderr
    (source / "a.jsonl").write_bytes(lines(0, 5))
    run(*command)
    (source / "b.csv").write_text("one,two\n1,2\n")
    assert "b.csv" in run(*command, status=1).stderr
    (source / "b.csv").write_text("id,text\n5,hello\n")
    assert "labelled 1 documents" in run(*command).stdout
    (source / "a.jsonl").write_bytes(lines(1, 4))
    run(*command)
    assert ids_in(out) == [1, 2, 3, 4, 5]
    assert "another version" in run(*command, "--version", "v2", status=1).stderr
    assert "another text_column" in run(*command, "--text-column", "id", status=1).stderr
    assert "holds other files" in run("backfill", source, tmp_path, "--models", quick_models, status=1).stderr


def test_tables_and_columns_of_arrow_pandas_and_polars_get_what_classify_gives(models):
    texts = [*TEXTS[:20], None, " ", TEXTS[20]]
    with sortal.Classifier.load(models, explain=True) as classifier:
        expected, columns = (
            classifier.classify(text or "" for text in texts),
            {"n": list(range(23)), "body": texts},
        )
        for table in (
            pa.record_batch(columns),
            pa.table(columns),
            pandas.DataFrame(columns),
            polars.DataFrame(columns),
        ):
            results = classifier.classify_arrow(table, "body", keep=["n"])
            assert results["n"].to_pylist() == columns["n"] and same_as(results, expected)
            assert same_as(classifier.classify_arrow(table["body"]), expected)
        assert classifier.classify_arrow(pa.array([], pa.string())).schema == classifier.arrow_schema
        assert same_as(classifier.classify_arrow([" "]), expected[21:22])
        assert len(polars.from_arrow(results)) == len(results.to_pandas()) == 23
        with pytest.raises(sortal.SortalError, match="no column 'text'"):
            classifier.classify_arrow(table, "text")


def test_several_labels_are_a_list_in_arrow(tmp_path):
    rows = [(row.text, [row.label, *["long"] * (len(row.text) > 90)]) for row in TRAINING]
    sortal.train(rows, models=tmp_path, recipe="linear", multi_label=True)
    with sortal.Classifier.load(tmp_path) as classifier:
        assert same_as(classifier.classify_arrow(TEXTS), classifier.classify(TEXTS))


def test_a_classifier_that_is_sent_to_another_process_keeps_its_version(quick_models):
    with sortal.Classifier.load(os.path.relpath(quick_models)) as classifier:
        expected = classifier.classify(TEXTS)
        run("models", "promote", "v2", "--models", quick_models)
        run("models", "precision", 0.999, "--models", quick_models)
        with ProcessPoolExecutor(1, get_context("spawn"), initializer=os.chdir, initargs=("/",)) as pool:
            assert list(pool.map(methodcaller("classify", TEXTS), [classifier] * 2)) == [expected] * 2


@pytest.mark.slow
def test_it_works_inside_sparks_map_in_arrow(classifier, monkeypatch):
    from pyspark.sql import SparkSession
    from pyspark.sql.pandas.types import from_arrow_schema

    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    with SparkSession.builder.master("local[2]").config("spark.ui.enabled", False).getOrCreate() as spark:
        documents = spark.createDataFrame(
            list(enumerate([*TEXTS, None])), "id long, text string"
        ).repartition(3)
        schema = from_arrow_schema(classifier.arrow_schema.insert(0, pa.field("id", pa.int64())))
        results = documents.mapInArrow(
            lambda batches: (classifier.classify_arrow(each, keep=["id"]) for each in batches), schema
        )
        assert same_as(results.toArrow().sort_by("id"), classifier.classify([*TEXTS, ""]))
