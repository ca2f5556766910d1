"""The `prune` command, which deletes old objects from the store."""

import asyncio
import re
import time
from typing import Annotated

import orjson
from cyclopts import Parameter

from fetchline.cli.options import SECONDS_PER_UNIT, Config, Json
from fetchline.client.session import Session
from fetchline.client.watched_objects import objects_to_keep
from fetchline.errors import FetchlineError, UsageError
from fetchline.settings import Settings, load_settings
from fetchline.store import Store


def prune(
    *,
    older_than: str,
    dry_run: Annotated[bool, Parameter(negative="")] = False,
    ignore_watches: Annotated[bool, Parameter(negative="")] = False,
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
    ignore_watches
        Do not ask Kafka what the pages topic names. This is for a store that no watch uses.
    """
    age = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)([smhdw])", older_than)
    if age is None:
        raise UsageError(f"--older-than is {older_than!r}; give a number and a unit, as 12h or 30d")
    settings = load_settings(config)
    store, before = Store(settings.store), time.time() - float(age[1]) * SECONDS_PER_UNIT[age[2]]
    keep, before = (set(), before) if ignore_watches else asyncio.run(_to_keep(settings, before))
    pruned = asyncio.run(store.prune(before, keep=keep, dry_run=dry_run))
    if json:
        print(orjson.dumps({"store": store.url, "dry_run": dry_run, **pruned._asdict()}).decode())
    else:
        verb = "Would delete" if dry_run else "Deleted"
        print(
            f"{verb} {pruned.objects:,} objects ({pruned.bytes:,} bytes) from {store.url}; "
            f"{pruned.kept:,} kept."
        )


async def _to_keep(settings: Settings, before: float) -> tuple[set[str], float]:
    try:
        async with Session(settings) as session:
            return await objects_to_keep(session, before)
    except FetchlineError as error:
        raise type(error)(
            f"nothing was deleted, because {settings.names.pages} may name stored pages and cannot be read:"
            f" {error}. If no watch uses this store, add --ignore-watches"
        ) from None
