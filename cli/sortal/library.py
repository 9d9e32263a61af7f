"""What the Python names share."""

import logging
import os

import structlog

from sortal_services.settings import Settings, load_settings

Location = str | os.PathLike[str]


def configure_library_logs() -> None:
    if not structlog.is_configured():
        # structlog would print to standard output; a library leaves the choice to its program's logging.
        structlog.configure(
            processors=[structlog.processors.LogfmtRenderer(key_order=["event"])],
            logger_factory=lambda *_: logging.getLogger("sortal"),
        )


def library_settings(models: Location | None, **settings: object) -> Settings:
    configure_library_logs()
    return load_settings(models=None if models is None else os.fspath(models), **settings)
