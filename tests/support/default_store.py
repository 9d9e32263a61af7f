"""Training the default recipe takes minutes, so all test processes share one store until the training code changes."""

import ast
import hashlib
import shutil
from pathlib import Path

import pytest
from filelock import FileLock

import sortal
from support.commands import ROOT, TRAINING, pairs

# The code that determines a version's files. A store that other code wrote must open in any later release.
TRAINING_SOURCES = [
    "model/sortal_model/**/*.py",
    *(f"training/sortal_training/{name}/*.py" for name in ("calibration", "fit", "pretrained", "teaching")),
    *(f"training/sortal_training/examples/{name}.py" for name in ("example", "membership", "split")),
]
TRAINING_INPUTS = ["constraints.txt", "model/sortal_model/parsing/weights/*"]


def dump_syntax_tree(source):
    """Return a string that does not depend on the comments, docstrings or formatting of `source`."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        can_have_docstring = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
        if can_have_docstring and ast.get_docstring(node) is not None:
            del node.body[0]
    return ast.dump(tree)


def find_files(patterns):
    return [path for pattern in patterns for path in sorted(ROOT.glob(pattern))]


def compute_cache_key():
    digest = hashlib.sha256(repr(pairs(TRAINING)).encode())
    for path in [Path(__file__), *find_files(TRAINING_SOURCES)]:
        digest.update(dump_syntax_tree(path.read_text()).encode())
    for path in find_files(TRAINING_INPUTS):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def train_briefly(store_directory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sortal_training.teaching.variations._MOST_TEXTS", 2000)
        for budget in ("_WORDS_IN_BFLOAT16", "_WORDS_WITHOUT"):  # the demo's test trains at full length
            patch.setattr(f"sortal_training.teaching.fine_tuning.{budget}", 3000)
        sortal.train(pairs(TRAINING), models=store_directory)


def copy_default_store(cache_directory, output_directory):
    """Copy the cached store to `output_directory`. Train it first if `cache_directory` has none for this code."""
    stores_directory = cache_directory / "store"
    store_directory = stores_directory / compute_cache_key()
    with FileLock(cache_directory / "lock"):
        if not store_directory.exists():
            shutil.rmtree(stores_directory, ignore_errors=True)
            train_briefly(stores_directory / "draft")
            (stores_directory / "draft").rename(store_directory)
        return shutil.copytree(store_directory, output_directory, dirs_exist_ok=True)
