"""The [worker] section."""

import os
import re

from msgspec.structs import force_setattr

from fetchline.settings.network import check_cidrs
from fetchline.settings.section import PositiveCount, PositiveSeconds, Seconds, Section

_HOST_NAME = re.compile(r"[A-Za-z0-9_-]{1,63}(?:\.[A-Za-z0-9_-]{1,63})*\.?")
_LISTEN = re.compile(
    rf"(?:\[(?P<ipv6>[0-9A-Fa-f:.]+)\]|(?P<host>{_HOST_NAME.pattern}|)):(?P<port>[0-9]{{1,5}})"
)


class WorkerSettings(Section, frozen=True):
    """A worker's state folder, concurrency and HTTP server, and how long it remembers finished jobs."""

    state_dir: str = ".fetchline/state"
    concurrency: PositiveCount = 256
    body_memory_bytes: PositiveCount = 268_435_456
    listen: str = "127.0.0.1:8642"
    dashboard_clients: tuple[str, ...] = ("127.0.0.0/8", "::1")
    dashboard_hosts: tuple[str, ...] = ()
    remember_s: Seconds = 3600
    versions_s: PositiveSeconds = 2_592_000

    def __post_init__(self) -> None:
        force_setattr(self, "state_dir", os.path.expanduser(self.state_dir))
        _ = self.address  # computing it validates `listen`
        check_cidrs(self.dashboard_clients, "dashboard_clients")
        for name in self.dashboard_hosts:
            if not _HOST_NAME.fullmatch(name):
                raise ValueError(f"dashboard_hosts has {name!r}; give a host alone, as fetchline.example")

    @property
    def address(self) -> tuple[str, int] | None:
        """`listen` as a host and a port, or None if it is empty. An empty host means every interface."""
        if not self.listen:
            return None
        parts = _LISTEN.fullmatch(self.listen)
        if parts is None or int(parts["port"]) > 65535:
            raise ValueError(f'listen is {self.listen!r}; give host:port, or "" for none')
        return parts["ipv6"] or parts["host"], int(parts["port"])
