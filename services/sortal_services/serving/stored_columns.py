"""The champion's text columns, for programs that read documents without serving a version."""

import structlog

from sortal_model.errors import SortalError
from sortal_model.version.manifest import DEFAULT_TEXT_COLUMNS, Manifest
from sortal_services.messages.readers import DocumentReader
from sortal_services.settings import Settings
from sortal_services.store.models import ModelStore

log = structlog.get_logger()


def read_champion_manifest(settings: Settings) -> Manifest | None:
    store = ModelStore(settings)
    return store.manifest(name) if (name := store.champion()) else None


def read_optional_manifest(settings: Settings) -> Manifest | None:
    """For a producer, which may have no access to the model store."""
    try:
        return read_champion_manifest(settings)
    except (SortalError, OSError) as error:
        log.warning("the champion's text columns are unknown", cause=str(error))
        return None


def read_champion_columns(settings: Settings) -> tuple[str, ...]:
    manifest = read_champion_manifest(settings)
    return manifest.text_columns if manifest else DEFAULT_TEXT_COLUMNS


def create_document_reader(settings: Settings) -> DocumentReader:
    """Return a reader that builds the same text from a record as the workers do."""
    return DocumentReader(settings, read_champion_columns(settings))
