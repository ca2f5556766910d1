"""Writes to a deployment's topics what a ledger would, or never would, with no worker running."""

import asyncio
import json
import time

from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource
from msgspec import structs

from fetchline.core.state.handoffs import JobMessage
from fetchline.core.state.job_rows import Job
from fetchline.core.state.progress import Progress
from fetchline.messages.outcome import Origin
from fetchline.messages.request import Request
from fetchline.messages.stored import encode
from fetchline.messages.times import format_time
from tests.support.deployment import until
from tests.support.kafka import ensure_topics

URL = "https://shop.test/p"


class Forger:
    """All requests go to partition 0, and all jobs to ledger 0."""

    def __init__(self, deployment):
        self.deployment = deployment
        self.layout = asyncio.run(ensure_topics(deployment.settings))
        self.sent = 0
        self.rows = set()
        self.taken = 0

    def requests(self, count, at=None, **fields):
        """Returns their offsets. Each has the id `job-OFFSET`."""
        offsets = range(self.sent, self.sent + count)
        for offset in offsets:
            value = json.dumps({"id": f"job-{offset}", "url": URL} | fields)
            stamp = round((at or time.time()) * 1000)
            self.deployment.produce("requests", value, partition=0, timestamp=stamp, flush=False)
        self.deployment.flush()
        self.sent += count
        return offsets

    def progress(self):
        """The ledger has read every request so far."""
        positions = {"requests": {0: self.sent}, "jobs": {0: self.taken}}
        row = Progress(positions=positions, topic_ids=self.layout.topic_ids, rows=len(self.rows))
        self.deployment.produce("state", encode(row), key="progress/", partition=0)

    def hold(self, offset, **fields):
        self.rows.add(offset)
        self.deployment.produce("state", encode(self.job(offset, **fields)), key=f"job/{offset}", partition=0)

    def release(self, offset, tombstone=True):
        self.rows.remove(offset)
        if tombstone:
            self.deployment.produce("state", None, key=f"job/{offset}", partition=0)

    def in_transit(self, offset, kind="new"):
        self.deployment.produce("jobs", encode(JobMessage(**{kind: self.job(offset)})), partition=0)

    def answer(self, offsets, at=None, **fields):
        at = at or time.time()
        for offset in offsets:
            role, value = "rejected" if "reason" in fields else "accepted", self.outcome(offset, at, **fields)
            self.deployment.produce(role, value, partition=0, timestamp=round(at * 1000), flush=False)
        self.deployment.flush()

    def expire(self, role, before):
        place = TopicPartition(self.deployment.topic(role), 0, before)
        admin = self.deployment.admin
        # A change of the topic's settings takes a moment to apply.
        until(lambda: not any(done.exception() for done in admin.delete_records([place]).values()))

    def allow_deletion(self, role):
        entry = ConfigEntry("cleanup.policy", "compact,delete", incremental_operation=AlterConfigOpType.SET)
        topic = ConfigResource("topic", self.deployment.topic(role), incremental_configs=[entry])
        for change in self.deployment.admin.incremental_alter_configs([topic]).values():
            change.result()

    def transaction(self):
        producer = Producer(
            self.deployment.client_options | {"transactional.id": self.deployment.topic("tx")}
        )
        producer.init_transactions()
        producer.begin_transaction()
        return producer

    def job(self, offset, **fields):
        now = time.time()
        job = Job(
            name=str(offset),
            request=Request(url=URL),
            id=f"job-{offset}",
            origin=Origin(self.deployment.topic("requests"), 0, offset),
            domain="shop.test",
            provider="direct",
            sent_at=now,
            created_at=now,
            deadline=now + 3600,
        )
        return structs.replace(job, **fields)

    def outcome(self, offset, at, reason=None, **fields):
        outcome = {"v": 1, "id": f"job-{offset}", "state": "accepted", "tenant": "default", "batch": None}
        outcome |= {"source": "shop.test", "domain": "shop.test", "url": URL, "meta": None}
        outcome |= {"provider": "direct", "provider_job_id": None, "attempts": 1, "polls": 0, "history": []}
        outcome |= {"created_at": format_time(at), "finished_at": format_time(at)}
        outcome["origin"] = {"topic": self.deployment.topic("requests"), "partition": 0, "offset": offset}
        if reason:
            outcome |= {"state": "rejected", "request": {"id": outcome["id"], "url": URL}}
            outcome["reason"] = {"code": reason, "boundary": "", "owner": "", "detail": "forged"}
        return json.dumps(outcome | fields)
