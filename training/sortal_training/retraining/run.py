"""One retraining run: take in corrections, forget what is erased, fit a challenger, let the gate judge it, prune."""

import dataclasses
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from sqlite3 import Connection

import structlog
from msgspec.structs import replace

from sortal_model.errors import SortalError
from sortal_model.recipes.plans import Recipe
from sortal_model.recipes.presets import recipe_named
from sortal_model.runtime.model import open_parser
from sortal_model.version.manifest import read_manifest
from sortal_model.version.reports import Verdict
from sortal_services.cache.parser import with_cache
from sortal_services.settings import Settings
from sortal_services.store.lock import Busy, retraining_lock
from sortal_services.store.models import ChampionChanged, ModelStore
from sortal_services.store.pointer import Pointer
from sortal_services.store.runs import read_runs, record_run
from sortal_services.store.shadow import USUAL_SHARE, begin_trial, end_trial
from sortal_services.store.version import Version
from sortal_training.examples.current import Current, current_examples
from sortal_training.examples.database import Database, fact, set_fact
from sortal_training.examples.erasure import versions_with_erased
from sortal_training.examples.example import Example
from sortal_training.examples.intake import take_in
from sortal_training.examples.membership import Membership
from sortal_training.examples.setting_aside import count_refusal, follow_promotions, released, set_aside
from sortal_training.examples.stored import deleted_keys
from sortal_training.examples.stream import sample_stream, stream_size
from sortal_training.fit.version import fit
from sortal_training.gate.leave_one_out import LeaveOneOut
from sortal_training.gate.screening import Screening
from sortal_training.gate.suspects import Suspects
from sortal_training.gate.trial import cross_validate, try_challenger, try_on_decisions
from sortal_training.labels.new_labels import LabelSplit
from sortal_training.labels.propagation import sync_precision_targets
from sortal_training.retraining.renewal import renew_threshold
from sortal_training.retraining.versions import prune
from sortal_training.retraining.warm_start import ChallengerPlan, plan_challenger

log = structlog.get_logger()

# When a refusal sets corrections aside, the rest get their turn in the same run.
_MOST_CHALLENGERS = 3
_WAITING_SHOWN = 20
_STREAM_SIZE = "stream size"  # a fact


@dataclass(frozen=True)
class Attempt:
    version: str
    promoted: bool
    verdict: Verdict
    set_aside: int = 0
    splits: Sequence[LabelSplit] = ()
    is_shadow: bool = False


@dataclass(frozen=True)
class Report:
    attempts: Sequence[Attempt] = ()
    idle_because: str | None = None
    corrections: int | None = None  # ever taken in
    refitted: str | None = None  # the version that replaced a champion which had learnt an erased text
    removed: Sequence[str] = ()  # the versions that had learnt one
    waiting: Sequence[str] = ()  # about each new label that is not learnt
    wrong: Mapping[str, int] = field(
        default_factory=dict
    )  # why corrections were set aside unlearnt, and how many

    @property
    def outcome(self) -> str:
        if self.refitted or any(each.promoted for each in self.attempts):
            return "promoted"
        if any(each.is_shadow for each in self.attempts):
            return "shadowed"
        if self.attempts and self.attempts[-1].verdict.decision == "unproven":
            return "undecided"
        return "refused" if self.attempts or self.wrong else "idle"


def retrain(
    settings: Settings, from_scratch: bool = False, recipe: str | None = None, promote: bool = True
) -> Report:
    """Without `promote`, a version that passes becomes the shadow."""
    store, moving_to = ModelStore(settings), recipe_named(recipe) if recipe else None
    if store.champion() is None:
        raise store.no_model()
    store.check_writable()
    try:
        with retraining_lock(store.storage, settings.lock_seconds) as check_lock:
            report = _Run(store, settings, from_scratch, moving_to, promote, check_lock).go()
    except Busy as holder:
        return Report(idle_because=f"a run on {holder} holds the lock")
    except Exception:
        record_run(store.storage, "failed")
        raise
    record_run(store.storage, report.outcome, report.corrections)
    return report


class _Run:
    def __init__(
        self,
        store: ModelStore,
        settings: Settings,
        from_scratch: bool,
        recipe: Recipe | None,
        promote: bool,
        check_lock: Callable[[], None],
    ) -> None:
        self._store, self._database, self._settings = store, Database(store), settings
        self._from_scratch, self._promote, self._check_lock = from_scratch, promote, check_lock
        self._recipe, self._waiting, self._wrong = recipe, list[str](), Counter[str]()
        self._started = time.monotonic()

    def go(self) -> Report:
        try:
            corrections = take_in(self._database, self._settings)
        finally:  # an erasure does not wait for Kafka
            refitted, removed = self._forget_erased()
        sync_precision_targets(self._database, self._store.champion())
        attempts: list[Attempt] = []
        while len(attempts) < _MOST_CHALLENGERS and isinstance(outcome := self._attempt(), Attempt):
            attempts.append(outcome)
            if not outcome.set_aside:
                break
        self._check_lock()
        if attempts or self._wrong or corrections != read_runs(self._store.storage).corrections:
            champion = self._store.open()
            renew_threshold(self._store, champion, self._current(champion), self._settings)
        prune(self._store, self._database, self._settings.keep_versions)
        return Report(
            attempts,
            None if attempts else str(outcome),
            corrections,
            refitted,
            removed,
            self._waiting,
            self._wrong,
        )

    def _forget_erased(self) -> tuple[str | None, list[str]]:
        """No gate stands in the way, and so nothing that the champion has not learnt may come along."""
        store, refitted = self._store, None
        while True:
            pointer = store.pointer()
            doomed = self._database.run(partial(versions_with_erased, store=store))
            if pointer.champion not in doomed:
                break
            champion = store.open(pointer.champion)
            plan = plan_challenger(
                champion, self._current(champion, only_its_own=True), {}, True, self._streamed(champion)
            )
            try:
                with self._fitted(champion, plan) as folder:
                    name = store.add(folder)
            except SortalError as error:
                raise SortalError(
                    f"{champion.name} has learnt erased texts, and cannot be fitted again without them: {error}"
                ) from None
            with suppress(ChampionChanged):
                store.promote(name, "gate", pointer)
                refitted = name
                log.info("refitted without the erased texts", version=name, replaces=champion.name)
        self._database.run(
            partial(follow_promotions, store=store)
        )  # which needs the versions that are about to go
        for name in reversed(doomed):  # a version is known by its parent, so that goes last
            if store.champion() != name:
                store.remove(name)
                log.info("removed, since it had learnt an erased text", version=name)
        return refitted, doomed

    def _has_new_text(self, champion: Version) -> tuple[bool, int]:
        """Whether the stream has much to teach since the last run that trained; and its size."""
        if not champion.manifest.teaching:
            return False, 0
        size, before = (
            stream_size(self._settings),
            int(self._database.run(partial(fact, name=_STREAM_SIZE)) or 0),
        )
        # A topic that was made again is smaller than it was.
        return (size - before if size >= before else size) >= self._settings.retrain_after_documents, size

    def _streamed(self, champion: Version) -> list[Example]:
        if not (champion.manifest.teaching or (self._recipe and self._recipe.ends_in_encoder)):
            return []
        try:
            return sample_stream(self._settings, self._database.run(deleted_keys))
        except SortalError as error:
            log.warning("going on without unlabelled text from the stream", cause=str(error))
            return []

    def _current(self, champion: Version, only_its_own: bool = False) -> Current:
        return self._database.run(
            lambda db: current_examples(db, self._store, champion.name, self._settings, only_its_own)
        )

    @contextmanager
    def _fitted(self, champion: Version, plan: ChallengerPlan) -> Iterator[Path]:
        was = champion.manifest
        parser = open_parser(champion.folder, was, self._settings.parser_dir)
        with (
            tempfile.TemporaryDirectory() as folder,
            with_cache(parser, self._settings, patient=True) as cached,
        ):
            fit(plan.recipe, plan.split, cached, Path(folder), plan.options, plan.lineage, plan.start)
            self._check_lock()
            yield Path(folder)

    def _attempt(self) -> Attempt | str:
        """A string says why there was nothing to do."""
        store, settings = self._store, self._settings
        pointer = store.pointer()
        champion = store.open(pointer.champion)
        current, (has_new_text, size) = self._current(champion), self._has_new_text(champion)
        if current.unusable:
            log.warning("corrections not usable; see `sortal examples list`", count=len(current.unusable))
        if not (self._recipe or self._from_scratch) and (settled := self._settle(champion, pointer, current)):
            return settled
        while True:
            self._waiting = [
                f"the new label {label} ({count:,}) waits: {current.merged.why_waiting(label)}"
                for label, count in current.merged.waiting.most_common(_WAITING_SHOWN)
            ]
            if not (self._from_scratch or self._recipe or has_new_text):
                if current.merged.split.digest == champion.manifest.lineage.digest:
                    return f"nothing {'else ' * bool(self._wrong)}is new since {champion.name}"
                if shadow := self._shadow_that_has_learnt(champion, current):
                    return f"nothing is new since {shadow}, which waits as the shadow"
                if self._question(champion, current) == self._database.run(
                    partial(fact, name="last refused")
                ):
                    return "nothing is new since the last challenger was refused"
            scores = cross_validate(current.merged.split, champion, current)
            screening = self._screening(scores, champion, current)
            if not (wrong := screening.wrong() if screening else {}):
                break
            notes = {number: f"{why}, by the examples of {champion.name}" for number, why in wrong.items()}
            self._database.run(partial(set_aside, notes=notes))
            self._wrong.update(wrong.values())
            current = self._current(champion)

        origins = Suspects(champion, current, settings).origins()
        plan = plan_challenger(
            champion, current, origins, self._from_scratch, self._streamed(champion), self._recipe
        )
        for split in plan.label_splits:
            log.warning("a label is split", **split._asdict())
        if plan.label_splits:
            scores = cross_validate(plan.split, champion, current)
        with self._fitted(champion, plan) as folder:
            challenger, drained = (
                Version("the challenger", folder),
                screening.drained() if screening else set(),
            )
            verdict = try_challenger(
                challenger, champion, current, plan.split, scores, drained, store, settings
            )
            attempt = self._conclude(folder, verdict, champion, pointer, current)
        self._database.run(partial(set_fact, name=_STREAM_SIZE, value=str(size)))
        return dataclasses.replace(attempt, splits=plan.label_splits)

    def _shadow_that_has_learnt(self, champion: Version, current: Current) -> str | None:
        """All that a challenger would, and has passed."""
        trial = self._store.trial()
        if not (trial and (own := self._store.manifests().get(trial.version)) and own.verdict):
            return None
        found = own.lineage.parent, own.lineage.digest, own.verdict.decision
        return trial.version if found == (champion.name, current.merged.split.digest, "passed") else None

    def _screening(self, scores: LeaveOneOut | None, champion: Version, current: Current) -> Screening | None:
        if scores is None or current.multi_label:
            return None
        names = current.names
        splits = {(names.get(old), names.get(new)) for new, old in champion.manifest.lineage.splits.items()}
        return Screening(scores, set(names.values()), splits, self._database.run(released))

    def _settle(self, champion: Version, pointer: Pointer, current: Current) -> Attempt | None:
        """A challenger that waits for decisions is judged on them, and stored again with its new verdict."""
        store = self._store
        if not ((asked := store.question(self._database.run(deleted_keys))) and asked.is_unproven):
            return None
        manifest = store.manifest(name := asked.version)
        is_current = (
            manifest.lineage.label_changes == len(current.relabelling.changes)
            and Membership.of(store, name).corrections <= current.merged.split.corrections
        )
        decided = {each.key: set(each.labels) for each in current.merged.corrections}
        if not (verdict := is_current and try_on_decisions(asked, champion.name, decided, self._settings)):
            return None
        verdict = replace(verdict, traffic=manifest.verdict and manifest.verdict.traffic)
        end_trial(store.storage, name)
        with tempfile.TemporaryDirectory() as scratch:
            folder = shutil.copytree(store.open(name).folder, Path(scratch) / name)
            return self._conclude(folder, verdict, champion, pointer, current)

    def _conclude(
        self, folder: Path, verdict: Verdict, champion: Version, pointer: Pointer, current: Current
    ) -> Attempt:
        store = self._store
        replace(read_manifest(folder), verdict=verdict).write(folder)
        self._check_lock()
        name = store.add(folder)
        seconds = round(time.monotonic() - self._started)
        log.info("verdict", version=name, decision=verdict.decision, reason=verdict.reason, seconds=seconds)
        self._check_lock()
        if verdict.decision == "passed" and not self._promote:
            begin_trial(store.storage, name, earlier.share if (earlier := store.trial()) else USUAL_SHARE)
            return Attempt(name, False, verdict, is_shadow=True)
        if verdict.decision == "passed":
            try:
                store.promote(name, "gate", pointer)
            except ChampionChanged as change:
                log.warning(str(change))
            return Attempt(name, store.champion() == name, verdict)
        blamed: set[int] = set()
        if verdict.decision == "worse":  # a mere lack of evidence counts against no correction
            suspects = Suspects(champion, current, self._settings).behind(verdict.harmed_labels)
            blamed = set(suspects) & Membership.of(store, name).corrections

        def record(db: Connection) -> int:
            set_fact(db, "last refused", self._question(champion, current))
            return count_refusal(db, blamed, name)

        return Attempt(name, False, verdict, self._database.run(record))

    def _question(self, champion: Version, current: Current) -> str:
        """Asked again, it would get the same verdict."""
        own = self._settings
        margins = own.gate_margin, own.gate_label_margin, own.gate_new_label_share
        return f"{champion.name} {current.merged.split.digest} {margins}"
