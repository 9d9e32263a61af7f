"""Which examples a version learnt and held out. It records hashes only, and no text."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load

from sortal_model.arrays import write_arrays
from sortal_model.scoring.out_of_domain import DomainCheck
from sortal_model.version.manifest import EXAMPLES_FILE, DamagedVersion
from sortal_services.store.models import ModelStore

_NO_LABEL = -1


@dataclass(frozen=True)
class Membership:
    learnt: Mapping[int, Set[str]] = field(default_factory=dict)  # each text's key, and its labels
    held_out: Set[int] = frozenset()
    corrections: Set[int] = frozenset()  # the numbers of those behind it, superseded ones too
    unlabelled: Set[int] = frozenset()
    inherited: Set[int] = frozenset()  # other texts, of the versions whose weights it started from

    @property
    def keys(self) -> set[int]:
        """Of all the texts that may have left a trace in it."""
        return {*self.learnt, *self.held_out, *self.unlabelled, *self.inherited}

    def write(self, folder: Path, labels: Sequence[str], domain: DomainCheck) -> None:
        number = {label: index for index, label in enumerate(labels)}
        learnt = np.array(
            sorted(
                (key, label)
                for key, own in self.learnt.items()
                for label in [number[label] for label in own if label in number] or [_NO_LABEL]
            )
        )
        write_arrays(
            folder / EXAMPLES_FILE,
            learnt=learnt[:, 0],
            learnt_labels=learnt[:, 1].astype(np.int32),
            held_out=np.array(sorted(self.held_out), dtype=np.int64),
            corrections=np.array(sorted(self.corrections), dtype=np.int64),
            unlabelled=np.array(sorted(self.unlabelled), dtype=np.int64),
            inherited=np.array(sorted(self.inherited), dtype=np.int64),
            **asdict(domain),
        )

    def renamed(self, names: Mapping[str, str | None]) -> Membership:
        return replace(
            self, learnt={key: set(filter(None, map(names.get, own))) for key, own in self.learnt.items()}
        )

    def rekeyed(self, today: Mapping[int, int]) -> Membership:
        """Where two texts become one, and it learnt either, that one is learnt."""
        learnt: dict[int, set[str]] = {}
        for key, own in self.learnt.items():
            learnt.setdefault(today.get(key, key), set()).update(own)
        held_out, unlabelled, inherited = (
            {today.get(key, key) for key in keys} for keys in (self.held_out, self.unlabelled, self.inherited)
        )
        return Membership(learnt, held_out - learnt.keys(), self.corrections, unlabelled, inherited)

    @staticmethod
    def of(store: ModelStore, version: str) -> Membership:
        labels = store.manifest(version).labels
        try:
            arrays = load(store.storage.read(f"versions/{version}/{EXAMPLES_FILE}") or b"")
        except SafetensorError:
            raise DamagedVersion(f"the {EXAMPLES_FILE} of {version} cannot be read") from None
        learnt: dict[int, set[str]] = {}
        for key, label in zip(arrays["learnt"].tolist(), arrays["learnt_labels"].tolist(), strict=True):
            learnt.setdefault(key, set()).update([] if label == _NO_LABEL else [labels[label]])
        others = ("held_out", "corrections", "unlabelled", "inherited")
        return Membership(learnt, *(set(arrays[name].tolist() if name in arrays else ()) for name in others))
