"""Chooses a run's folders and settings."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fetchline.cli.lists import ListRow
from fetchline.cli.lists.options import encode_row
from fetchline.errors import UsageError
from fetchline.messages.request import DIRECT
from fetchline.settings import Settings, settings_from
from fetchline.settings.loading import merged

WORK_FOLDER = Path(".fetchline")
KEPT_FOLDER = WORK_FOLDER / "kept"
# The link-local ranges are left out, because cloud metadata services hand out credentials there.
PRIVATE_RANGES = ("127.0.0.0/8", "::1/128", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")

# A person is waiting for a run, so a job waits a minute for an open breaker, not until its deadline.
_RUN_DEFAULTS = {"defaults": {"breaker_cooloff_s": 15, "max_breaker_wait_s": 60}, "worker": {"listen": ""}}
_LOCAL_DEFAULTS = {"kafka": {"partitions": 1, "session_timeout_s": 6}}


@dataclass(frozen=True)
class RunPlan:
    """The settings tables and the folders of one run. `is_local` means that it starts its own broker."""

    tables: dict[str, Any]
    is_local: bool
    run_folder: Path
    """Named by a hash of the command, so that the same command resumes. It is removed when the run ends."""
    data_folder: Path
    """Holds the local broker's data and the worker's state. It is `run_folder` unless the data is kept."""

    def settings(self, local_bootstrap: str | None = None) -> Settings:
        state = {"worker": {"state_dir": str(self.data_folder / "state")}}
        if local_bootstrap is None:
            return settings_from(merged(state, self.tables))
        # A configured `state_dir` is overridden here, because it holds the state of another broker's topics.
        return settings_from(merged(self.tables, {**state, "kafka": {"bootstrap": local_bootstrap}}))


def with_flags(tables: dict[str, Any], *, allow_private: bool, rate: float | None) -> dict[str, Any]:
    """The settings tables with --allow-private and --rate applied."""
    allowed = settings_from(tables).network.allow_private
    if allow_private:
        tables = merged(tables, {"network": {"allow_private": [*allowed, *PRIVATE_RANGES]}})
    return tables if rate is None else merged(tables, {"defaults": {"rate_per_s": rate}})


def plan_run(
    tables: dict[str, Any], rows: list[ListRow], defaults: dict[str, Any], out: Path | None, keep: Path | None
) -> RunPlan:
    """Plans a run. A local run that tracks changes keeps its data, since the next run compares with it."""
    is_local = "bootstrap" not in tables.get("kafka", {})
    tables = merged(merged(_RUN_DEFAULTS, _LOCAL_DEFAULTS if is_local else {}), tables)
    settings = settings_from(tables)
    if is_local:
        _check_local(settings, defaults)
    policies = (settings.defaults, *settings.sources.values())
    tracks = "track_changes" in defaults or any(policy.track_changes for policy in policies)
    if keep is None and is_local and (tracks or any(row.get("track_changes") for row in rows)):
        keep = KEPT_FOLDER

    kafka = settings.kafka
    command = (kafka.bootstrap, kafka.topic_prefix, is_local, settings.network.allow_private, out)
    digest = hashlib.sha256(repr(command).encode())
    for row in rows:
        digest.update(encode_row(row, defaults) + b"\n")
    run_folder = (keep or WORK_FOLDER) / "runs" / digest.hexdigest()[:16]
    return RunPlan(tables, is_local, run_folder, keep or run_folder)


def _check_local(settings: Settings, defaults: dict[str, Any]) -> None:
    if settings.kafka.security_protocol != "PLAINTEXT":
        raise UsageError("settings: `kafka.security_protocol` is set, but `kafka.bootstrap` is not")
    provider = defaults.get("provider", DIRECT)
    if provider != DIRECT and provider not in settings.providers:
        raise UsageError(f"--provider {provider}: the settings have no [providers.{provider}]")
