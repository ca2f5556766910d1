"""Scrapy on uvloop, without the middlewares that the job does not need, and with no item pipeline."""

import sys

import scrapy
from scrapy.crawler import AsyncCrawlerProcess

from benchmarks.peers import Output, title_without_parse, urls

PARSE = "--no-parse" not in sys.argv
SETTINGS = {
    "ASYNCIO_EVENT_LOOP": "uvloop.Loop",
    "CONCURRENT_REQUESTS": 64,
    "CONCURRENT_REQUESTS_PER_DOMAIN": 64,
    "DOWNLOAD_DELAY": 0,
    "ROBOTSTXT_OBEY": False,
    "COOKIES_ENABLED": False,
    "REFERER_ENABLED": False,
    "METAREFRESH_ENABLED": False,
    "HTTPPROXY_ENABLED": False,
    "TELNETCONSOLE_ENABLED": False,
    "LOG_LEVEL": "ERROR",
    "SCHEDULER_PRIORITY_QUEUE": "scrapy.pqueues.ScrapyPriorityQueue",
}
output = Output()


class Pages(scrapy.Spider):
    name = "pages"

    async def start(self):
        for url in urls():
            yield scrapy.Request(url, dont_filter=True)

    def parse(self, response):
        title = response.xpath("//title/text()").get() if PARSE else title_without_parse(response.text)
        output.add(response.url, title, response.body, response.text)


process = AsyncCrawlerProcess(SETTINGS)
process.crawl(Pages)
process.start()
output.report()
