"""The erased texts, for commands that also work without a model store."""

from collections.abc import Container

import structlog

from sortal_model.errors import SortalError
from sortal_services.settings import Settings
from sortal_services.store.models import ModelStore
from sortal_training.examples.database import Database
from sortal_training.examples.erasure import load_erased_texts

log = structlog.get_logger()


def load_optional_erased_texts(settings: Settings) -> Container[str]:
    """Return the store's erased texts. If there is no store, or this user cannot read it, there are none."""
    try:
        return load_erased_texts(Database(ModelStore(settings)))
    except (SortalError, OSError) as error:
        log.warning("erased texts are unknown, and cannot be withheld", cause=str(error))
        return ()
