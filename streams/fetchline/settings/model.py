"""All the settings, and the policy that they give a domain."""

from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from typing import TypeVar

from msgspec import field, structs

from fetchline.messages.topics import Names
from fetchline.messages.urls import parse_domain
from fetchline.settings.alerts import AlertSettings
from fetchline.settings.kafka import KafkaSettings
from fetchline.settings.network import NetworkSettings
from fetchline.settings.policy import Policy, Source
from fetchline.settings.provider import ProviderSettings
from fetchline.settings.section import Section
from fetchline.settings.store import StoreSettings
from fetchline.settings.worker import WorkerSettings

T = TypeVar("T")


class Settings(Section, frozen=True, dict=True):
    kafka: KafkaSettings = field(default_factory=KafkaSettings)
    worker: WorkerSettings = field(default_factory=WorkerSettings)
    store: StoreSettings = field(default_factory=StoreSettings)
    network: NetworkSettings = field(default_factory=NetworkSettings)
    alerts: AlertSettings = field(default_factory=AlertSettings)
    defaults: Policy = field(default_factory=Policy)
    sources: dict[str, Source] = {}
    providers: dict[str, ProviderSettings] = {}

    @cached_property
    def names(self) -> Names:
        return Names(self.kafka.topic_prefix)

    def source_of(self, domain: str) -> str:
        """The name of the source that matches the domain, else the domain."""
        return self._match(domain) or domain

    def policy_of(self, domain: str) -> Source:
        name = self._match(domain)
        return self._unmatched if name is None else self.sources[name]

    @cached_property
    def _match(self) -> Callable[[str], str | None]:
        return lru_cache(maxsize=1024)(self._find_source)

    def _find_source(self, domain: str) -> str | None:
        return best_match(self.source_patterns, domain)

    @cached_property
    def _unmatched(self) -> Source:
        return Source(**structs.asdict(self.defaults))

    @cached_property
    def source_patterns(self) -> dict[str, str]:
        """Each normalised entry of a `domains` list, with its source. Raises ValueError."""
        patterns: dict[str, str] = {}
        for name, source in self.sources.items():
            if not source.domains:
                raise ValueError(f"`sources.{name}` has no `domains`")
            for entry in source.domains:
                pattern = _normalise(entry, f"sources.{name}.domains")
                if patterns.setdefault(pattern, name) != name:
                    raise ValueError(
                        f"{entry!r} is in both `sources.{patterns[pattern]}` and `sources.{name}`"
                    )
        return patterns


def best_match(patterns: Mapping[str, T], domain: str) -> T | None:
    """The value of the matching pattern. An exact name wins over a wildcard, and a longer over a shorter."""
    found = patterns.get(domain)
    while patterns and found is None and domain:
        domain = domain.partition(".")[2]
        found = patterns.get(f"*.{domain}")
    return found


def _normalise(entry: str, key: str) -> str:
    host = entry.removeprefix("*.")
    has_port = ":" in host.rpartition("]")[2] and not host.startswith("provider:")
    try:
        if "*" in host or "/" in host or has_port:
            raise ValueError
        return entry.removesuffix(host) + parse_domain(host)
    except ValueError:
        raise ValueError(f"`{key}` has {entry!r}; give a host, as shop.example or *.shop.example") from None
