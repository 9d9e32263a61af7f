"""Produces the rows of a file."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import msgspec
import structlog
from msgspec.structs import replace

from sortal_model.errors import SortalError
from sortal_model.runtime.batches import in_batches
from sortal_services.files.result_cells import parse_result_cells
from sortal_services.files.rows import Row
from sortal_services.kafka.topics import Topics, require_topics
from sortal_services.kafka.writer import Outgoing, Writer, write_or_give_up
from sortal_services.messages.fields import list_at, nested
from sortal_services.messages.types import Correction, Source, encode
from sortal_services.settings import Settings

log = structlog.get_logger()

_WORDS_AT_ONCE = 300_000


async def send_documents(rows: Iterable[Row], settings: Settings) -> None:
    """In the shape that workers with these settings read, to the first of their topics."""

    def value_of(row: Row) -> bytes:
        if settings.format == "text":
            return row.text.encode()
        return encode(
            nested({settings.text_field[0]: row.text, settings.id_field: row.id, "metadata": row.metadata})
        )

    _refuse_registry_formats(settings.format)
    await _send(rows, value_of, Topics.of(settings).documents[0], settings)


def correction_value(correction: Correction, settings: Settings) -> bytes:
    """In the shape that retraining with these settings reads."""
    _refuse_registry_formats(settings.corrections_format)
    field = settings.correction_label_field
    fields: dict[str, object] = {
        field: correction.label,
        settings.correction_id_field: correction.id,
        settings.correction_text_field[0]: correction.text,
        "source": correction.source,
    }
    if correction.labels is not None:
        fields["labels" if field == "label" else field] = correction.labels
    return encode(nested(fields))


async def send_corrections(rows: Iterable[Row], settings: Settings, confirm: bool = False) -> None:
    """With `confirm`, a result whose label was not changed is sent too, as a person's word."""

    def value_of(row: Row) -> bytes:
        return correction_value(_correction(row), settings)

    await _send(_as_corrections(rows, confirm), value_of, Topics.of(settings).corrections, settings)


def _refuse_registry_formats(value_format: str) -> None:
    if value_format not in ("json", "text"):
        raise SortalError(
            f"sortal reads {value_format} values but does not write them; use your own producer"
        )


def _correction(row: Row) -> Correction:
    """A row may be a result whose label somebody has changed, and then it has a source."""
    source = msgspec.json.decode(row.fields.get("source", b"null"))
    known = isinstance(source, dict) and "offset" in source
    labels = list_at(row.fields, "labels") if row.labels is None and "scores" in row.fields else row.labels
    place = msgspec.convert(source, Source) if known else None
    return Correction(
        row.label or None, row.id or None, row.text or None, place, None if labels is None else [*labels]
    )


def _as_corrections(rows: Iterable[Row], confirm: bool) -> Iterator[Row]:
    left_out: Counter[str] = Counter()
    for row in rows:
        if row.result_cells:
            row = replace(row, fields=parse_result_cells(row.result_cells))
        try:
            correction = _correction(row)
            scores = msgspec.json.decode(row.fields.get("scores", b"null"), type=dict[str, float] | None)
        except (msgspec.ValidationError, ValueError) as error:
            yield replace(row, problem=f"its source or scores are not a result's: {error}")
            continue
        if row.problem:
            yield row
        elif not row.label.strip() and correction.labels is None:
            left_out["no label"] += 1
        elif not confirm and not scores and row.fields.keys() >= {"confidence", "model"}:
            problem = (
                "it is a result without readable scores, so a changed label cannot be told from a prediction; "
                "keep only the rows that a person has checked, and add --confirm"
            )
            yield replace(row, problem=problem)
        elif not confirm and replace(correction, scores=scores).is_an_unchanged_result:
            left_out[
                "a result whose label was not changed; if a person has checked these, add --confirm"
            ] += 1
        elif correction.id or correction.source or row.text.strip():
            yield row
        else:
            yield replace(row, problem="it has no id, source or text")
    for cause, count in left_out.items():
        log.warning("rows left out", cause=cause, count=count)


async def _send(
    rows: Iterable[Row], value_of: Callable[[Row], bytes], topic: str, settings: Settings
) -> None:
    """Sends every row that it can, and then raises if it could not send them all."""
    await require_topics(settings, [topic])
    writer, sent, unsent = Writer(settings), 0, 0
    try:
        for batch in in_batches(rows, _WORDS_AT_ONCE, lambda row: len(row.text) + len(row.metadata or b"")):
            records = [
                None if row.problem else Outgoing(topic, row.id.encode() or None, value_of(row))
                for row in batch
            ]
            await write_or_give_up(writer, [record for record in records if record])
            for row, record in zip(batch, records, strict=True):
                if record and record.accepted:
                    sent += 1
                else:
                    unsent += 1
                    log.error(
                        "row not sent", at=row.place, cause=row.problem or f"it is too large for {topic}"
                    )
    finally:
        await writer.close()
        log.info("sent", topic=topic, rows=sent)
    if unsent:
        raise SortalError(f"{unsent:,} of {sent + unsent:,} rows were not sent")
