"""What an engine does around the model: records' bytes become texts, and predictions become results and their bytes.

It is done with the compute, so that a worker's own process only moves bytes, and more cores label more. Records and
results cross between the processes as columns, which pickle many times faster than an object for each.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import repeat

import numpy as np

from sortal_model.arrays import Floats
from sortal_model.runtime.counters import Counters, timed
from sortal_model.scoring.predictions import REVIEW_REASONS, SCORES_SHOWN, Predictions
from sortal_model.text.preparing import Refusal
from sortal_model.version.manifest import Manifest
from sortal_services.messages.readers import Decoded, DocumentDecoder, DocumentWithInput, origin_of
from sortal_services.messages.results import result_writer
from sortal_services.messages.types import Document, Outcome, Record, Result, Source
from sortal_services.settings import Settings


@dataclass(frozen=True)
class Records:
    topics: list[str]
    partitions: list[int]
    offsets: list[int]
    timestamps: list[int]
    origins: list[str | None]
    values: list[bytes | Refusal]  # unframed
    size: int  # of the values, in bytes
    longest: int
    frame: bytes  # for their results

    def __len__(self) -> int:
        return len(self.values)

    @staticmethod
    def of(records: Sequence[Record], values: Sequence[bytes | Refusal], frame: bytes) -> Records:
        sizes = [len(each) for each in values if isinstance(each, bytes)]
        return Records(
            [each.topic for each in records],
            [each.partition for each in records],
            [each.offset for each in records],
            [each.timestamp for each in records],
            [origin_of(each) if each.headers else None for each in records],
            list(values),
            sum(sizes),
            max(sizes, default=0),
            frame,
        )


type Items = Sequence[str] | Records


@dataclass(frozen=True)
class Batch:
    requests: Sequence[Items]
    model: str
    review_below: Floats  # [labels] the store may have set others than the version's own

    @property
    def longest(self) -> int:
        """In characters, or for a record in bytes."""
        return max(
            each.longest if isinstance(each, Records) else max(map(len, each), default=0)
            for each in self.requests
        )


@dataclass(frozen=True)
class Encoded:
    """A batch's results, in the places of their records. Other places are empty."""

    values: list[bytes]
    ids: list[str]
    undecoded: dict[int, Refusal]
    characters: int  # in all the texts


type Answered = tuple[Predictions, Encoded | None, Counters]


class Codec:
    def __init__(self, manifest: Manifest, settings: Settings) -> None:
        self._manifest, self._settings = manifest, settings
        self._decoder = DocumentDecoder(settings, manifest.text_columns)

    def answer(
        self, batch: Batch, predict: Callable[[Sequence[str]], Predictions], counters: Counters
    ) -> tuple[Predictions, Encoded | None]:
        """The predictions have a place for every item, and refuse those that cannot be decoded."""
        records, texts = list[tuple[int, Records, list[Decoded]]](), list[str]()
        with timed(counters, "decode"):
            for request in batch.requests:
                if isinstance(request, Records):
                    decoded = self._decoder.decode_all(request.values, request.origins)
                    records.append((len(texts), request, decoded))
                    # The model refuses an empty text, and so keeps its place.
                    texts += [each.text if isinstance(each, Document) else "" for each in decoded]
                else:
                    texts += request
        found = predict(texts) if texts else Predictions.refusing(self._manifest, {})
        found = replace(found, review_below=batch.review_below)
        if not records:
            return found, None
        with timed(counters, "encode"):
            encoded = Encoded([b""] * len(texts), [""] * len(texts), {}, sum(map(len, texts)))
            outcomes = outcomes_of(found, self._manifest, batch.model)
            for own in records:
                self._encode(*own, outcomes, encoded)
        return replace(found, refusals={**found.refusals, **encoded.undecoded}), encoded

    def _encode(
        self, start: int, records: Records, decoded: list[Decoded], outcomes: list[Outcome], into: Encoded
    ) -> None:
        write = result_writer(self._settings, records.frame)
        sources = map(
            Source, records.topics, records.partitions, records.offsets, records.timestamps, strict=True
        )
        values, ids = into.values, into.ids
        # This runs for every record, so the usual one takes no call of ours.
        for place, (document, source) in enumerate(zip(decoded, sources, strict=True), start):
            if not isinstance(document, Document):
                into.undecoded[place] = document
            elif isinstance(result := outcomes[place], Result):
                result.source, id = source, document.id
                result.id = ids[place] = id if id and type(id) is str else document.id_at(source)
                result.metadata = document.metadata
                if type(document) is DocumentWithInput:
                    result.input = document.input
                values[place] = write(result)


def outcomes_of(found: Predictions, manifest: Manifest, model: str) -> list[Outcome]:
    """An object for each text, for an edge that needs them. The results have no ids yet."""
    cascade, none = manifest.recipe.cascade, repeat(None)
    ranked = np.array(found.labels, object)[found.ranked]
    names, given = ranked.tolist(), None
    if found.given is not None:
        given = [each[:count] for each, count in zip(names, found.given.tolist(), strict=True)]
        names = [each[: max(SCORES_SHOWN, len(some))] for each, some in zip(names, given, strict=True)]
    columns = (
        repeat(""),
        ranked[:, 0],
        found.scores[:, 0].tolist(),
        map(dict, map(zip, names, found.scores.tolist(), strict=True)),
        found.needs_review.tolist(),
        repeat(model),
        given or none,
        map(cascade.stages.__getitem__, found.stages.tolist()) if cascade else none,
        found.evidence or none,
        map(REVIEW_REASONS.__getitem__, found.reasons.tolist()),
    )
    outcomes: list[Outcome] = list(map(Result, *columns, strict=False))  # some repeat for ever
    for place, refusal in found.refusals.items():
        outcomes.insert(place, refusal)
    return outcomes
