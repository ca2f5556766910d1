"""A TCP relay on loopback that can fail as a network does.

    with Relay(server_port) as relay:
        ...  # clients connect to relay.address
        relay.silence()
        relay.heal()

It runs on a thread of its own, and each method returns once the change is in force.
"""

import asyncio
import socket
import struct
import threading

import uvloop

HOST = "127.0.0.1"
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Relay:
    def __init__(self, target_port):
        self.target_port = target_port
        self._socket = _bound_socket(0)
        self.port = self._socket.getsockname()[1]
        self.address = f"{HOST}:{self.port}"
        self._server = None
        self._links = set()
        self._silence_new_links = False
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self.heal()
        return self

    def __exit__(self, *_):
        self.cut()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._socket.close()

    def cut(self):
        """Resets every connection, and refuses new ones."""
        self._call(self._cut())

    def silence(self, *, new_connections=False):
        """Open connections pass nothing more, not even a close. New ones work, unless they are included."""
        self._call(self._silence(new_connections))

    def heal(self):
        """Ends any fault. What a silent connection held back now arrives, as TCP would retransmit it."""
        self._call(self._heal())

    def _call(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _cut(self):
        if self._server:
            self._server.close()
            self._server = None
            # A socket that does not listen refuses connections, and keeps the port from other programs.
            self._socket = _bound_socket(self.port)
        await asyncio.sleep(0)  # a connection that was just accepted gets its transport
        links = list(self._links)
        for link in links:
            link.reset()
        await asyncio.gather(*(link.dialing for link in links), return_exceptions=True)

    async def _silence(self, new_connections):
        self._silence_new_links = new_connections
        for link in self._links:
            link.set_silent(True)

    async def _heal(self):
        self._silence_new_links = False
        for link in list(self._links):
            link.set_silent(False)
        if not self._server:
            self._server = await self._loop.create_server(self._accept, sock=self._socket, backlog=1024)

    def _accept(self):
        return _Link(self.target_port, self._links, self._silence_new_links).client


class _Link:
    """One relayed connection. It is a member of `links` until both of its ends are closed."""

    def __init__(self, target_port, links, silent):
        self.client, self.server = _End(self), _End(self)
        self.client.peer, self.server.peer = self.server, self.client
        self._links, self._silent = links, silent
        self.dialing = asyncio.get_running_loop().create_task(self._dial(target_port))
        links.add(self)

    def set_silent(self, silent):
        self._silent = silent
        self.update()

    def reset(self):
        self._links.discard(self)
        self.dialing.cancel()
        self.client.reset()
        self.server.reset()

    def update(self):
        """Passes on what may pass now. An end is read only while its peer can take more."""
        for end in (self.client, self.server):
            if not self._silent and end.peer.is_open:
                if end.held:
                    held, end.held = end.held, b""
                    end.peer.transport.write(held)
                if end.is_lost:
                    end.peer.transport.close()
            end.set_flowing(not self._silent and end.peer.is_open and not end.peer.is_full)
        if self.client.is_lost and self.server.is_lost:
            self._links.discard(self)

    async def _dial(self, port):
        try:
            await asyncio.get_running_loop().create_connection(lambda: self.server, HOST, port)
        except OSError as error:
            self.server.connection_lost(error)


class _End(asyncio.Protocol):
    def __init__(self, link):
        self.transport = self.peer = None
        self.is_full = self.is_lost = False
        self.held = b""
        self._link = link
        self._flowing = False

    @property
    def is_open(self):
        return self.transport is not None and not self.transport.is_closing()

    def set_flowing(self, flowing):
        self._flowing = flowing
        if flowing and self.is_open:
            self.transport.resume_reading()

    def reset(self):
        if self.is_open:
            connection = self.transport.get_extra_info("socket")
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            self.transport.abort()

    def connection_made(self, transport):
        self.transport = transport
        self._link.update()

    def data_received(self, data):
        if self._flowing and self.peer.is_open:
            self.peer.transport.write(data)
        else:
            self.held += data
            self.transport.pause_reading()

    def connection_lost(self, error):
        self.is_lost = True
        self._link.update()

    def pause_writing(self):
        self.is_full = True
        self._link.update()

    def resume_writing(self):
        self.is_full = False
        self._link.update()


def _bound_socket(port):
    bound = socket.socket()
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    bound.bind((HOST, port))
    return bound
