"""Makes domains wait while the worker's own proxy, resolver or network fails, and alerts the operator.

Such a fault is not the site's, so it spends no attempt and counts towards no breaker. It may concern only
some domains, as with `no_proxy`, so each domain finds out for itself, and tries again after a growing wait.
"""

from fetchline.core.calls import Failed, Result
from fetchline.core.context import Context
from fetchline.core.state.domain_rows import Domain
from fetchline.messages.events import AlertKind
from fetchline.messages.reasons import Code

SHORTEST_WAIT_S, LONGEST_WAIT_S = 1, 60
ALERT_AFTER_S = 5
# A domain that waits tries again within this time, so a longer silence means that none is waiting.
QUIET_S = 2 * LONGEST_WAIT_S + 30
_ALERT: AlertKind = "egress_failing"


def note_result(context: Context, domain: Domain, result: Result) -> bool:
    """Notes the result of a direct call. Returns whether our own side failed, so that the job must wait."""
    outage, now = context.shared.egress, context.now
    if not (isinstance(result, Failed) and result.code is Code.EGRESS):
        if domain.egress_fault is not None:
            domain.egress_fault, outage.recovered_at = None, now
        return False
    if not _is_failing(context):
        outage.since = now
    outage.failed_at, outage.detail = now, result.detail
    domain.egress_fault = result.detail
    domain.pace.hold(min(max((now - outage.since) / 2, SHORTEST_WAIT_S), LONGEST_WAIT_S), now)
    return True


def publish_alert(context: Context) -> None:
    """Raises or clears the alert. One partition does so for its worker, and records that in its progress."""
    outage, alerts = context.shared.egress, context.table.progress.alerts
    has_lasted = outage.failed_at >= outage.since + ALERT_AFTER_S
    if _ALERT in alerts:
        if not outage.failed_at:  # another worker raised it, and this one has yet to try
            outage.since = outage.failed_at = context.now
        if not _is_failing(context):
            del alerts[_ALERT]
            context.alert(_ALERT, None, "requests no longer fail on the worker's side", firing=False)
    elif _is_failing(context) and has_lasted and outage.alerting <= {context.partition}:
        alerts[_ALERT] = 1
        context.alert(_ALERT, None, outage.detail, firing=True, reason=Code.EGRESS)
    if _ALERT in alerts:
        outage.alerting.add(context.partition)
    else:
        outage.alerting.discard(context.partition)


def _is_failing(context: Context) -> bool:
    outage = context.shared.egress
    return outage.failed_at > max(outage.recovered_at, context.now - QUIET_S)
