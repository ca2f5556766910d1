"""Raises and clears the `provider_account` alert."""

from fetchline.core.context import Context
from fetchline.messages.reasons import Code


def publish_account_alerts(context: Context) -> None:
    """Publishes an alert for each account whose breaker differs from what was last published.

    One of a worker's partitions raises the alert and records it in its progress row. The alert is therefore
    committed exactly once, and whichever worker has that partition later can clear it.
    """
    firing, accounts = context.table.progress.account_alerts, context.shared.accounts
    for name in [name for name in firing if name not in accounts]:
        _alert(context, name, firing.pop(name), "the provider is no longer in the settings", firing=False)
    for name, account in accounts.items():
        published = firing.get(name)
        if published and account.breaker.is_healthy:
            account.alerting.discard(context.partition)
            _alert(context, name, firing.pop(name), "the account works again", firing=False)
        elif account.open_for and account.open_for != published and (published or not account.has_alert):
            account.alerting.add(context.partition)
            firing[name] = account.open_for
            _alert(context, name, account.open_for, account.breaker.detail, firing=True)


def _alert(context: Context, provider: str, code: Code, detail: str, *, firing: bool) -> None:
    fields = {"provider": provider, "reason": code, "owner": code.owner}
    context.alert("provider_account", f"provider:{provider}", detail, firing=firing, **fields)
