"""Leaves out the word pieces of scripts that the examples do not use.

A multilingual encoder has a quarter of a million, which would take 400 MB in each process that serves.
"""

import json
import math
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np

from sortal_model.arrays import Ints
from sortal_model.runtime.batches import in_batches
from sortal_model.text.word_pieces import PieceTokenizer

_MOST_PIECES = 70_000
_MOST_TEXTS_READ = 20_000
_SHARE_OF_A_MAIN_SCRIPT = 0.1
_MIN_COMPLETE_SCRIPT_FRACTION = 0.01  # of the examples' letters


def needs_trimming(tokenizer: PieceTokenizer) -> bool:
    """Only a Unigram model can lose any piece and still spell every word."""
    return len(tokenizer) > _MOST_PIECES and json.loads(tokenizer.json)["model"].get("type") == "Unigram"


def trimmed_tokenizer(
    whole: PieceTokenizer, texts: Sequence[str], keep_complete_scripts: bool = False
) -> tuple[PieceTokenizer, Ints]:
    """The tokenizer, and the encoder's own number for each of its pieces.

    With `keep_complete_scripts`, a new text in the scripts of `texts` gets the same tokens as before trimming.
    """
    if not needs_trimming(whole):
        return whole, np.arange(len(whole))
    described = json.loads(whole.json)
    pieces, sample = described["model"]["vocab"], texts[:: -(-len(texts) // _MOST_TEXTS_READ)]
    letters: Counter[str] = Counter()
    uses = np.zeros(len(pieces))
    for batch in in_batches(sample, 100_000, len):
        letters.update("".join(batch))
        for own in whole.of_words(batch):
            uses[own] += 1
    scripts = _count_scripts(letters)
    worth = _worth_of(pieces, scripts)
    least = min(score for piece, score in pieces if len(piece) > 1)
    # What the examples use comes first, then the likeliest of the rest. The marks in front keep their numbers.
    worth = np.where(uses > 0, uses, worth)
    worth[: described["model"]["unk_id"] + 1] = np.inf
    kept = np.sort(np.argsort(-worth, kind="stable")[: min(_MOST_PIECES, np.sum(worth >= least))])
    if keep_complete_scripts:
        min_count = _MIN_COMPLETE_SCRIPT_FRACTION * scripts.total()
        complete_scripts = {""} | {script for script, count in scripts.items() if count >= min_count}
        kept = np.union1d(
            kept, np.flatnonzero([_script_of(piece[-1]) in complete_scripts for piece, _ in pieces])
        )
    described["model"]["vocab"] = [pieces[number] for number in kept]
    described["added_tokens"] = [
        each for each in described["added_tokens"] if each["id"] <= described["model"]["unk_id"]
    ]
    return PieceTokenizer(json.dumps(described, ensure_ascii=False)), kept


def _count_scripts(letters: Counter[str]) -> Counter[str]:
    scripts: Counter[str] = Counter()
    for letter, count in letters.items():
        scripts[_script_of(letter)] += count
    del scripts[""]
    return scripts


def _worth_of(pieces: Sequence[tuple[str, float]], scripts: Counter[str]) -> np.ndarray:
    """Each piece's log-probability, lowered if its script is rare in the examples."""
    main = max(1, _SHARE_OF_A_MAIN_SCRIPT * scripts.total())
    discounts = {script: math.log(min(1, count / main)) for script, count in scripts.items()} | {"": 0}
    return np.array(
        [
            # A single letter is rare as a piece, but without it a word could not be spelt at all.
            (0 if len(piece) == 1 else score) + discounts.get(_script_of(piece[-1]), -math.inf)
            for piece, score in pieces
        ]
    )


@cache
def _script_of(letter: str) -> str:
    """Such as LATIN or CJK. Empty for digits and punctuation."""
    return unicodedata.name(letter, "").partition(" ")[0] if unicodedata.category(letter)[0] in "LM" else ""
