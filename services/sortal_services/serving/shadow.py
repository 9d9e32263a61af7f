"""Has the shadow label a share of what the champion has answered, on time that nothing else wants."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import structlog
from msgspec.structs import astuple, replace

from sortal_model.errors import SortalError, cause_of
from sortal_model.text.labels import text_key
from sortal_model.text.preparing import Refusal
from sortal_model.version.reports import MOST_ASKED, Disagreement, Move, named
from sortal_services.messages.readers import DocumentDecoder
from sortal_services.messages.types import Document, Record, Result, Source
from sortal_services.serving.batching import Answer
from sortal_services.serving.pipeline import Pipeline
from sortal_services.settings import Settings
from sortal_services.store.models import ModelStore
from sortal_services.store.shadow import Figures, Side, Trial, add_figures

log = structlog.get_logger()

_MOST_CHARACTERS, _LEAST_CHARACTERS = 2_000_000, 200  # that may wait; and that any document counts as
_POLLS_BETWEEN_SAVES, _POLLS_AFTER_A_FAILURE = 5, 30


class _Sample(NamedTuple):
    text: str
    source: Source
    model: str
    given: list[str]
    side: Side


class Shadow:
    """Only `offer` runs on the caller's thread, and it waits for nothing."""

    def __init__(self, settings: Settings, champion: Callable[[], str]) -> None:
        self.trial: Trial | None = None  # with this worker's figures
        # It must not change what the champion finds in the cache.
        self._settings = settings.model_copy(update={"redis": None, "explain": False})
        self._store, self._champion = ModelStore(settings), champion
        self._pipeline: Pipeline | None = None
        self._random, self._turn, self._stopping = (
            np.random.default_rng(),
            threading.Lock(),
            threading.Event(),
        )
        self._waiting, self._characters, self._skipped = list[_Sample](), 0, 0
        self._unsaved, self._save_at, self._load_at = Figures(), 0.0, 0.0
        self._troubles: dict[str, str] = {}
        threading.Thread(target=self._follow, name="shadow", daemon=True).start()

    def offer(self, records: Sequence[Record], values: Sequence[bytes | Refusal], answer: Answer) -> None:
        """`values` are the records' own, unframed."""
        if not (trial := self.trial):
            return
        cost, outcomes = answer.counters.get("cpu_seconds", 0) / max(1, len(answer.batch)), answer.outcomes()
        decoder = DocumentDecoder(self._settings, answer.version.manifest.text_columns)
        with self._turn:
            for place in np.flatnonzero(self._random.random(len(outcomes)) < trial.share).tolist():
                if not isinstance(result := outcomes[place], Result):
                    continue
                if self._characters > _MOST_CHARACTERS:
                    self._skipped += 1
                    continue
                document, source = decoder.decode(values[place]), Source.of(records[place])
                assert isinstance(document, Document)
                self._characters += max(_LEAST_CHARACTERS, len(document.text))
                side = Side(int(result.needs_review), cost)
                self._waiting.append(_Sample(document.text, source, result.model, result.given, side))

    def close(self) -> None:
        self._stopping.set()
        self._unload()

    def _follow(self) -> None:
        steps = {"read": self._read_trial, "load": self._load, "score": self._score, "save": self._save}
        while not self._stopping.wait(self._settings.champion_poll_seconds):
            for name, step in steps.items():
                try:
                    step()
                except Exception as error:  # whatever it is, the champion goes on
                    if self.trial and self._troubles.get(name) != (cause := cause_of(error)):
                        log.warning("the shadow has trouble", step=name, cause=cause)
                        self._troubles[name] = cause

    def _read_trial(self) -> None:
        stored, champion = self._store.trial(), self._champion()
        wanted = (
            replace(stored, against=champion, figures=Figures())
            if stored and stored.version != champion
            else None
        )
        if wanted == (self.trial and replace(self.trial, figures=Figures())):
            return
        if not (wanted and self.trial and wanted.since == self.trial.since):
            self._unload()
        self.trial, self._unsaved, self._load_at, self._troubles = wanted, Figures(), 0, {}
        self._take()
        log.info("shadow", model=wanted and wanted.version, against=champion)

    def _load(self) -> None:
        if self.trial and not self._pipeline and time.monotonic() >= self._load_at:
            self._load_at = time.monotonic() + _POLLS_AFTER_A_FAILURE * self._settings.champion_poll_seconds
            version = self._store.open(self.trial.version, copy=True)
            self._pipeline = Pipeline(version, self._settings, processes=1, when_idle=True)

    def _unload(self) -> None:
        pipeline, self._pipeline = self._pipeline, None
        if pipeline:
            pipeline.close()

    def _take(self) -> tuple[list[_Sample], int]:
        with self._turn:
            taken = self._waiting, self._skipped
            self._waiting, self._characters, self._skipped = [], 0, 0
        return taken

    def _score(self) -> None:
        if not (trial := self.trial):
            return
        samples, skipped = self._take()
        samples, found = [each for each in samples if each.model == trial.against], Figures(skipped=skipped)
        try:
            for batch, answer in (
                self._pipeline.by_batch(samples, attrgetter("text")) if self._pipeline else ()
            ):
                found += _compared(batch, answer)
        finally:
            found = replace(found, failed=len(samples) - found.documents)
            self.trial, self._unsaved = replace(trial, figures=trial.figures + found), self._unsaved + found

    def _save(self) -> None:
        if self.trial and self._unsaved != Figures() and time.monotonic() >= self._save_at:
            self._save_at = time.monotonic() + _POLLS_BETWEEN_SAVES * self._settings.champion_poll_seconds
            try:
                add_figures(self._store.storage, replace(self.trial, figures=self._unsaved))
            except OSError as error:
                raise SortalError(
                    f"its figures are only in the metrics, as the store takes none: {error}"
                ) from None
            self._unsaved = Figures()


def _compared(samples: Sequence[_Sample], answer: Answer) -> Figures:
    pairs = zip(samples, answer.outcomes(), strict=True)
    results = [(each, own) for each, own in pairs if isinstance(own, Result)]
    changes = [
        (each, old, new) for each, own in results if (old := sorted(each.given)) != (new := sorted(own.given))
    ]
    moves = Counter((named(old), named(new)) for _, old, new in changes)
    return Figures(
        len(results),
        len(changes),
        champion=sum((each.side for each, _ in results), Side()),
        shadow=Side(sum(own.needs_review for _, own in results), answer.counters.get("cpu_seconds", 0)),
        moves=[Move(*pair, count) for pair, count in moves.items()],
        disagreements=[
            Disagreement(text_key(each.text), astuple(each.source), old, new)
            for each, old, new in changes[:MOST_ASKED]
        ],
    )
