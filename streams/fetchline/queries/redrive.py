"""Sends rejected requests again.

Kafka is the only record of a redrive: each request carries a header that says who sent it and why, and its
outcome keeps that header. So a second run, from any machine, sees what the first one did.
"""

from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection
from functools import cache, partial
from typing import Literal, NamedTuple

import msgspec
from msgspec import Raw, Struct

from fetchline.kafka.records import Message
from fetchline.kafka.sender import RecordToSend, Sender
from fetchline.messages.outcome import Origin, Outcome
from fetchline.messages.reasons import Code
from fetchline.queries.answers import JobState, Redrive
from fetchline.queries.cache.public import REDRIVE_HEADER
from fetchline.queries.cache.tables import is_same_job, params_of, unanswered, unpack
from fetchline.queries.crawls import HAS_PARENT, best_index
from fetchline.queries.jobs import HAS_REASON
from fetchline.queries.queries import Queries
from fetchline.queries.view import Selection, View, require_text
from fetchline.settings import Settings

Skip = Literal["sent_again", "with_crawl", "redriven", "unreadable", "expired"]

_CHUNK = 1000
# After these the provider may still have the page. After any other, its job has nothing better to give.
_WORTH_POLLING = frozenset(
    {
        Code.UNFINISHED,
        Code.UNAVAILABLE,
        Code.BAD_REPLY,
        Code.PROVIDER_RATE_LIMITED,
        Code.CREDENTIALS,
        Code.CREDITS,
        Code.STORE_FAILED,
        Code.OUTCOME_TOO_LARGE,
        Code.CANCELLED,
        Code.DEADLINE,
        Code.INTERNAL,
    }
)
_SENT_AGAIN = f"""
    EXISTS (SELECT 1 FROM answers AS later
            WHERE (later.finished_at, later.answer) > (old.finished_at, old.answer)
            AND {is_same_job("later", "old")})
    OR EXISTS (SELECT 1 FROM requests AS later WHERE later.id = old.id AND later.name = old.name
            AND coalesce(later.params = {params_of("old")}, 1) AND {unanswered("later")}
            AND (later.sent_at > old.finished_at OR later.origin NOT IN (SELECT origin FROM suspects)))"""


class RedrivePlan(NamedTuple):
    """The rejections to send again, and how many were skipped for each cause."""

    pointers: list[Origin]
    skipped: Counter[Skip]


class Resent(Struct, kw_only=True):
    """One request that a redrive has sent, or would send."""

    id: str
    tenant: str
    batch: str | None
    url: str | None
    reason: str
    provider_job_id: str | None
    """The provider's job that it will poll, instead of paying for another."""
    watch: str | None
    """The watch that it came from. It is sent as an ordinary job, which does not count for that watch."""
    of: Origin
    origin: Origin | None = None
    """None in a dry run."""


class RedriveOptions(NamedTuple):
    """When, by whom and why the redrive is made, and the deadline for its requests."""

    at: str
    by: str
    note: str | None
    deadline_s: float | None


def make_plan(
    view: View,
    selection: Selection,
    states: Collection[JobState],
    *,
    reason: str | None = None,
    ids: Collection[str] = (),
    parent: str | None = None,
    again: bool = False,
    limit: int | None = None,
) -> RedrivePlan:
    """Chooses the rejections to send again, the oldest first.

    Only a job's latest run counts. If that run was itself a redrive, the job is chosen only with `again`.
    A page is left out if its whole crawl is chosen, or has been sent again, as by a watch's next round.
    """
    require_text(parent or "", "--parent")
    has_id = "id IN (SELECT value FROM json_each(:ids))"
    matches = f"""finished_at >= :since AND state IN ({", ".join(map(repr, states))}) AND {selection.in_scope}
        AND {HAS_REASON if reason else 1} AND {has_id if ids else 1}
        AND {1 if parent is None else HAS_PARENT}"""
    values = selection.values | {"reason": reason, "parent": parent, "again": again}
    values["ids"] = msgspec.json.encode(list(ids)).decode()

    @cache
    def crawl_runs_again(origin: int | None) -> bool:
        query = f"""SELECT 1 FROM answers AS old WHERE origin = :origin AND page = ''
                    AND ({_SENT_AGAIN} OR ({matches} AND (:again OR NOT redriven)))"""
        return view.db.execute(query, values | {"origin": origin}).fetchone() is not None

    index = "answers_by_id" if ids else best_index(view, "answers", parent)
    rows = view.db.execute(
        f"""SELECT record, origin, page, redriven, {_SENT_AGAIN} FROM answers AS old
            INDEXED BY {index}
            WHERE {matches} ORDER BY finished_at""",
        values,
    )
    plan = RedrivePlan([], Counter())
    for record, origin, page, redriven, sent_again in rows:
        if sent_again:
            plan.skipped["sent_again"] += not redriven  # a job is counted once, by its first run
        elif page and crawl_runs_again(origin):
            plan.skipped["with_crawl"] += 1
        elif redriven and not again:
            plan.skipped["redriven"] += 1
        elif len(plan.pointers) == limit:
            break
        else:
            plan.pointers.append(Origin(view.settings.names.rejected, *unpack(record)))
    return plan


async def resend(
    queries: Queries,
    plan: RedrivePlan,
    options: RedriveOptions,
    *,
    dry_run: bool,
    warn: Callable[[str], None],
) -> AsyncGenerator[Resent, None]:
    """Sends the plan's requests, and yields each once Kafka has it. Adds any that it cannot to `skipped`."""
    async with Sender(queries.cluster, queries.settings.names.requests) as sender:
        async for chunk in _prepare(queries, plan, options, warn):
            origins = [None] * len(chunk) if dry_run else await sender.send(record for _, record in chunk)
            for (resent, _), origin in zip(chunk, origins, strict=True):
                resent.origin = origin
                yield resent


async def _prepare(
    queries: Queries, plan: RedrivePlan, options: RedriveOptions, warn: Callable[[str], None]
) -> AsyncIterator[list[tuple[Resent, RecordToSend]]]:
    cancels = cache(partial(_cancels_unfinished_jobs, queries.settings, cache(warn)))
    chunk, found = [], 0
    async for _, message in queries.read_records(plan.pointers):
        found += 1
        if rewritten := _as_request(message, options, cancels):
            chunk.append(rewritten)
        else:
            plan.skipped["unreadable"] += 1
        if len(chunk) == _CHUNK:
            yield chunk
            chunk = []
    plan.skipped["expired"] += len(plan.pointers) - found
    yield chunk


def _as_request(
    message: Message, options: RedriveOptions, cancels: Callable[[str, bool], bool]
) -> tuple[Resent, RecordToSend] | None:
    """Turns a rejection back into a request. None if the outcome holds only an excerpt of its request."""
    try:
        outcome = msgspec.json.decode(message.value or b"", type=Outcome)
        # Raw, so that `meta` goes back byte for byte.
        fields: dict[str, object] = {**msgspec.json.decode(outcome.request, type=dict[str, Raw])}
    except msgspec.DecodeError:
        return None
    fields["id"] = outcome.id
    fields.pop("deadline", None)
    if options.deadline_s:
        fields["deadline_s"] = options.deadline_s
    polled = outcome.provider_job_id if _is_worth_polling(outcome, "crawl" in fields, cancels) else None
    if polled:
        fields |= {"provider": outcome.provider, "provider_job_id": polled}
    elif outcome.provider_job_id and fields.keys() & {"url", "params"}:
        fields.pop("provider_job_id", None)
    note = Redrive(at=options.at, by=options.by, note=options.note, of=outcome.origin)
    kept = [header for header in message.headers if header[0] != REDRIVE_HEADER]
    headers = (*kept, (REDRIVE_HEADER, msgspec.json.encode(note)))
    resent = Resent(
        id=outcome.id,
        tenant=outcome.tenant,
        batch=outcome.batch,
        url=outcome.url,
        reason=outcome.reason.code if outcome.reason else "",
        provider_job_id=polled,
        watch=outcome.watch,
        of=outcome.origin,
    )
    return resent, RecordToSend(msgspec.json.encode(fields), headers=headers)


def _is_worth_polling(outcome: Outcome, is_site_job: bool, cancels: Callable[[str, bool], bool]) -> bool:
    """Whether the provider's old job may still give the page, which saves paying for a new one."""
    reason = outcome.reason
    if not (outcome.provider_job_id and reason and reason.code in _WORTH_POLLING) or outcome.parent_id:
        return False
    # Polling a job that the worker cancelled would fail, and count against the site.
    abandoned = reason.exhausted or reason.code in (Code.CANCELLED, Code.INTERNAL)
    return not (abandoned and cancels(outcome.provider or "", is_site_job))


def _cancels_unfinished_jobs(
    settings: Settings, warn: Callable[[str], None], provider: str, is_site_job: bool
) -> bool:
    """Whether the workers cancel the jobs that they abandon at this provider. If unknown, it warns."""
    from fetchline.fetchers.providers.catalog import load

    section = settings.providers.get(provider)
    if section is None:
        warn(
            f"these settings have no [providers.{provider}], so its old jobs are polled even if the workers"
            " cancelled them, and those may be paid for twice; give the workers' settings with --config"
        )
        return False
    description = load(section.kind, f"providers.{provider}", section.options).description
    return bool(description.site and description.site.cancel if is_site_job else description.cancel)
