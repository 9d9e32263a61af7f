"""Data frames and columns through the Python API."""

import numpy as np
import pandas
import polars
import pyarrow
import pytest

import sortal
from support.exports import ROWS

COLUMNS = {
    "title": [row["text"] for row in ROWS],
    "body": ["Thanks", None, "Thanks", "Thanks", "Thanks", "Thanks"],
    "label": [row["label"] for row in ROWS],
}
TEXTS = ["\n\n".join(filter(None, parts)) for parts in zip(COLUMNS["title"], COLUMNS["body"], strict=True)]
FRAME_TYPES = [pandas.DataFrame, polars.DataFrame, pyarrow.table, pyarrow.record_batch, dict]


@pytest.fixture(scope="module")
def ticket_classifier(tmp_path_factory):
    store = tmp_path_factory.mktemp("frames")
    sortal.train(pandas.DataFrame(COLUMNS), models=store, recipe="linear")
    with sortal.Classifier.load(store) as classifier:
        yield classifier


@pytest.mark.parametrize("create_frame", FRAME_TYPES)
def test_a_frame_trains_and_is_classified_by_its_rows(create_frame, ticket_classifier, tmp_path):
    trained = sortal.train(create_frame(COLUMNS), models=tmp_path, recipe="linear")
    assert (trained.labels, trained.manifest.text_columns) == (
        ["billing", "login", "shipping"],
        ("title", "body"),
    )
    results = ticket_classifier.classify(create_frame(COLUMNS))
    assert results == ticket_classifier.classify(TEXTS)
    assert [result.label for result in results] == COLUMNS["label"]
    assert ticket_classifier.classify_arrow(create_frame(COLUMNS))["label"].to_pylist() == COLUMNS["label"]


def test_a_frame_may_have_float_labels_nulls_and_arrays(tmp_path):
    frame = pandas.DataFrame({"text": ["a", "b", "c", None], "label": [0, 1, None, 1]})
    for data in (frame, frame.convert_dtypes(), [("a", 0.0), ("b", 1.0)]):
        assert sortal.train(data, models=tmp_path, recipe="linear").labels == ["0", "1"]
    columns = {"text": ["a", "b"], "labels": [np.array(["x", "y"]), np.array(["y"])]}
    for data in (pandas.DataFrame(columns), polars.DataFrame(columns)):
        assert sortal.train(data, models=tmp_path, recipe="linear", multi_label=True).labels == ["x", "y"]


@pytest.mark.parametrize(
    "column",
    [
        pandas.Series([TEXTS[0], None]),
        pandas.Series([TEXTS[0], None], dtype="string"),
        pandas.Series([TEXTS[0], None], index=["columns", "b"], dtype=object),
        polars.Series([TEXTS[0], None]),
        pyarrow.array([TEXTS[0], None]),
    ],
    ids=["NaN", "NA", "None", "polars", "arrow"],
)
def test_a_null_is_refused_as_blank(ticket_classifier, column):
    assert ticket_classifier.classify(column) == ticket_classifier.classify([TEXTS[0], ""])


def test_the_keys_of_a_mapping_are_never_texts(ticket_classifier, tmp_path):
    with pytest.raises(TypeError, match=r"values\(\)"):
        ticket_classifier.classify({"t1": "We were billed twice"})
    with pytest.raises(sortal.SortalError, match=r"items\(\)"):
        sortal.train({"We were billed twice": "billing"}, models=tmp_path)
    with pytest.raises(sortal.SortalError, match="no text column among 'note'; name it with text_column"):
        ticket_classifier.classify(pandas.DataFrame({"note": TEXTS}))


def test_pandas_results_keep_the_index_and_survive_parquet(ticket_classifier, tmp_path):
    frame = pandas.DataFrame({"text": [TEXTS[0], None]}, index=[7, 3])
    frame.join(ticket_classifier.classify_pandas(frame)).to_parquet(tmp_path / "a.parquet")
    restored, [expected] = pandas.read_parquet(tmp_path / "a.parquet"), ticket_classifier.classify(TEXTS[:1])
    assert (restored.label[7], restored.scores[7]) == (expected.label, expected.scores)
    assert restored.error[3] == "the text is blank"
