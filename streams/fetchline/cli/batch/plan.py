"""Where a run keeps its things, and the settings that it runs with."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fetchline.cli.lists import ListRow
from fetchline.cli.lists.options import record_of
from fetchline.errors import UsageError
from fetchline.messages.request import DIRECT
from fetchline.settings import Settings, settings_from
from fetchline.settings.loading import merged

HOME = Path(".fetchline")
KEPT = HOME / "kept"
# Not the link-local ranges, where clouds keep their credentials.
PRIVATE_RANGES = ("127.0.0.0/8", "::1/128", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")

# Someone is watching, so a broken site is given a minute, not a day.
_RUN_DEFAULTS = {"defaults": {"breaker_cooloff_s": 15, "max_breaker_wait_s": 60}, "worker": {"listen": ""}}
_LOCAL_DEFAULTS = {"kafka": {"partitions": 1, "session_timeout_s": 6}}


@dataclass(frozen=True)
class RunPlan:
    tables: dict[str, Any]
    is_local: bool
    run_folder: Path
    """Named after the command, so that the same command finds it. It is removed when the run is done."""
    data_folder: Path
    """Holds the local broker's data and the worker's state: the run's folder, or one that is kept."""

    def settings(self, local_bootstrap: str | None = None) -> Settings:
        state = {"worker": {"state_dir": str(self.data_folder / "state")}}
        if local_bootstrap is None:
            return settings_from(merged(state, self.tables))
        # A configured state folder belongs to another broker's worker.
        return settings_from(merged(self.tables, {**state, "kafka": {"bootstrap": local_bootstrap}}))


def with_flags(tables: dict[str, Any], *, allow_private: bool, rate: float | None) -> dict[str, Any]:
    allowed = settings_from(tables).network.allow_private
    if allow_private:
        tables = merged(tables, {"network": {"allow_private": [*allowed, *PRIVATE_RANGES]}})
    return tables if rate is None else merged(tables, {"defaults": {"rate_per_s": rate}})


def plan_run(
    tables: dict[str, Any], rows: list[ListRow], defaults: dict[str, Any], out: Path | None, keep: Path | None
) -> RunPlan:
    is_local = "bootstrap" not in tables.get("kafka", {})
    tables = merged(merged(_RUN_DEFAULTS, _LOCAL_DEFAULTS if is_local else {}), tables)
    settings = settings_from(tables)
    if is_local:
        _check_local(settings, defaults)
    policies = (settings.defaults, *settings.sources.values())
    tracks = "track_changes" in defaults or any(policy.track_changes for policy in policies)
    if keep is None and is_local and (tracks or any(row.get("track_changes") for row in rows)):
        keep = KEPT

    kafka = settings.kafka
    command = (kafka.bootstrap, kafka.topic_prefix, is_local, settings.network.allow_private, out)
    digest = hashlib.sha256(repr(command).encode())
    for row in rows:
        digest.update(record_of(row, defaults) + b"\n")
    run_folder = (keep or HOME) / "runs" / digest.hexdigest()[:16]
    return RunPlan(tables, is_local, run_folder, keep or run_folder)


def _check_local(settings: Settings, defaults: dict[str, Any]) -> None:
    if settings.kafka.security_protocol != "PLAINTEXT":
        raise UsageError("settings: `kafka.security_protocol` is set, but `kafka.bootstrap` is not")
    provider = defaults.get("provider", DIRECT)
    if provider != DIRECT and provider not in settings.providers:
        raise UsageError(f"--provider {provider}: the settings have no [providers.{provider}]")
