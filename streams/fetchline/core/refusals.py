"""Publishes the refusals of commands and watches, which every partition reads and checks by itself.

During a rolling reload, a partition can refuse what partition 0 accepts. The others therefore report such
refusals to partition 0, which publishes the first that it learns of for each record.
"""

from fetchline.core.context import Context
from fetchline.core.state.agreement_rows import COLLECTOR, RefusedRecord, SettingsReport
from fetchline.core.state.handoffs import JobMessage
from fetchline.core.state.queues import digest
from fetchline.core.step import Received

# They are kept in the progress row, which every transaction writes. To forget one only repeats its event.
_REFUSALS_KEPT = 16


def refuse(
    context: Context, record: Received, detail: str, *, may_differ: bool, watch: str | None = None
) -> None:
    """Reports a refused record. `may_differ` says that partition 0 may accept it, under other settings."""
    refused = RefusedRecord(digest(record.origin, record.sent_at), record.origin, detail, watch)
    if context.partition == COLLECTOR:
        publish(context, refused)
    elif may_differ:
        report = SettingsReport(context.partition, context.shared.in_force, refused)
        context.send_to_partition(COLLECTOR, JobMessage(settings=report))


def publish(context: Context, refused: RefusedRecord) -> None:
    """Publishes the refusal on partition 0, unless another partition's refusal of the record came first."""
    progress = context.table.progress
    if refused.key not in progress.refusals:
        progress.refusals = [*progress.refusals, refused.key][-_REFUSALS_KEPT:]
        context.event(
            "command_refused", None, origin=refused.origin, watch=refused.watch, detail=refused.detail
        )
