"""Under a cap on memory and time, what is past a limit is refused by name, and what is below one is served."""

import gzip
import json
import shutil
import zipfile

import onnx
import pyarrow.parquet
import pytest
from msgspec.structs import replace

from sortal import Classifier, SortalError
from sortal_model.version.manifest import checksums, read_manifest
from support.commands import RELEASED, SORTAL, TEXTS, json_lines, run

pytestmark = pytest.mark.slow

# A gigabyte of data, and 20 s of processor time.
CAPPED = ["sh", "-c", 'ulimit -t 20; ulimit -d 1048576 2>/dev/null; exec "$@"', "sh", *SORTAL]


def bomb(path):
    path.write_bytes(gzip.compress(b"text,label\n") + gzip.compress(b"\n" * (16 << 20)) * 600)


def workbook_bomb(path):
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("xl/sharedStrings.xml", "w") as part,
    ):
        for _ in range(9):
            part.write(b" " * (16 << 20))


def parquet_bomb(path, rows=1000, in_a_list=False):
    texts = pyarrow.DictionaryArray.from_arrays([0] * rows, ["a" * 1_000_000])
    columns = {"text": ["a"], "label": pyarrow.ListArray.from_arrays([0, rows], texts)} if in_a_list else None
    table = pyarrow.table(columns or {"text": texts, "label": ["a"] * rows})
    pyarrow.parquet.write_table(
        table, path, compression="zstd", store_schema=False, dictionary_pagesize_limit=1 << 30
    )


@pytest.mark.parametrize(
    ("name", "write", "limit"),
    [
        ("a.csv.gz", bomb, "100 times its size"),
        ("a.xlsx", workbook_bomb, "100 times its size"),
        ("a.parquet", parquet_bomb, "100 times its size"),
        ("a.parquet", lambda path: parquet_bomb(path, in_a_list=True), "100 times its size"),
        ("a.csv", lambda path: path.write_text("text,label\n" + "x" * (30 << 20)), "8,388,608 characters"),
        ("a.json", lambda path: path.write_text("[" * 1_000_000), "100 levels"),
        ("a.jsonl", lambda path: path.write_text('{"text":' * 100_000), "100 levels"),
        ("a.csv", lambda path: path.write_text("text,label\nhello," + "x" * 201), "200 characters"),
        (
            "a.csv",
            lambda path: path.write_text("text,label\n" + "".join(f"a b,{n}\n" for n in range(50_000))),
            "1,000",
        ),
    ],
    ids=["gzip", "xlsx", "parquet", "parquet-list", "line", "array", "nesting", "label", "labels"],
)
def test_past_a_limit_a_file_is_refused_by_name(tmp_path, name, write, limit):
    write(tmp_path / name)
    said = run("train", tmp_path / name, "--models", tmp_path / "m", program=CAPPED, status=1).stderr
    assert limit in said.splitlines()[-1]


def test_long_runs_and_long_words_leave_their_neighbours_alone(models, classifier):
    words = " ".join(f"w{n}" for n in range(20_000))
    odd = [words, " ".join([words] * 3), "x" * 100_000, "a " * 250_000, "." * 500_000, "x" * 500_001]
    lines = "\n".join(json.dumps({"text": text}) for pair in zip(odd, TEXTS, strict=False) for text in pair)
    results = json_lines(run("classify", "-", "--models", models, input=lines, program=CAPPED).stdout)
    assert ["label" in result for result in results[::2]] == [True] * 5 + [False]
    assert "500,000" in results[-2]["error"]
    for result, alone in zip(results[1::2], classifier.classify(TEXTS[:6]), strict=True):
        assert result["scores"] == pytest.approx(alone.scores, abs=1e-3)


def test_a_version_cannot_have_a_file_outside_its_folder_read(tmp_path, monkeypatch):
    def opened():
        replace(read_manifest(version), checksums=checksums(version)).write(version)
        return Classifier.load(tmp_path / "store")

    version = shutil.copytree(RELEASED / "format-3" / "store", tmp_path / "store") / "versions" / "v1"
    monkeypatch.chdir(tmp_path)
    graph = (version / "encoder.onnx").read_bytes()
    # ONNX lets a graph name a file for its weights, which would be looked for in the working folder.
    onnx.save(onnx.load_from_string(graph), "outside.onnx", save_as_external_data=True, location="weights")
    shutil.copy("outside.onnx", version / "encoder.onnx")
    with pytest.raises(SortalError, match="cannot be loaded"):
        opened()

    (tmp_path / "outside.onnx").write_bytes(graph)
    (version / "encoder.onnx").unlink()
    (version / "encoder.onnx").symlink_to(tmp_path / "outside.onnx")
    with pytest.raises(SortalError, match="outside its folder"):
        opened()
