"""fetchline, Scrapy and Crawlee fetch the same real pages from nginx, and emit title, hash and HTML.

    python -m benchmarks.compare FOLDER [--repeats 3] [--plot FILE.png]

FOLDER holds gzipped pages and an index.tsv with the columns `file` and `label`.
"""

import argparse
import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from statistics import mean, median

from benchmarks.nginx import good_pages, serving
from benchmarks.rig import Meter, Run, Watch, deployed, fetch_all, local_kafka, scratch

PAGES = {"23 KB": 6000, "200 KB": 2000}
WARM_UP = 500
PEERS = {
    "bare loop": ["bare_loop"],
    "Scrapy": ["with_scrapy"],
    "Scrapy, no parse": ["with_scrapy", "--no-parse"],
    "Crawlee": ["with_crawlee"],
}


def run_fetchline(broker, warm_up, urls):
    with deployed(broker) as deployment, Watch(deployment) as watch:
        deployment.start_worker()
        fetch_all(broker, deployment, watch, warm_up)
        return fetch_all(broker, deployment, watch, urls)


def run_peer(name, warm_up, urls):
    module, *flags = PEERS[name]
    with scratch() as folder:
        (folder / "warm").write_text("\n".join(warm_up))
        (folder / "urls").write_text("\n".join(urls))
        files = [folder / "warm", folder / "urls", folder / "out"]
        command = [sys.executable, "-m", f"benchmarks.peers.{module}", *files, *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process, Meter(process.pid) as meter:
            figures = json.loads(process.stdout.read().splitlines()[-1])
    assert figures["pages"] == len(urls), figures
    return Run(**figures, peak_mb=meter.peak_mb)


def print_table(size, runs):
    scrapy_ms = median(run.cpu_ms for run in runs["Scrapy"])
    print(f"\n| {size} pages | CPU a page, ms | Against Scrapy | Pages a second | Memory, MB |")
    print("|---|---|---|---|---|")
    for name, repeats in runs.items():
        costs, rates = [run.cpu_ms for run in repeats], [run.per_s for run in repeats]
        print(
            f"| {name} | {median(costs):.2f} ({min(costs):.2f} to {max(costs):.2f})"
            f" | {scrapy_ms / median(costs):.1f}×"
            f" | {median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f})"
            f" | {max(run.peak_mb for run in repeats):.0f} |"
        )
    ours = runs["fetchline"]
    broker_ms = median(1000 * run.broker_cpu_s / run.pages for run in ours)
    print(
        f"The broker took {broker_ms:.2f} ms a page; {ours[0].accepted:,} of {ours[0].pages:,} were accepted."
    )


def plot(results, file):
    import matplotlib.pyplot as plt

    figure, panels = plt.subplots(1, len(results), figsize=(10, 2.8), sharey=True, layout="constrained")
    for panel, (size, runs) in zip(panels, results.items(), strict=True):
        rates = [sorted(1000 / run.cpu_ms for run in repeats) for repeats in runs.values()]
        middles = [median(each) for each in rates]
        spread = [[abs(median(each) - each[end]) for each in rates] for end in (0, -1)]
        colours = ["#0b6e99" if name == "fetchline" else "#b8c2c9" for name in runs]
        bars = panel.barh(list(runs), middles, xerr=spread, color=colours)
        panel.bar_label(bars, [f"{middle:,.0f}" for middle in middles], padding=4)
        panel.set(title=f"{size} pages", xlabel="pages per CPU-second", xmargin=0.15)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.savefig(file, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="a factor on the number of pages")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    results = {}
    with local_kafka() as broker:
        for size, count in PAGES.items():
            runs = results[size] = defaultdict(list)
            with serving(good_pages(options.folder, size)) as site:
                warm_up, urls = site.urls(WARM_UP), site.urls(round(count * options.scale))
                print(f"{len(site.pages)} pages, of {mean(map(len, site.pages)):,.0f} bytes on average")
                run_fetchline(broker, warm_up, urls)  # for the broker's compiler
                for _ in range(options.repeats):
                    runs["fetchline"].append(run_fetchline(broker, warm_up, urls))
                    for name in PEERS:
                        runs[name].append(run_peer(name, warm_up, urls))
            print_table(size, runs)
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
