"""Reads a record as the settings say that it is shaped."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import msgspec
from msgspec import UNSET, Raw, UnsetType

from sortal_model.errors import SortalError
from sortal_model.text.preparing import Refusal
from sortal_model.version.manifest import DEFAULT_TEXT_COLUMNS
from sortal_services.messages.fields import (
    Fields,
    field_at,
    list_at,
    list_field_names,
    objects,
    text_at,
    text_of,
)
from sortal_services.messages.text_columns import TextFieldSelector, select_stored_columns
from sortal_services.messages.types import (
    DEEPEST_NESTING,
    LARGEST_RECORD,
    ORIGIN_HEADER,
    Correction,
    Document,
    Record,
    Source,
    WireCorrection,
    WireSource,
    as_text,
    decode_json,
    encode,
    too_large,
)
from sortal_services.settings import Settings

if TYPE_CHECKING:
    from sortal_services.kafka.reading import TopicReader
    from sortal_services.messages.registry import WireFormat

# JSON describes itself, and checking it against its schema is its producer's job.
READ_BY_SCHEMA = {"avro", "protobuf"}
_documents = msgspec.json.Decoder(Document)
_corrections = msgspec.json.Decoder(WireCorrection, strict=False)


class DocumentWithInput(Document):
    input: Raw | UnsetType = UNSET  # what `copy_fields` asks for


Decoded = Document | Refusal


@contextmanager
def extra_for(value_format: str) -> Iterator[None]:
    try:
        yield
    except ImportError:
        extra = "protobuf" if value_format == "protobuf" else "avro"
        raise SortalError(
            f"{value_format} values need the {extra} extra: install sortal as '.[{extra}]'"
        ) from None


def origin_of(record: Record) -> str | None:
    origin = dict(record.headers).get(ORIGIN_HEADER)
    return origin.decode("utf-8", "replace") if origin else None


class DocumentDecoder:
    """Of JSON or plain text. It asks no registry, so a compute process can do it.

    The text is in `text_field` if that is set, and otherwise in a version's `stored_columns` or in `text`.
    """

    def __init__(self, settings: Settings, stored_columns: tuple[str, ...] = DEFAULT_TEXT_COLUMNS) -> None:
        self._settings = settings
        self._text_fields = TextFieldSelector(settings.explicit_text_field, stored_columns)
        self._has_default_shape = (settings.id_field, settings.copy_fields) == (
            "id",
            [],
        ) and settings.format != "text"

    def decode(self, value: bytes | Refusal, origin: str | None = None) -> Decoded:
        """`origin` is its id if it has none."""
        if isinstance(text := as_text(value), Refusal):
            return text
        document: Decoded
        if self._settings.format == "text":
            document = DocumentWithInput(
                text, input=Raw(encode({"text": text})) if self._settings.copy_fields else UNSET
            )
        elif self._has_default_shape and self._text_fields.is_always_default:
            document = decode_json(text, _documents)
        else:
            document = self._from_fields(text)
        if isinstance(document, Document) and document.id in (None, ""):
            document.id = origin
        return document

    def decode_all(self, values: Sequence[bytes | Refusal], origins: Sequence[str | None]) -> list[Decoded]:
        """As `decode` does. Plain JSON goes straight to the decoder, unless something about it needs a closer look."""
        plain = [each for each in values if type(each) is bytes and len(each) <= LARGEST_RECORD]
        if self._has_default_shape and len(plain) == len(values):
            with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
                if not all(map(bytes.isascii, plain)):
                    b"".join(plain).decode()  # the decoder checks only the fields that it keeps
                if self._text_fields.selects_default(map(objects.decode, plain)):
                    return [
                        document
                        if len(value) - len(document.text) <= 2 * DEEPEST_NESTING
                        and (document.id or document.id is origin)
                        else self.decode(value, origin)
                        for value, origin, document in zip(
                            plain, origins, map(_documents.decode, plain), strict=True
                        )
                    ]
        return list(map(self.decode, values, origins, strict=True))

    def _from_fields(self, text: str) -> Document | Refusal:
        if isinstance(fields := decode_json(text, objects), Refusal):
            return fields
        if not (paths := self._text_fields.select(fields)):
            return _wrong_shape(f"it has no field {' or '.join(self._text_fields.accepted_paths)}")
        if self._has_default_shape and paths == DEFAULT_TEXT_COLUMNS:
            return decode_json(text, _documents)
        try:
            joined, id = text_of(fields, paths), text_at(fields, self._settings.id_field)
        except ValueError as error:
            return _wrong_shape(str(error))
        return DocumentWithInput(joined, id, fields.get("metadata", UNSET), self._copied(fields))

    def _copied(self, fields: Fields) -> Raw | UnsetType:
        paths = self._settings.copy_fields
        if "*" not in paths:
            fields = {path: raw for path in paths if (raw := field_at(fields, path)) is not None}
        return Raw(encode(fields)) if paths else UNSET


class _Reader:
    def __init__(self, settings: Settings, value_format: str) -> None:
        self._settings = settings
        self._wire: WireFormat | None = None
        if value_format not in ("json", "text"):
            with extra_for(value_format):
                from sortal_services.messages import registry

                self._wire = registry.WireFormat(settings, value_format)
        self.may_wait = value_format in READ_BY_SCHEMA  # for the registry, and then raise `RegistryOutage`

    def unframed(self, record: Record) -> bytes | Refusal:
        """Its value as JSON or as plain text."""
        if self._wire and record.value:
            return too_large(record.value) or self._wire.as_json(record)
        return record.value or b""


class DocumentReader(_Reader):
    def __init__(self, settings: Settings, stored_columns: tuple[str, ...] = DEFAULT_TEXT_COLUMNS) -> None:
        super().__init__(settings, settings.format)
        self.decoder = DocumentDecoder(settings, stored_columns)

    def read(self, record: Record) -> Decoded:
        return self.decoder.decode(self.unframed(record), origin_of(record))

    def unframed_all(self, records: Sequence[Record]) -> list[bytes | Refusal]:
        return list(map(self.unframed, records)) if self._wire else [each.value or b"" for each in records]

    async def read_at(
        self, topic: TopicReader, sources: Iterable[Source]
    ) -> dict[Source, tuple[Document, int]]:
        """The documents that the topic still holds at these sources, each with its timestamp."""
        found = {}
        async for source, record in topic.records_at(sources):
            document = await asyncio.to_thread(self.read, record) if self.may_wait else self.read(record)
            if isinstance(document, Document):
                found[source] = document, record.timestamp
        return found


class CorrectionReader(_Reader):
    def __init__(self, settings: Settings, stored_columns: tuple[str, ...] = DEFAULT_TEXT_COLUMNS) -> None:
        super().__init__(settings, settings.corrections_format)
        is_configured = "correction_text_field" in settings.model_fields_set
        self._stored_columns = DEFAULT_TEXT_COLUMNS if is_configured else stored_columns

    def read(self, record: Record) -> Correction | Refusal:
        if isinstance(decoded := self._decode(record), Refusal):
            return decoded
        correction, value_format = decoded.to_correction(), self._settings.corrections_format
        # These formats encode an unset list as an empty one. An Avro value with `scores` is an edited
        # result, whose schema has null for that.
        is_empty_list_unset = value_format == "protobuf" or (value_format == "avro" and not correction.scores)
        if is_empty_list_unset and correction.labels == [] and correction.label not in (None, ""):
            correction.labels = None
        return correction

    def _decode(self, record: Record) -> WireCorrection | Refusal:
        text, settings = as_text(self.unframed(record)), self._settings
        if isinstance(text, Refusal):
            return text
        paths = settings.correction_label_field, settings.correction_id_field, self._select_text_fields(text)
        if paths == ("label", "id", ["text"]):
            usual = decode_json(text, _corrections)
            # A producer's own `labels` may have any shape, and is then ignored like any unknown field.
            if not (isinstance(usual, Refusal) and "$.labels" in usual.message):
                return usual
        if isinstance(fields := decode_json(text, objects), Refusal):
            return fields
        try:
            labels = list_at(fields, paths[0])
            label = text_at(fields, paths[0]) if labels is None else ""
            id, joined = text_at(fields, paths[1]), text_of(fields, paths[2])
        except ValueError as error:
            return _wrong_shape(str(error))
        # In a topic of the user's own, these names may mean anything.
        source, scores = _if_ours(fields, "source", WireSource), _if_ours(fields, "scores", dict[str, float])
        if labels is None and paths[0] == "label":
            labels = _if_ours(fields, "labels", list[str])
        if not label and labels is None:
            return _wrong_shape(f"it has no field {paths[0]}")
        return WireCorrection(
            label or None, id, joined, source, None if labels is None else [*labels], scores
        )

    def _select_text_fields(self, text: str) -> list[str]:
        """A correction with only some of the stored columns has no text, and is joined to its document."""
        if self._stored_columns != DEFAULT_TEXT_COLUMNS and not isinstance(
            fields := decode_json(text, objects), Refusal
        ):
            names = list_field_names(fields, self._stored_columns)
            if len(paths := select_stored_columns(names, self._stored_columns)) == len(self._stored_columns):
                return list(paths)
        return self._settings.correction_text_field


def _if_ours[Shape](fields: Fields, name: str, shape: type[Shape]) -> Shape | None:
    try:
        return msgspec.json.decode(fields.get(name, b"null"), type=shape, strict=False)
    except msgspec.ValidationError:
        return None


def _wrong_shape(problem: str) -> Refusal:
    return Refusal("wrong-shape", f"the JSON has the wrong shape: {problem}")
