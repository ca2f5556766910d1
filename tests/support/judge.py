"""The verdict on a deployment, from its topics alone, as confluent-kafka reads them with read_committed."""

import json
import time
from collections import Counter
from dataclasses import dataclass

from confluent_kafka import OFFSET_BEGINNING, Consumer, IsolationLevel, KafkaError, TopicPartition
from confluent_kafka.admin import OffsetSpec

from fetchline.messages.watch import ROUND_HEADER
from tests.support.deployment import PATIENCE_S, until

_OPEN_WORK = ("job/", "crawl/", "link/", "links/")


def read_topic(bootstrap, topic, isolation="read_committed"):
    """Every record up to the end, or up to the first open transaction."""
    options = {"bootstrap.servers": bootstrap, "group.id": "judge", "enable.auto.commit": False}
    tuning = {"enable.partition.eof": True, "fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 10}
    consumer = Consumer({**options, **tuning, "isolation.level": isolation, "log_level": 0})
    try:
        unread = set(consumer.list_topics(timeout=PATIENCE_S).topics[topic].partitions)
        consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in unread])
        give_up_at = time.monotonic() + PATIENCE_S
        while unread:
            assert time.monotonic() < give_up_at, f"{topic} could not be read to its end"
            for message in consumer.consume(1000, 0.02):
                if not message.error():
                    yield message
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    unread.discard(message.partition())
    finally:
        consumer.close()


def stored_rows(deployment):
    """What the changelog comes to, by partition and key."""
    changelog = read_topic(deployment.bootstrap, deployment.topic("state"))
    rows = {(message.partition(), message.key().decode()): message.value() for message in changelog}
    return {place: value for place, value in rows.items() if value is not None}


@dataclass
class Verdict:
    requests: int
    """The watches' rounds are not counted here or in `endings`, but each must have its one outcome too."""
    lost: list
    doubled: list
    """These two have the partitions and offsets of requests."""
    left_over: list
    """The jobs and crawls that the changelog still holds."""
    endings: dict
    """By id: `accepted`, or the reason's code."""
    divergence_alerts: list
    """The `changelog_diverged` alerts. Each is false, unless Kafka has really lost a commit."""
    copies: list
    """The values of requests that stand on the topic more than once, one for each extra copy.

    Even an idempotent producer writes a record twice if it has to bump its epoch during a broker fault.
    """
    crawled_pages: Counter
    """How many pages of each crawl got an outcome, by the crawl's id and its request's place."""

    @property
    def holds(self):
        return not (self.lost or self.doubled or self.left_over)


def judge(deployment):
    """A `duplicate` event counts as an answer only if its request really is a copy of another record."""
    bootstrap, topic = deployment.bootstrap, deployment.topic
    sent, rounds = {}, set()
    for message in read_topic(bootstrap, topic("requests")):
        sent[place := (message.partition(), message.offset())] = message.value()
        rounds |= {place} if ROUND_HEADER in dict(message.headers() or ()) else set()
    # Before the outcomes: once no job is left, no outcome can follow.
    left_over = [key for _, key in stored_rows(deployment) if key.startswith(_OPEN_WORK)]
    answers, pages, crawled_pages, endings = Counter(), Counter(), Counter(), {}
    for role in ("accepted", "rejected"):
        for message in read_topic(bootstrap, topic(role)):
            outcome = json.loads(message.value())
            place = outcome["origin"]["partition"], outcome["origin"]["offset"]
            if outcome.get("parent_id"):
                pages[*place, outcome["url"]] += 1
                crawled_pages[outcome["parent_id"], place] += 1
                continue
            answers[place] += 1
            if place not in rounds:
                endings[outcome["id"]] = outcome["reason"]["code"] if role == "rejected" else "accepted"
    events = [json.loads(message.value()) for message in read_topic(bootstrap, topic("events"))]
    read_twice = []
    for event in (event for event in events if event["type"] == "duplicate"):
        origin, first = ((o["partition"], o["offset"]) for o in (event["origin"], event["first"]["origin"]))
        if origin != first and sent.get(origin) == sent.get(first):
            answers[origin] += 1
        else:
            read_twice.append(origin)
    doubled = [origin for origin, count in (answers + pages).items() if count > 1] + read_twice
    requests = [value for place, value in sent.items() if place not in rounds]
    copies = [value for value, count in Counter(requests).items() for _ in range(count - 1)]
    alerts = [event for event in events if event.get("alert") == "changelog_diverged"]
    lost = sorted(sent.keys() - answers.keys())
    return Verdict(len(requests), lost, doubled, left_over, endings, alerts, copies, crawled_pages)


def open_transactions(deployment):
    """The partitions on which an open transaction hides records, such as a second outcome, from `judge`."""
    topics = deployment.admin.list_topics(timeout=PATIENCE_S).topics
    names = [deployment.topic(role) for role in ("accepted", "rejected", "events", "jobs", "state")]
    latest = {
        TopicPartition(name, number): OffsetSpec.latest()
        for name in names
        for number in topics[name].partitions
    }

    def ends(isolation):
        answers = deployment.admin.list_offsets(latest, isolation_level=isolation, request_timeout=PATIENCE_S)
        return {(place.topic, place.partition): answer.result().offset for place, answer in answers.items()}

    written, stable = ends(IsolationLevel.READ_UNCOMMITTED), ends(IsolationLevel.READ_COMMITTED)
    return sorted(place for place, end in written.items() if stable[place] < end)


def assert_promise_kept(deployment):
    """Waits until every request has an outcome and no job is left. Returns the endings."""
    verdict = None

    def is_final():
        nonlocal verdict
        verdict = judge(deployment)
        return verdict.holds or verdict.doubled or time.sleep(0.3)

    try:
        until(is_final, what="an outcome for every request")
    finally:
        assert verdict.holds, (
            f"of {verdict.requests} requests, {len(verdict.lost)} are lost, {len(verdict.doubled)} doubled"
            f" and {len(verdict.left_over)} jobs are left;"
            f" the first of each are {verdict.lost[:5]}, {verdict.doubled[:5]} and {verdict.left_over[:5]}"
        )
    return verdict.endings
