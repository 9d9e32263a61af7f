"""The sentences here are model-written."""

import json
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sortal import Classifier, train
from sortal_model.parsing.chain import ChainParser
from sortal_model.parsing.parses import Parses
from sortal_model.parsing.polyglot import PolyglotParser
from sortal_model.recipes.presets import FAST
from sortal_model.text.languages import language_of
from sortal_training.examples.example import Example
from sortal_training.fit.languages import suited
from sortal_training.fit.options import DEFAULT_ENCODER, MULTILINGUAL_ENCODER, Choices, FitOptions
from support.commands import TEXTS, run
from support.trees import as_lists, assert_sound

GERMAN = [
    "Mein Paket ist bis heute nicht bei mir angekommen.",
    "Ich kann mich seit gestern nicht mehr anmelden.",
]
DUTCH = "Mijn pakket is vandaag nog steeds niet bij mij aangekomen."
THAI_THINGS = {
    "animal": ["สุนัข", "แมว", "ช้าง", "ม้า", "ลิง", "เสือ", "วัว"],
    "place": ["โรงเรียน", "โรงพยาบาล", "สนามบิน", "โรงแรม", "มหาวิทยาลัย", "ธนาคาร", "พิพิธภัณฑ์"],
}
THAI_FRAMES = ["วันนี้ฉันเห็น{}อีกครั้ง", "เขาถ่ายรูป{}เมื่อวานนี้", "พวกเราชอบ{}มาก", "เด็กกำลังวาดรูป{}", "คุณเคยเห็น{}หรือไม่"]


def chosen(texts, **choices):
    options = suited(FAST, Choices(FitOptions(), **choices), [Example.of(text, "a") for text in texts])[1]
    return options.parser.name, options.parser.language, options.vectors


def test_the_parser_and_the_vectors_follow_the_languages_unless_the_user_chose():
    assert chosen(TEXTS + GERMAN) == chosen(["a1 b2", "c3"]) == ("builtin", "en", DEFAULT_ENCODER)
    assert chosen(GERMAN) == chosen(TEXTS, language="DE") == ("chain", "de", MULTILINGUAL_ENCODER)
    assert chosen(TEXTS + GERMAN * 50, parser="stanza") == ("stanza", "en,de", MULTILINGUAL_ENCODER)
    assert chosen(GERMAN, parser="builtin", vectors="own.txt") == ("builtin", "en", "own.txt")
    assert chosen(GERMAN, language="en") == ("builtin", "en", DEFAULT_ENCODER)
    short = ["Paket fehlt", "Rechnung falsch", "Passwort vergessen", "Lieferung zu spät", "Konto gesperrt"]
    assert chosen(short * 10)[:2] == ("chain", "de")


@pytest.mark.slow
def test_a_file_without_spaces_gives_a_small_model_that_knows_words_it_never_saw(tmp_path):
    rows = [
        (frame.format(thing), label, n)
        for label, things in THAI_THINGS.items()
        for (n, thing), frame in product(enumerate(things), THAI_FRAMES)
    ]
    (file := tmp_path / "thai.csv").write_text(
        "text,label\n" + "".join(f"{text},{label}\n" for text, label, n in rows if n < 5)
    )
    said = run("train", file, "--models", tmp_path).stdout
    assert "languages: th; parser: chain" in said and MULTILINGUAL_ENCODER in said
    assert (
        len(json.loads((tmp_path / "versions" / "v1" / "pieces.json").read_text())["model"]["vocab"]) < 15_000
    )
    classifier, unseen = Classifier.load(tmp_path), [row for row in rows if row[2] >= 5]
    results = classifier.classify(text for text, _, _ in unseen)
    assert (
        np.mean([result.label == label for result, (_, label, _) in zip(results, unseen, strict=True)]) >= 0.8
    )
    for (text, _, _), result in zip(unseen, results, strict=True):
        assert classifier.classify([text])[0].scores == pytest.approx(result.scores, abs=1e-3)


def test_a_language_that_training_never_saw_needs_review_even_if_it_is_close(tmp_path):
    shared = [
        "Mijn",
        "pakket",
        "is",
        "niet",
        "nog",
        "bij",
        "mij",
        "steeds",
    ]  # so that its words look familiar
    pairs = [(f"{GERMAN[n % 2]} {shared[n // 2 % 8]} {n}", "ab"[n % 2]) for n in range(200)]
    assert train(pairs, models=tmp_path, recipe="linear", target_precision=0.5).manifest.languages == ["de"]
    results = Classifier.load(tmp_path).classify([*GERMAN, DUTCH])
    assert [(each.needs_review, each.review_reason) for each in results] == [(False, None)] * 2 + [
        (True, "language")
    ]
    train(pairs, models=tmp_path, recipe="linear", target_precision=0.5, language="de,nl", promote=True)
    assert not Classifier.load(tmp_path).classify([DUTCH])[0].needs_review


def test_scripts_without_spaces_are_cut_into_letters_with_their_marks():
    words = ChainParser().tokenize(["ที่นี่มีWiFi 5จุด", "我的iPhone坏了。怎么办？", "यह किताब है"])
    assert words.forms() == [
        *("ที่", "นี่", "มี", "WiFi", "5", "จุ", "ด"),
        *"我的",
        "iPhone",
        *"坏了。怎么办？",
        "यह",
        "किताब",
        "है",
    ]
    assert words.sentence_bounds.tolist() == [0, 7, 13, 17, 20]


@given(st.lists(st.text() | st.text("กี่ 我a.\n\x00\ud800"), max_size=4))
def test_any_text_has_a_chain_and_no_odd_character_hides_a_language(texts):
    assert_sound(ChainParser().parse(texts))
    assert all(language_of(f"{text[:3]} {GERMAN[0]} {GERMAN[1]}") == "de" for text in texts)


def test_each_text_is_parsed_in_its_own_language(parser):
    both = PolyglotParser({"de": ChainParser(), "en": parser})
    texts = [TEXTS[0], GERMAN[0], "???", TEXTS[1], GERMAN[1]]
    own = [(parser if text in TEXTS else ChainParser()).parse([text]) for text in texts]
    assert (
        as_lists(both.parse(texts))
        == as_lists(both.attach(both.tokenize(texts)))
        == as_lists(Parses.join(own))
    )
    assert as_lists(both.parse(texts[:1])) == as_lists(own[0])
