"""Gathers the settings from their sources."""

import os
import re
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_settings import EnvSettingsSource, TomlConfigSettingsSource

from sortal_model.errors import SortalError
from sortal_services.settings.model import FILE, PREFIX, Settings
from sortal_services.settings.security import SECRETS

# Kubernetes sets these for each Service whose name starts with sortal.
_NOT_OURS = re.compile(r"(.*_)?(service_host|service_port(_.*)?|port(_\d+_.*)?)|faust_.*")


def load_settings(**flags: Any) -> Settings:
    """A flag that is None was not given."""
    flags = {name: value for name, value in flags.items() if value is not None}
    for name in stray_variables():
        # One that is far from any setting may be some other program's.
        if meant := _nearest(name.lower().removeprefix(PREFIX.lower()), cutoff=0.85):
            raise SortalError(f"{name} is no setting; did you mean {PREFIX}{meant.upper()}?")
    try:
        return Settings(**flags | _secrets_from_files(_sources(flags)))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise SortalError(f"{FILE}: {error}") from None
    except ValidationError as error:
        # The value is left out, since it may be a secret.
        problem = error.errors()[0]
        message = problem["msg"].removeprefix("Value error, ")
        if not problem["loc"]:
            raise SortalError(message) from None
        name = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden":
            meant = _nearest(name, cutoff=0.6)
            hint = f"; did you mean {meant!r}?" if meant else ""
            raise SortalError(
                f"{'' if name in flags else f'{FILE}: '}there is no setting {name!r}{hint}"
            ) from None
        raise SortalError(f"the setting {name!r}: {message}") from None


def origins(flags: dict[str, Any]) -> dict[str, str]:
    """Where each setting that is not at its default comes from."""
    found = {}
    for origin, given in reversed(_sources(flags).items()):
        for name in given:
            found[name] = f"{PREFIX}{name.upper()}" if origin == "variable" else origin
            if (secret := name.removesuffix("_file")) in SECRETS and secret != name:
                found[secret] = name
    return found


def shared_settings(settings: Settings, flags: Mapping[str, object]) -> list[Settings]:
    """What other workers may have: no group or results topic, or one from a source that these settings override."""
    names, sources = ("group", "results_topic"), _sources({})
    overridden = {name: own for name, own in sources["variable"].items() if flags.get(name, own) != own}
    return [
        settings.model_copy(update={name: source.get(name) for name in names})
        for source in ({}, sources[FILE], overridden)
    ]


def stray_variables() -> list[str]:
    """Those that start as ours do, and name no setting."""
    ours = {
        name: name.lower().removeprefix(PREFIX.lower())
        for name in os.environ
        if name.upper().startswith(PREFIX)
    }
    return [
        name
        for name, rest in ours.items()
        if rest not in Settings.model_fields and not _NOT_OURS.fullmatch(rest)
    ]


def _nearest(name: str, cutoff: float) -> str | None:
    return next(iter(get_close_matches(name, Settings.model_fields, 1, cutoff)), None)


def _sources(flags: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The strongest first."""
    return {
        "flag": flags,
        "variable": EnvSettingsSource(Settings)(),
        FILE: TomlConfigSettingsSource(Settings)(),
    }


def _secrets_from_files(sources: dict[str, dict[str, Any]]) -> dict[str, Any]:
    secrets = {}
    for name in SECRETS:
        given = next((each for each in sources.values() if name in each or f"{name}_file" in each), {})
        if path := given.get(f"{name}_file"):
            if name in given:
                raise SortalError(f"both {name!r} and '{name}_file' are set; keep one")
            try:
                secrets[name] = Path(str(path)).read_text(encoding="utf-8-sig").rstrip("\r\n")
            except (OSError, ValueError) as error:
                # Not the path, which may be the secret itself, put in the wrong setting.
                raise SortalError(
                    f"the file that '{name}_file' names cannot be read: {type(error).__name__}"
                ) from None
    return secrets
