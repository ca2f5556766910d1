"""Lets an account whose key was refused go on as soon as it has a new one, before its cool-off ends."""

import asyncio
import time

from fetchline.core.context import Shared
from fetchline.errors import UsageError
from fetchline.faults import FaultKind, Faults
from fetchline.messages.reasons import ACCOUNT_REFUSALS
from fetchline.worker.caller import Caller

_CHECK_EVERY_S = 1
_SUBJECT = "reading key files"


async def watch_refused_keys(caller: Caller, shared: Shared, faults: Faults) -> None:
    """Runs until it is cancelled. It reads a key file only while that account's breaker is open."""
    while True:
        await asyncio.sleep(_CHECK_EVERY_S)
        errors = []
        for name, account in list(shared.accounts.items()):
            providers = caller.providers
            if account.open_for not in ACCOUNT_REFUSALS or name not in providers.traits:
                continue
            try:
                if await providers.has_new_key(name):
                    account.breaker.reset(time.time())
            except UsageError as error:
                errors.append(str(error))
        if errors:
            faults.report(FaultKind.HOUSEKEEPING_FAILING, _SUBJECT, "; ".join(errors))
        else:
            faults.clear(FaultKind.HOUSEKEEPING_FAILING, _SUBJECT)
