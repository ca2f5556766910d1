"""Crawlee's Parsel crawler on uvloop, with its queue in memory, no sessions and a fixed concurrency."""

from datetime import timedelta

import uvloop
from crawlee import ConcurrencySettings
from crawlee.crawlers import ParselCrawler
from crawlee.storage_clients import MemoryStorageClient

from benchmarks.peers import Output, urls


async def main():
    output = Output()

    async def handle(context):
        body = await context.http_response.read()
        title = context.selector.xpath("//title/text()").get()
        output.add(context.request.url, title, body, body.decode(errors="replace"))
        if output.count == output.warm_up:  # only now, so that queueing them is counted
            await context.add_requests(urls()[output.warm_up :], wait_time_between_batches=timedelta())

    crawler = ParselCrawler(
        request_handler=handle,
        storage_client=MemoryStorageClient(),
        concurrency_settings=ConcurrencySettings(
            min_concurrency=64, desired_concurrency=64, max_concurrency=64
        ),
        use_session_pool=False,
        retry_on_blocked=False,
        configure_logging=False,
    )
    await crawler.run(urls()[: output.warm_up])
    output.report()


uvloop.run(main())
