"""A tiny set that any recipe can learn, and stand-ins for the pretrained models."""

import json
import random

import numpy as np

from support.commands import RELEASED
from support.encoders import write_encoder

CUES = {
    **dict.fromkeys(["card", "refund", "invoice"], "money"),
    **dict.fromkeys(["password", "login", "account"], "access"),
    **dict.fromkeys(["parcel", "delivery", "address"], "post"),
}
_OTHERS = [
    "my",
    "the",
    "please",
    "help",
    "with",
    "today",
    "again",
    "new",
    "is",
    "was",
    "not",
    "have",
    "need",
    "about",
    "your",
    "this",
]
AWKWARD = [
    "card",
    "qzx",
    "?!",
    "\0",
    "\u200b \ud800",
    "包裹在哪里",
    "card card card",
    "a. " * 50,
    "Card. Card.",
]


def cued(count, seed=0, labels=("money", "access", "post")):
    chance, pairs = random.Random(seed), []
    for number in range(count):
        label = labels[number % len(labels)]
        words = [*chance.sample([cue for cue in CUES if CUES[cue] == label], 2), *chance.sample(_OTHERS, 4)]
        chance.shuffle(words)
        pairs.append((f"{' '.join(words[:3])}. {' '.join(words[3:])}", label))
    return pairs


def write_sources(folder):
    write_encoder(folder / "encoder")
    words = [*CUES, *_OTHERS, "."]
    vectors = np.random.default_rng(0).normal(size=(len(words), 24)).round(2)
    lines = (" ".join([word, *map(str, vector)]) for word, vector in zip(words, vectors, strict=True))
    (folder / "vectors.txt").write_text("\n".join(lines))
    return folder


def sources_for(recipe, folder):
    if recipe.plan and recipe.plan.transformer:
        return {"encoder": folder / "encoder"}
    return {"vectors": folder / "vectors.txt"} if recipe.plan and recipe.plan.uses_vectors else {}


def stored_catalogue():
    """A released version of each recipe: its store, and its answers to some texts."""
    return [
        {"store": answers.with_name("store"), **each}
        for answers in sorted(RELEASED.glob("catalogue-*/answers.json"))
        for each in json.loads(answers.read_text())
    ]
