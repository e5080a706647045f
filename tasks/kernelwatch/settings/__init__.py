"""`kernelwatch.toml`: every setting, its default, and how the file is read."""

from kernelwatch.settings.loading import SETTINGS_VARIABLE, load_settings, settings_file
from kernelwatch.settings.model import Settings

__all__ = ["SETTINGS_VARIABLE", "Settings", "load_settings", "settings_file"]
