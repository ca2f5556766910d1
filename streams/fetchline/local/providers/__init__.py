"""Loopback mocks of the scraping providers, for the demo, tests and trials without a key."""

from fetchline.local.providers.base import ProviderMock
from fetchline.local.providers.generic import GenericMock
from fetchline.local.providers.script import Script

__all__ = ["GenericMock", "ProviderMock", "Script"]
