"""The domains that a command for a source covers, recorded so that they outlast a change of the source."""

from collections.abc import Callable

from fetchline.core.state.command_rows import Scope
from fetchline.messages.command import Command
from fetchline.settings import Settings
from fetchline.settings.model import best_match

# A scope is stored in its command's row, which must fit in a Kafka record. This is some 10,000 domains.
MAX_SCOPE_BYTES = 256 * 1024
_BYTES_PER_PATTERN = 10


def scope_of(source: str, settings: Settings, domain: str | None = None) -> Scope:
    """The source's domains under these settings. With `domain`, that one alone, if it is among them."""
    if domain is not None:
        return {domain: True} if settings.source_of(domain) == source else {}
    scope = {pattern: name == source for pattern, name in settings.source_patterns.items()}
    # A domain that no source matches is its own source.
    if "." in source and "*" not in source and best_match(settings.source_patterns, source) is None:
        scope[source] = True
    return _pruned(scope)


def covers(command: Command, scope: Scope | None, domain: str, source_of: Callable[[str], str]) -> bool:
    """Whether the command's `domain` and `source` select the domain. Without a scope, the name decides."""
    if command.domain not in (None, domain):
        return False
    if command.source is None:
        return True
    return command.source == source_of(domain) if scope is None else _has(scope, domain)


def union(one: Scope, other: Scope) -> Scope:
    return _pruned({pattern: _has(one, pattern) or _has(other, pattern) for pattern in one | other})


def difference(one: Scope, other: Scope) -> Scope:
    return _pruned({pattern: _has(one, pattern) and not _has(other, pattern) for pattern in one | other})


def storable(scope: Scope) -> Scope | None:
    """The scope, or None if it is too large for a row."""
    return scope if sum(len(pattern) + _BYTES_PER_PATTERN for pattern in scope) <= MAX_SCOPE_BYTES else None


def _has(scope: Scope, domain: str) -> bool:
    """Whether the scope includes the domain, by its most specific matching pattern."""
    return bool(best_match(scope, domain))


def _pruned(scope: Scope) -> Scope:
    """Drops the exceptions that no wildcard needs."""
    return {
        pattern: covered
        for pattern, covered in scope.items()
        if covered or _has(scope, f"*.{pattern.removeprefix('*.').partition('.')[2]}")
    }
