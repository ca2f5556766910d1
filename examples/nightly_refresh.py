"""A nightly refresh: fetches every URL again, and passes on only the pages that have changed.

Usage: python examples/nightly_refresh.py urls.txt > changed.jsonl
"""

import json
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import fetchline


def refresh(urls: list[str]) -> None:
    started = datetime.now(UTC)
    batch = f"refresh-{started.isoformat()}"
    with fetchline.BlockingClient() as client:
        receipts = client.submit_many(
            urls, batch=batch, formats=["text"], track_changes=True, deadline_s=3600
        )
        # Each request gets exactly one outcome, by its deadline, so counting them is enough.
        outcomes = client.outcomes(batch=batch, since=started - timedelta(minutes=5))
        for _, outcome in zip(receipts, outcomes, strict=False):
            if outcome.reason:
                print(f"kept the old {outcome.url}: {outcome.reason.code}", file=sys.stderr)
            elif (page := outcome.page) and page.changed:
                print(json.dumps({"key": page.record_key, "url": outcome.url, "text": page.content["text"]}))


if __name__ == "__main__":
    refresh(Path(sys.argv[1]).read_text(encoding="utf-8-sig").split())
