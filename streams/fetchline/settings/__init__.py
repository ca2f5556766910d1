"""The settings: their types, their defaults and how they are read."""

from fetchline.settings.loading import load_settings, settings_from
from fetchline.settings.model import Settings
from fetchline.settings.policy import Policy, Source
from fetchline.settings.section import secret

__all__ = ["Policy", "Settings", "Source", "load_settings", "secret", "settings_from"]
