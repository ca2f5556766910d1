"""Loopback mocks of the scraping providers, for the demo, tests and trials without a key."""

from fetchline.demo.providers.anakin import AnakinMock, WireMock
from fetchline.demo.providers.apify import ApifyMock
from fetchline.demo.providers.base import ProviderMock
from fetchline.demo.providers.brightdata import BrightdataMock
from fetchline.demo.providers.crawl4ai import Crawl4aiMock
from fetchline.demo.providers.firecrawl import FirecrawlMock
from fetchline.demo.providers.generic import GenericMock
from fetchline.demo.providers.nstdata import NstdataMock
from fetchline.demo.providers.oxylabs import OxylabsMock
from fetchline.demo.providers.scraperapi import ScraperapiMock
from fetchline.demo.providers.script import Script

__all__ = ["MOCKS", "AnakinMock", "FirecrawlMock", "GenericMock", "ProviderMock", "Script"]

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
