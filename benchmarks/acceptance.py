"""How many good pages are kept and bad ones stopped, with no rules, and what the verdict costs.

    python benchmarks/acceptance.py FOLDER [--part tuning|held-out] [--misses]

FOLDER holds gzipped pages and an index.tsv with the columns `file` and `label`. A label is `good` or a kind
of bad page. Each page is judged as a 200 of type text/html, with no URL and no other header.

"Judging" is the verdict alone. "Finishing" is all that a worker does between a response and its outcome:
decoding, hashing, the verdict and the JSON of the page, with the time of the helper processes.
"""

import argparse
import asyncio
import csv
import gzip
import hashlib
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from pathlib import Path

import psutil

from fetchline.core.calls import Call, CallKind, Failed, Response
from fetchline.messages.request import Request
from fetchline.pages.body import read_body
from fetchline.pages.reading import read_if_cheap, read_page
from fetchline.pages.task import PageTask
from fetchline.pages.verdict.fast_check import fast_check
from fetchline.pages.verdict.signals import codes_named_by
from fetchline.settings import settings_from
from fetchline.worker.finisher import Finisher

CODE_OF_LABEL = {"parked": "placeholder", "server_default": "placeholder"}
SIZES_KB = {"8 to 40 KB": (8, 40), "120 to 320 KB": (120, 320), "all": (0, 100_000)}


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


def finished(finisher: Finisher, data: bytes):
    call = Call(kind=CallKind.FETCH, request=Request(), domain="", hop_domain="", url=None, formats=("html",))
    return finisher.finish(
        call, Response(url=None, status=200, headers={"content-type": "text/html"}, body=data)
    )


async def print_verdicts(finisher: Finisher, pages: dict[str, dict[str, bytes]], name_misses: bool) -> None:
    print(f"{'label':16}{'pages':>6}{'right':>7}{'exact code':>12}")
    for label, bodies in pages.items():
        right = exact = 0
        for name, data in bodies.items():
            result = await finished(finisher, data)
            verdict = result.code.partition(".")[2] if isinstance(result, Failed) else "good"
            is_right = (verdict == "good") == (label == "good")
            right += is_right
            exact += verdict == CODE_OF_LABEL.get(label, label)
            if name_misses and not is_right:
                print(f"  {name}: {result.detail if isinstance(result, Failed) else 'kept'}")
        print(f"{label:16}{len(bodies):6}{right:7}{exact:12}")


async def print_costs(finisher: Finisher, good: list[bytes]) -> None:
    print(
        f"\n{'good pages':16}{'pages':>6}{'mean KB':>9}{'parsed':>8}{'judging, ms':>13}{'finishing, ms':>15}"
    )
    for name, (least, most) in SIZES_KB.items():
        bodies = [data for data in good if least * 1000 <= len(data) <= most * 1000]
        if not bodies:
            continue
        texts = [read_body(data, "text/html").utf8 for data in bodies]
        parsed = sum(not fast_check(utf8).is_clearly_good for utf8 in texts)

        async def judge_all(texts=texts):
            for utf8 in texts:
                task = PageTask(kind="html", utf8=utf8)
                _ = read_if_cheap(task) or read_page(task)

        async def finish_all(bodies=bodies):
            for data in bodies:
                await finished(finisher, data)

        judging, finishing = [await cost_ms(work) / len(bodies) for work in (judge_all, finish_all)]
        mean_kb = sum(map(len, bodies)) / len(bodies) / 1000
        print(f"{name:16}{len(bodies):6}{mean_kb:9.0f}{parsed:8}{judging:13.2f}{finishing:15.2f}")


async def cost_ms(work: Callable[[], Awaitable[None]]) -> float:
    """The processor time of a round, with that of the helper processes, whose clock is coarse."""
    start, rounds = cpu_s(), 0
    while cpu_s() - start < 1.5:
        for _ in range(5):
            # Real titles seldom repeat, so this cache must not carry over.
            codes_named_by.cache_clear()
            await work()
        rounds += 5
    return (cpu_s() - start) * 1000 / rounds


def cpu_s() -> float:
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--part", choices=["all", "tuning", "held-out"], default="all")
    parser.add_argument("--misses", action="store_true", help="name each page that got the wrong verdict")
    arguments = parser.parse_args()
    pages = {
        label: {path.name: gzip.decompress(path.read_bytes()) for path in paths}
        for label, paths in labelled_pages(arguments.folder, arguments.part).items()
    }
    # Everything inline, so that no disk is measured.
    finisher = Finisher(settings_from({"store": {"inline_max_bytes": 2**30}}), lambda: 2**31)
    try:
        await print_verdicts(finisher, pages, arguments.misses)
        await print_costs(finisher, list(pages["good"].values()))
    finally:
        await finisher.aclose()


if __name__ == "__main__":
    asyncio.run(main())
