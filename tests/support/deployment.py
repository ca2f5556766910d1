"""Real worker processes on real Kafka, fed and judged by another client library.

    with Deployment(bootstrap, tmp_path, {"defaults": {"rate_per_s": 5}}, hosts=["shop.test"]) as deployment:
        deployment.start_worker()
        job_id = deployment.send(sites.url("shop.test/p/1"))
        assert deployment.outcome(job_id)["state"] == "accepted"

Each deployment has a topic prefix of its own. On a clean exit it checks that no request has two outcomes.
"""

import asyncio
import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import time
import uuid
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest
import tomli_w
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from fetchline.settings import settings_from
from fetchline.settings.loading import merged
from tests.support.forking import ForkedPython
from tests.support.kafka import ensure_topics

PATIENCE_S = 90
PUBLIC_TOPICS = ("accepted", "rejected", "events", "breakers", "polls", "pages")


def until(condition, timeout_s=PATIENCE_S, what="the condition", every_s=0.02):
    """Returns the condition's first true value."""
    give_up_at = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < give_up_at, f"{what} was not met in {timeout_s} s"
        time.sleep(every_s)
    return result


class WorkerProcess:
    def __init__(self, folder, tables, env, program, arguments):
        self.folder, self.state_dir = folder, folder / "state"
        self.log_file = folder / f"{uuid.uuid4().hex[:8]}.log"
        folder.mkdir(exist_ok=True)
        self.config = folder / "fetchline.toml"
        self.config.write_text(tomli_w.dumps(merged({"worker": {"state_dir": str(self.state_dir)}}, tables)))
        command = [*program, "worker", "--config", str(self.config), *arguments]
        with self.log_file.open("w") as log:
            if "PYTEST_CURRENT_TEST" in os.environ:
                self.process = ForkedPython(command, self.log_file, env)
            else:  # a benchmark measures a worker as users start it
                self.process = subprocess.Popen([sys.executable, *command], stdout=log, stderr=log, env=env)
        self.pid = self.process.pid

    @property
    def output(self):
        return self.log_file.read_text(errors="replace")

    def logged(self, *events):
        lines = [line for line in self.output.split("\n")[:-1] if line.startswith("{")]
        return [entry for entry in map(json.loads, lines) if entry["event"] in events]

    @property
    def assigned(self):
        """Its partitions, or None before it has joined."""
        assignments = self.logged("partitions_assigned")
        return set(assignments[-1]["partitions"]) if assignments else None

    @property
    def serving(self):
        changes = self.logged("partition_taken", "partition_released", "ledger_interrupted")
        last = {entry["partition"]: entry["event"] for entry in changes}
        return {partition for partition, event in last.items() if event == "partition_taken"}

    @property
    def alive(self):
        return self.process.poll() is None

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """SIGTERM. Returns the exit status."""
        self.process.terminate()
        return self.process.wait(PATIENCE_S)

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)


class Deployment:
    def __init__(
        self, bootstrap, folder, tables=None, *, hosts=(), env=None, client_options=None, keep_topics=False
    ):
        """`tables` are laid over settings that suit tests; `hosts` are mapped to 127.0.0.1."""
        self.bootstrap, self.folder, self._keep_topics = bootstrap, folder, keep_topics
        self.prefix = f"test-{uuid.uuid4().hex[:12]}"
        kafka = {"bootstrap": bootstrap, "topic_prefix": self.prefix, "partitions": 2, "session_timeout_s": 6}
        for_tests = {
            "kafka": kafka,
            "worker": {"listen": ""},
            "store": {"url": str(folder / "pages")},
            "network": {"allow_private": ["127.0.0.0/8"], "hosts": dict.fromkeys(hosts, "127.0.0.1")},
            "defaults": {"rate_per_s": 0, "robots": False, "retry_base_s": 0.1, "first_poll_s": 0.2},
        }
        self.tables = merged(for_tests, tables or {})
        self.config = folder / "fetchline.toml"
        self.config.write_text(tomli_w.dumps(self.tables))
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("FETCHLINE_")} | (env or {})
        self.workers = []
        self.client_options = {"bootstrap.servers": bootstrap, "log_level": 0, **(client_options or {})}
        self.admin = AdminClient(self.client_options)
        self._producer = Producer({**self.client_options, "enable.idempotence": True, "linger.ms": 1})
        self._consumer = None
        self._records = defaultdict(list)
        self._numbers = itertools.count()

    def __enter__(self):
        return self

    def __exit__(self, error_type, *_):
        for worker in self.workers:
            worker.kill()
            if error_type:
                print(f"--- {worker.log_file}\n{worker.output[-6000:]}")
        try:
            if not error_type and self._consumer:
                self.assert_nothing_doubled()
        finally:
            if self._consumer:
                self._consumer.close()
            if not self._keep_topics:
                self._delete_topics()

    @property
    def settings(self):
        return settings_from(self.tables)

    def topic(self, role):
        return f"{self.prefix}.{role}"

    # Workers and commands.

    def start_worker(self, name=None, tables=None, *, wait=True, env=None, program=None, arguments=()):
        """A worker with the same name has the same state folder."""
        worker = WorkerProcess(
            self.folder / (name or f"worker-{len(self.workers)}"),
            merged(self.tables, tables or {}),
            self.env | (env or {}),
            program or ("-m", "fetchline"),
            arguments,
        )
        self.workers.append(worker)
        if wait:
            until(lambda: worker.assigned is not None or not worker.alive, what="the worker's joining")
            assert worker.alive, worker.output
            self.wait_until_settled()
        return worker

    def wait_until_settled(self):
        """Each partition is served by exactly one live worker."""

        def settled():
            live = [(worker.assigned, worker.serving) for worker in self.workers if worker.alive]
            served = sorted(partition for _, serving in live for partition in serving)
            everything = list(range(self.tables["kafka"]["partitions"]))
            return served == everything and all(assigned == serving for assigned, serving in live)

        until(settled, what="a settled group")

    def run(self, *arguments, stdin="", status=0, timeout_s=200):
        """A fetchline command, with the deployment's settings."""
        command = [sys.executable, "-m", "fetchline", *map(str, arguments)]
        done = subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            text=True,
            cwd=self.folder,
            env=self.env,
            timeout=timeout_s,
        )
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done

    # Producing. The topics must exist: start a worker first, or call `create_topics`.

    def create_topics(self):
        with ThreadPoolExecutor(1) as thread:  # the caller may have an event loop of its own
            thread.submit(asyncio.run, ensure_topics(self.settings)).result()

    def send(self, url=None, *, key=None, headers=None, partition=-1, flush=True, **fields):
        """A request. Returns its id."""
        request = {"id": f"job-{next(self._numbers)}", "url": url, **fields}
        self.produce(
            "requests", json.dumps(request), key=key, headers=headers, partition=partition, flush=flush
        )
        return request["id"]

    def send_all(self, urls, **fields):
        ids = [self.send(url, flush=False, **fields) for url in urls]
        self.flush()
        return ids

    def command(self, kind, **fields):
        self.produce("control", json.dumps({"type": kind, "by": "a test", **fields}))

    def produce(self, role, value, *, flush=True, **options):
        while True:
            try:
                self._producer.produce(self.topic(role), value, **options)
                break
            except BufferError:
                self._producer.poll(0.1)
        if flush:
            self.flush()

    def flush(self):
        assert self._producer.flush(PATIENCE_S) == 0

    # Reading, as read_committed.

    def records(self, role):
        """The messages of a public topic that have arrived so far."""
        self._consumer = self._consumer or self._assigned_consumer()
        while messages := self._consumer.consume(1000, 0):
            for message in messages:
                if not message.error():
                    value = message.value() and json.loads(message.value())
                    self._records[message.topic()].append((message, value))
        return [message for message, _ in self._records[self.topic(role)]]

    def values(self, role):
        self.records(role)
        return [value for _, value in self._records[self.topic(role)]]

    def ended(self):
        """The outcomes so far."""
        return self.values("accepted") + self.values("rejected")

    def outcomes(self, ids, timeout_s=PATIENCE_S):
        """Waits for these jobs' outcomes, and returns them in the same order."""
        found = {}

        def complete():
            found.update((outcome["id"], outcome) for outcome in self.ended())
            return found.keys() >= set(ids)

        until(complete, timeout_s, f"an outcome for each of {len(ids)} jobs")
        return [found[job_id] for job_id in ids]

    def outcome(self, job_id):
        return self.outcomes([job_id])[0]

    def events(self, kind, **fields):
        """The events so far of this type, with these values."""
        return [
            event for event in self.values("events") if ({"type": kind} | fields).items() <= event.items()
        ]

    def event(self, kind, **fields):
        """Waits for the first such event."""
        return until(lambda: self.events(kind, **fields), what=f"a {kind} event with {fields}")[0]

    def assert_nothing_doubled(self):
        counts = Counter((*outcome["origin"].values(), outcome["id"]) for outcome in self.ended())
        assert [origin for origin, count in counts.items() if count > 1] == []

    def _assigned_consumer(self):
        options = {"group.id": self.topic("test"), "enable.auto.commit": False, "fetch.wait.max.ms": 100}
        consumer = Consumer({**self.client_options, **options, "isolation.level": "read_committed"})
        wanted = [self.topic(role) for role in PUBLIC_TOPICS]

        def listed():
            with contextlib.suppress(KafkaException):
                topics = consumer.list_topics(timeout=10).topics
                return all(name in topics for name in wanted) and topics

        topics = until(listed, what="the topics' existence")
        consumer.assign(
            [TopicPartition(t, p, OFFSET_BEGINNING) for t in wanted for p in topics[t].partitions]
        )
        return consumer

    def _delete_topics(self):
        with contextlib.suppress(KafkaException):
            ours = [name for name in self.admin.list_topics(timeout=2).topics if name.startswith(self.prefix)]
            for deletion in self.admin.delete_topics(ours, request_timeout=5).values() if ours else ():
                deletion.result()


@pytest.fixture
def deploy(bootstrap, tmp_path):
    """Makes deployments that end with the test."""
    with contextlib.ExitStack() as deployments:

        def make(tables=None, **options):
            folder = tmp_path / uuid.uuid4().hex[:8]
            folder.mkdir()
            return deployments.enter_context(Deployment(bootstrap, folder, tables, **options))

        yield make
