"""Asynchronous scraping APIs, each run from a TOML description by one engine."""

from collections.abc import Callable, Sequence

from fetchline.core.calls import Call, CallKind, Failed, ProviderTraits
from fetchline.fetchers.providers import engine, submits
from fetchline.fetchers.providers.account import Account, Step
from fetchline.fetchers.providers.adapter import Adapter
from fetchline.fetchers.providers.exchange import Exchange
from fetchline.fetchers.providers.http import Outgoing, Reply
from fetchline.messages.request import Format, Request
from fetchline.settings.model import Settings

__all__ = ["Adapter", "Outgoing", "Providers", "Reply", "Step"]


class Providers:
    """The accounts of the settings. Raises UsageError for one that cannot be used."""

    def __init__(self, settings: Settings, on_step: Callable[[Step], None] | None = None) -> None:
        self._accounts = {name: Account(name, settings, on_step) for name in settings.providers}
        self.traits: dict[str, ProviderTraits] = {name: a.traits for name, a in self._accounts.items()}

    def refusal(self, name: str, request: Request, formats: Sequence[Format]) -> str | None:
        """Why the provider cannot take the request, if it cannot. Does no I/O."""
        account = self._accounts[name]
        cause = submits.refusal(account.description, account.options, request, formats)
        return cause and f"the provider {name} {cause}"

    def set_share(self, share: float) -> None:
        """This worker's part of each account's read budget: the part of the partitions that it owns."""
        for account in self._accounts.values():
            account.read_budget.share = share

    async def call(self, call: Call) -> engine.Answer:
        """A submit or a poll. It ends by `call.timeout_s`, and nothing that a provider does raises."""
        exchange = Exchange(self._accounts[call.provider], call)
        return await (engine.submit if call.kind is CallKind.SUBMIT else engine.poll)(exchange)

    async def cancel(self, call: Call) -> Failed | None:
        """Asks the provider to stop the job, once, if it has a way. Returns the failure, if any."""
        return await engine.cancel(Exchange(self._accounts[call.provider], call))

    async def aclose(self) -> None:
        for account in self._accounts.values():
            await account.client.aclose()
