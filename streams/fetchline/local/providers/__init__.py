"""Loopback mocks of the scraping providers, for the demo, tests and trials without a key."""

from fetchline.local.providers.anakin import AnakinMock, WireMock
from fetchline.local.providers.apify import ApifyMock
from fetchline.local.providers.base import ProviderMock
from fetchline.local.providers.brightdata import BrightdataMock
from fetchline.local.providers.crawl4ai import Crawl4aiMock
from fetchline.local.providers.firecrawl import FirecrawlMock
from fetchline.local.providers.generic import GenericMock
from fetchline.local.providers.nstdata import NstdataMock
from fetchline.local.providers.oxylabs import OxylabsMock
from fetchline.local.providers.scraperapi import ScraperapiMock
from fetchline.local.providers.script import Script

__all__ = [
    "MOCKS",
    "AnakinMock",
    "ApifyMock",
    "BrightdataMock",
    "Crawl4aiMock",
    "FirecrawlMock",
    "GenericMock",
    "NstdataMock",
    "OxylabsMock",
    "ProviderMock",
    "ScraperapiMock",
    "Script",
    "WireMock",
]

MOCKS: dict[str, type[ProviderMock]] = {
    mock.kind: mock
    for mock in (
        AnakinMock,
        ApifyMock,
        BrightdataMock,
        Crawl4aiMock,
        FirecrawlMock,
        GenericMock,
        NstdataMock,
        OxylabsMock,
        ScraperapiMock,
        WireMock,
    )
}
