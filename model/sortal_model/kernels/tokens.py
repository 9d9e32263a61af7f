"""Where words and sentences begin and end. Stored versions hold these words' hashes, so the rules must not change.

`codes` are folded characters, with a blank line before and after each text, which ends every search.
`classes` is [code points] what regular expressions would call each one.
"""

from typing import Any

import numpy as np

from sortal_model.kernels import Bool, Int64, UInt8, UInt32, inlined, kernel

SPACE, SYMBOL, IDEOGRAPH, DIGIT, LOWER, UPPER = range(6)  # a character's kind
IS_WORD, IS_DIGIT, IS_SPACE = 1, 2, 4  # its classes: \w, \d and \s

_LONGEST_PACKED = 7


def _packed(words: str) -> Int64:
    """Short ASCII words, each as one number."""
    return np.array([int.from_bytes(word.encode()) for word in words.split()])


_ABBREVIATIONS = _packed(
    "mr mrs ms dr prof st jr sr mt gen gov sen rep rev lt col sgt capt inc corp co ltd bros dept "
    "vs etc approx ext fig vol ave blvd jan feb aug sept oct nov dec"
)
_CLITICS = _packed("s re ve ll d m")
_ENDINGS = _packed("com org net edu gov io pdf doc docx xls xlsx txt htm html jpg png")
_WWW = int.from_bytes(b"www")
_LONGEST_MAILBOX = 32
_STOP, _COMMA, _COLON, _SLASH, _APOSTROPHE, _AT, _SEMICOLON, _HYPHEN, _NEWLINE = b".,:/'@;-\n"
_A, _N, _T, _Z = b"antz"

_MARK, _MOUTH, _INITIAL, _ENDS_URL, _TRAILS_URL, _ENDS_SENTENCE, _CLOSES = (1 << bit for bit in range(7))
_ROLES = np.zeros(ord("。") + 2, np.uint8)
for _role, _characters in {
    _MARK: ".,:/'@;",
    _MOUTH: "()dp",
    _INITIAL: "bcdefghjklmnopqrtuvwxyz",
    _ENDS_URL: '<>"',
    _TRAILS_URL: ".,;:!?)]'",
    _ENDS_SENTENCE: ".!?…。؟।",
    _CLOSES: "\"')]}»",
}.items():
    _ROLES[list(map(ord, _characters))] |= _role


@inlined
def _has(table: UInt8, code: Any, flag: int) -> bool:
    """The last entry stands for all that are past it."""
    return table[min(np.uint64(code), np.uint64(len(table) - 1))] & flag != 0


@inlined
def _is_among(words: Int64, word: int) -> bool:
    for each in words:  # noqa: SIM110, as numba compiles no generator expression
        if each == word:
            return True
    return False


@inlined
def _run_end(codes: UInt32, classes: UInt8, place: int, step: int, most: int) -> int:
    """The first place from there that has no word character, but at most `most` away."""
    last = place + step * most
    while place != last and _has(classes, codes[place], IS_WORD):
        place += step
    return place


@inlined
def _pack(codes: UInt32, start: int, end: int) -> int:
    """As `_packed` does; or 0 for a word that it could not hold."""
    word = 0
    for place in range(start, end):
        if codes[place] > 127 or end - start > _LONGEST_PACKED:
            return 0
        word = word << 8 | codes[place]
    return word


@inlined
def _url_end(codes: UInt32, classes: UInt8, place: int) -> int:
    """Without the punctuation after it. 0 if there is nothing else."""
    end = 0
    while not (_has(classes, codes[place], IS_SPACE) or _has(_ROLES, codes[place], _ENDS_URL)):
        place += 1
        if not _has(_ROLES, codes[place - 1], _TRAILS_URL):
            end = place
    return end


@inlined
def _exception_at(codes: UInt32, classes: UInt8, at: int) -> tuple[int, int, int]:
    """For a mark: the first and last place that get no cut before them, and where to look for the next."""
    before, mark, after, following = codes[at - 1], codes[at], codes[at + 1], at + 1
    none, inside, closing = (at, at - 1, following), (at, following, following), (at, at, following)
    if _has(classes, before, IS_DIGIT) and _has(classes, after, IS_DIGIT):  # 1,000.50   10:30
        return none if mark in (_APOSTROPHE, _SEMICOLON) else inside
    if mark in (_COMMA, _SLASH):
        return none
    if mark in (_COLON, _SEMICOLON):
        mouth = following + (after == _HYPHEN)
        if _has(classes, before, IS_SPACE) and _has(_ROLES, codes[mouth], _MOUTH):  # :-)
            return none if _has(classes, codes[mouth + 1], IS_WORD) else (following, mouth, mouth + 1)
        is_url = mark == _COLON and _A <= before <= _Z and after == _SLASH and codes[at + 2] == _SLASH
        end = _url_end(codes, classes, at + 3) if is_url else 0
        return (at, end - 1, end) if end else none

    start = _run_end(codes, classes, at - 1, -1, _LONGEST_PACKED + 1) + 1
    end = _run_end(codes, classes, following, 1, _LONGEST_MAILBOX)
    is_between_words = start < at and end > following
    if mark == _AT:
        return inside if is_between_words else none
    left, right = _pack(codes, start, at), _pack(codes, following, end)
    if mark == _APOSTROPHE:
        if before == _N and right == _T:  # do n't
            return at, following, end
        if _is_among(_CLITICS, right):  # it 's
            return following, end - 1, end
        has_digit = _has(classes, before, IS_DIGIT) or _has(classes, after, IS_DIGIT)
        return inside if is_between_words and not has_digit else none  # o'clock

    is_letter = _A <= left <= _Z
    if is_between_words and (
        (is_letter and _A <= right <= _Z) or left == _WWW or _is_among(_ENDINGS, right) or codes[end] == _AT
    ):  # u.s   example.com
        return inside
    is_initial = is_letter and _has(classes, codes[at - 2], IS_SPACE) and _has(_ROLES, before, _INITIAL)
    return (
        closing
        if is_initial or (is_letter and codes[at - 2] == _STOP) or _is_among(_ABBREVIATIONS, left)
        else none
    )


@kernel
def fold(codes: UInt32, kind_of: UInt8, folded_of: UInt32) -> tuple[UInt8, UInt32]:
    """Each character's kind and folded form. One that is past the tables is a symbol, and stays as it is."""
    kinds, folded = np.empty(len(codes), np.uint8), np.empty_like(codes)
    for place in range(len(codes)):
        code = codes[place]
        if code < len(kind_of):
            kinds[place], folded[place] = kind_of[code], folded_of[code]
        else:
            kinds[place], folded[place] = SYMBOL, code
    return kinds, folded


@kernel
def word_spans(codes: UInt32, kinds: UInt8, classes: UInt8, more_breaks: Bool) -> tuple[Int64, Int64]:
    """Text is cut wherever the kind of character changes, but for some exceptions at punctuation.

    `more_breaks` is empty, or marks each character after which a word must end.
    """
    cut = np.ones(len(codes), np.bool_)  # before each character
    before, after, earlier, later, between = kinds[:-1], kinds[1:], codes[:-1], codes[1:], cut[1:]
    for place in range(len(between)):
        goes_on = (before[place] >= DIGIT) & (after[place] >= DIGIT)
        between[place] = not (goes_on | ((after[place] == SYMBOL) & (earlier[place] == later[place])))
    for place in range(len(more_breaks)):
        between[place] |= more_breaks[place]
    searched = 0
    for at in range(len(codes)):
        if kinds[at] == SYMBOL and _has(_ROLES, codes[at], _MARK) and at >= searched:
            first, last, searched = _exception_at(codes, classes, at)
            for place in range(first, last + 1):
                cut[place] = False
            if codes[at] == _APOSTROPHE and first == at and searched > at + 1:
                cut[at - 1] = True  # before the n of n't
    # Every place is written and only some are kept, as a branch that cannot be foreseen would cost more.
    cuts, count = np.empty(len(codes), np.uint32), np.uint64(0)
    for place in range(len(cut)):
        cuts[count] = place
        count += np.uint64(cut[place])
    starts, ends, words = np.empty(count, np.int64), np.empty(count, np.int64), np.uint64(0)
    for run in range(np.int64(count) - 1):
        starts[words], ends[words] = cuts[run], cuts[run + 1]
        words += np.uint64(kinds[cuts[run]] != SPACE)
    return starts[:words], ends[:words]


@kernel
def sentence_openings(codes: UInt32, kinds: UInt8, starts: Int64, ends: Int64) -> Bool:
    opens = np.ones(len(starts), np.bool_)
    reach, trails_off = (
        0,
        False,
    )  # of the last stop, which carries over two closing marks: (He said "no.") Then
    for word in range(len(starts)):
        start, gap = starts[word], starts[word] - (ends[word - 1] if word else 0)
        code, kind, was_finished = codes[start], kinds[start], reach > 0
        if _has(_ROLES, code, _ENDS_SENTENCE):
            reach = 3
        elif was_finished:
            reach = reach - 1 if not gap and _has(_ROLES, code, _CLOSES) else 0
        # One line break may be mere wrapping; two end a paragraph, or a text.
        line_breaks = 0
        for place in range(start - gap, start) if gap > 1 else range(0):
            line_breaks += codes[place] == _NEWLINE
        opens[word] = line_breaks > 1 or (
            was_finished
            and not (reach or (trails_off and kind == LOWER))
            and (gap > 0 or kind in (UPPER, IDEOGRAPH))
        )
        trails_off = code == _STOP and ends[word] - start > 1
    return opens


@kernel
def letter_counts(kinds: UInt8, starts: Int64, ends: Int64) -> Int64:
    counts = np.empty_like(starts)
    for word in range(len(starts)):
        kind = kinds[starts[word]]
        counts[word] = (ends[word] - starts[word]) * ((kind != SYMBOL) & (kind != DIGIT))
    return counts
