"""Numbered versions, and one small pointer that says which is the champion."""

import re
from collections.abc import Container, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import msgspec
import structlog
from msgspec import Struct

from sortal_model.errors import SortalError
from sortal_model.version.manifest import MANIFEST_FILE, DamagedVersion, Manifest, decode_manifest
from sortal_model.version.reports import Disagreement
from sortal_services.settings import Settings
from sortal_services.store.copies import Copies
from sortal_services.store.folder import FolderStorage
from sortal_services.store.pointer import Cause, Pointer, Promotion
from sortal_services.store.review import read_review, review_below
from sortal_services.store.shadow import Trial, end_trial, read_trial, topped_up
from sortal_services.store.storage import Conflict, Storage, decoded, update
from sortal_services.store.version import Version, number_of

log = structlog.get_logger()

_POINTER = "champion.json"
_COUNTER = "version-counter.json"  # the highest version number ever allocated
_NAME = re.compile(r"v[1-9]\d*")


def open_storage(location: str) -> Storage:
    if location.startswith("s3://"):
        try:
            from sortal_services.store.s3 import S3Storage
        except ImportError:
            raise SortalError("a store on S3 needs the s3 extra: install sortal as '.[s3]'") from None
        return S3Storage(location)
    if "://" in location.removeprefix("file://"):
        raise SortalError("--models takes a folder or an s3:// URL")
    return FolderStorage(Path(location.removeprefix("file://")).expanduser().absolute())


class ChampionChanged(SortalError):
    pass


class ModelStore:
    def __init__(self, settings: Settings) -> None:
        self.location = settings.models
        self.storage = open_storage(settings.models)
        self._copies_dir = settings.copies_dir

    @cached_property
    def copies(self) -> Copies:
        return Copies(self.storage, self._copies_dir)

    def versions(self) -> list[str]:
        return sorted(filter(_NAME.fullmatch, self.storage.names_in("versions")), key=number_of)

    def manifest(self, name: str) -> Manifest:
        return decode_manifest(self._manifest_data(name))

    def manifests(self) -> dict[str, Manifest]:
        """Those that can be read, oldest first."""
        found = {}
        for name in self.versions():
            with suppress(DamagedVersion):
                found[name] = self.manifest(name)
        return found

    def pointer(self) -> Pointer:
        return self._decode(self.storage.read(_POINTER))

    def champion(self) -> str | None:
        return self.pointer().champion

    def trial(self) -> Trial | None:
        return read_trial(self.storage)

    def question(self, erased_keys: Container[int] = ()) -> Question | None:
        return awaiting_decisions(self.manifests(), self.champion(), self.trial(), erased_keys)

    def check_writable(self) -> None:
        """Better known before a long training than after it."""
        try:
            self.storage.check_writable()
        except OSError as error:
            raise SortalError(f"cannot write to {self.location}: {error.strerror or error}") from None

    def add(self, folder: Path) -> str:
        """Store `folder` under a name that no version of this store has had, and return that name."""
        while True:
            name = f"v{self._advance_counter(increment=1)}"
            with suppress(Conflict):
                self.storage.publish(folder, f"versions/{name}")
                return name

    def remove(self, name: str) -> None:
        self._advance_counter(increment=0)  # an earlier release may have added `name` without counting it
        end_trial(self.storage, name)
        self.storage.remove(f"versions/{name}")

    def _advance_counter(self, increment: int) -> int:
        """Raise the counter to the highest number in use, add `increment`, and return the result."""
        names = [*self.versions(), *(promotion.version for promotion in self.pointer().history)]
        highest_number, counter = max(map(number_of, names), default=0), 0

        def advance(data: bytes | None) -> bytes:
            nonlocal counter
            counter = max(decoded(data, int) or 0, highest_number) + increment
            return msgspec.json.encode(counter)

        update(self.storage, _COUNTER, advance)
        return counter

    def promote(self, name: str, by: Cause, seen: Pointer) -> None:
        """Make `name` the champion, provided that the pointer is still as it was `seen`."""
        stored = self.storage.read(_POINTER)
        pointer = Pointer(name, [*seen.history, Promotion(name, datetime.now(UTC), by)])
        try:
            if self._decode(stored) != seen:
                raise Conflict(_POINTER)
            self.storage.replace(_POINTER, msgspec.json.format(msgspec.json.encode(pointer)), stored)
        except Conflict:
            raise ChampionChanged(f"the champion changed meanwhile, so {name} was not promoted") from None
        end_trial(self.storage, name)

    def open(self, name: str | None = None, copy: bool = False) -> Version:
        """The named version, or the champion. With `copy`, it no longer depends on the store."""
        name = name or self.champion()
        if name is None:
            raise self.no_model()
        try:
            data = self._manifest_data(name)
            in_place = None if copy else self.storage.local_folder(f"versions/{name}")
            version = Version(name, in_place) if in_place else self.copies.fetch(name, data)
        except DamagedVersion as error:
            raise DamagedVersion(f"{name} in {self.location} cannot be used: {error}") from None
        self.set_thresholds(version)
        return version

    def find_rollback_target(self, pointer: Pointer) -> str | None:
        """Return the latest earlier champion that is neither removed nor damaged."""
        stored_names = self.versions()
        for name in pointer.line[1:]:
            try:
                if name in stored_names:
                    return self.open(name).name
            except DamagedVersion as error:
                log.warning("a rollback skips a damaged version", version=name, cause=str(error))
        return None

    def set_thresholds(self, version: Version) -> None:
        version.review_below = review_below(version, read_review(self.storage))

    def no_model(self) -> SortalError:
        return SortalError(f"there is no model in {self.location}; run `sortal train FILE`, or set --models")

    def _manifest_data(self, name: str) -> bytes:
        data = self.storage.read(f"versions/{name}/{MANIFEST_FILE}") if _NAME.fullmatch(name) else None
        if data is not None:
            return data
        if name in self.versions():
            raise DamagedVersion(f"it has no {MANIFEST_FILE}")
        raise SortalError(f"there is no version {name!r} in {self.location}; see `sortal models list`")

    def _decode(self, stored: bytes | None) -> Pointer:
        try:
            return Pointer() if stored is None else msgspec.json.decode(stored, type=Pointer)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise SortalError(f"{_POINTER} in {self.location} cannot be read: {error}") from None


class Question(NamedTuple):
    """Where a version and the champion differ. Decisions on those documents show which is right."""

    version: str
    disagreements: list[Disagreement]
    share: float  # of traffic, that the two label differently
    is_unproven: bool  # so that the gate waits for them


def awaiting_decisions(
    manifests: Mapping[str, Manifest | None],
    champion: str | None,
    trial: Trial | None,
    erased_keys: Container[int],
) -> Question | None:
    """The newest version if the gate could not decide on it, and otherwise the shadow.

    Documents in `erased_keys` are excluded: nobody can decide them, and an undecided one counts against the version.
    """
    for name in [*list(manifests)[-1:], *([trial.version] if trial else [])]:
        manifest = manifests.get(name)
        verdict = manifest.verdict if manifest and manifest.lineage.parent == champion else None
        is_unproven = bool(verdict and verdict.decision == "unproven")
        asked, share = (
            (verdict.disagreements, verdict.traffic.share) if verdict and verdict.traffic else ([], 0.0)
        )
        if trial and (trial.version, trial.against) == (name, champion) and (seen := trial.figures).documents:
            asked, share = topped_up(asked, seen.disagreements), max(share, seen.changed / seen.documents)
        if asked := [disagreement for disagreement in asked if disagreement.key not in erased_keys]:
            return Question(name, asked, share, is_unproven)
    return None


class Entry(Struct):
    version: str
    champion: bool
    recipe: str | None = None
    created: datetime | None = None
    labels: list[str] = []
    trained_on: int = 0
    scores: dict[str, float] = {}
    decision: str | None = None  # the gate's
    problem: str | None = None
    shadow: bool = False


def list_versions(store: ModelStore) -> list[Entry]:
    champion, entries = store.champion(), []
    for name in store.versions():
        try:
            found = store.manifest(name)
        except DamagedVersion as error:
            entries.append(Entry(name, name == champion, problem=str(error)))
        else:
            details = found.recipe.name, found.created, found.labels, found.trained_on, found.scores
            entries.append(
                Entry(name, name == champion, *details, found.verdict.decision if found.verdict else None)
            )
    trial = store.trial()
    for entry in entries:
        entry.shadow = bool(trial and trial.version == entry.version)
    return entries
