"""fetchline and Scrapy crawl a real manual as Markdown over HTTPS with gzip, and then refresh it unchanged.

    python -m benchmarks.refresh MANUAL [--repeats 3]

MANUAL is a folder of HTML files with an index.html, such as that of Debian's python3.11-doc. Both programs
follow only links to .html files on the same host.
"""

import argparse
import json
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks.nginx import ADDRESSES, serving
from benchmarks.rig import Meter, Run, Watch, deployed, local_kafka, run_peer, scratch
from tests.support.deployment import until

ROUNDS = ("crawl", "refresh")
PATIENCE_S = 1800


def with_fetchline(broker, site, seed):
    """A change to the watch's `batch` starts a round, and is no change to its pages."""
    tables = {"network": {"ca_file": site.ca_file}, "defaults": {"max_in_flight": 64}}
    crawl = {"max_pages": 100_000, "include": [r"\.html$"], "sitemap": "skip"}
    definition = {"url": seed, "formats": ["markdown"], "crawl": crawl, "every_s": 86_400}
    with deployed(broker, tables) as deployment, Watch(deployment) as watch:
        worker = deployment.start_worker(program=("-m", "tests.cli.offline_worker"))
        for round_name in ROUNDS:
            outcomes = []

            def has_ended(outcomes=outcomes):
                time.sleep(0.5)
                outcomes += watch.new_outcomes()
                return any("crawl" in outcome for outcome in outcomes)

            with Meter(worker.pid) as meter:
                began_at = time.time()
                deployment.produce("watches", json.dumps(definition | {"batch": round_name}), key="manual")
                until(has_ended, PATIENCE_S)
            (own,) = [outcome for outcome in outcomes if "crawl" in outcome]
            yield Run(own["crawl"]["accepted"], own["at"] - began_at, meter.cpu_s, meter.peak_mb)


def with_scrapy(broker, site, seed):
    with scratch() as folder:
        for _ in ROUNDS:
            yield run_peer("scrapy_crawl", seed, folder / "cache", folder / "out")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("manual", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    files = {file.relative_to(options.manual): file.read_bytes() for file in options.manual.rglob("*.html")}
    runs = defaultdict(list)
    with local_kafka() as broker, serving(files, secure=True) as site:
        seed = f"https://{ADDRESSES[0]}:{site.port}/index.html"
        for _ in range(options.repeats):
            for name, program in (("fetchline", with_fetchline), ("Scrapy", with_scrapy)):
                for round_name, run in zip(ROUNDS, program(broker, site, seed), strict=True):
                    runs[round_name, name].append(run)
    print("| Round | Program | Pages | Seconds | CPU a page, ms | Memory, MB |\n|---|---|---|---|---|---|")
    for (round_name, name), repeats in sorted(runs.items()):
        seconds, cpu_ms = median(run.seconds for run in repeats), median(run.cpu_ms for run in repeats)
        peak_mb = max(run.peak_mb for run in repeats)
        print(
            f"| {round_name} | {name} | {repeats[0].pages} | {seconds:.1f} | {cpu_ms:.1f} | {peak_mb:.0f} |"
        )


if __name__ == "__main__":
    main()
