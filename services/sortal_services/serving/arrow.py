"""Answers as Arrow columns, with no object for each document."""

from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from sortal_model.arrays import Flags, Ints, bounds_of
from sortal_model.scoring.predictions import REVIEW_REASONS, SCORES_SHOWN
from sortal_services.serving.batching import Answer

_SPAN = pa.list_(pa.int32())
_EVIDENCE = pa.struct(
    {"kind": pa.string(), "text": pa.string(), "start": pa.int32(), "end": pa.int32(), "weight": pa.float64()}
    | {"head": _SPAN, "dependent": _SPAN}
)
# The same for every version, so that results from several can stand in one table.
RESULT_SCHEMA = pa.schema(
    {
        "label": pa.string(),
        "confidence": pa.float64(),
        "scores": pa.map_(pa.string(), pa.float64()),
        "labels": pa.list_(pa.string()),
        "needs_review": pa.bool_(),
        "review_reason": pa.string(),
        "model": pa.string(),
        "stage": pa.string(),
        "evidence": pa.list_(_EVIDENCE),
        "error": pa.string(),
    }
)


def result_columns(answers: Iterable[Answer]) -> Any:
    """A `RecordBatch` with a row for each text. One that is refused has only its error and model, and needs review."""
    return pa.concat_batches([pa.RecordBatch.from_pylist([], RESULT_SCHEMA), *map(_columns_of, answers)])


def _columns_of(answer: Answer) -> Any:
    own, cascade = answer.predictions, answer.version.manifest.recipe.cascade
    names, (count, width) = pa.array(own.labels, pa.string()), own.ranked.shape

    def first(counts: Ints) -> tuple[Any, Flags]:
        """Of each row's ranked labels: the bounds of so many, and which they are."""
        return pa.array(bounds_of(counts), pa.int32()), np.arange(width) < counts[:, None]

    bounds, shown = first(
        np.maximum(np.zeros(count, int) if own.given is None else own.given, SCORES_SHOWN).clip(max=width)
    )
    columns = {
        "label": names.take(own.ranked[:, 0]),
        "confidence": pa.array(own.scores[:, 0], pa.float64()),
        "scores": pa.MapArray.from_arrays(
            bounds, names.take(own.ranked[shown]), pa.array(own.scores[shown], pa.float64())
        ),
        "review_reason": pa.array(REVIEW_REASONS).take(own.reasons),
    }
    if own.given is not None:
        bounds, given = first(own.given)
        columns["labels"] = pa.ListArray.from_arrays(bounds, names.take(own.ranked[given]))
    if cascade:
        columns["stage"] = pa.array(cascade.stages).take(own.stages)
    if own.evidence is not None:
        columns["evidence"] = pa.array(msgspec.to_builtins(own.evidence), pa.list_(_EVIDENCE))
    is_refused, needs_review = np.zeros(len(own), bool), np.ones(len(own), bool)
    is_refused[list(own.refusals)] = True
    needs_review[~is_refused] = own.needs_review
    if own.refusals:
        rows = pa.array(np.cumsum(~is_refused) - 1, mask=is_refused)
        columns = {name: column.take(rows) for name, column in columns.items()}
        columns["error"] = pa.array(
            each.message if (each := own.refusals.get(n)) else None for n in range(len(own))
        )
    columns |= {"needs_review": pa.array(needs_review), "model": pa.repeat(answer.version.name, len(own))}
    arrays = [
        columns[each.name] if each.name in columns else pa.nulls(len(own), each.type)
        for each in RESULT_SCHEMA
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=RESULT_SCHEMA)
