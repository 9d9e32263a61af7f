"""The version format: a folder of safetensors, ONNX and JSON files that one manifest describes."""

import hashlib
import re
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from sortal_model.errors import SortalError
from sortal_model.parsing.choice import ParserChoice
from sortal_model.recipes.plans import Recipe
from sortal_model.scoring.blend import NETWORK, NGRAMS, Blend, Stage, Suspicion
from sortal_model.text.cleaning import Cleaning
from sortal_model.text.normalising import UnicodeForm
from sortal_model.version.reports import Teaching, TrainingReport, Verdict

FORMAT = 6
DEFAULT_TEXT_COLUMNS: tuple[str, ...] = ("text",)
MANIFEST_FILE = "manifest.json"
PARSER_FOLDER = "parser"
EXAMPLES_FILE = "examples.safetensors"
_LINEAR_BATCHES, _CASCADES_BATCHES = 8, 4
_WORDS_FOR_A_WHOLE_TRANSFORMER = 1500  # one that is not served in 8 bits


class DamagedVersion(SortalError):
    pass


class Review(Struct, frozen=True):
    """What the threshold behind `needs_review` was fitted for, and did on the held-out examples."""

    target: float  # the share of automatic results that should be right
    promised: bool  # whether examples that it has not learnt support that
    automatic: int
    right: int  # of those


class Baseline(Struct, frozen=True):
    """What traffic looks like if it is like the training files."""

    labels: dict[str, float]  # each label's share
    confidence: float | None  # the mean on the held-out examples, if there are some
    unknown_words: float | None  # their share in those


class Lineage(Struct, frozen=True):
    """Where a version's examples are in the examples store, and what it grew from."""

    collection: str  # the training files
    digest: str  # of all its texts and labels, corrections included
    parent: str | None = None
    warm_start: bool = False
    # How many of the store's label changes its labels reflect, and how many its training files did already.
    label_changes: int = 0
    file_changes: int = 0
    splits: dict[str, str] = {}  # each label that was split from another, and that other
    unlabelled: str | None = None  # the collection of texts from files that have no labels

    @property
    def collections(self) -> list[str]:
        return [self.collection, *filter(None, [self.unlabelled])]


class Manifest(Struct, frozen=True, kw_only=True):
    format: int
    created: datetime
    recipe: Recipe
    labels: list[str]
    text_columns: tuple[str, ...] = DEFAULT_TEXT_COLUMNS  # that training joined into a text, in order
    cleaning: Cleaning = "none"
    unicode_form: UnicodeForm = "NFC"
    parser: ParserChoice
    parser_identity: str
    vectors: str | None
    languages: list[str] = []  # of the examples, commonest first; empty if unknown
    seed: int
    blend: Blend  # the last stage's
    suspicion: Suspicion | None = None  # likewise. It has nowhere to pass suspects on, so they are unfamiliar
    cascade: list[Stage] = []  # the stages before that
    teaching: Teaching | None = None
    review_below: float
    review: Review | None = None  # None: the threshold was not fitted, as in format 1
    trained_on: int
    held_out: int
    scores: dict[str, float]  # on the held-out examples from files
    linear_scores: dict[str, float] = {}  # the linear recipe's, on the same
    baseline: Baseline | None = None
    insight: TrainingReport | None = None
    lineage: Lineage
    verdict: Verdict | None = None  # only a retrained version has one
    checksums: dict[str, str]

    @property
    def stages(self) -> list[Stage]:
        return [*self.cascade, Stage(self.blend, suspicion=self.suspicion)]

    @property
    def multi_label(self) -> bool:
        return bool(self.blend.thresholds)

    @property
    def batch_words(self) -> int:
        """Enough to be efficient, and few enough to be answered soon."""
        if self.recipe.assembly and self.recipe.assembly.transformer:
            return _WORDS_FOR_A_WHOLE_TRANSFORMER
        if not self.parser.is_slow and NETWORK not in self.stages[0].blend.weights:
            return (_CASCADES_BATCHES if self.cascade else _LINEAR_BATCHES) * self.parser.batch_words
        return self.parser.batch_words

    def write(self, folder: Path) -> None:
        (folder / MANIFEST_FILE).write_bytes(msgspec.json.format(msgspec.json.encode(self)))


def main_measure(scores: Mapping[str, object]) -> str:
    """Only a version that gives several labels records micro F1."""
    return "micro_f1" if "micro_f1" in scores else "accuracy"


class _AnyFormat(Struct):
    format: int


def _with_stages(data: bytes) -> bytes:
    """Before format 5, a blend had a field for each of two parts, and at most one stage came before it."""
    fields = msgspec.json.decode(data)
    recipe, first = fields["recipe"], fields.get("cascade")
    has = {NGRAMS: recipe.get("ngrams"), NETWORK: recipe.get("network") or recipe.get("assembly")}
    fields["blend"]["weights"] = {part: fields["blend"].get(part, 0) for part in has if has[part]}
    if first:
        first["blend"]["weights"] = {NGRAMS: first["blend"][NGRAMS]}
    return msgspec.json.encode(fields | {"cascade": [first] if first else []})


def decode_manifest(data: bytes) -> Manifest:
    try:
        found = msgspec.json.decode(data, type=_AnyFormat).format
        if found > FORMAT:
            raise DamagedVersion(
                f"it has format {found} and this sortal reads up to {FORMAT}; upgrade sortal"
            )
        manifest = msgspec.json.decode(data if found >= 5 else _with_stages(data), type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError, LookupError, TypeError, AttributeError) as error:
        raise DamagedVersion(f"its {MANIFEST_FILE} cannot be read: {error}") from None
    if not all(re.fullmatch(r"(\w+/)*\w[\w.-]*", name) for name in manifest.checksums):
        raise DamagedVersion(f"its {MANIFEST_FILE} names a file outside its folder")
    return manifest


def refuse_links_out_of(folder: Path) -> None:
    for path in folder.rglob("*"):
        if not path.resolve().is_relative_to(folder.resolve()):
            raise DamagedVersion(f"its {path.name} is a link to something outside its folder")


def checksums(folder: Path) -> dict[str, str]:
    found = {}
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        if path.is_file() and name != MANIFEST_FILE:
            with path.open("rb") as file:
                found[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return found


def read_manifest(folder: Path) -> Manifest:
    if not (folder / MANIFEST_FILE).is_file():
        raise DamagedVersion(f"it has no {MANIFEST_FILE}")
    return decode_manifest((folder / MANIFEST_FILE).read_bytes())


def verify(folder: Path) -> Manifest:
    refuse_links_out_of(folder)
    manifest, found = read_manifest(folder), checksums(folder)
    for name, checksum in manifest.checksums.items():
        if found.get(name) != checksum:
            raise DamagedVersion(f"its {name} {'has changed' if name in found else 'is missing'}")
    return manifest
