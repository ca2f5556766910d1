"""The [defaults] section, and the [sources.NAME] sections that override it."""

import re
from importlib.metadata import version
from typing import Annotated

from msgspec import Meta

from fetchline.messages.near_matches import suggestion
from fetchline.messages.reasons import COUNTED_BY_BREAKER, Code
from fetchline.messages.request import DIRECT, Compare, Expect, Extract, Format, Request
from fetchline.settings.section import Count, PositiveCount, PositiveSeconds, Rate, Seconds, Section

CONTENT_CODES = frozenset(code for code in Code if code.boundary == "content")
DEFAULT_REVIEW_ON_WITH_OWNER = ("unauthorized", "forbidden", "challenge", "denied", "login")
PROVIDER_TIMING_KEYS = ("first_poll_s", "poll_cap_s", "max_polls", "max_elapsed_s")
"""A provider may bring its own defaults for these."""

ErrorStatus = Annotated[int, Meta(ge=400, le=999)]

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
"""Finds a character that no header's value may hold."""


class Policy(Section, frozen=True):
    """How a domain's pages are fetched, judged, paced and retried. docs/settings.md explains each key."""

    provider: str = DIRECT
    render_with: str = ""
    allow_providers: tuple[str, ...] | None = None
    formats: tuple[Format, ...] = ("html",)
    track_changes: bool = False
    compare: Compare | None = None
    max_gone_ratio: Annotated[float, Meta(ge=0, le=1)] = 0.3
    expect: Expect | None = None
    extract: Extract = Extract()
    skip_checks: tuple[str, ...] = ()
    keep_raw: bool = False

    rate_per_s: Rate = 2
    max_in_flight: Count = 4
    site_max_in_flight: Count | None = None
    robots: bool = True
    user_agent: Annotated[str, Meta(min_length=1)] = f"fetchline/{version('fetchline')}"
    headers: dict[str, str] = {}
    headers_env: dict[str, str] = {}

    connect_timeout_s: PositiveSeconds = 10
    read_timeout_s: PositiveSeconds = 20
    attempt_timeout_s: PositiveSeconds = 30
    max_body_bytes: PositiveCount = 20_971_520
    max_redirects: Annotated[int, Meta(ge=0, le=30)] = 20

    max_attempts: PositiveCount = 4
    retry_statuses: tuple[ErrorStatus, ...] = (408, 429, 500, 502, 503, 504, 522, 524)
    retry_base_s: Seconds = 1
    retry_cap_s: Seconds = 60
    retry_ratio: Rate = 0.2
    max_elapsed_s: PositiveSeconds = 3600
    deadline_s: PositiveSeconds = 86_400

    first_poll_s: PositiveSeconds = 5
    first_poll_render_s: PositiveSeconds = 10
    poll_cap_s: PositiveSeconds = 60
    max_polls: PositiveCount = 10

    breaker_failures: Count = 3
    breaker_cooloff_s: PositiveSeconds = 300
    max_breaker_wait_s: Seconds | None = None
    review_on: tuple[str, ...] = ()

    explicit_keys: tuple[str, ...] = ()
    """Which of PROVIDER_TIMING_KEYS the user set, even if to the default value. The loader fills it in."""

    def __post_init__(self) -> None:
        if self.render_with == DIRECT:
            raise ValueError('render_with must name a provider with a browser, or be "" for none')
        _parse_codes(self.review_on, COUNTED_BY_BREAKER, "review_on")
        _parse_codes(self.skip_checks, CONTENT_CODES, "skip_checks")
        for name in (*self.headers, *self.headers_env):
            if not _HEADER_NAME.fullmatch(name):
                raise ValueError(f"{name!r} is not a header name")
        for name, value in (*self.headers.items(), ("user_agent", self.user_agent)):
            if CONTROL_CHARACTER.search(value):
                raise ValueError(f"the value of {name} has a line break or another control character")

    def formats_for(self, request: Request) -> tuple[Format, ...]:
        """The request's formats, even if it lists none, or else the policy's."""
        return self.formats if request.formats is None else request.formats

    def is_set(self, key: str) -> bool:
        """Whether the user set this one of PROVIDER_TIMING_KEYS, and so overrode a provider's default."""
        return key in self.explicit_keys or getattr(self, key) != getattr(_DEFAULTS, key)

    @property
    def site_limit(self) -> int:
        """`site_max_in_flight`, or its default. 0 is no limit."""
        return 4 * self.max_in_flight if self.site_max_in_flight is None else self.site_max_in_flight

    @property
    def reviewed_codes(self) -> frozenset[Code]:
        """The codes of `review_on`. A breaker that opens for one of them waits for an operator."""
        return _parse_codes(self.review_on, COUNTED_BY_BREAKER, "review_on")

    @property
    def skipped_codes(self) -> frozenset[Code]:
        """The codes of `skip_checks`. A page is not rejected for them."""
        return _parse_codes(self.skip_checks, CONTENT_CODES, "skip_checks")


class Source(Policy, frozen=True):
    """A set of domains with a policy. Keys that it does not set hold the values of [defaults]."""

    domains: tuple[str, ...] = ()
    owner: str | None = None


def _parse_codes(names: tuple[str, ...], among: frozenset[Code], key: str) -> frozenset[Code]:
    """Parses codes given in full (`content.login`) or without their boundary (`login`)."""
    if not names:
        return frozenset()
    known = {spelling: code for code in among for spelling in (code.value, code.value.partition(".")[2])}
    for name in names:
        if name not in known:
            hint = suggestion(name, known) or suggestion(name, sorted(map(str, among)), list_all=True)
            raise ValueError(f"{key} cannot take {name!r}{hint}")
    return frozenset(known[name] for name in names)


_DEFAULTS = Policy()
