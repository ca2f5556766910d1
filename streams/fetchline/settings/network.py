"""The [network] section."""

from fetchline.settings.section import Section


class NetworkSettings(Section, frozen=True):
    allow_private: tuple[str, ...] = ()
    hosts: dict[str, str] = {}
    ca_file: str | None = None
