"""Drives the direct fetcher as the core does, with no Kafka."""

import asyncio
import ssl
import time
from contextlib import asynccontextmanager

import trustme

from fetchline.core.calls import Call, CallKind, Redirected
from fetchline.fetchers.direct import DirectFetcher
from fetchline.messages.request import Request
from fetchline.messages.urls import parse_url
from fetchline.settings import settings_from


async def all_on_loopback(host):
    return ["127.0.0.1"]


class Fetching:
    def __init__(self, fetcher):
        self.fetcher = fetcher

    async def get(self, url, **fields):
        """One call."""
        href, domain = parse_url(url)
        fields = {"kind": CallKind.FETCH, "domain": domain, "timeout_s": 20, **fields}
        return await self.fetcher.fetch(Call(request=Request(url=url), url=href, hop_domain=domain, **fields))

    async def follow(self, url, **fields):
        """Every hop, to the last result."""
        url, domain = parse_url(url)
        trail, cookies = (), ()
        while True:
            result = await self.get(url, domain=domain, trail=trail, cookies=cookies, **fields)
            if not isinstance(result, Redirected):
                return result
            url, trail, cookies = result.url, (*trail, url), result.cookies

    async def robots(self, url, **fields):
        return await self.get(url, kind=CallKind.ROBOTS, **fields)


@asynccontextmanager
async def fetching(resolver=all_on_loopback, network=None, **tables):
    network = {"allow_private": ["127.0.0.0/8"], **(network or {})}
    fetcher = DirectFetcher(settings_from({"network": network, **tables}), resolver)
    try:
        yield Fetching(fetcher)
    finally:
        await fetcher.aclose()


async def until(condition, within_s=20):
    give_up_at = time.monotonic() + within_s
    while not condition():
        assert time.monotonic() < give_up_at, "the condition never held"
        await asyncio.sleep(0.01)


class Authority:
    """A private CA, saved where `network.ca_file` can name it."""

    def __init__(self, folder):
        self._ca = trustme.CA()
        self.file = str(folder / "ca.pem")
        self._ca.cert_pem.write_to_path(self.file)

    def server(self, *names, **options):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._ca.issue_cert(*names, **options).configure_cert(context)
        return context
