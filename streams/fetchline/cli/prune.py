"""The `prune` command, which deletes old objects from the store."""

import asyncio
import re
import time
from typing import Annotated

import orjson
from cyclopts import Parameter

from fetchline.cli.options import SECONDS_PER_UNIT, Config, Json
from fetchline.errors import UsageError
from fetchline.settings import load_settings
from fetchline.store import Store


def prune(
    *,
    older_than: str,
    dry_run: Annotated[bool, Parameter(negative="")] = False,
    config: Config = None,
    json: Json = False,
) -> None:
    """Delete stored pages that are older than an age. Outcomes that name them keep their dead refs.

    Parameters
    ----------
    older_than
        An age with its unit: 90m, 12h, 30d or 8w.
    dry_run
        Count, and delete nothing.
    """
    age = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)([smhdw])", older_than)
    if age is None:
        raise UsageError(f"--older-than is {older_than!r}; give a number and a unit, as 12h or 30d")
    store = Store(load_settings(config).store)
    pruned = asyncio.run(store.prune(time.time() - float(age[1]) * SECONDS_PER_UNIT[age[2]], dry_run=dry_run))
    if json:
        print(orjson.dumps({"store": store.url, "dry_run": dry_run, **pruned._asdict()}).decode())
    else:
        verb = "Would delete" if dry_run else "Deleted"
        print(
            f"{verb} {pruned.objects:,} objects ({pruned.bytes:,} bytes) from {store.url}; "
            f"{pruned.kept:,} kept."
        )
