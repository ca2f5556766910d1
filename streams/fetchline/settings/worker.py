"""The [worker] section."""

from fetchline.settings.section import PositiveCount, PositiveSeconds, Seconds, Section


class WorkerSettings(Section, frozen=True):
    state_dir: str = ".fetchline/state"
    concurrency: PositiveCount = 256
    listen: str = "127.0.0.1:8642"
    remember_s: Seconds = 3600
    versions_s: PositiveSeconds = 2_592_000

    def __post_init__(self) -> None:
        _, colon, port = self.listen.rpartition(":")
        if self.listen and not (colon and port.isdecimal() and int(port) <= 65535):
            raise ValueError(f'listen is {self.listen!r}; give host:port, or "" for none')
