"""Finds the pauses that apply to a domain. The ledgers and the operator's queries both use this."""

from collections.abc import Callable, Iterable, Iterator

from fetchline.core.domains import scopes
from fetchline.core.state.command_rows import Pause
from fetchline.core.state.domain_rows import Domain
from fetchline.settings import Policy


class PauseIndex:
    """One partition's pauses, grouped by the domain that they name, so that many cost a job nothing."""

    def __init__(self, pauses: Iterable[Pause], source_of: Callable[[str], str]) -> None:
        self._source_of = source_of
        self._by_domain: dict[str | None, dict[str, Pause]] = {}
        for pause in pauses:
            self._add(pause)

    def all(self) -> list[Pause]:
        return [pause for pauses in self._by_domain.values() for pause in pauses.values()]

    def covering(self, domain: str) -> Iterator[Pause]:
        """The pauses that select the domain, for whichever provider."""
        return (pause for pause in self._candidates(domain) if self._covers(pause, domain))

    def pause_of(self, domain: str, provider: str | None) -> Pause | None:
        """A pause that stops the domain's jobs for this provider. With None, one that stops all its jobs."""
        if self._by_domain:
            for pause in self.covering(domain):
                if pause.command.provider in (None, provider):
                    return pause
        return None

    def pause_of_domain(self, domain: Domain, policy: Policy) -> Pause | None:
        """A pause that stops the domain's default provider, or the provider of any of its ready jobs."""
        if self._by_domain:
            for provider in (policy.provider, *(route.provider for route in domain.routes)):
                if pause := self.pause_of(domain.name, provider):
                    return pause
        return None

    def _candidates(self, domain: str) -> Iterator[Pause]:
        """The pauses that name this domain, and those that name none."""
        for key in (domain, None):
            yield from self._by_domain.get(key, {}).values()

    def _covers(self, pause: Pause, domain: str) -> bool:
        return scopes.covers(pause.command, pause.scope, domain, self._source_of)

    def _add(self, pause: Pause) -> None:
        self._by_domain.setdefault(pause.command.domain, {})[pause.name] = pause

    def _remove(self, pause: Pause) -> None:
        group = self._by_domain[pause.command.domain]
        del group[pause.name]
        if not group:
            del self._by_domain[pause.command.domain]
