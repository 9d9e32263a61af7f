"""Prints the results or the dead letters."""

import sys
from collections.abc import Container
from functools import cached_property

from msgspec.structs import asdict

from sortal_model.text.preparing import Refusal
from sortal_services.kafka.reading import open_topic
from sortal_services.kafka.topics import Topics
from sortal_services.logs import printable
from sortal_services.messages.erased import has_erased_text
from sortal_services.messages.fields import objects
from sortal_services.messages.readers import DocumentDecoder
from sortal_services.messages.results import result_reader
from sortal_services.messages.types import DeadLetter, Record, decode_body, encode
from sortal_services.serving.stored_columns import read_champion_columns
from sortal_services.settings import Settings


async def print_topic(
    settings: Settings, topic: str | None, dead_letters: bool, count: int | None, follow: bool
) -> None:
    topics = Topics.of(settings)
    topic = topic or (topics.dead_letters if dead_letters else topics.results)
    as_json, redactor = result_reader(settings), _Redactor(settings)
    async with open_topic(settings, topic) as reader:
        fetches = reader.follow(settings.start) if follow else reader.read(await reader.since(settings.start))
        async for records in fetches:
            for record in records[:count]:
                value = (
                    _cause_of(record) if dead_letters else redactor.redact(as_json(record.value or b"null"))
                )
                line = value.decode("utf-8", "replace")
                # Metadata is passed on as it came, and JSON may have line breaks between its values.
                line = line.replace("\n", " ").replace("\r", " ")
                sys.stdout.buffer.write(f"{printable(line) if sys.stdout.isatty() else line}\n".encode())
            sys.stdout.buffer.flush()
            if count is not None and (count := count - len(records)) <= 0:
                return


class _Redactor:
    """Removes an erased text from a result that copies it. It opens the store only for a result with `input`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @cached_property
    def _erased_texts(self) -> Container[str]:
        from sortal.commands.erased_texts import load_optional_erased_texts

        return load_optional_erased_texts(self._settings)

    @cached_property
    def _decoder(self) -> DocumentDecoder:
        return DocumentDecoder(self._settings, read_champion_columns(self._settings))

    def redact(self, result: bytes) -> bytes:
        if b'"input"' not in result or not self._erased_texts:
            return result
        fields = decode_body(result, objects)
        if isinstance(fields, Refusal) or "input" not in fields:
            return result
        if not has_erased_text(bytes(fields["input"]), self._decoder, self._erased_texts):
            return result
        return encode({name: value for name, value in fields.items() if name not in ("input", "evidence")})


def _cause_of(record: Record) -> bytes:
    letter = DeadLetter.of(record)
    return encode(asdict(letter) | {"source": str(letter.source or "")})
