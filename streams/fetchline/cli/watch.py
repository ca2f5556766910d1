"""The `watch` and `unwatch` commands, which write to the watches topic."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from typing import Literal, NamedTuple

import msgspec

from fetchline.cli.lists.options import ListOptions, Sources
from fetchline.cli.lists.reading import MAX_PROBLEMS_SHOWN, is_url_argument, read_rows
from fetchline.cli.lists.watch_rows import watches_of
from fetchline.cli.mistyped import note_if_no_worker, require_provider
from fetchline.cli.options import Config, Flag, Json, Wait, parse_interval
from fetchline.cli.screen import note, print_json, print_line
from fetchline.cli.watch_confirmation import send_watches, wait_for_refusals
from fetchline.client.session import Session
from fetchline.client.watches import (
    DeclaredWatches,
    count_pages,
    read_watches,
    stop_watches,
    write_tombstones,
)
from fetchline.errors import FetchlineError, UsageError
from fetchline.messages.near_matches import suggestion
from fetchline.messages.parsing import Refusal, parse_watch
from fetchline.messages.stored import encode
from fetchline.messages.watch import MAX_WATCH_NAME_CHARS, Interval, Watch
from fetchline.queries.wording import clipped, counted, masked_url
from fetchline.settings import Settings, load_settings

Change = Literal["new", "replaced", "unchanged", "stopped", "refused"]

_MAX_STOPPED_NAMED = 10


class _Replacement(NamedTuple):
    """What came of replacing the watches under a name."""

    earlier: DeclaredWatches
    purged_pages: int | None
    """None without --purge."""
    refusals: dict[str, str] | None
    """The cause for each watch that the workers refused. None if they did not answer in time."""


def watch(
    name: str,
    /,
    *sources: Sources,
    every: str,
    max_every: str | None = None,
    purge: Flag = False,
    options: ListOptions | None = None,
    wait: Wait = 30,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Keep a page, a list or a site fresh on the pages topic. The same name replaces the earlier watch.

    Parameters
    ----------
    name
        The watch's name. A list makes a watch for each row, called NAME/ID.
    every
        The time between rounds, as 30s, 15m, 1h or 1d.
    max_every
        Visit the pages that do not change less often, up to this interval.
    purge
        Also remove the pages of the rows that have left the list.
    """
    options = options or ListOptions()
    _check_name(name)
    settings = load_settings(config)
    defaults = options.defaults() | _intervals(every, max_every)
    require_provider(settings, defaults)
    rows = read_rows(sources, options.url_column)
    is_list = len(sources) != 1 or not is_url_argument(sources[0])
    records = watches_of(name, rows, defaults, settings, is_list=is_list)
    earlier, purged_pages, refusals = asyncio.run(
        _replace_watches(settings, name, records, wait, purge=purge)
    )

    watches = {each: parse_watch(each.encode(), record)[1] for each, record in records.items()}
    changes = {each: _change(earlier.current.get(each), new) for each, new in watches.items()}
    changes |= dict.fromkeys(refusals or (), "refused")
    stopped = sorted(earlier.running - records.keys())
    if as_json:
        for each, change in (changes | dict.fromkeys(stopped, "stopped")).items():
            url = masked_url(watches.get(each) or earlier.current.get(each))
            print_json({"name": each, "url": url, "change": change})
    else:
        accepted = Counter(change for change in changes.values() if change != "refused")
        if accepted and refusals is not None:
            counts = ", ".join(f"{count:,} {change}" for change, count in accepted.items())
            subject = (
                f"{counted(accepted.total(), 'row')} as {name}/… ({counts})"
                if is_list
                else f"{masked_url(watches[name])} as {name} ({changes[name]})"
            )
            print_line(f"Watching {subject}, every {every}.")
            print_line(f"Changes go to {settings.names.pages}, and `fetchline watches` shows the rounds.")
        if stopped:
            _print_stopped(stopped, earlier)
        if purged_pages or stopped:
            print_line(_describe_pages(settings, purged_pages))
    if refusals is None:
        raise FetchlineError(
            f"{name} is recorded, but no worker confirmed it in {wait:g} s. The workers may be busy, or have"
            " watches off, as `fetchline topics --check` would say; `fetchline watches` shows when it runs"
        )
    if refusals:
        raise _refusal_error(refusals, earlier)


async def unwatch(name: str, /, *, purge: Flag = False, config: Config = None, as_json: Json = False) -> None:
    """Stop a watch, or all the watches of a list.

    Parameters
    ----------
    name
        The name of the watch or the list.
    purge
        Also remove its pages from the pages topic, even if it was stopped before.
    """
    _check_name(name)
    settings = load_settings(config)
    async with Session(settings) as session:
        names, earlier, purged_pages = await stop_watches(session, name, purge=purge)
        if not (names or earlier.stopped):
            raise UsageError(_describe_unknown_name(name, await read_watches(session)))
        if purge:
            await note_if_no_worker(session)
    running = earlier.running
    if as_json:
        print_json({"name": name, "stopped": len(running), "purged_pages": purged_pages})
        return
    subject = name if running == {name} else f"{_counted_watches(len(running))} of {name}"
    print_line(f"Stopped {subject}." if running else f"{name} was stopped already.")
    print_line(_describe_pages(settings, purged_pages))


def _check_name(name: str) -> None:
    if "://" in name:
        raise UsageError("give the watch's name first, as in `fetchline watch docs URL`; a name is no URL")
    try:
        parse_watch(name.encode(errors="surrogatepass"), None)
    except Refusal:
        raise UsageError(f"a watch's name has 1 to {MAX_WATCH_NAME_CHARS} printable characters") from None


def _intervals(every: str, max_every: str | None) -> dict[str, float]:
    every_s = _interval("--every", every)
    max_every_s = every_s if max_every is None else _interval("--max-every", max_every)
    if max_every_s < every_s:
        raise UsageError(f"--max-every {max_every} is shorter than --every {every}")
    return {"every_s": every_s} if max_every is None else {"every_s": every_s, "max_every_s": max_every_s}


def _interval(option: str, text: str) -> float:
    try:
        return float(msgspec.convert(parse_interval(option, text), Interval))
    except msgspec.ValidationError as error:
        limit = str(error).removeprefix("Expected `float` ")
        raise UsageError(f"{option} {text}: the number of seconds must be {limit}") from None


async def _replace_watches(
    settings: Settings, name: str, records: Mapping[str, bytes], wait_s: float, *, purge: bool
) -> _Replacement:
    """Makes these the only watches under the name, and waits for the workers' answer if any is running."""
    async with Session(settings) as session:
        await session.find_topics(settings.names.watches, create=True)
        earlier = await read_watches(session, name)
        pages = await count_pages(session, name) if purge else Counter[str]()
        # Unchanged ones are sent too, since workers with other settings may have refused them the last time.
        sent = await send_watches(session, records)
        removed = (earlier.running | pages.keys()) - records.keys()
        await write_tombstones(session, sorted(removed), purge=purge)
        refusals = {} if await note_if_no_worker(session) else await wait_for_refusals(session, sent, wait_s)
    return _Replacement(earlier, sum(pages[each] for each in removed) if purge else None, refusals)


def _refusal_error(refusals: dict[str, str], earlier: DeclaredWatches) -> UsageError:
    """The error for watches that the workers refused. If there are several, it prints the first few."""
    advice = "; what was declared before under the same name keeps running"
    advice = advice if refusals.keys() & earlier.current.keys() else ""
    causes = [f"{name}: {cause}" for name, cause in refusals.items()]
    if len(causes) == 1:
        return UsageError(f"the workers refused {causes[0]}{advice}")
    for cause in causes[:MAX_PROBLEMS_SHOWN]:
        note(cause)
    return UsageError(f"the workers refused {_counted_watches(len(causes))}{advice}")


def _change(earlier: Watch | None, new: Watch | None) -> Change:
    return "new" if earlier is None else "unchanged" if encode(earlier) == encode(new) else "replaced"


def _counted_watches(count: int) -> str:
    return f"{count:,} {'watch' if count == 1 else 'watches'}"


def _print_stopped(names: list[str], earlier: DeclaredWatches) -> None:
    print_line(f"Stopped {_counted_watches(len(names))} that this command no longer lists:")
    for name in names[:_MAX_STOPPED_NAMED]:
        print_line(f"  {name}  {clipped(masked_url(earlier.current.get(name)) or '', 200)}")
    if len(names) > _MAX_STOPPED_NAMED:
        print_line(f"  and {len(names) - _MAX_STOPPED_NAMED:,} more")


def _describe_pages(settings: Settings, purged: int | None) -> str:
    """Says what becomes of the pages of stopped watches. `purged` is None without --purge."""
    if purged is None:
        return f"The pages stay on {settings.names.pages}; the same command with --purge removes them."
    return f"The workers will remove {counted(purged, 'page')} from {settings.names.pages}."


def _describe_unknown_name(name: str, declared: DeclaredWatches) -> str:
    watches = declared.running | declared.stopped
    lists = {each.rpartition("/")[0] for each in watches if "/" in each}
    known = sorted(lists | {each for each in watches if "/" in name or "/" not in each})
    hint = suggestion(name, known) if known else "; none has been declared"
    return f"there is no watch or list named {name!r}{hint}"
