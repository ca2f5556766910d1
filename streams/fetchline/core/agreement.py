"""Checks that a deployment's workers have the same settings, and that none has refused a reload.

A partition reports to partition 0 in its first step under other settings, be that after a reload or under
another worker. Every partition has a live owner, so a worker that has stopped needs no timeout to be
forgotten. Partition 0 raises and clears the alerts, once for the whole deployment.
"""

import math
from collections.abc import Mapping

from fetchline.core import refusals
from fetchline.core.context import Context
from fetchline.core.state.agreement_rows import COLLECTOR, Agreement, SettingsInForce, SettingsReport
from fetchline.core.state.handoffs import JobMessage
from fetchline.messages.events import AlertKind

_MAX_LISTED = 16


class AgreementCheck:
    """One partition's part in the check."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._changed_at = math.inf
        """When a digest last changed. It is not stored, because a takeover must wait for fresh reports."""
        self.wake_at = math.inf
        """When a mismatch will have lasted long enough for its alert."""

    def publish_own(self) -> None:
        """Records and reports the worker's settings, if they are new here. Call it before `receive`."""
        context, progress = self._context, self._context.table.progress
        stored, own = progress.agreement, context.shared.in_force
        if stored and stored.own == own:
            return
        progress.agreement = agreement = Agreement(own)
        if context.partition != COLLECTOR:
            self._report(own)
        elif stored is None:  # a release that ignores reports may have had this partition
            for partition in range(1, context.shared.partitions):
                context.send_to_partition(partition, JobMessage(asks_for_settings=True))
        else:
            others = self._by_partition(stored).items()
            agreement.differing = {p: each for p, each in others if p != COLLECTOR and each != own}
            agreement.alerts = stored.alerts
            if stored.own.digest != own.digest:
                self._changed_at = context.now

    def receive(self, message: JobMessage) -> None:
        """Takes another partition's report, or answers partition 0's request for one."""
        agreement = self._context.table.progress.agreement
        assert agreement is not None
        if message.asks_for_settings:
            self._report(agreement.own)
        elif report := message.settings:
            if agreement.differing.pop(report.partition, agreement.own).digest != report.in_force.digest:
                self._changed_at = self._context.now
            if report.in_force != agreement.own:
                agreement.differing[report.partition] = report.in_force
            if report.refused:
                refusals.publish(self._context, report.refused)

    def publish_alerts(self) -> None:
        """Raises or clears the alerts. A mismatch counts only once no digest has changed for a while."""
        context, agreement = self._context, self._context.table.progress.agreement
        self._changed_at, self.wake_at = min(self._changed_at, context.now), math.inf
        if agreement is None or context.partition != COLLECTOR:
            return
        if not (agreement.differing or agreement.alerts or agreement.own.reload_failed):
            return
        everyone = self._by_partition(agreement)
        if failed := [partition for partition, each in everyone.items() if each.reload_failed]:
            detail = f"the worker that has partition {failed[0]} refused its settings file; its log says why"
            self._set_alert(agreement, "reload_failed", detail, firing=True)
        else:
            self._set_alert(agreement, "reload_failed", "no worker's last reload failed", firing=False)
        groups = partitions_by_digest(everyone)
        due_at = self._changed_at + context.settings.alerts.settings_mismatch_s
        if len(groups) == 1:
            detail = f"all workers have the settings {agreement.own.digest}"
            self._set_alert(agreement, "settings_mismatch", detail, firing=False)
        elif context.now >= due_at:
            self._set_alert(agreement, "settings_mismatch", describe_mismatch(groups), firing=True)
        else:
            self.wake_at = due_at

    def _by_partition(self, agreement: Agreement) -> dict[int, SettingsInForce]:
        return dict.fromkeys(range(self._context.shared.partitions), agreement.own) | agreement.differing

    def _set_alert(self, agreement: Agreement, kind: AlertKind, detail: str, *, firing: bool) -> None:
        if firing == (kind in agreement.alerts):
            return
        if firing:
            agreement.alerts.append(kind)
        else:
            agreement.alerts.remove(kind)
        self._context.alert(kind, None, detail, firing=firing)

    def _report(self, own: SettingsInForce) -> None:
        report = SettingsReport(self._context.partition, own)
        self._context.send_to_partition(COLLECTOR, JobMessage(settings=report))


def partitions_by_digest(in_force: Mapping[int, SettingsInForce]) -> dict[str, list[int]]:
    groups: dict[str, list[int]] = {}
    for partition, each in in_force.items():
        groups.setdefault(each.digest, []).append(partition)
    return groups


def describe_mismatch(groups: Mapping[str, list[int]]) -> str:
    """Says which partitions have which settings, given the partitions of each digest."""
    parts = [f"{digest} on {_listed(partitions)}" for digest, partitions in groups.items()]
    return f"the workers have different settings: {'; '.join(parts[:_MAX_LISTED])}"


def _listed(partitions: list[int]) -> str:
    more = f" and {len(partitions) - _MAX_LISTED} more" if len(partitions) > _MAX_LISTED else ""
    noun = "partitions" if len(partitions) > 1 else "partition"
    return f"{noun} {', '.join(map(str, partitions[:_MAX_LISTED]))}{more}"
