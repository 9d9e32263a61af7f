import json

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sortal import SortalError
from sortal_services.files.label_lists import plainly_lists, with_label_lists
from sortal_services.files.rows import Row
from sortal_services.settings import Settings
from sortal_training.examples.files import read_examples

LISTS = [["eu", "money/tax"], ["money/tax"], ["eu", "sport", "über all"], ["sport"], [], ["eu"]]


def cut(cells, separator=None, known=()):
    return [row.labels for row in with_label_lists((Row("", label=cell) for cell in cells), separator, known)]


def read(path, multi_label=True, **settings):
    return [each.labels for each in read_examples(path, Settings(**settings), multi_label).examples]


def table(path, write):
    cells = (write(labels).replace('"', '""') for labels in LISTS)
    path.write_text("Text,Tags\n" + "".join(f'a text {n},"{cell}"\n' for n, cell in enumerate(cells)))
    return path


WAYS = [
    ", ".join,
    ";".join,
    " | ".join,
    "\n".join,
    json.dumps,
    repr,
    lambda labels: repr(labels).replace(",", ""),
]


@pytest.mark.parametrize("write", WAYS)
def test_each_way_to_write_a_list_in_a_cell_is_read_and_is_refused_without_the_flag(write, tmp_path):
    file = table(tmp_path / "a.csv", write)
    assert read(file) == LISTS
    with pytest.raises(SortalError, match=r"--multi-label.*--label-separator none"):
        read(file, multi_label=False)
    assert read(file, multi_label=False, label_separator="none")[0] == [write(LISTS[0])]


def test_real_lists_are_read_from_json_parquet_and_fasttext(tmp_path):
    rows = [{"text": f"a text {n}", "labels": labels, "label": "best"} for n, labels in enumerate(LISTS)]
    (tmp_path / "a.jsonl").write_text(
        "".join(json.dumps(row) + "\n" for row in [*rows, {"text": "x", "labels": None}])
    )
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "a.parquet")
    assert read(tmp_path / "a.jsonl") == read(tmp_path / "a.parquet") == LISTS
    (tmp_path / "a.txt").write_text("__label__eu __label__sport a text\n__label__eu another\n")
    assert read(tmp_path / "a.txt") == [["eu", "sport"], ["eu"]]
    for file, settings in (("a.txt", {}), ("a.jsonl", {"label_column": "labels"})):
        with pytest.raises(SortalError, match=r"line 1: it has 2 labels.*--multi-label"):
            read(tmp_path / file, multi_label=False, **settings)


def test_a_comma_within_a_label_is_kept_where_the_file_or_the_model_shows_it():
    assert cut(["Food, drink; Travel", "Food, drink", "Art", "Art, Travel"]) == [
        ["Food, drink", "Travel"],
        ["Food, drink"],
        ["Art"],
        ["Art", "Travel"],
    ]
    assert cut(["food, drink", "a, b"], known=["Food, drink"]) == [["food, drink"], ["a", "b"]]
    assert cut(["a b,c"], separator=" ") == [["a", "b,c"]]


@pytest.mark.parametrize(
    "cells",
    [
        ["Food, drink", "Travel", "Arts, crafts"],
        ["billing|refund", "billing|invoice", "tech|login", "billing"],
        ["Smith, John", "Smith, Anna", "Lee, Anna", "Lee, John"],
        ["(none)", "[internal]", "other", "bug"],
        ["1,000", "2,000", "500"],
    ],
)
def test_labels_that_merely_have_a_separator_are_no_lists(cells):
    assert not plainly_lists(cells)


@given(st.lists(st.text(st.characters(codec="utf-8"), min_size=1), max_size=4))
def test_a_list_as_json_or_python_writes_it_comes_back(labels):
    assert cut([repr(labels)]) == cut([json.dumps(labels, ensure_ascii=False)]) == [labels]
