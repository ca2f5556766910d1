"""How many good pages are kept and bad ones stopped, with no rules, and what the verdict costs.

    python -m benchmarks.acceptance FOLDER [--part tuning|held-out|all] [--misses] [--costs]

FOLDER is in the form that corpus.py reads, and whole collections are held out. A label is `good` or a kind of
bad page. Each page is judged as a 200 of type text/html, with no URL and no other header.

"Judging" is the verdict alone. "Finishing" is all that a worker does between a response and its outcome:
decoding, hashing, the verdict and the JSON of the page, with the time of the helper processes.
"""

import argparse
import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from math import sqrt
from pathlib import Path

import psutil

from benchmarks.corpus import PARTS, by_collection, saved_pages
from fetchline.core.calls import Call, CallKind, Failed, Response
from fetchline.messages.request import Request
from fetchline.pages.body import read_body
from fetchline.pages.reading import read_if_cheap, read_page
from fetchline.pages.task import PageTask
from fetchline.pages.verdict import signals
from fetchline.pages.verdict.fast_check import fast_check
from fetchline.settings import settings_from
from fetchline.worker.finisher import Finisher

CODE_OF_LABEL = {"parked": "placeholder", "server_default": "placeholder"}
SIZES_KB = {"8 to 40 KB": (8, 40), "120 to 320 KB": (120, 320), "all": (0, 100_000)}


def finished(finisher: Finisher, data: bytes):
    call = Call(kind=CallKind.FETCH, request=Request(), domain="", hop_domain="", url=None, formats=("html",))
    return finisher.finish(
        call, Response(url=None, status=200, headers={"content-type": "text/html"}, body=data)
    )


async def print_verdicts(finisher: Finisher, pages: list, name_misses: bool) -> None:
    total, right, exact = Counter(), Counter(), Counter()
    for page in pages:
        result = await finished(finisher, page.body())
        verdict = result.code.partition(".")[2] if isinstance(result, Failed) else "good"
        label = CODE_OF_LABEL.get(page.label, page.label)
        is_right = (verdict == "good") == (label == "good")
        for row in ["good"] if label == "good" else ["bad", label]:
            total[row] += 1
            right[row] += is_right
            exact[row] += verdict == label
        if name_misses and not is_right:
            print(f"{page.path.name} ({label}): {result.detail if isinstance(result, Failed) else 'kept'}")
    print(f"{'label':16}{'pages':>6}{'right':>7}{'exact code':>12}{'right, % (95% interval)':>28}")
    for row in sorted(total, key=lambda row: (row != "good", row != "bad", row)):
        low, high = wilson_interval(right[row], total[row])
        rate = f"{100 * right[row] / total[row]:.1f} ({100 * low:.1f} to {100 * high:.1f})"
        print(f"{row:16}{total[row]:6}{right[row]:7}{exact[row]:12}{rate:>28}")


def wilson_interval(successes: int, trials: int, z: float = 1.96) -> tuple[float, float]:
    centre = successes + z**2 / 2
    margin = z * sqrt(successes * (trials - successes) / trials + z**2 / 4)
    return (centre - margin) / (trials + z**2), (centre + margin) / (trials + z**2)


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
            # Real titles seldom repeat, so these caches must not carry over.
            signals.codes_named_by.cache_clear()
            signals.codes_hinted_by.cache_clear()
            await work()
        rounds += 5
    return (cpu_s() - start) * 1000 / rounds


def cpu_s() -> float:
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--part", choices=PARTS, default="tuning")
    parser.add_argument("--misses", action="store_true", help="name each page that got the wrong verdict")
    parser.add_argument("--costs", action="store_true", help="also measure the processor time of good pages")
    arguments = parser.parse_args()
    pages = by_collection(saved_pages(arguments.folder), arguments.part)
    pages = [page for page in pages if page.label != "unlabelled"]
    # Everything inline, so that no disk is measured.
    finisher = Finisher(settings_from({"store": {"inline_max_bytes": 2**30}}), lambda: 2**31)
    try:
        await print_verdicts(finisher, pages, arguments.misses)
        if arguments.costs:
            await print_costs(finisher, [page.body() for page in pages if page.label == "good"])
    finally:
        await finisher.aclose()


if __name__ == "__main__":
    asyncio.run(main())
