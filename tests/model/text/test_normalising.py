import shutil
import time
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sortal import Classifier, train
from sortal_model.text.labels import text_key
from sortal_model.text.normalising import Offsets, normal_form
from support.commands import INPUTS, RELEASED, json_lines

PLAIN = "The office café charged my first invoice twice"
ALIKE = [
    unicodedata.normalize("NFD", PLAIN),
    PLAIN.replace("ffi", "\ufb03").replace("fi", "\ufb01"),
    *(
        PLAIN.replace("invoice", f"in{each}voice")
        for each in "\xad\u200b\u200c\u200d\u2060\ufeff\ufe0f\U000e0041"
    ),
    f"\u202a{PLAIN}\u202c",
]
TRICKY = st.text("ab é\n\u0301\u0323\xad\u200b\u200d\ufb01½´\u1100\u1161\u11a8\u3131\u314fｶﾞ中", max_size=150)


def classified(name, classifier):
    return classifier.classify(row["text"] for row in json_lines((INPUTS / name).read_text()))


def test_texts_that_read_the_same_get_the_same_scores_and_key(classifier):
    alike = [
        *ALIKE,
        PLAIN.replace("twice", "ｔｗｉｃｅ"),
        PLAIN.replace("The", "𝐓𝐡𝐞"),
        PLAIN.replace(" ", "\xa0"),
    ]
    plain, *others = classifier.classify([PLAIN, *alike])
    for text, result in zip(alike, others, strict=True):
        assert result.scores == pytest.approx(plain.scores, abs=1e-3) and text_key(text) == text_key(PLAIN)
    assert "blank" in classifier.classify(["\u200b \xad"])[0].error


def test_training_reads_them_the_same_too(tmp_path):
    text = (INPUTS / "nfd-train.csv").read_text()
    (tmp_path / "nfd.csv").write_text(unicodedata.normalize("NFD", text).replace("Frage", "Fra\xadge"))
    results = []
    for number, file in enumerate([INPUTS / "nfd-train.csv", tmp_path / "nfd.csv"]):
        train(file, models=tmp_path / str(number), recipe="linear")
        results.append(
            [each.scores for each in classified("nfd.jsonl", Classifier.load(tmp_path / str(number)))]
        )
    assert results[0] == results[1] and results[0][::2] == results[0][1::2]


def test_invisible_characters_change_no_label_and_a_signature_that_would_needs_review(tmp_path):
    train(INPUTS / "base-train.csv", models=tmp_path, recipe="linear")
    classifier = Classifier.load(tmp_path)
    plain, hyphen, space, plain_2, other = (
        each.scores for each in classified("invisible-characters.jsonl", classifier)
    )
    assert plain == hyphen == space and plain_2 == other
    plain, signed = classified("signature.jsonl", classifier)
    assert (plain.label, plain.needs_review, signed.needs_review) == ("shipping", False, True)
    assert not classifier.classify(["My parcel is late and the courier never came\n-- \nAnn"])[0].needs_review


def test_a_released_version_ignores_them_and_keeps_what_it_learnt(tmp_path):
    classifier = Classifier.load(shutil.copytree(RELEASED / "format-3" / "store", tmp_path / "store"))
    plain, *others = classifier.classify([PLAIN, *ALIKE])
    assert all(each.scores == pytest.approx(plain.scores, abs=1e-3) for each in others)
    for kept in ("wait… m² don´t", "می\u200cخواهم", "👩\u200d💻 ❤\ufe0f ❤\ufe0f\u200d🔥"):
        assert normal_form(kept, "NFC") == kept


def test_evidence_points_into_the_text_that_was_sent(models):
    plain, *others = Classifier.load(models, explain=True).classify([PLAIN, *ALIKE])
    for text, result in zip(ALIKE, others, strict=True):
        assert [normal_form(each.text) for each in result.evidence] == [each.text for each in plain.evidence]
        assert all(text[each.start : each.end] == each.text for each in result.evidence)
        arcs = [each for each in result.evidence if each.kind == "arc"]
        assert all(
            (min(each.head + each.dependent), max(each.head + each.dependent)) == (each.start, each.end)
            for each in arcs
        )


@given(TRICKY, st.sampled_from(["NFC", "NFKC"]), st.data())
def test_any_span_of_the_normal_form_is_found_again(text, form, data):
    if normal := normal_form(text, form):
        start = data.draw(st.integers(0, len(normal) - 1))
        end = data.draw(st.integers(start + 1, len(normal)))
        first, last = Offsets(text, form).span(start, end)
        assert 0 <= first < last <= len(text)
        assert len(normal_form(text[:first], form)) <= start and len(normal_form(text[:last], form)) >= end


@given(TRICKY, st.sampled_from(["NFC", "NFD", "NFKC", "NFKD"]))
def test_the_form_that_a_text_comes_in_does_not_matter(text, form):
    assert normal_form(unicodedata.normalize(form, text)) == normal_form(text)


@pytest.mark.parametrize(
    "unit", ["\u0301\u0323", "\u0301\uff9e", "\u0f73", "\u0301\u200b\u0323", "\ufdfa", "\u200d"]
)
def test_no_text_takes_long_to_normalise(unit, classifier):
    started = time.process_time()
    text_key(text := "a" + unit * 150_000), normal_form(text, "NFC"), classifier.classify([text])
    assert time.process_time() - started < 3
