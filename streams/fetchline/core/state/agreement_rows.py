"""What partitions store, and tell each other, about the settings that their workers have."""

from msgspec import Struct

from fetchline.messages.events import AlertKind
from fetchline.messages.outcome import Origin

COLLECTOR = 0
"""The partition that the others report to."""


class SettingsInForce(Struct, frozen=True, omit_defaults=True, gc=False):
    """What one worker publishes about its settings."""

    digest: str
    reload_failed: bool = False
    """Its last reload was refused, so its file does not say what it runs with."""


class RefusedRecord(Struct, omit_defaults=True, gc=False):
    """A command or a watch that a partition has refused."""

    key: str
    """A digest of its origin and its timestamp, since a topic that is created again repeats its offsets."""
    origin: Origin
    detail: str
    watch: str | None = None


class SettingsReport(Struct, omit_defaults=True, gc=False):
    """Tells partition 0 what the worker of another partition has."""

    partition: int
    in_force: SettingsInForce
    refused: RefusedRecord | None = None
    """A record that those settings refused."""


class Agreement(Struct, omit_defaults=True, gc=False):
    """A partition's own settings. Only partition 0 uses the other fields."""

    own: SettingsInForce
    differing: dict[int, SettingsInForce] = {}
    """The partitions whose last report is not the same as `own`."""
    alerts: list[AlertKind] = []
    """The alerts about settings that are firing."""
