"""On the longest text that is allowed, with evidence, no recipe's memory grows by a gigabyte."""

import ctypes
import random
import re
import sys
from operator import itemgetter
from pathlib import Path

import pytest

from sortal import Classifier, train
from support.recipes import cued, stored_catalogue

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

# Each letter is a word, and nearly each in a sentence another.
CHINESE = "card " + "".join(map(chr, random.Random(0).choices(range(0x4E00, 0x9FA0), k=499_995)))


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def growth(classifier):
    classifier.classify(["card"])
    ctypes.CDLL(None).malloc_trim(0)  # or what an earlier test freed would hide the growth
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
    before = megabytes("VmRSS")
    assert classifier.classify([CHINESE])[0].label
    return megabytes("VmHWM") - before


@pytest.mark.parametrize("stored", stored_catalogue(), ids=itemgetter("recipe"))
def test_the_catalogue(stored):
    assert growth(Classifier.load(stored["store"], stored["version"], explain=True)) < 1000


@pytest.mark.usefixtures("few_epochs")
def test_the_papers_network_whose_lstm_reads_a_whole_document(small_sources, tmp_path):
    train(cued(9), models=tmp_path, recipe="paper", vectors=small_sources / "vectors.txt")
    assert growth(Classifier.load(tmp_path, explain=True)) < 1000
