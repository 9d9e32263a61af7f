"""Starting from the labels' names alone, or from next to no examples."""

import numpy as np
import pytest

from sortal import Classifier, SortalError, train
from sortal_services.settings import Settings
from sortal_training.examples.files import read_label_names
from support.commands import TRAINING, UNSEEN, accuracy, pairs, run, write_texts
from support.stream import document

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("short_lessons")]

NAMES = sorted({row.label for row in TRAINING})


def test_names_and_the_topics_text_are_enough_and_promise_nothing(loop):
    loop.stream.produce(document(row.id, row.text) for row in TRAINING)
    place = {"brokers": loop.stream.brokers, "prefix": loop.stream.prefix}
    manifest = train(labels=NAMES, models=loop.models, **place).manifest
    assert manifest.teaching.method == "names" and not manifest.review.promised
    assert accuracy(Classifier.load(loop.models), UNSEEN) > 0.7
    assert "too little data to promise" in loop.command("models", "show", "v1")
    assert loop.command("examples", "export", "--unlabelled") == ""

    results = Classifier.load(loop.models).classify(row.text for row in TRAINING)
    decided = [row for row, own in zip(TRAINING, results, strict=True) if own.label != row.label] + TRAINING[
        :120
    ]
    loop.send(*({"text": row.text, "label": row.label} for row in decided))
    assert loop.decisions() == ["passed"] and accuracy(Classifier.load(loop.models), UNSEEN) > 0.85
    results = Classifier.load(loop.models).classify(row.text for row in UNSEEN)
    automatic = [
        own.label == row.label for own, row in zip(results, UNSEEN, strict=True) if not own.needs_review
    ]
    assert len(automatic) > 0.2 * len(UNSEEN) and np.mean(automatic) > 0.94


def test_five_examples_a_label_are_outgrown_by_the_first_corrections(loop):
    first = [row for name in NAMES for row in [row for row in TRAINING if row.label == name][:5]]
    loop.train(pairs(first), recipe="balanced")
    before = accuracy(Classifier.load(loop.models), UNSEEN)
    week = [row for row in TRAINING if row not in first][:300]
    loop.stream.produce(document(row.id, row.text) for row in week)
    results = Classifier.load(loop.models).classify(row.text for row in week)
    loop.send(
        *(
            {"text": row.text, "label": row.label}
            for row, own in zip(week, results, strict=True)
            if own.needs_review
        )
    )
    assert loop.decisions() == ["passed"] and accuracy(Classifier.load(loop.models), UNSEEN) > before + 0.03


def test_in_a_lopsided_stream_the_common_label_is_not_shared_out(tmp_path):
    rows = [row for n, row in enumerate(TRAINING) if row.label == "billing" or n % 10 == 0]
    file = write_texts(tmp_path / "texts.jsonl", [row.text for row in rows])
    train(labels=NAMES, models=tmp_path, unlabelled=file)
    results = Classifier.load(tmp_path).classify(row.text for row in UNSEEN if row.label == "billing")
    assert np.mean([each.label == "billing" for each in results]) > 0.7


def test_with_no_text_at_all_a_document_gets_the_nearest_name(stream, tmp_path):
    (file := tmp_path / "labels.txt").write_text("football\ncooking_recipes\nComputerSecurity\n")
    done = run("train", "--labels", file, "--models", tmp_path / "m", *stream.create().flags)
    assert "no unlabelled text" in done.stderr and "too few texts" not in done.stderr
    texts = ["The striker scored twice", "Simmer the onions in butter", "Hackers stole the passwords"]
    results = Classifier.load(tmp_path / "m").classify(texts)
    assert [each.label for each in results] == ["football", "cooking_recipes", "ComputerSecurity"]
    assert all(each.needs_review for each in results)


@pytest.mark.parametrize(
    ("name", "content", "described"),
    [
        ("a.txt", "billing\r\n\r\nlost card \r\n".encode("utf-16"), False),
        ("a.txt", b"billing\nlost card", False),
        ("a.csv", b"Label\nbilling\nlost card\n", False),
        ("a.csv", b"billing\nlost card\n", False),
        ("a.csv", b"Our labels\n\nDescription;Name\nA charge, or an invoice;billing\n;lost card\n", True),
        ("a.tsv", b"billing\tA charge, or an invoice\nlost card\t\n", True),
        (
            "a.jsonl",
            b'{"label": "billing", "description": "A charge, or an invoice"}\n{"label": "lost card"}',
            True,
        ),
    ],
)
def test_names_are_read_as_people_save_them(name, content, described, tmp_path):
    (tmp_path / name).write_bytes(content)
    found = [(each.label, each.text) for each in read_label_names(tmp_path / name, Settings())]
    assert found == [
        ("billing", "billing" + ": A charge, or an invoice" * described),
        ("lost card", "lost card"),
    ]


def test_what_cannot_be_names_is_refused(tmp_path):
    (file := tmp_path / "a.txt").write_text("billing\n")
    with pytest.raises(SortalError, match="two or more names"):
        train(labels=file, models=tmp_path)
    file.write_text("```\nbilling\nshipping\n```\n")
    with pytest.raises(SortalError, match="'```' has no word"):
        train(labels=file, models=tmp_path)
    with pytest.raises(SortalError, match="leave out --recipe"):
        train(labels=NAMES, models=tmp_path, recipe="paper")
