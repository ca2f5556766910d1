"""Live retrieval for RAG: fetches a question's sources at once, and prints those that came in time.

Usage: python examples/live_retrieval.py URL...
"""

import asyncio
import sys

import fetchline

BUDGET_S = 10


async def source(client: fetchline.Client, url: str) -> str | None:
    """The page as Markdown. A consent wall or a challenge is rejected, so it never reaches the prompt."""
    try:
        # A source may track changes, and an unchanged page would then come without its content.
        outcome = await client.fetch(
            url, formats=["markdown"], track_changes=False, priority=10, timeout_s=BUDGET_S
        )
    except fetchline.FetchTimeout:
        print(f"left out {url}: no answer in time", file=sys.stderr)
        return None
    if outcome.reason or not outcome.page:
        print(f"left out {url}: {outcome.reason and outcome.reason.code}", file=sys.stderr)
        return None
    return f"Source: {outcome.page.final_url}\n\n{outcome.page.content['markdown']}"


async def main(urls: list[str]) -> None:
    async with fetchline.Client() as client:
        sources = await asyncio.gather(*(source(client, url) for url in urls))
    print("\n\n".join(filter(None, sources)))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
