import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, replace

import structlog

from sortal_model.text.cleaning import Cleaning
from sortal_model.text.labels import joined, key_of, normalize_label, parted, text_key
from sortal_model.text.preparing import prepared

log = structlog.get_logger()

LONGEST_LABEL = 200
MOST_LABELS = 1000
_OPENING = 2000  # characters
# How the id begins of a label's name as an example, and of a streamed text.
NAME_ID, STREAM_ID = "label:", "stream:"


def is_among(text: str, key: int, keys: Set[int]) -> bool:
    """Whether `keys` has `key`, which is the text's, or the key of its body without a title.

    Before 0.5 a key took in invisible characters, and an erased text left nothing else.
    """
    if key in keys or not keys:
        return key in keys
    if (body := text.partition("\n\n")[2]).strip() and text_key(body) in keys:
        return True
    if text.isascii():
        return False
    # Piece by piece, since a long run of marks takes time that grows as its square.
    pieces = (
        unicodedata.normalize("NFKC", piece) for piece in re.findall(r"(?s).{1,1000}[^\0-\x7f]{0,3000}", text)
    )
    return key_of(" ".join("".join(pieces).casefold().split())) in keys


@dataclass(frozen=True, slots=True)
class Example:
    key: int
    text: str
    label: str  # several, or none, as `joined` writes them
    id: str = ""
    correction: int | None = None  # its number in the examples store; None if it is from a file
    at_random: bool = False  # a correction whose document was picked so, which makes it like real traffic
    source: str | None = None  # of a correction's document

    @staticmethod
    def of(text: str, label: str | Iterable[str], id: str = "") -> Example:
        text = text.encode("utf-8", "replace").decode()  # half a surrogate pair cannot be stored
        return Example(text_key(text), text, joined([label] if isinstance(label, str) else label), id)

    @property
    def labels(self) -> list[str]:
        return parted(self.label)

    def opening(self, cleaning: Cleaning) -> str:
        """As much as a quick check reads."""
        return text[:_OPENING] if isinstance(text := prepared(self.text, cleaning), str) else "?"


def digest_of(examples: Iterable[Example]) -> str:
    """Changes only if some text has another label, or is new or gone."""
    pairs = sorted({(example.key, example.label) for example in examples})
    return hashlib.sha256(repr(pairs).encode()).hexdigest()[:32]


def spellings(labels: Iterable[str], known: Iterable[str] = ()) -> dict[str, str]:
    """Labels that differ only in case or spacing are one: spelt as it is known, or else the commonest way."""
    counts = Counter(labels)
    usual = {normalize_label(label): " ".join(label.split()) for label, _ in reversed(counts.most_common())}
    usual |= {normalize_label(label): label for label in known}
    return {label: usual[normalize_label(label)] for label in counts}


def respelt(examples: Iterable[Example], spelt: Mapping[str, str]) -> list[Example]:
    return [replace(each, label=joined(spelt[label] for label in each.labels)) for each in examples]


def with_one_spelling(examples: list[Example]) -> list[Example]:
    spelt = spellings(label for example in examples for label in example.labels)
    if merged := {label: usual for label, usual in spelt.items() if label.strip() != usual}:
        log.info("labels merged", merged=merged)
    return respelt(examples, spelt)
