"""The `prune` command, which deletes old objects from the store."""

import asyncio
import time
from typing import Annotated

import orjson
from cyclopts import Parameter

from fetchline.cli.options import Config, Json, parse_interval
from fetchline.client.session import Session
from fetchline.client.watched_objects import objects_to_keep
from fetchline.errors import FetchlineError
from fetchline.settings import Settings, load_settings
from fetchline.store import PruneResult, Store


def prune(
    *,
    older_than: str,
    dry_run: Annotated[bool, Parameter(negative="")] = False,
    config: Config = None,
    json: Json = False,
) -> None:
    """Delete stored pages that are older than an age, except those that the pages topic still names.

    Outcomes that name a deleted page keep their dead refs.

    Parameters
    ----------
    older_than
        An age with its unit: 90m, 12h, 30d or 8w.
    dry_run
        Count, and delete nothing.
    """
    age_s = parse_interval("--older-than", older_than)
    settings = load_settings(config)
    store, before = Store(settings.store), time.time() - age_s
    pruned = asyncio.run(_prune(store, settings, before, dry_run=dry_run))
    if json:
        print(orjson.dumps({"store": store.url, "dry_run": dry_run, **pruned._asdict()}).decode())
    else:
        verb = "Would delete" if dry_run else "Deleted"
        print(
            f"{verb} {pruned.objects:,} objects ({pruned.bytes:,} bytes) from {store.url}; "
            f"{pruned.kept:,} kept."
        )


async def _prune(store: Store, settings: Settings, before: float, *, dry_run: bool) -> PruneResult:
    """Prunes the watches' objects and then the rest. Kafka is asked only if a watch has stored something."""
    watched, results = Store.of_watches(settings), []
    if not await watched.is_empty():
        keep, safe_before = await _to_keep(settings)
        results.append(await watched.prune(min(before, safe_before), keep=keep, dry_run=dry_run))
    results.append(await store.prune(before, dry_run=dry_run))
    return PruneResult(*map(sum, zip(*results, strict=True)))


async def _to_keep(settings: Settings) -> tuple[set[str], float]:
    try:
        async with Session(settings) as session:
            return await objects_to_keep(session)
    except FetchlineError as error:
        raise type(error)(
            f"nothing was deleted, because {settings.names.pages} may name stored pages and cannot be read:"
            f" {error}"
        ) from None
