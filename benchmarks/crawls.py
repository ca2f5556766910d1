"""The memory of a large crawl and of many watches, and the CPU of a crawled page beside a listed one.

    python -m benchmarks.crawls [cost] [crawl] [watches] [--pages 200000] [--watches 100000]

A crawled page has 20 KB, a menu of 60 links, and links to ten new pages below its own, so the site has no
end. The watches ask for a page of 1 KB as Markdown, from 32 hosts. Each part has a new worker, whose figures
include its helper processes.
"""

import argparse
import json
import time
from itertools import count, islice, product
from statistics import median

from benchmarks.nginx import ADDRESSES, serving
from benchmarks.rig import Meter, Run, Watch, deployed, fetch_all, local_kafka
from tests.support.judge import read_topic
from tests.support.sites import article

MENU = "".join(f'<li><a href="/any/menu-{number}">Section {number}</a></li>' for number in range(60))
BELOW = "".join(f'<li><a href="{number}/">Part {number}</a></li>' for number in range(10))
PROSE = "<p>The mill stood idle for a week, and the miller mended his sacks while he waited.</p>" * 180
PAGE = article().replace(
    b"</article>", f"{PROSE}<ul>{BELOW}</ul></article><nav><ul>{MENU}</ul></nav>".encode()
)

TABLES = {"defaults": {"max_in_flight": 50}}
PATIENCE_S = 7200


def crawl(broker, deployment, watch, seed, pages):
    """Crawls up to the limit, and checks that each page got exactly one outcome."""
    before = watch.end_offsets("accepted")
    with Meter(deployment.workers[-1].pid) as meter, Meter(broker.pid) as broker_meter:
        began_at = time.time()
        deployment.send(seed, crawl={"max_pages": pages, "scope": "host", "sitemap": "skip"})
        watch.wait_for_quiet("accepted", before + pages, PATIENCE_S)
    outcomes = watch.new_outcomes()
    (own,) = [outcome for outcome in outcomes if "crawl" in outcome]
    urls = [outcome["url"] for outcome in outcomes if outcome is not own]
    assert own["crawl"]["accepted"] == len(urls) == len(set(urls)) == pages, (own, len(urls))
    return Run(pages, own["at"] - began_at, meter.cpu_s, meter.peak_mb, broker_meter.cpu_s)


def cost(broker, deployment, watch, site, options):
    """The list has the URLs that a crawl would find, and asks for the links as well."""
    pages, ratios = options.cost_pages, []
    for turn in range(options.turns + 1):
        root = f"http://{ADDRESSES[0]}:{site.port}/any/{turn}/"
        paths = (path for depth in count() for path in product("0123456789", repeat=depth))
        urls = [root + "".join(f"{digit}/" for digit in path) for path in islice(paths, pages)]
        listed = fetch_all(broker, deployment, watch, urls, formats=["html", "links"])
        crawled = crawl(broker, deployment, watch, root, pages)
        if turn:  # the first turn starts the helpers
            print(f"listed:  {listed}\ncrawled: {crawled}", flush=True)
            ratios.append(crawled.cpu_ms / listed.cpu_ms)
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"a crawled page costs {median(ratios):.2f} times a listed one ({spread})")


def large_crawl(broker, deployment, watch, site, options):
    run = crawl(broker, deployment, watch, f"http://{ADDRESSES[0]}:{site.port}/any/", options.pages)
    print(f"a crawl of {run.pages:,} pages: {run}")


def many_watches(broker, deployment, watch, site, options):
    """Measures the first round of every watch, and then the worker as it waits for the next."""
    worker = deployment.workers[-1]
    with Meter(worker.pid) as meter, Meter(broker.pid) as broker_meter:
        began_at = time.time()
        for number in range(options.watches):
            url = f"http://{ADDRESSES[number % len(ADDRESSES)]}:{site.port}/p1?n={number}"
            value = json.dumps({"url": url, "formats": ["markdown"], "every_s": 86_400})
            deployment.produce("watches", value, key=f"list/{number}", flush=False)
        deployment.flush()
        watch.wait_for_quiet("pages", options.watches, PATIENCE_S)
        seconds = time.time() - began_at
    keys = [message.key() for message in read_topic(deployment.bootstrap, deployment.topic("pages"))]
    assert len(keys) == len(set(keys)) == options.watches, len(keys)
    print(f"{len(keys):,} watches: {Run(len(keys), seconds, meter.cpu_s, meter.peak_mb, broker_meter.cpu_s)}")
    with Meter(worker.pid) as meter:
        time.sleep(10)
    print(f"between rounds: {meter.cpu_s / 10:.1%} of a core, {meter.peak_mb:.0f} MB")


PARTS = {"cost": cost, "crawl": large_crawl, "watches": many_watches}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; the default is all")
    parser.add_argument("--pages", type=int, default=200_000, help="of the large crawl")
    parser.add_argument("--watches", type=int, default=100_000)
    parser.add_argument("--cost-pages", type=int, default=5000, help="in each turn of the comparison")
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part {unknown.pop()!r}")
    with local_kafka() as broker, serving([PAGE, article()]) as site:
        for part in options.parts or PARTS:
            with deployed(broker, TABLES) as deployment, Watch(deployment) as watch:
                deployment.start_worker()
                PARTS[part](broker, deployment, watch, site, options)


if __name__ == "__main__":
    main()
