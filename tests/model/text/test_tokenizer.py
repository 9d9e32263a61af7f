import random
import re
from itertools import groupby, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sortal_model.kernels.tokens import DIGIT, SPACE, SYMBOL
from sortal_model.text.characters import Characters
from sortal_model.text.tokenizer import LONGEST_SENTENCE, tokenize

TRICKY = st.lists(
    st.sampled_from([*"ab nts1.,:;/'’@\n\"!)-İß你\ud83d\u200b\x00", "www", "mr", "://", "com"])
).map("".join)


def spaced(text):
    words = tokenize([text])
    forms = words.forms()
    return " | ".join(" ".join(forms[first:last]) for first, last in pairwise(words.sentence_bounds))


# Stored versions rely on these exact splits.
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I can’t, it's O'Brien's.", "I ca n’t , it 's O'Brien 's ."),
        ("Pay $1,000.50 by 10:30 on 1/2/27!", "Pay $ 1,000.50 by 10:30 on 1/2/27 !"),
        ("Mr. J. Doe left the U.S. today. Why?", "Mr. J. Doe left the U.S. today . | Why ?"),
        (
            "See https://example.com/a?b=1. Or a.b@example.com",
            "See https://example.com/a?b=1 . | Or a.b@example.com",
        ),
        ('He said "no." Then... nothing :)', 'He said " no . " | Then ... nothing :)'),
        ("a well-known film.It is good", "a well - known film . | It is good"),
        ("one wrapped\nline\r\n\r\nnext", "one wrapped line | next"),
        ("it 's split . so is this", "it 's split . | so is this"),
        ("你好。世界", "你 好 。 | 世 界"),
        ("नमस्ते cafe\u0301", "नमस्ते cafe\u0301"),
    ],
)
def test_words_and_sentences(text, expected):
    assert spaced(text) == expected


def test_word_keys_never_change_and_ignore_case_and_kind_of_quote():
    words = tokenize(["Refund it’s", "x REFUND it's"])
    keys = words.type_keys[words.types].tolist()
    assert keys[:3] == keys[4:]
    assert keys[0] == 0x59CA6AE888C3724B


@given(st.lists(st.text() | TRICKY, max_size=5))
def test_words_cover_each_text_and_ignore_its_neighbours(texts):
    words = tokenize(texts)
    forms = words.forms()
    for text, (first, last) in zip(texts, pairwise(words.text_bounds), strict=True):
        assert "".join(forms[first:last]) == "".join(text.split())
        alone = tokenize([text])
        assert alone.forms() == forms[first:last]
        assert alone.opens_sentence.tolist() == words.opens_sentence[first:last].tolist()


def test_text_without_punctuation_is_cut_into_even_sentences():
    lengths = np.diff(tokenize(["word " * 1000]).sentence_bounds)
    assert LONGEST_SENTENCE - 2 <= lengths.min() <= lengths.max() <= LONGEST_SENTENCE


@pytest.mark.timeout(20)
@pytest.mark.parametrize("unit", ["a", ".", "a.", "a://", "a://.", "'", "a@", "1,", "x://.,"])
def test_long_runs_take_no_quadratic_time(unit):
    text = unit * (500_000 // len(unit))
    assert "".join(tokenize([text]).forms()) == text


# The rules as the releases up to format 4 had them.
ABBREVIATIONS = (
    "mr mrs ms dr prof st jr sr mt gen gov sen rep rev lt col sgt capt inc corp co ltd bros dept "
    "vs etc approx ext fig vol ave blvd jan feb aug sept oct nov dec"
)
# A look-behind has one width, so there is one for each length of abbreviation.
AFTER_ABBREVIATION = "|".join(
    rf"(?<=\b(?:{'|'.join(group)})\.)" for _, group in groupby(sorted(ABBREVIATIONS.split(), key=len), len)
)
CLITIC = r"(?:s|re|ve|ll|d|m)\b"
EXCEPTIONS = re.compile(
    rf"""[.,:/'@;] (?! (?<=,)\D | (?<=\w{{7}}\.)\s )                    # the usual marks, which no rule needs
    (?:
        (?P<negation> (?<=n')t\b )                                      # do n't
      | (?P<opening>  (?<='){CLITIC} | (?<=\s[:;])-?[()dp](?!\w) )     # it 's   :-)
      | (?P<inside>   (?<=\d[.,:/])(?=\d)                               # 1,000.50   10:30
                    | (?<=[^\W\d]')(?=[^\W\d])                          # o'clock
                    | (?<=\w@)(?=\w)
                    | (?<=\b[a-z]\.)(?=[a-z]\b) | (?<=\bwww\.)(?=\w)    # u.s
                    | (?<=\w\.)(?=(?:com|org|net|edu|gov|io|pdf|docx?|xlsx?|txt|html?|jpg|png)\b|\w{{1,32}}@) )
      | (?P<closing>  (?<=[a-z]:)//[^\s<>"]*[^\s<>".,;:!?)\]']          # the rest of a URL
                    | (?<=\.[a-z]\.) | (?<=\s[b-hj-rt-z]\.) | {AFTER_ABBREVIATION} )
    )""",
    re.VERBOSE,
)


def test_words_are_split_just_as_stored_versions_learnt_them():
    bits = [
        *"abdimnpst1.,:;/'’@\n\"!)(<]-_éİ你²٣\U00020000\u0301ｍ",
        *"....''  ",
        "www",
        "mr",
        "://",
        "com",
        "docx",
    ]
    bits += ["ll", "n't", "approx", "abcdefg", "x" * 30, "e.g"]
    chance = random.Random(0)
    texts = ["".join(chance.choices(bits, k=chance.randrange(25))) for _ in range(20_000)]
    characters = Characters(texts)
    kinds, codes = characters.kinds, characters.codes
    cut = np.ones(len(kinds) + 1, bool)
    cut[1:-1] = ~(
        (np.minimum(kinds[1:], kinds[:-1]) >= DIGIT) | ((kinds[1:] == SYMBOL) & (codes[1:] == codes[:-1]))
    )
    for match in EXCEPTIONS.finditer(characters.folded):
        start, end = match.span()
        cut[start + (match.lastgroup == "opening") : end + (match.lastgroup == "inside")] = False
        cut[start - 1] |= match.lastgroup == "negation"
    starts, ends = tokenize(texts).spans
    assert np.array_equal(starts, np.flatnonzero(cut[:-1] & (kinds != SPACE)))
    assert np.array_equal(ends, np.flatnonzero(cut[1:] & (kinds != SPACE)) + 1)


def test_only_a_very_long_text_is_cut_into_passages():
    words = tokenize(["It is so. " * 6000, "", "It is so. " * 7500, "No.", ""])
    assert np.diff(words.passage_bounds).tolist() == [24_000, 0, *[6000] * 5, 2, 0]
