import csv
import gzip
import io
import json
from unittest.mock import patch

import openpyxl
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sortal import SortalError
from sortal_services.files.columns import ReadOptions
from sortal_services.files.json_files import split_json_items
from sortal_services.files.reading import read_rows
from sortal_services.settings import Settings

ROWS = [
    ("007", 'I paid £5; the café said "no", twice', "NA"),
    ("8", "It’s late.\nVery late – naïve of me", "01"),
    ("9", "plain", "other"),
]

SPAM = [
    ("1", "Win a prize, call now", "spam"),
    ("2", "See you at noon", "ham"),
    ("3", "Free entry for you", "spam"),
]


def table(rows=ROWS, header=("id", "text", "label"), **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows([header, *rows])
    return buffer.getvalue()


def as_json(rows):
    return "".join(json.dumps(dict(zip(("id", "text", "label"), row, strict=True))) + "\n" for row in rows)


def as_array(rows, **options):
    return json.dumps([json.loads(line) for line in as_json(rows).splitlines()], **options)


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        if sheet["A2"].value == 7:
            sheet["A2"].number_format = "000"
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def parquet(rows):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), buffer := io.BytesIO())
    return buffer.getvalue()


def read(folder, name, content, labelled=True, **settings):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    rows = read_rows(folder / name, ReadOptions(Settings(**settings), labelled))
    return [row.problem or (row.id, row.text, row.label) for row in rows]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *[
            ("a.csv", table().encode(name))
            for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252", "mac_roman")
        ],
        *[("a.csv", table(delimiter=separator)) for separator in ";\t|"],
        ("a.txt", table(delimiter="\t").encode("utf-16")),
        ("a.csv", table(quoting=csv.QUOTE_ALL, lineterminator="\r")),
        ("A.CSV.GZ", gzip.compress(table().encode())),
        ("a.csv", table(header=(" ID", "Body ", "CATEGORY"))),
        ("a.csv", "sep=;\nExport, January;;\n;;\n" + table(delimiter=";") + ";;\n\n"),
        ("a.csv", table([(*row, "", "stray") for row in ROWS], ("id", "text", "label", "", ""))),
        ("a.csv", table(ROWS[:1]) + "\ufeff" + table(ROWS[1:])),
        ("a.jsonl", "\ufeff" + as_json(ROWS) + "\n\n"),
        ("a.jsonl.gz", gzip.compress(as_json(ROWS).encode())),
        ("no-suffix", as_json(ROWS)),
        ("a.json", as_array(ROWS)),
        ("a.json", as_array(ROWS[:1]) + as_array(ROWS[1:])),
        ("no-suffix", as_array(ROWS, indent=2).encode("utf-16")),
        ("a.csv", table([ROWS[0], (*ROWS[1], "", "stray"), ROWS[2]])),
        (
            "a.xlsx",
            workbook(Notes=[["see the next sheet"]], Data=[["Export"], [], ["ID", "Text", "Label"], *ROWS]),
        ),
        (
            "a.xlsx",
            workbook(
                Data=[["id", "text", "label"], (7, *ROWS[0][1:], "stray"), [], (8.0, *ROWS[1][1:]), ROWS[2]]
            ),
        ),
        (
            "a.parquet",
            parquet([{"other": b"\xff", "id": id, "Text": text, "label": label} for id, text, label in ROWS]),
        ),
    ],
    ids=lambda value: value if len(value) < 15 else "",
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, name, content):
    assert read(tmp_path, name, content) == ROWS


@given(
    texts=st.lists(st.text("ab ,;|\"'\n\r", max_size=12).map("x{}x".format), min_size=1, max_size=5),
    separator=st.sampled_from(",;\t"),
)
def test_whatever_a_csv_writer_wrote_is_read_back(tmp_path_factory, texts, separator):
    rows = [(str(n), text, "a") for n, text in enumerate(texts)]
    assert read(tmp_path_factory.getbasetemp(), "any.csv", table(rows, delimiter=separator)) == rows


def test_the_first_accent_may_come_late(tmp_path):
    rows = [("1", "plain words", "a")] * 20_000 + [("2", "a naïve café", "b")]
    assert read(tmp_path, "a.csv", table(rows).encode("cp1252"))[-1] == rows[-1]


def test_stray_quotes_in_a_tsv_swallow_no_rows(tmp_path):
    texts = ['"Unclosed', "middle", 'six feet 2"', '"Quoted" start']
    content = "text\tlabel\n" + "".join(f"{text}\tx\n" for text in texts)
    assert [text for _, text, _ in read(tmp_path, "a.tsv", content)] == texts


def test_named_columns_are_joined_and_rows_are_numbered(tmp_path):
    found = read(
        tmp_path,
        "a.csv",
        "Subject,Note,Team\nHi,there,a\n,only,b\n",
        text_column=["subject", "Note"],
        label_column="team",
    )
    assert found == [("1", "Hi\n\nthere", "a"), ("2", "only", "b")]


def test_unlabelled_lines_need_no_header(tmp_path):
    assert read(tmp_path, "a.txt", "one, two\n\ntext\n", labelled=False) == [
        ("1", "one, two", ""),
        ("2", "text", ""),
    ]
    assert read(tmp_path, "a.csv", 'text\none, two\n"a\nb"\n', labelled=False) == [
        ("1", "one, two", ""),
        ("2", "a\nb", ""),
    ]


def test_a_bad_row_is_reported_and_its_neighbours_are_read(tmp_path):
    lines = """{"text": "a", "label": 1}
        {broken
        {"label": "x"}
        {"text": ["a"], "label": "x"}
        {"text": "b", "label": 1.50}"""
    first, broken, textless, listed, last = read(tmp_path, "a.jsonl", lines)
    assert (first, textless, last) == (("1", "a", "1"), ("3", "", "x"), ("5", "b", "1.50"))
    assert "not JSON" in broken and "holds a list" in listed
    assert "needs quotes" in read(tmp_path, "a.csv", "text,label\nwell, then,x\n")[0]


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.csv", "Title\nfoo;bar\n1;2\n", "no text column among 'foo', 'bar'; name it with --text-column"),
        ("a.csv", "text,team\n1,2\n", "among 'text', 'team'; name it with --label-column"),
        ("a.jsonl", '{"foo": 1}\n', "among 'foo'; name it with --text-column"),
        ("a.csv", "body,message,label\n", "could be any of 'body', 'message'"),
        ("a.csv", 'text,label\nok,a\n"never closed,a\nlost,b\n', "line 3"),
        ("a.csv.gz", gzip.compress(table().encode())[:-12], "cannot read"),
        ("a.csv", b"PK\x03\x04" + bytes(range(32)) * 9, "not a sound xlsx"),
        ("a.csv", bytes(range(32)) * 9, "is not text"),
        ("a.xlsx", workbook(A=[["text", "label"]], B=[["text", "label"]]), "'A', 'B'; choose with --sheet"),
        ("a.parquet", parquet([{"text": "a", "label": "b"}])[:-9], "not a sound Parquet"),
        ("a.json", as_array(ROWS)[:-9], "item 3 is not JSON"),
        ("a.json", as_array(ROWS) + "junk", "after item 3"),
        ("a.csv", "a,x,one two three\na,x,four five six\n", "label could be any of the columns 1, 2"),
        (
            "a.csv",
            "What do you think of it?,Team\none two three,a\nfour five six,a\n",
            "name it with --text-column",
        ),
    ],
    ids=lambda value: "",
)
def test_what_cannot_be_read_names_the_cause(tmp_path, name, content, said):
    with pytest.raises(SortalError, match=f"{name}.*{said}|{said}.*{name}"):
        read(tmp_path, name, content)


@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("a.csv", table(SPAM[1:], SPAM[0]), {}),
        ("a.txt", "".join(f"{label}\t{text}\n" for _, text, label in SPAM), {}),
        (
            "a.csv",
            "".join(f"x;{text};{label}\n" for _, text, label in SPAM),
            {"text_column": "2", "label_column": "3"},
        ),
        ("a.xlsx", workbook(A=[["text", "label"]], B=SPAM), {"sheet": "b"}),
        ("a.train", "".join(f"__label__{label} {text}\n" for _, text, label in SPAM), {}),
        ("a.csv", table([(*SPAM[0], "check this"), *SPAM[1:]]), {}),
        (
            "a.jsonl",
            "\n".join(json.dumps({"t": {"body": text}, "label": label}) for _, text, label in SPAM),
            {"text_column": "t.body"},
        ),
        (
            "a.parquet",
            parquet([{"id": float(id), "t": [text], "label": label} for id, text, label in SPAM]),
            {"text_column": "t.0"},
        ),
    ],
    ids=["headerless", "label-first", "numbered", "sheet", "fasttext", "stray", "nested", "parquet"],
)
@pytest.mark.parametrize("labelled", [True, False])
def test_other_layouts_give_the_same_rows(tmp_path, name, content, settings, labelled):
    if labelled or name != "a.txt":  # with no label asked for, its lines are plain texts
        assert read(tmp_path, name, content, labelled, **settings) == [
            (id, text, label * labelled) for id, text, label in SPAM
        ]


@pytest.mark.slow
@given(st.lists(st.dictionaries(st.text(), st.text() | st.lists(st.integers()))), st.integers(1, 9))
def test_an_array_is_read_whole_however_it_is_cut(items, size):
    text = json.dumps(items, indent=1)
    with patch("sortal_services.files.json_files._READ_AT_ONCE", size):
        assert list(map(json.loads, split_json_items(iter(text)))) == items


def test_a_folder_for_each_label(tmp_path):
    for name, content in {"spam/1.txt": "buy", "ham/deep/2": "hello", "ham/.DS_Store": "x"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    rows = read_rows(tmp_path, ReadOptions(Settings(), needs_label=True))
    assert [(row.id, row.text, row.label) for row in rows] == [
        ("ham/deep/2", "hello", "ham"),
        ("spam/1.txt", "buy", "spam"),
    ]
