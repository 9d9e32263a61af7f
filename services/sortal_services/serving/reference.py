"""A version by reference, which another process loads once for itself."""

import atexit
import os
import threading
from dataclasses import dataclass

import numpy as np

from sortal_model.errors import SortalError
from sortal_services.serving.pipeline import Pipeline
from sortal_services.settings import Settings, load_settings
from sortal_services.store.models import ModelStore
from sortal_services.store.version import Version

_loaded: dict[
    tuple[int, Reference], Pipeline
] = {}  # by process too, since a fork has none of its parent's threads
_turn = threading.Lock()


@dataclass(frozen=True)
class Reference:
    """It holds no secret. Any other setting, such as the cache, is the far process's own."""

    store: str
    name: str
    digest: str
    review_below: tuple[float, ...]  # which the store may change meanwhile
    explain: bool

    @staticmethod
    def to(version: Version, settings: Settings) -> Reference:
        address, thresholds = ModelStore(settings).storage.address, tuple(version.review_below.tolist())
        return Reference(address, version.name, version.digest, thresholds, settings.explain)

    def pipeline(self) -> Pipeline:
        with _turn:
            if (key := (os.getpid(), self)) not in _loaded:
                settings = load_settings(models=self.store, explain=self.explain)
                _loaded[key] = Pipeline(self.open(settings), settings)
                atexit.register(_loaded[key].close)
            return _loaded[key]

    def open(self, settings: Settings) -> Version:
        try:
            version = ModelStore(settings).open(self.name)
        except SortalError as error:
            raise SortalError(
                f"{error}. Every machine must reach the store, as on S3 or a shared folder"
            ) from None
        if version.digest != self.digest:
            raise SortalError(f"{self.name} in {self.store} is no longer the same version")
        version.review_below = np.array(self.review_below)
        return version
