"""Finds what a person typed: a job's id or URL, or the name of a domain, tenant, watch or reason."""

import contextlib
from collections.abc import Iterator

from msgspec import Struct

from fetchline.messages.near_matches import near_match
from fetchline.messages.reasons import Code
from fetchline.messages.urls import parse_domain
from fetchline.queries.answers import JobStatus
from fetchline.queries.jobs import find_job, find_jobs_by_url
from fetchline.queries.names import is_known_name, known_names
from fetchline.queries.view import View


class NameMatch(Struct):
    """A name that the deployment knows."""

    kind: str
    """`domain`, `tenant`, `watch` or `reason`."""
    name: str


class SearchResult(Struct, kw_only=True):
    """What matches a text."""

    jobs: list[JobStatus]
    names: list[NameMatch]
    """The names that the text is."""
    near: list[NameMatch]
    """If nothing matches: the domain of a URL, or names that are spelled much the same."""


def search(view: View, typed: str) -> SearchResult:
    """The jobs and names that match the text.

    Spaces around the text are ignored, unless an id has them. A bare domain is not taken for a URL.
    """
    text, domain = typed.strip(), None
    with contextlib.suppress(ValueError):
        domain = parse_domain(text)
    is_bare_domain = not set(text) & set("/?#@")
    spellings = {
        "domain": domain if is_bare_domain else None,
        "tenant": text,
        "watch": text.removesuffix("/"),
    }
    names = [
        NameMatch(kind, name) for kind, name in spellings.items() if name and is_known_name(view, kind, name)
    ]
    names += [NameMatch("reason", code.value) for code in Code if code == text]
    jobs = find_job(view, text) or find_job(view, typed)
    # A watch's rounds have its name as their id, and its own view lists them.
    jobs = [job for job in jobs if job.watch != text]
    if not jobs and not names:
        jobs = find_jobs_by_url(view, text)
    near = [] if jobs or names else list(_near_names(view, text, domain))
    return SearchResult(jobs=jobs, names=names, near=near)


def _near_names(view: View, text: str, domain: str | None) -> Iterator[NameMatch]:
    if domain and is_known_name(view, "domain", domain):
        yield NameMatch("domain", domain)
        return
    for kind, name in {"domain": domain or text, "tenant": text, "watch": text}.items():
        if nearest := near_match(name, known_names(view, kind)):
            yield NameMatch(kind, nearest)
