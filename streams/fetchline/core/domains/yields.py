"""Notices when a domain's yield (its share of accepted pages) falls, or one reason for rejections surges.

Outcomes are counted in blocks. A block joins the baseline unless it looks worse than the baseline; it is
then kept apart and tested against it. A domain has one incident at a time, and its baseline does not change
during one.
"""

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec import Struct, field

from fetchline.messages.events import AlertKind
from fetchline.messages.reasons import Code

BLOCK = 20
MIN_BASELINE = 2 * BLOCK
MAX_BASELINE = 2000
# Thresholds for the rise in the share of jobs that got no page.
NOTICEABLE, SURGE, DROP, COLLAPSE = 0.05, 0.1, 0.2, 0.4
# A log-likelihood ratio: chance alone reaches it in fewer than one test in ten million.
MIN_EVIDENCE = 14
# Dead links come in runs, so the evidence must stand without its worst blocks.
IGNORED_WORST_BLOCKS = 2
MAX_SUSPECT_BLOCKS = 15
CALM_BLOCKS = 7
NEW_NORMAL_S = 7 * 86_400
# The baseline outlasts an idle day, so that a nightly run is compared with the night before.
BASELINE_KEPT_S = 2 * 86_400

_SITE_FAILURES = frozenset(
    {Code.JOB_FAILED, *(code for code in Code if code.boundary in ("transport", "http", "content"))}
)


class AlertChange(NamedTuple):
    """An alert that starts firing, or clears."""

    alert: AlertKind
    status: Literal["firing", "cleared"]
    reason: Code | None
    detail: str


class Tally(Struct, omit_defaults=True, gc=False):
    """A number of jobs, and how many of them failed with each code."""

    jobs: int = 0
    failed: dict[Code, int] = {}

    def failures(self, code: Code | None) -> int:
        """How many jobs failed with this code, or with any code if it is None."""
        return sum(self.failed.values()) if code is None else self.failed.get(code, 0)

    def share(self, code: Code | None) -> float:
        return self.failures(code) / self.jobs


class Incident(Struct, frozen=True, gc=False):
    """The alert that is firing for a domain."""

    alert: AlertKind
    reason: Code
    since: float


class Yields(Struct, omit_defaults=True, gc=False):
    """One domain's recent outcomes and its baseline."""

    block: Tally = field(default_factory=Tally)
    usual: Tally | None = None
    """The baseline."""
    recent: list[Tally] = []
    """The run of suspect blocks; during an incident, the last few."""
    incident: Incident | None = None

    @property
    def kept_s(self) -> float:
        """How long this is worth keeping for a domain without jobs."""
        return BASELINE_KEPT_S if self.usual and self.usual.jobs >= MIN_BASELINE else 0

    def count(self, code: Code | None, now: float) -> tuple[AlertChange, ...]:
        """Counts an outcome's code, or None if it was accepted. Failures not due to the site are skipped."""
        block = self.block
        if code is not None:
            if code not in _SITE_FAILURES:
                return ()
            block.failed[code] = block.failed.get(code, 0) + 1
        block.jobs += 1
        if block.jobs < BLOCK:
            return ()
        self.block = Tally()
        self.recent.append(block)
        if self.usual is None or self.usual.jobs < MIN_BASELINE:
            self._add_to_baseline(len(self.recent))
            return ()
        if self.incident is None:
            return self._look_for_incident(self.usual, now)
        return self._update_incident(self.incident, self.usual, now)

    def forget(self) -> tuple[AlertChange, ...]:
        """Clears the alert of a domain whose row is being deleted."""
        return self._clear(self.incident, "the domain has had no jobs for two days") if self.incident else ()

    def _look_for_incident(self, usual: Tally, now: float) -> tuple[AlertChange, ...]:
        recent = _pooled(self.recent)
        if all(_rise(recent, usual, code) < NOTICEABLE for code in (None, *recent.failed)):
            self._add_to_baseline(len(self.recent))
            return ()
        self._add_to_baseline(len(self.recent) - MAX_SUSPECT_BLOCKS)
        if self._has_risen(usual, None, DROP):
            return self._fire("yield_dropped", self._main_reason(usual), usual, now)
        for code in self.recent[-1].failed:
            if self._has_risen(usual, code, SURGE):
                dropped = _rise(recent, usual, None) >= DROP
                return self._fire("yield_dropped" if dropped else "reason_surged", code, usual, now)
        return ()

    def _update_incident(self, incident: Incident, usual: Tally, now: float) -> tuple[AlertChange, ...]:
        del self.recent[:-CALM_BLOCKS]
        surging = incident.alert == "reason_surged"
        code, calm_rise = (incident.reason, SURGE / 2) if surging else (None, DROP / 2)
        recent = _pooled(self.recent)
        level = f"{code} is {recent.share(code):.0%}" if surging else f"yield is {1 - recent.share(None):.0%}"
        if len(self.recent) == CALM_BLOCKS and all(_rise(b, usual, code) < calm_rise for b in self.recent):
            return self._clear(incident, f"back to usual: {level} of the last {recent.jobs} jobs")
        if surging and self._has_risen(usual, None, COLLAPSE):
            worse = self._fire("yield_dropped", self._main_reason(usual), usual, now)
            return AlertChange(incident.alert, "cleared", code, "it has become a drop in yield"), *worse
        if now - incident.since >= NEW_NORMAL_S and len(self.recent) == CALM_BLOCKS:
            self.usual = recent
            return self._clear(incident, f"after a week, this is taken as usual: {level}")
        return ()

    def _has_risen(self, usual: Tally, code: Code | None, by: float) -> bool:
        """Whether the share of failures has risen by this much, beyond what chance explains."""
        kept = sorted(self.recent, key=lambda block: block.failures(code))[:-IGNORED_WORST_BLOCKS]
        sample = _pooled(kept)
        return (
            bool(kept) and _rise(sample, usual, code) >= by and _evidence(sample, usual, code) >= MIN_EVIDENCE
        )

    def _main_reason(self, usual: Tally) -> Code:
        recent = _pooled(self.recent)
        return max(recent.failed, key=lambda code: _rise(recent, usual, code))

    def _fire(self, alert: AlertKind, reason: Code, usual: Tally, now: float) -> tuple[AlertChange, ...]:
        recent = _pooled(self.recent)
        self.incident, self.recent = Incident(alert, reason, now), []
        detail = f"{reason} rose from {usual.share(reason):.0%} to {recent.share(reason):.0%}"
        if alert == "yield_dropped":
            detail = (
                f"yield fell from {1 - usual.share(None):.0%} to {1 - recent.share(None):.0%}, and {detail}"
            )
        return (AlertChange(alert, "firing", reason, f"over the last {recent.jobs} jobs, {detail}"),)

    def _clear(self, incident: Incident, detail: str) -> tuple[AlertChange, ...]:
        self.incident, self.recent = None, []
        return (AlertChange(incident.alert, "cleared", incident.reason, detail),)

    def _add_to_baseline(self, blocks: int) -> None:
        """Moves the oldest of the recent blocks into the baseline, which halves as it fills."""
        if blocks <= 0:
            return
        self.usual = usual = _pooled([self.usual or Tally(), *self.recent[:blocks]])
        del self.recent[:blocks]
        if usual.jobs >= MAX_BASELINE:
            usual.jobs //= 2
            usual.failed = {code: count // 2 for code, count in usual.failed.items() if count > 1}


def _pooled(tallies: Iterable[Tally]) -> Tally:
    pool = Tally()
    for tally in tallies:
        pool.jobs += tally.jobs
        for code, count in tally.failed.items():
            pool.failed[code] = pool.failed.get(code, 0) + count
    return pool


def _rise(sample: Tally, usual: Tally, code: Code | None) -> float:
    return sample.share(code) - usual.share(code)


def _evidence(sample: Tally, usual: Tally, code: Code | None) -> float:
    """How much better two rates of failure explain the counts than one does."""
    with_two_rates = _log_likelihood(sample, code) + _log_likelihood(usual, code)
    return with_two_rates - _log_likelihood(_pooled((sample, usual)), code)


def _log_likelihood(tally: Tally, code: Code | None) -> float:
    failures = tally.failures(code)
    return sum(count * math.log(count / tally.jobs) for count in (failures, tally.jobs - failures) if count)
