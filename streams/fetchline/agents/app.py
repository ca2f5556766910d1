"""The Faust app: group membership, and the submit and poll agents. The guarantee needs none of it."""

import asyncio
import contextlib
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import faust
import faust.auth
import msgspec
import structlog
from aiokafka import errors

from fetchline.agents.assignor import Assignor, Claim
from fetchline.agents.faust_overrides import App
from fetchline.agents.membership import Membership
from fetchline.core.calls import Call
from fetchline.errors import FetchlineError, UsageError
from fetchline.faults import FaultKind, Faults
from fetchline.kafka.cluster import METADATA_MAX_AGE_S, Cluster
from fetchline.kafka.errors import RetriableError, kafka_errors
from fetchline.ledger.rocksdb_store import StateFolder
from fetchline.messages.due import Due
from fetchline.settings import Settings
from fetchline.settings.kafka import KafkaSettings

_NEVER_S = 10**9
_RESTART_S = 1
_START_WITHOUT_AGENT_AFTER_S = 0.25
_STOP_TIMEOUT_S = 2
_CHECK_EVERY_S = 0.25
_ASK_EVERY_S = 3
# If the coordinator leaves the worker out this many times in a row, Faust will not rejoin by itself.
_STUCK_AFTER_ANSWERS = 7
# Fewer will do if Faust still takes itself for a member, as when its coordinator has been deposed.
_MISLED_AFTER_ANSWERS = 2
_DUE = msgspec.json.Decoder(Due)

logger = structlog.get_logger()


class PartitionOwner(Protocol):
    """What the agents need of the worker's partitions."""

    assigned: frozenset[int] | None

    def assign(self, partitions: Collection[int]) -> None: ...

    async def drain_submits(self) -> None: ...

    def mark_due(self, partition: int, due: Due) -> None: ...


@dataclass
class Agents:
    """Runs the Faust app, and replaces it when it fails or is stuck outside its group."""

    settings: Settings
    cluster: Cluster
    membership: Membership
    folder: StateFolder
    start_calls: Callable[[list[Call]], None]
    faults: Faults
    drain_s: float
    """The longest that `drain_submits` takes."""
    _app: Any = None
    _submissions: Any = None
    _queued_calls: list[Call] = field(default_factory=list)
    _generation: int = 0

    def submit(self, calls: list[Call]) -> None:
        """Sends leased calls to the submit agent.

        Faust needs several event-loop iterations for each message, so calls join a message that is still
        queued. Faust also pauses its agents during a rebalance and may then clear their queues, so a timer
        starts whatever the agent has not.
        """
        if self._submissions is None or self._app.rebalancing:
            self.start_calls(calls)
            return
        asyncio.get_running_loop().call_later(_START_WITHOUT_AGENT_AFTER_S, self.start_calls, calls)
        if self._submissions.empty():
            self._queued_calls = list(calls)
            self._submissions.put_nowait(self._queued_calls)
        else:
            self._queued_calls += calls

    async def run(self, partitions: PartitionOwner) -> None:
        """Runs until it is cancelled, and then leaves the group. An app that fails is built again."""
        last_cause = None
        while True:
            self._app = app = self._build(partitions)
            starting = asyncio.ensure_future(app.start())
            watching = asyncio.ensure_future(self._until_stuck(app))
            try:
                cause = self._describe_failure(await _until_failure(app, starting, watching))
                if self.membership.has_assignment or cause != last_cause:
                    logger.warning("group_interrupted", cause=cause)
                last_cause, self._submissions = cause, None
                self._report(cause)
                await self._drain(partitions)
            finally:
                starting.cancel()
                watching.cancel()
                await self._stop(app)
            await asyncio.sleep(_RESTART_S)

    async def _until_stuck(self, app: Any) -> None:
        """Asks the coordinator about this worker every few seconds, and raises if it stays left out."""
        left_out = misled = 0
        while left_out < _STUCK_AFTER_ANSWERS and misled < _MISLED_AFTER_ANSWERS:
            await asyncio.sleep(_ASK_EVERY_S)
            try:
                state = await self.membership.state()
            except RetriableError as error:
                self._report(error)
                continue
            if state is None or (state == "Stable" and app.rebalancing):
                left_out += 1
                misled = misled + 1 if self.membership.has_assignment and not app.rebalancing else 0
                self._report("the group's coordinator does not list this worker as a member")
            else:
                left_out = misled = 0
                self._clear_fault()
        raise TimeoutError("Kafka answers, but the worker has not got back into its group")

    def _report(self, cause: object) -> None:
        self.faults.report(FaultKind.GROUP_UNAVAILABLE, self.settings.names.workers_group, cause)

    def _clear_fault(self) -> None:
        self.faults.clear(FaultKind.GROUP_UNAVAILABLE, self.settings.names.workers_group)

    def _describe_failure(self, failure: BaseException) -> str:
        """Describes why the app failed. Raises FetchlineError if a new app would fail in the same way."""
        group = self.settings.names.workers_group
        match failure:
            case errors.InvalidSessionTimeoutError():
                raise UsageError(
                    f"Kafka refuses `kafka.session_timeout_s` = {self.settings.kafka.session_timeout_s:g};"
                    " see the brokers' group.min.session.timeout.ms and group.max.session.timeout.ms"
                )
            case errors.InconsistentGroupProtocolError():
                raise FetchlineError(f"a program other than a fetchline worker is in the group {group}")
            case errors.KafkaError():
                with contextlib.suppress(RetriableError), kafka_errors(f"join {group}"):
                    raise failure
        return str(failure) or type(failure).__name__

    async def _drain(self, partitions: PartitionOwner) -> None:
        """Commits the results of paid submits before a rebalance, unless the worker is out of the group."""
        draining = asyncio.ensure_future(partitions.drain_submits())
        try:
            while (await asyncio.wait([draining], timeout=_CHECK_EVERY_S))[1]:
                with contextlib.suppress(RetriableError):
                    if await self.membership.state() is None:
                        return
        finally:
            draining.cancel()
            self.membership.has_assignment = False

    async def _stop(self, app: Any) -> None:
        self._submissions = None
        app.disconnect()
        await self.membership.leave()
        # Faust swallows a cancel as it stops, so `asyncio.timeout` would not end the wait.
        await asyncio.wait([asyncio.ensure_future(app.stop())], timeout=_STOP_TIMEOUT_S)

    def _build(self, partitions: PartitionOwner) -> Any:
        names = self.settings.names

        def claim() -> Claim:
            return Claim(self._generation, partitions.assigned or frozenset(), self.folder.stored())

        options = _faust_options(self.settings.kafka, self.cluster, self.folder.path, self.drain_s)
        app = App(names.workers_group, loop=asyncio.get_running_loop(), **options)
        app.assignor = Assignor(app, names.polls, self.settings.kafka.partitions, claim)

        async def submit_agent(stream: Any) -> None:
            self._submissions = stream.channel.queue
            async for calls in stream:
                self.start_calls(calls)

        async def poll_agent(stream: Any) -> None:
            async for event in stream.events():
                for line in (event.value or b"").split(b"\n"):
                    with contextlib.suppress(ValueError, msgspec.DecodeError, RecursionError):
                        partitions.mark_due(event.message.partition, _DUE.decode(line))

        async def revoked(*_: object, **__: object) -> None:
            await self._drain(partitions)

        async def assigned(_: object, assignment: set[Any], **__: object) -> None:
            numbers = sorted(each.partition for each in assignment if each.topic == names.polls)
            logger.info("partitions_assigned", partitions=numbers)
            self._generation, self.membership.has_assignment = app.consumer_generation_id, True
            self._clear_fault()
            partitions.assign(numbers)

        app.agent(app.channel(), name="submit")(submit_agent)
        app.agent(app.topic(names.polls, allow_empty=True), name="poll")(poll_agent)
        app.on_partitions_revoked.connect(revoked)
        app.on_partitions_assigned.connect(assigned)
        return app


async def _until_failure(app: Any, *tasks: "asyncio.Future[None]") -> BaseException:
    """Waits for the app or one of the tasks to fail, and returns the error."""
    while True:
        await asyncio.sleep(_CHECK_EVERY_S)
        ended = [task.exception() for task in tasks if task.done() and not task.cancelled()]
        failure: BaseException | None = app.failure or next(filter(None, ended), None)
        if failure:
            return failure


def _faust_options(kafka: KafkaSettings, cluster: Cluster, folder: Path, drain_s: float) -> dict[str, Any]:
    """The keyword arguments for `App`. `drain_s` is how long a worker may delay a rebalance."""
    rebalance_timeout_s = drain_s + 8
    return {
        "broker": [f"kafka://{server}" for server in cluster.trusted_servers],
        "broker_client_id": cluster.options["client_id"],
        "broker_credentials": _credentials(cluster.options),
        "broker_session_timeout": kafka.session_timeout_s,
        # This is also how soon a worker learns that another has joined or left.
        "broker_heartbeat_interval": min(kafka.session_timeout_s / 4, 1),
        # Faust does not poll while it has no partitions, and would then leave the group for good.
        "broker_max_poll_interval": _NEVER_S,
        "broker_rebalance_timeout": rebalance_timeout_s,
        "broker_request_timeout": max(kafka.session_timeout_s, rebalance_timeout_s) + 5,
        "consumer_max_fetch_size": 256 * 1024,
        # Faust's consumer ignores leader epochs, so only newer metadata moves it off a deposed leader.
        "consumer_metadata_max_age_ms": METADATA_MAX_AGE_S * 1000,
        "datadir": folder / "faust",
        "processing_guarantee": "at_least_once",
        "key_serializer": "raw",
        "value_serializer": "raw",
        "stream_recovery_delay": 0,
        "stream_wait_empty": False,
        # With no standbys Faust ignores the app's assignor. There is no table, so nothing is replicated.
        "table_standby_replicas": 1,
        "topic_allow_declare": False,
        "topic_disable_leader": True,
        "web_enabled": False,
        "worker_redirect_stdouts": False,
    }


def _credentials(options: dict[str, Any]) -> Any:
    """Faust's login. With SASL, the TLS context must be on it, or Faust connects in plain text."""
    context = options.get("ssl_context")
    if "sasl_mechanism" not in options:
        return context and faust.SSLCredentials(context)
    if tokens := options.get("sasl_oauth_token_provider"):
        return faust.auth.OAuthCredentials(oauth_cb=tokens, ssl_context=context)
    return faust.SASLCredentials(
        username=options["sasl_plain_username"],
        password=options["sasl_plain_password"],
        mechanism=options["sasl_mechanism"],
        ssl_context=context,
    )
