"""Reports a ledger's trouble: to the log, to the fault registry, and as alerts about Kafka itself."""

import math
from collections.abc import Callable

import structlog

from fetchline.faults import FaultKind, Faults
from fetchline.kafka.records import SkippedMarker
from fetchline.messages.events import AlertKind, Event
from fetchline.messages.times import format_time

_LOG_AGAIN_S = 60

logger = structlog.get_logger()


class LedgerHealth:
    """Tracks whether one partition's takeovers and commits succeed."""

    def __init__(self, changelog: str, partition: int, faults: Faults, clock: Callable[[], float]) -> None:
        self.alerts: list[Event] = []
        """Alerts that the ledger's next commit must publish."""
        self._changelog, self._partition = changelog, partition
        self._faults, self._clock = faults, clock
        self._subject = f"partition {partition}"
        self._attempt_began_at = 0.0
        self._logged_at = -math.inf

    def begin_attempt(self) -> None:
        """Notes the start of a takeover or a step, so that the time it takes to fail can be counted."""
        self._attempt_began_at = self._clock()

    def report_interruption(self, error: Exception) -> None:
        """Reports a failed takeover or commit. While they keep failing, it logs one a minute."""
        if abs(self._clock() - self._logged_at) > _LOG_AGAIN_S:
            self._logged_at = self._clock()
            logger.warning("ledger_interrupted", partition=self._partition, cause=str(error))
        self.report_stall(error)

    def report_stall(self, cause: object) -> None:
        took_s = self._clock() - self._attempt_began_at
        self._faults.report(FaultKind.PARTITION_STALLED, self._subject, cause, took_s=took_s)

    def clear_stall(self) -> None:
        self._logged_at = -math.inf
        self._faults.clear(FaultKind.PARTITION_STALLED, self._subject)

    def report_lost_commit(self, finding: str) -> None:
        """Queues the alert, and logs it now: the evidence is about to be wiped, and the commit may fail."""
        detail = (
            f"Kafka has lost a commit that it acknowledged on {self._changelog} partition {self._partition}:"
            f" {finding}. The local store is rebuilt from Kafka, so outcomes from that time may be missing or"
            " doubled; `fetchline report` lists them. Check the brokers for KAFKA-20734 (releases 4.3 and"
            " 4.4.0), an unclean leader election, or a restore from a backup"
        )
        logger.error("changelog_diverged", partition=self._partition, detail=detail)
        self._alert("changelog_diverged", detail)

    def report_skipped_marker(self, marker: SkippedMarker) -> None:
        ending = "committed" if marker.committed else "aborted"
        self._alert(
            "marker_skipped",
            f"Kafka skipped the marker of the transaction at offset {marker.first_offset} of {marker.topic}"
            f" partition {marker.partition}, and the worker had it {ending}."
            " The brokers have KAFKA-20734; move them to a release without it, such as 4.2.2",
        )

    def _alert(self, kind: AlertKind, detail: str) -> None:
        at, owner = format_time(self._clock()), "operator"
        self.alerts.append(
            Event(
                v=1, type="alert", at=at, domain=None, alert=kind, status="firing", detail=detail, owner=owner
            )
        )
