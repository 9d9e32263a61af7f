"""Settings come from flags, then SORTAL_* variables, then sortal.toml. docs/settings.md explains each."""

from sortal_services.settings.loading import load_settings, origins, shared_settings, stray_variables
from sortal_services.settings.model import Settings

__all__ = ["Settings", "load_settings", "origins", "shared_settings", "stray_variables"]
