"""Picks pages for a person to review."""

from collections import defaultdict
from collections.abc import Collection
from itertools import chain, zip_longest
from random import Random
from typing import Any

import msgspec
from msgspec import Struct, structs

from fetchline.messages.outcome import Outcome, Page
from fetchline.messages.urls import mask_password
from fetchline.queries.answers import JobState, JobStatus
from fetchline.queries.cache.tables import OutcomeDetails
from fetchline.queries.crawls import HAS_PARENT, best_index
from fetchline.queries.jobs import HAS_REASON, ended_status
from fetchline.queries.queries import Queries
from fetchline.queries.view import Selection, View, require_text

POOL = 5000
EXCERPT_CHARS = 400


class Sample(Struct, kw_only=True):
    """A job that has ended, with its page and an excerpt of the text."""

    job: JobStatus
    page: Page | None
    """Without its content. None if there was no response, or if Kafka has expired the outcome."""
    excerpt: str | None


def pick_sample(
    view: View,
    selection: Selection,
    states: Collection[JobState],
    reason: str | None,
    count: int,
    rng: Random,
    parent: str | None = None,
) -> list[JobStatus]:
    """Picks from the newest outcomes, taking one of each domain and reason before a second of any.

    A crawl's pages stand for the crawl, and a watched page counts once, however many rounds fetched it.
    """
    require_text(parent or "", "--parent")
    index = best_index(view, "answers", parent)
    newest = view.db.execute(
        f"""SELECT answer, domain, code, name, details
            FROM answers INDEXED BY {index} CROSS JOIN scopes USING (scope)
            WHERE finished_at >= :since AND {selection.in_scope} AND {HAS_REASON if reason else 1}
            AND state IN ({", ".join(map(repr, states))}) AND {1 if parent is None else HAS_PARENT}
            ORDER BY finished_at DESC LIMIT {max(POOL, count)}""",
        selection.values | {"reason": reason, "parent": parent},
    )
    pool: dict[object, tuple[int, str, str]] = {}
    for answer, domain, code, name, packed in newest:
        details = msgspec.msgpack.decode(packed, type=OutcomeDetails)
        if not (details.crawl and details.crawl.pages):
            pool.setdefault((details.watch, name, code) if details.watch else answer, (answer, domain, code))
    rows = list(pool.values())
    rng.shuffle(rows)
    by_code: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for answer, domain, code in rows:
        by_code[code][domain].append(answer)
    answers = _interleave([_interleave(by_domain.values()) for by_domain in by_code.values()])[:count]
    query = "SELECT * FROM answers WHERE answer = ?"
    return [ended_status(view, view.db.execute(query, (answer,)).fetchone()) for answer in answers]


async def with_pages(queries: Queries, statuses: list[JobStatus]) -> list[Sample]:
    """Reads each job's page from its outcome in Kafka."""
    samples = {status.outcome_at: Sample(job=status, page=None, excerpt=None) for status in statuses}
    async for pointer, message in queries.read_records(filter(None, samples)):
        try:
            page = msgspec.json.decode(message.value or b"", type=Outcome).page
        except msgspec.DecodeError:
            continue
        if page:
            samples[pointer].excerpt = _excerpt(page.content)
            samples[pointer].page = structs.replace(
                page,
                content={},
                final_url=page.final_url and mask_password(page.final_url),
                canonical_url=page.canonical_url and mask_password(page.canonical_url),
            )
    return list(samples.values())


def _interleave(groups: Collection[list[int]]) -> list[int]:
    return [item for item in chain.from_iterable(zip_longest(*groups)) if item is not None]


def _excerpt(content: dict[str, Any]) -> str | None:
    text = content.get("text") or content.get("markdown")
    if not text and (chunks := content.get("chunks")):
        text = " ".join(chunk["text"] for chunk in chunks[:EXCERPT_CHARS])
    if not text and (markup := content.get("clean_html") or content.get("html")):
        from selectolax.lexbor import LexborHTMLParser

        tree = LexborHTMLParser(str(markup))
        tree.strip_tags(["script", "style", "template", "noscript", "nav", "svg"])
        node = tree.css_first("main, article") or tree.body
        text = node.text(separator=" ") if node else None
    elif not text and "data" in content:
        text = msgspec.json.encode(content["data"]).decode()
    return mask_password(" ".join(str(text).split()))[:EXCERPT_CHARS] if text else None
