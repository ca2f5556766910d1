"""Connections to the brokers. A question that any broker can answer is put to each in turn until one does."""

import asyncio
import contextlib
import random
from typing import Any

from aiokafka import errors
from aiokafka.conn import create_conn

# Longer than any fetch is asked to wait.
REQUEST_TIMEOUT_S = 15
_CONNECT_TIMEOUT_S = 10

Address = tuple[str, int]
TRANSPORT_ERRORS = (errors.KafkaError, OSError, EOFError)


class Brokers:
    """Its methods raise TRANSPORT_ERRORS.

    Unlike aiokafka's client, it goes back to the bootstrap addresses when no broker that it knows answers.
    """

    def __init__(self, options: dict[str, Any]) -> None:
        self.addresses: dict[int, Address] = {}
        """By node, as last heard."""
        self._options = dict(options)
        self._bootstrap = [_address(server) for server in self._options.pop("bootstrap_servers")]
        self._connections: dict[Address, Any] = {}
        self._failed: set[Address] = set()

    async def ask_any(self, request: Any) -> Any:
        # At random, so that a broker which is cut off from the others is not believed for long.
        known = random.sample(list(self.addresses.values()), len(self.addresses))
        *others, last = sorted(dict.fromkeys(known + self._bootstrap), key=self._failed.__contains__)
        for address in others:
            try:
                return await self.ask(address, request)
            except TRANSPORT_ERRORS:
                continue
        return await self.ask(last, request)

    async def ask(self, address: Address, request: Any) -> Any:
        """A broker closes a kept connection whose SASL session has ended, so that is worth a second try."""
        if self._is_connected(address):
            with contextlib.suppress(errors.KafkaConnectionError):
                return await self._ask_once(address, request)
        return await self._ask_once(address, request)

    async def _ask_once(self, address: Address, request: Any) -> Any:
        connection = None
        try:
            connection = await self._shared_connection(address)
            reply = await connection.send(request)
        except TRANSPORT_ERRORS:
            self._failed.add(address)
            if connection is not None:
                connection.close()
            raise
        self._failed.discard(address)
        return reply

    async def connect(self, address: Address) -> Any:
        """A connection of the caller's own."""
        async with asyncio.timeout(_CONNECT_TIMEOUT_S):
            return await create_conn(*address, request_timeout_ms=REQUEST_TIMEOUT_S * 1000, **self._options)

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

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
