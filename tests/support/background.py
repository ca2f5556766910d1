"""Runs an async server, such as a mock provider, beside a test that is not async."""

import contextlib

from anyio.from_thread import start_blocking_portal


@contextlib.contextmanager
def in_background(server):
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(server) as running:
        yield running
