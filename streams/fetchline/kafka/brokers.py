"""Connections to the brokers, and the choice of which ones to ask."""

import asyncio
import contextlib
import random
from collections import defaultdict
from typing import Any

from aiokafka import errors
from aiokafka.conn import create_conn

from fetchline.kafka.errors import TRANSPORT_ERRORS
from fetchline.kafka.patches import api_versions, patch_connections
from fetchline.kafka.timeouts import REQUEST_TIMEOUT_S, ReplyTimeout

_CONNECT_TIMEOUT_S = 10
# `ask_several` asks this many brokers at once, and returns when two have answered.
_ASKED_AT_ONCE = 3
_NEXT_BROKER_AFTER_S = 3

Address = tuple[str, int]


class Brokers:
    """One shared connection to each broker. Its methods raise TRANSPORT_ERRORS.

    Unlike aiokafka's client, it goes back to the bootstrap addresses when no broker that it knows answers.
    """

    def __init__(self, options: dict[str, Any]) -> None:
        patch_connections()
        self.addresses: dict[int, Address] = {}
        """By node id, as last heard."""
        self.suspected: set[Address] = set()
        """Brokers that others leave out of their metadata, as they do one that has lost the controller."""
        self.api_versions: dict[Address, dict[int, tuple[int, int]]] = {}
        """The oldest and newest version of each request that a broker took when it was last connected to."""
        self._options = dict(options)
        self._bootstrap = [_address(server) for server in self._options.pop("bootstrap_servers")]
        self._connections: dict[Address, Any] = {}
        self._timeouts: dict[Address, ReplyTimeout] = defaultdict(ReplyTimeout)
        self._failed: set[Address] = set()
        self._asking: dict[asyncio.Task[Any], Address] = {}

    async def ask(self, address: Address, request: Any) -> Any:
        """Asks one broker. The request outlives a caller that gives up, so a silent connection is found."""
        return await asyncio.shield(self._start(address, request))

    async def ask_any(self, request: Any) -> Any:
        """Asks one broker after another until one answers."""
        *others, last = self._best_first()
        for address in others:
            with contextlib.suppress(*TRANSPORT_ERRORS):
                return await self.ask(address, request)
        return await self.ask(last, request)

    async def ask_several(self, request: Any) -> dict[Address, Any]:
        """The replies of two brokers if two answer, so that the caller need not trust a stale one alone."""
        unasked = self._best_first()
        known = [address for address in unasked if address in self.addresses.values()] or unasked
        waiting: dict[asyncio.Task[Any], Address] = {}
        replies: dict[Address, Any] = {}
        error: BaseException | None = None

        def ask_next(address: Address) -> None:
            unasked.remove(address)
            waiting[self._start(address, request)] = address

        for rank, address in enumerate(known[:_ASKED_AT_ONCE]):
            # A broker that has failed is asked again to see if it is back, but only once at a time.
            if rank == 0 or address not in self._failed or address not in self._asking.values():
                ask_next(address)
        while waiting:
            done, _ = await asyncio.wait(
                waiting, timeout=_NEXT_BROKER_AFTER_S, return_when=asyncio.FIRST_COMPLETED
            )
            for task in done:
                address = waiting.pop(task)
                if task.cancelled():
                    error = errors.KafkaConnectionError("the connections were closed")
                    unasked.clear()
                elif isinstance(failure := task.exception(), TRANSPORT_ERRORS):
                    error = failure
                else:
                    replies[address] = task.result()
            if replies and not done:
                self._failed.update(waiting.values())
            if len(replies) >= 2 or (replies and self._failed.issuperset(waiting.values())):
                return replies
            if not replies and unasked:
                ask_next(unasked[0])
        assert error is not None
        raise error

    async def connect(self, address: Address) -> Any:
        """Opens a connection that is not shared, for long polls. The caller must close it."""
        async with asyncio.timeout(_CONNECT_TIMEOUT_S):
            connection = await create_conn(
                *address, request_timeout_ms=REQUEST_TIMEOUT_S * 1000, **self._options
            )
        self.api_versions[address] = api_versions(connection)
        return connection

    def close(self) -> None:
        for task in self._asking:
            task.cancel()
        while self._connections:
            self._connections.popitem()[1].close()

    def _best_first(self) -> list[Address]:
        known = random.sample(list(self.addresses.values()), len(self.addresses))
        return sorted(
            dict.fromkeys(known + self._bootstrap),
            key=lambda address: (address in self._failed, address in self.suspected),
        )

    def _start(self, address: Address, request: Any) -> "asyncio.Task[Any]":
        def forget(task: "asyncio.Task[Any]") -> None:
            del self._asking[task]
            if not task.cancelled():
                task.exception()  # whoever asked may have gone, and asyncio logs an error that nobody read

        task = asyncio.create_task(self._ask(address, request))
        task.add_done_callback(forget)
        self._asking[task] = address
        return task

    async def _ask(self, address: Address, request: Any) -> Any:
        """Tries again on a new connection if the kept one is silent, or its SASL session has ended."""
        try:
            if self._is_connected(address):
                with contextlib.suppress(errors.KafkaConnectionError, TimeoutError):
                    return await self._send(address, request, self._timeouts[address])
            return await self._send(address, request, None)
        except TRANSPORT_ERRORS:
            self._failed.add(address)
            raise

    async def _send(self, address: Address, request: Any, timeout: ReplyTimeout | None) -> Any:
        connection = await self._shared_connection(address)
        try:
            sending = connection.send(request)
            reply = await (timeout.wait_for(sending) if timeout else sending)
        except TRANSPORT_ERRORS:
            connection.close()
            raise
        self._failed.discard(address)
        return reply

    async def _shared_connection(self, address: Address) -> Any:
        if not self._is_connected(address):
            fresh = await self.connect(address)
            if self._is_connected(address):  # another task was quicker
                fresh.close()
            else:
                self._connections[address] = fresh
        return self._connections[address]

    def _is_connected(self, address: Address) -> bool:
        return address in self._connections and self._connections[address].connected()


def _address(server: str) -> Address:
    host, _, port = server.rpartition(":")
    return host.strip("[]"), int(port)
