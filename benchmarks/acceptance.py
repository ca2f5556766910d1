"""How many good pages are kept and bad ones stopped, with no rules, and what the verdict costs.

    python benchmarks/acceptance.py FOLDER [--part tuning|held-out] [--misses]

FOLDER holds gzipped pages and an index.tsv with the columns `file` and `label`. A label is `good` or a kind
of bad page. Each page is judged as a 200 of type text/html, with no URL and no other header.
"""

import argparse
import csv
import gzip
import hashlib
import statistics
import time
from collections import defaultdict
from pathlib import Path

from fetchline.pages.body import read_body
from fetchline.pages.reading import read_page, read_quickly
from fetchline.pages.task import Reading, Task

CODE_OF_LABEL = {"parked": "placeholder", "server_default": "placeholder"}


def labelled_pages(folder: Path, part: str = "all") -> dict[str, list[Path]]:
    """Every third page of each label, in the order of the hashes of their names, is held out."""
    by_label = defaultdict(list)
    with (folder / "index.tsv").open(encoding="utf-8") as index:
        for row in csv.DictReader(index, delimiter="\t", quoting=csv.QUOTE_NONE):
            by_label[row["label"]].append(row["file"])
    return {
        label: [
            folder / name
            for place, name in enumerate(
                sorted(names, key=lambda name: hashlib.sha256(name.encode()).digest())
            )
            if part == "all" or (place % 3 == 2) == (part == "held-out")
        ]
        for label, names in sorted(by_label.items())
    }


def judge(data: bytes) -> tuple[Reading, float, bool]:
    """The reading, the least processor time of three in ms, and whether it needed a parse."""
    body = read_body(data, "text/html")
    times = []
    for _ in range(3):
        task = Task(kind=body.kind, utf8=body.utf8)
        start = time.process_time()
        reading = read_quickly(task) or read_page(task)
        times.append((time.process_time() - start) * 1000)
    return reading, min(times), not task.is_clear


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--part", choices=["all", "tuning", "held-out"], default="all")
    parser.add_argument("--misses", action="store_true", help="name each page that got the wrong verdict")
    arguments = parser.parse_args()
    costs = []
    print(f"{'label':16}{'pages':>6}{'right':>7}{'exact code':>12}")
    for label, paths in labelled_pages(arguments.folder, arguments.part).items():
        right = exact = 0
        for path in paths:
            data = gzip.decompress(path.read_bytes())
            reading, ms, was_parsed = judge(data)
            verdict = reading.fault.code.partition(".")[2] if reading.fault else "good"
            is_right = (verdict == "good") == (label == "good")
            right += is_right
            exact += verdict == CODE_OF_LABEL.get(label, label)
            if label == "good":
                costs.append((ms, len(data), was_parsed))
            if arguments.misses and not is_right:
                print(f"  {path.name}: {reading.fault or 'kept'}")
        print(f"{label:16}{len(paths):6}{right:7}{exact:12}")
    times, sizes, parsed = zip(*costs, strict=True)
    print(
        f"\ngood pages: {sum(times) / sum(sizes) * 200_000:.2f} ms per 200 KB; {sum(parsed)} needed a parse"
    )
    print(f"a page: median {statistics.median(times):.2f} ms, worst {max(times):.1f} ms")


if __name__ == "__main__":
    main()
