"""Raises and clears the alert of a provider account whose breaker is open."""

from fetchline.core.context import Context
from fetchline.messages.reasons import Code


def register(context: Context) -> None:
    """Tells the worker's accounts which of their alerts this partition has raised."""
    for name, account in context.shared.accounts.items():
        account.alerting.discard(context.partition)
        if name in context.table.progress.account_alerts:
            account.alerting.add(context.partition)


def publish(context: Context) -> None:
    """Publishes an alert for each account whose breaker differs from what was last published.

    One of a worker's partitions raises the alert and records it in its progress row. It is therefore
    committed exactly once, and whichever worker has that partition later can clear it.
    """
    raised, accounts = context.table.progress.account_alerts, context.shared.accounts

    def alert(name: str, code: Code, detail: str, *, firing: bool) -> None:
        fields = {"provider": name, "reason": code, "owner": code.owner}
        context.alert("provider_account", f"provider:{name}", detail, firing=firing, **fields)

    for name in [name for name in raised if name not in accounts]:
        alert(name, raised.pop(name), "the provider is no longer in the settings", firing=False)
    for name, account in accounts.items():
        published = raised.get(name)
        has_jobs = any(account.jobs.values())
        if published and (cause := account.breaker.why_alert_ends(context.now, has_jobs=has_jobs)):
            account.alerting.discard(context.partition)
            alert(name, raised.pop(name), cause, firing=False)
        elif account.open_for and account.open_for != published and (published or not account.has_alert):
            account.alerting.add(context.partition)
            raised[name] = account.open_for
            alert(name, account.open_for, account.breaker.detail, firing=True)
