"""The JSON of documents, results and corrections."""

import json
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import accumulate

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

from sortal_model.errors import SortalError
from sortal_model.explain.evidence import Evidence
from sortal_model.scoring.predictions import ReviewReason
from sortal_model.text.preparing import Refusal

LARGEST_RECORD = 8 * 1024 * 1024  # bytes
LARGEST_KEY_AND_HEADERS = 2 * 1024 * 1024
DEEPEST_NESTING = 100
ERROR_HEADER_PREFIX = "__connect.errors."  # as Kafka Connect marks its dead letters
STUB_HEADER = "sortal.stub"
STUB_TIME_HEADER = "sortal.stub.timestamp"  # its original's
ORIGIN_HEADER = "sortal.origin"  # where a replayed record first stood, which is its id if it has none
# On a decision from the dashboard: how its document was picked, and the result that it judged.
REVIEW_HEADER, REVIEWED_HEADER = "sortal.review", "sortal.reviewed"
REVIEWER_HEADER = "sortal.reviewer"  # a name that its owner chose
DECISION_HEADER = "sortal.decision"  # the same each time that one decision, or one undoing, is sent
AT_RANDOM, UNSURE, UNDONE = "random", "unsure", "undone"  # the last is on a tombstone, whose key is the id
UNDONE_HEADER = "sortal.undone"  # the source of the document whose decision is undone, as JSON
BACKLOG_HEADER = "sortal.backlog"  # on a dead letter of a worker with --version: its consumer group
REPLAYS_HEADER = "sortal.replays"
CAUSES = (
    *("not-utf-8", "not-json", "wrong-format", "unknown-schema", "wrong-shape", "blank"),
    *("too-large", "too-deep", "model-failed", "result-too-large"),
)
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.?)*+"?|([\[\]{}])', re.DOTALL)
_SURROGATE = re.compile(r"\\u[dD]")
_ESCAPE = re.compile(r"\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.", re.IGNORECASE)


Headers = Sequence[tuple[str, bytes | None]]


class Record(Struct, gc=False):
    """As it is read from Kafka."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers


def header_bytes(headers: Headers, overhead: int) -> int:
    return sum(len(name.encode()) + len(value or b"") + overhead for name, value in headers)


class Document(Struct, omit_defaults=True, gc=False):
    text: str
    id: str | int | None = None
    metadata: Raw | UnsetType = UNSET  # passed on byte for byte

    def id_at(self, source: Source) -> str:
        return str(source if self.id in (None, "") else self.id)


class Source(Struct, frozen=True, omit_defaults=True, gc=False):
    topic: str
    partition: int
    offset: int
    timestamp: int | None = (
        None  # the record's, which tells it from another at this offset if the topic is made again
    )

    @staticmethod
    def of(record: Record) -> Source:
        return Source(record.topic, record.partition, record.offset, record.timestamp)

    def __str__(self) -> str:
        """The place alone."""
        return f"{self.topic}:{self.partition}:{self.offset}"

    @property
    def with_time(self) -> str:
        return str(self) if self.timestamp is None else f"{self}@{self.timestamp}"


def undone_source(record: Record) -> Source | None:
    try:
        return msgspec.json.decode(dict(record.headers).get(UNDONE_HEADER) or b"", type=Source)
    except msgspec.DecodeError, UnicodeError:
        return None


class Result(Struct, omit_defaults=True, gc=False):
    id: str
    label: str
    confidence: float
    scores: dict[str, float]
    needs_review: bool
    model: str
    labels: list[str] | None = None  # if the version may give several, or none
    stage: str | None = None  # the one that answered, if the version has several
    evidence: list[Evidence] | None = None  # with `explain`
    review_reason: ReviewReason | None = None  # if it needs review
    metadata: Raw | UnsetType = UNSET
    source: Source | None = None
    input: Raw | UnsetType = UNSET  # the document's own fields, if `copy_fields` asks for some

    @property
    def given(self) -> list[str]:
        return [self.label] if self.labels is None else self.labels

    @property
    def error(self) -> None:
        """As `Refused` has one."""


class Refused(Struct):
    """What the command and Python give in place of a result. It can be read as one that has no label."""

    id: str
    error: str
    model: str

    label = labels = stage = evidence = review_reason = None
    confidence, needs_review = 0.0, True

    @property
    def scores(self) -> dict[str, float]:
        return {}


Outcome = Result | Refusal


class Correction(Struct, omit_defaults=True):
    label: str | int | None = None
    id: str | int | None = None
    text: str | None = None
    source: Source | None = None
    labels: list[str | int] | None = None  # all of them, for a version that may give several
    # Present only if this is, or was made from, a result.
    scores: dict[str, float] | None = None

    @property
    def is_an_unchanged_result(self) -> bool:
        """Learning from its own answers would only make a model surer of its mistakes."""
        if not self.scores or self.labels is None:
            return bool(self.scores and self.scores.get(str(self.label)) == max(self.scores.values()))
        # A score of just 0.5 may have been rounded up.
        given = {
            label
            for label, score in self.scores.items()
            if score > 0.5 or (score == 0.5 and label in self.labels)
        }
        return given == set(self.labels)


class WireSource(Struct):
    """A `Source` as producers encode it. Decode it with `strict=False`: Protobuf's JSON has int64 as strings."""

    topic: str
    partition: int
    offset: int
    timestamp: int | str | None = None  # Avro's and Protobuf's timestamp types become RFC 3339 strings

    def __post_init__(self) -> None:
        if isinstance(self.timestamp, str) and self.timestamp.removeprefix("-").isdecimal():
            self.timestamp = int(self.timestamp)
        elif isinstance(self.timestamp, str):
            try:
                parsed = msgspec.convert(self.timestamp, datetime)
            except msgspec.ValidationError:
                raise ValueError("`timestamp` must be Unix milliseconds or an RFC 3339 time") from None
            # Avro's `local-timestamp-millis` has no time zone.
            self.timestamp = round(parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp() * 1000)

    def to_source(self) -> Source | None:
        """An empty `topic` and a `timestamp` of 0 are the defaults of unset fields."""
        timestamp = int(self.timestamp or 0) or None
        return Source(self.topic, self.partition, self.offset, timestamp) if self.topic else None


class WireCorrection(Correction):
    source: WireSource | None = None  # type: ignore[assignment]

    def to_correction(self) -> Correction:
        fields = msgspec.structs.asdict(self)
        fields["source"] = self.source.to_source() if self.source else None
        return Correction(**fields)


class DeadLetter(Struct):
    """What its headers say."""

    source: Source | None
    stage: str
    cause: str
    message: str

    @staticmethod
    def of(record: Record) -> DeadLetter:
        headers = dict(record.headers)

        def said(name: str) -> str:
            return (headers.get(ERROR_HEADER_PREFIX + name) or b"").decode("utf-8", "replace")

        place = re.fullmatch(r"(\d{1,9}) (\d{1,18})", f"{said('partition')} {said('offset')}")
        is_ours = said("connector.name") == "sortal"
        stamp = re.fullmatch(rb"-?\d{1,19}", headers.get(STUB_TIME_HEADER) or b"")
        source = (
            Source(said("topic"), int(place[1]), int(place[2]), int(stamp[0]) if stamp else None)
            if place and is_ours
            else None
        )
        return DeadLetter(
            source, said("stage"), said("exception.class.name") or "unknown", said("exception.message")
        )


_encoder = msgspec.json.Encoder()
encode, encode_lines = _encoder.encode, _encoder.encode_lines


class Unread(bytes):
    """In place of the value of a record that is too large to hold. Its headers are gone too."""

    size: int

    def __new__(cls, size: int) -> Unread:
        value = super().__new__(cls, b"null")
        value.size = size
        return value

    def __reduce__(self) -> tuple[type[Unread], tuple[int]]:
        return Unread, (self.size,)


def too_large(value: bytes) -> Refusal | None:
    if isinstance(value, Unread):
        limits = f"{LARGEST_RECORD:,} for the value, and {LARGEST_KEY_AND_HEADERS:,} for the key and headers"
        return Refusal("too-large", f"the record has {value.size:,} bytes; the limit is {limits}")
    if len(value) > LARGEST_RECORD:
        return Refusal("too-large", f"the value has {len(value):,} bytes; the limit is {LARGEST_RECORD:,}")
    return None


def as_text(value: bytes | Refusal) -> str | Refusal:
    if isinstance(value, Refusal):
        return value
    if refusal := too_large(value):
        return refusal
    try:
        text = value.decode("utf-8").removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        return Refusal("not-utf-8", f"the value is not UTF-8 at byte {error.start}")
    if not text or text.isspace():
        return Refusal("blank", "the value is empty")
    return text


def decode_body[Shape](value: bytes, decoder: msgspec.json.Decoder[Shape]) -> Shape | Refusal:
    return text if isinstance(text := as_text(value), Refusal) else decode_json(text, decoder)


def decode_json[Shape](text: str, decoder: msgspec.json.Decoder[Shape]) -> Shape | Refusal:
    # Looking for one character is many times quicker than counting it, or than looking for several.
    if ("[" in text or text.find("{", 1) > 0) and _too_deep(text):
        return Refusal("too-deep", f"the JSON is nested more than {DEEPEST_NESTING} levels deep")
    if "\\" in text and _SURROGATE.search(text):
        # JavaScript and Java leave half an emoji behind when they shorten a string.
        text = _ESCAPE.sub(lambda escape: "\\ufffd" if escape[1] else escape[0], text)
    try:
        return decoder.decode(text)
    except msgspec.ValidationError as error:
        return Refusal("wrong-shape", f"the JSON has the wrong shape: {error}")
    except msgspec.DecodeError as error:
        return Refusal("not-json", f"this is not JSON: {error}")


def _too_deep(text: str) -> bool:
    if text.count("[") + text.count("{") <= DEEPEST_NESTING:
        return False
    steps = (1 if match[1] in "[{" else -1 for match in _STRING_OR_BRACKET.finditer(text) if match[1])
    return any(depth > DEEPEST_NESTING for depth in accumulate(steps))


class RegistryOutage(SortalError):
    """No fault of the record, so it is tried again."""


MESSAGES = {"document": Document, "result": Result, "correction": Correction}


def schema_of(message: str) -> str:
    if message not in MESSAGES:
        raise SortalError(f"there is no message {message!r}; choose from {', '.join(MESSAGES)}")
    definitions = msgspec.json.schema(MESSAGES[message])["$defs"]
    own = definitions.pop(MESSAGES[message].__name__)
    if MESSAGES[message] is Correction:
        own["anyOf"] = [{"required": [field]} for field in ("label", "labels")]
    whole = {"$schema": "https://json-schema.org/draft/2020-12/schema", **own}
    return json.dumps(whole | ({"$defs": definitions} if definitions else {}), indent=2)
