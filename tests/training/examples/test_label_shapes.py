"""Labels as people's tools export them, from the file to the examples that are learnt."""

import csv
import json

import pyarrow
import pyarrow.parquet
import pytest

from sortal import SortalError, train
from sortal_services.files.columns import ReadOptions
from sortal_services.files.reading import read_rows
from sortal_services.settings import Settings
from sortal_training.examples.files import read_examples
from support.commands import INPUTS, json_lines, run

NAMES = ["billing", "login", "shipping"]
with (INPUTS / "doccano-hash.csv").open() as file:
    SEVERAL = [(row["text"], sorted(row["label"].split("#"))) for row in csv.DictReader(file)]
with (INPUTS / "base-train.csv").open() as file:
    SINGLE = [(row["text"], [row["label"]]) for row in csv.DictReader(file)]
BY_POSITION = [(text, [str(NAMES.index(label)) for label in labels]) for text, labels in SEVERAL]


def read(path, multi_label=True, **settings):
    return [
        (each.text, each.labels) for each in read_examples(path, Settings(**settings), multi_label).examples
    ]


def table(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def marks(labels, on=1, off=0):
    return [on if name in labels else off for name in NAMES]


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("multi-hot-list.jsonl", {}, BY_POSITION),
        ("one-hot-columns.csv", {"text_column": "comment_text", "label_column": NAMES}, SEVERAL),
        ("one-hot-columns.csv", {"text_column": "2", "label_column": ",".join(NAMES)}, SEVERAL),
        ("label-studio-choices.csv", {}, SEVERAL),
        ("doccano-hash.csv", {}, SEVERAL),
        ("jira-repeated-labels.csv", {"text_column": "Summary"}, SEVERAL),
        ("jira-repeated-labels.csv", {"text_column": "Summary", "label_column": "labels"}, SEVERAL),
        ("jira-repeated-labels.csv", {"text_column": "1", "label_column": ["4", "5"]}, SEVERAL),
        ("vertex-ragged.csv", {}, SEVERAL),
        ("vertex-ragged.csv", {"text_column": "1", "label_column": "2"}, SEVERAL),
        ("spacy-cats.jsonl", {"label_column": "cats"}, SINGLE),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_export_with_several_labels_is_read_as_meant(name, settings, expected):
    assert read(INPUTS / name, **settings) == expected


@pytest.mark.parametrize("name", ["spacy-cats.jsonl", "fasttext-comma.txt"])
def test_an_export_with_one_label_is_read_as_meant(name):
    assert read(INPUTS / name, multi_label=False) == SINGLE


@pytest.mark.parametrize(("name", "left_out"), [("prodigy-reject.jsonl", 8), ("hf-classlabel.parquet", 6)])
def test_rejected_and_unlabelled_rows_are_left_out_and_counted(name, left_out, tmp_path):
    said = run("train", INPUTS / name, "--recipe", "linear", "--models", tmp_path).stderr
    assert [each["count"] for each in json_lines(said) if each["event"] == "rows left out"] == [left_out]
    learnt = json_lines(run("examples", "export", "--models", tmp_path).stdout)
    assert len(learnt) == len(SINGLE) - left_out
    assert all((row["text"], [row["label"]]) in SINGLE for row in learnt)


@pytest.mark.parametrize(
    "write",
    [
        lambda labels: {"choices": labels},
        lambda labels: [{"id": 7, "name": name} for name in labels],
        lambda labels: dict(zip(NAMES, marks(labels, True, False), strict=True)),
        lambda labels: dict(zip(NAMES, marks(labels, 0.9, 0.1), strict=True)),
    ],
)
def test_objects_are_read_in_json_and_in_cells(write, tmp_path):
    rows = [{"text": text, "labels": write(labels)} for text, labels in SEVERAL]
    assert read(lines(tmp_path / "a.jsonl", rows)) == SEVERAL
    for dump in (json.dumps, repr):
        cells = [("text", "labels"), *((row["text"], dump(row["labels"])) for row in rows)]
        assert read(table(tmp_path / "a.csv", cells)) == SEVERAL


@pytest.mark.parametrize("form", ["[{}, {}, {}]", "[{} {} {}]", "[{}. {}. {}.]", "{},{},{}", "{} {} {}"])
def test_vectors_in_cells_are_read_by_position(form, tmp_path):
    rows = [("text", "labels"), *((text, form.format(*marks(labels))) for text, labels in SEVERAL)]
    assert read(table(tmp_path / "a.csv", rows)) == BY_POSITION


@pytest.mark.parametrize(
    ("on", "off"), [("TRUE", "FALSE"), ("x", ""), ("Yes", "no"), (1.0, 0.0), (True, None)]
)
def test_a_column_for_each_label_may_have_any_usual_marks(on, off, tmp_path):
    rows = [[text, *marks(labels, on, off)] for text, labels in SEVERAL]
    header = ["text", *NAMES]
    assert (
        read(table(tmp_path / "a.csv", [header, *rows, ["unscored", -1, -1, -1]]), label_column=NAMES)
        == SEVERAL
    )
    objects = [dict(zip(header, row, strict=True)) for row in rows]
    assert read(lines(tmp_path / "a.jsonl", objects), label_column=NAMES) == SEVERAL
    with pytest.raises(SortalError, match="line 38: the other rows have 3 marks"):
        read(table(tmp_path / "a.csv", [header, *rows, ["odd", "maybe", 0, 0]]), label_column=NAMES)


@pytest.mark.parametrize("separator", ["#", " / ", "::", "+", " "])
def test_any_mark_that_joins_labels_is_their_separator(separator, tmp_path):
    rows = [("text", "labels"), *((text, separator.join(labels)) for text, labels in SEVERAL)]
    assert read(table(tmp_path / "a.csv", rows)) == SEVERAL


@pytest.mark.parametrize("header", [[], [["text", "label"]], [["text", "Labels", "Labels.1"]]])
@pytest.mark.parametrize("padded", [False, True])
def test_labels_may_run_on_past_their_column(header, padded, tmp_path):
    rows = [[text, *labels, *[""] * padded * (2 - len(labels))] for text, labels in SEVERAL]
    assert read(table(tmp_path / "a.csv", header + rows)) == SEVERAL


def test_names_that_look_like_marks_or_joins_are_kept(tmp_path):
    for labels in (
        [["C#"], ["F#"], ["C"], ["F"], ["C++"]],
        [["0"], ["1"], ["0", "1"], ["1"]],
        [["0", "2"], ["1", "2"], ["0", "1"]],
        [["Sci/Tech"], ["very good"], ["good"]],
    ):
        rows = [
            {"text": f"text {n}", "labels": own if len(own) > 1 else own[0]} for n, own in enumerate(labels)
        ]
        kept = [own for _, own in read(lines(tmp_path / "a.jsonl", rows))]
        assert kept == labels


def test_class_names_are_read_for_lists_too(tmp_path):
    feature = {"feature": {"names": NAMES, "_type": "ClassLabel"}, "_type": "List"}
    rows = [{"text": text, "labels": list(map(NAMES.index, labels))} for text, labels in SEVERAL]
    metadata = {"huggingface": json.dumps({"info": {"features": {"labels": feature}}})}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows, metadata=metadata), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == SEVERAL


def test_python_takes_vectors_and_objects(tmp_path):
    options = {"models": tmp_path, "recipe": "linear", "multi_label": True}
    assert train([(text, marks(labels)) for text, labels in SEVERAL], **options).labels == ["0", "1", "2"]
    objects = [(text, dict(zip(NAMES, marks(labels), strict=True))) for text, labels in SEVERAL]
    assert train(objects, **options).labels == NAMES


@pytest.mark.parametrize(
    ("write", "said"),
    [
        (lambda labels: f"Tags({labels})", "scraps of syntax"),
        (lambda labels: f"{labels}"[:-1], "scraps of syntax"),
        (lambda labels: "".join(f"<tag>{each}</tag>" for each in labels), "scraps of syntax"),
        (lambda labels: ";".join(NAMES), "nearly every row has the same labels, 'billing'"),
    ],
)
def test_labels_that_are_no_names_stop_training(write, said, tmp_path):
    file = table(
        tmp_path / "a.csv", [("text", "labels"), *((text, write(labels)) for text, labels in SEVERAL)]
    )
    with pytest.raises(SortalError, match=said):
        train(file, models=tmp_path / "m", recipe="linear", multi_label=True)


def test_odd_names_are_names(tmp_path):
    names = [
        ":)",
        ":(",
        "1) billing",
        "[0, 10)",
        "<=50K",
        "[internal]",
        "what's up",
        "<b>a</b>",
        "\x1b[31m",
        "a]",
        'the "other"',
    ]
    assert set(
        train([(f"w{n}", name) for n, name in enumerate(names)], models=tmp_path, recipe="linear").labels
    ) == set(names)


SEVERAL_LABELS = {"multi_label": True}
ADVICE = [
    ("label-studio-choices.csv", {}, "--multi-label", SEVERAL_LABELS),
    ("doccano-hash.csv", {}, "--multi-label", SEVERAL_LABELS),
    ("vertex-ragged.csv", {}, "--multi-label", SEVERAL_LABELS),
    ("jira-repeated-labels.csv", {}, "--multi-label", SEVERAL_LABELS),
    (
        "one-hot-columns.csv",
        SEVERAL_LABELS | {"label_column": NAMES},
        "--text-column",
        {"text_column": "comment_text"},
    ),
    (
        "one-hot-columns.csv",
        SEVERAL_LABELS | {"text_column": "comment_text"},
        "repeated",
        {"label_column": NAMES},
    ),
    ("a,a,label\n{text},{text},{label}", {"text_column": "a"}, "--text-column 1 or 2", {"text_column": "2"}),
    ("body,message,label\n{text},x,{label}", {}, "choose with --text-column", {"text_column": "body"}),
    ("text,class,category\n{text},x,{label}", {}, "choose with --label-column", {"label_column": "category"}),
    ("train,{text},{label}", {}, "give --label-column a number", {"label_column": "3"}),
    ("{text},{text},{label}", {}, "give --text-column a number", {"text_column": "2"}),
    ('{{"text": "{text}", "label": {{"team": "{label}"}}}}', {}, "add a dot", {"label_column": "label.team"}),
]


@pytest.mark.parametrize(("source", "tried", "advice", "mended"), ADVICE, ids=range(len(ADVICE)))
def test_following_an_errors_advice_gives_the_right_labels(source, tried, advice, mended, tmp_path):
    file = INPUTS / source
    if "{" in source:
        *header, row = source.split("\n")
        rows = [row.format(text=text, label=label) for text, [label] in SINGLE]
        (file := tmp_path / "a.txt").write_text("\n".join(header + rows))
    options = {"models": tmp_path / "m", "recipe": "linear"} | tried
    with pytest.raises(SortalError, match=advice):
        train(file, **options)
    assert train(file, **options | mended).labels == NAMES


@pytest.mark.parametrize("name", ["doccano-hash.csv", "label-studio-choices.csv", "vertex-ragged.csv"])
def test_each_list_can_be_taken_as_one_label_as_the_error_advises(name, tmp_path):
    with pytest.raises(SortalError, match="--label-separator none"):
        train(INPUTS / name, models=tmp_path, recipe="linear")
    assert len(train(INPUTS / name, models=tmp_path, recipe="linear", label_separator="none").labels) == 7


def test_json_files_are_read_by_the_workers_fields(tmp_path):
    rows = [{"key": {"n": 7}, "id": "other", "text": "other", "t": {"subject": "Hi", "body": "there"}}]
    settings = Settings(text_field=["t.subject", "t.body"], id_field="key.n")
    assert [
        (row.id, row.text) for row in read_rows(lines(tmp_path / "a.jsonl", rows), ReadOptions(settings))
    ] == [("7", "Hi\n\nthere")]
    usual = lines(tmp_path / "b.jsonl", [{"id": "a", "text": "plain"}])
    assert [(row.id, row.text) for row in read_rows(usual, ReadOptions(settings))] == [("a", "plain")]
