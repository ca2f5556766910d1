"""The alerts that a ledger raises about Kafka itself."""

from fetchline.kafka.records import SkippedMarker
from fetchline.messages.events import AlertKind, Event
from fetchline.messages.times import format_time


def changelog_diverged(topic: str, partition: int, finding: str, now: float) -> Event:
    detail = (
        f"Kafka has lost a commit that it acknowledged on {topic} partition {partition}: {finding}."
        " The local store is rebuilt from Kafka, so outcomes from that time may be missing or doubled;"
        " `fetchline report` lists them. Check the brokers for KAFKA-20734 (releases 4.3 and 4.4.0),"
        " an unclean leader election, or a restore from a backup"
    )
    return _alert("changelog_diverged", detail, now)


def marker_skipped(marker: SkippedMarker, now: float) -> Event:
    ending = "committed" if marker.committed else "aborted"
    detail = (
        f"Kafka skipped the marker of the transaction at offset {marker.first_offset} of {marker.topic}"
        f" partition {marker.partition}, and the worker had it {ending}."
        " The brokers have KAFKA-20734; move them to a release without it, such as 4.2.2"
    )
    return _alert("marker_skipped", detail, now)


def _alert(kind: AlertKind, detail: str, now: float) -> Event:
    at = format_time(now)
    return Event(
        v=1, type="alert", at=at, domain=None, alert=kind, status="firing", detail=detail, owner="operator"
    )
