"""The Faust app: group membership, and the submit and poll agents. The guarantee rests on none of it."""

import asyncio
import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import faust
import msgspec
import structlog

from fetchline.agents.partitions import SUBMIT_DRAIN_S, Partitions
from fetchline.ledger.connection import client_options
from fetchline.messages.due import Due
from fetchline.settings import Settings

_REBALANCE_TIMEOUT_S = SUBMIT_DRAIN_S + 8
_RESTART_S = 1
_STOP_TIMEOUT_S = 5
_DUE = msgspec.json.Decoder(Due)

logger = structlog.get_logger()


class Agents:
    def __init__(
        self, settings: Settings, client_id: str, folder: Path, start_calls: Callable[[], None]
    ) -> None:
        self._settings, self._client_id, self._folder = settings, client_id, folder
        self._start_calls = start_calls
        self._app: Any = None
        self._submissions: Any = None

    def submit(self) -> None:
        """Faust stops its agents while it rebalances, and calls must not wait for that."""
        if self._submissions is None or self._app.rebalancing:
            self._start_calls()
        elif self._submissions.empty():
            self._submissions.put_nowait(b"calls")

    async def run(self, partitions: Partitions) -> None:
        """Until it is cancelled, and then leaves the group. An app that crashes is built again."""
        while True:
            self._app = app = self._build(partitions)
            try:
                await self._until_crash(app)
            except Exception as error:
                logger.warning("group_interrupted", cause=str(error) or type(error).__name__)
            finally:
                self._submissions = None
                self._start_calls()
                with contextlib.suppress(Exception):
                    await asyncio.wait_for(app.stop(), _STOP_TIMEOUT_S)
            await asyncio.sleep(_RESTART_S)

    async def _until_crash(self, app: Any) -> None:
        starting = asyncio.ensure_future(app.start())
        crashed = asyncio.ensure_future(app._crashed.wait())
        try:
            await asyncio.wait([starting, crashed], return_when=asyncio.FIRST_COMPLETED)
            if starting.done():
                starting.result()
            await crashed
            raise app.crash_reason or RuntimeError("the Faust app stopped")
        finally:
            starting.cancel()
            crashed.cancel()

    def _build(self, partitions: Partitions) -> Any:
        names = self._settings.names
        app = _App(names.workers_group, loop=asyncio.get_running_loop(), **self._options())

        async def submit_agent(stream: Any) -> None:
            self._submissions = stream.channel.queue
            async for _ in stream:
                self._start_calls()

        async def poll_agent(stream: Any) -> None:
            async for event in stream.events():
                with contextlib.suppress(msgspec.DecodeError):
                    partitions.mark_due(event.message.partition, _DUE.decode(event.value or b""))

        async def revoked(*_: object, **__: object) -> None:
            self._start_calls()  # the revoke has just emptied the submit agent's channel
            await partitions.drain_submits()

        async def assigned(_: object, places: set[Any], **__: object) -> None:
            mine = sorted(place.partition for place in places if place.topic == names.polls)
            logger.info("partitions_assigned", partitions=mine)
            partitions.assign(mine)

        app.agent(app.channel(), name="submit")(submit_agent)
        app.agent(app.topic(names.polls, allow_empty=True), name="poll")(poll_agent)
        app.on_partitions_revoked.connect(revoked)
        app.on_partitions_assigned.connect(assigned)
        return app

    def _options(self) -> dict[str, Any]:
        kafka = self._settings.kafka
        return {
            "broker": [f"kafka://{server}" for server in kafka.servers],
            "broker_client_id": self._client_id,
            "broker_credentials": _credentials(client_options(kafka)),
            "broker_session_timeout": kafka.session_timeout_s,
            # Also how soon a worker hears that another has come or gone.
            "broker_heartbeat_interval": min(kafka.session_timeout_s / 4, 1),
            "broker_rebalance_timeout": _REBALANCE_TIMEOUT_S,
            "broker_request_timeout": max(kafka.session_timeout_s, _REBALANCE_TIMEOUT_S) + 5,
            "consumer_max_fetch_size": 256 * 1024,
            "datadir": self._folder / "faust",
            "processing_guarantee": "at_least_once",
            "key_serializer": "raw",
            "value_serializer": "raw",
            "stream_recovery_delay": 0,
            "stream_wait_empty": False,
            # With no standbys Faust deals partitions round afresh at each rebalance; with one it moves the
            # fewest. There is no Faust table, so nothing is replicated.
            "table_standby_replicas": 1,
            "topic_allow_declare": False,
            "topic_disable_leader": True,
            "web_enabled": False,
            "worker_redirect_stdouts": False,
        }


class _App(faust.App):  # type: ignore[misc]
    class BootStrategy(faust.App.BootStrategy):  # type: ignore[misc]
        enable_kafka_producer = False
        enable_web = False


def _credentials(options: dict[str, Any]) -> Any:
    """With SASL, Faust takes the TLS context only from here; given elsewhere, it connects in plain text."""
    context = options.get("ssl_context")
    if "sasl_mechanism" not in options:
        return context and faust.SSLCredentials(context)
    return faust.SASLCredentials(
        username=options["sasl_plain_username"],
        password=options["sasl_plain_password"],
        mechanism=options["sasl_mechanism"],
        ssl_context=context,
    )
