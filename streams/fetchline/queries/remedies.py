"""What to do about each alert and each reason, and the command to start with. docs/runbook.md says more."""

from msgspec import Struct

from fetchline.messages.reasons import ACCOUNT_REFUSALS, Code
from fetchline.queries.answers import AlertStatus, DomainStatus, PauseStatus
from fetchline.queries.shell import command_line


class Remedy(Struct):
    """Advice in a sentence or two, which hold no user's text, and the command that they speak of."""

    advice: str
    command: str | None = None


_REFUSED = "The site is refusing us. Fix the credentials or ask its owner"
_CHANGED = "The site has changed. Fix `expect`, try it with `fetchline check` and reload"
_SITE_FIXES: dict[str | None, str] = {
    **dict.fromkeys((Code.UNAUTHORIZED, Code.FORBIDDEN, Code.CHALLENGE, Code.DENIED, Code.LOGIN), _REFUSED),
    **dict.fromkeys((Code.MISSING_FIELD, Code.WRONG_TYPE), _CHANGED),
    Code.JS_SHELL: "The pages need a browser. Set `render_with` and reload",
}
_FIXES_BEFORE_REDRIVE: dict[str | None, str] = {
    **_SITE_FIXES,
    Code.CREDENTIALS: "Replace the provider's key",
    Code.CREDITS: "Top up the provider's account",
    Code.BUDGET: "Raise the budget in the workers' settings and reload",
    Code.EGRESS: "Fix the worker's proxy, resolver or network",
    Code.RATE_LIMITED: "Lower the source's `rate_per_s` and reload",
    Code.STORE_FAILED: "Fix the disk, bucket or key of `store.url`",
    Code.OUTCOME_TOO_LARGE: "Raise the topic's `max.message.bytes`",
    Code.CONTENT_TOO_LARGE: "Raise `max_body_bytes` and reload",
}
_LOOK_AT_PAGES = "Look at the pages. If good ones are rejected, put that code in the source's `skip_checks`:"
_DEPLOYMENT_REMEDIES = {
    "records_expired": Remedy(
        "Send those records again from their origin, and raise the retention of their topic."
    ),
    "topic_recreated": Remedy(
        "To read the new requests topic from its start:", command_line("topics --adopt")
    ),
    "changelog_diverged": Remedy(
        "Find the requests that are missing or doubled, and then the cause on the brokers:",
        command_line("report"),
    ),
    "marker_skipped": Remedy(
        "Move the brokers to a release without KAFKA-20734, and check that nothing was lost:",
        command_line("report"),
    ),
    "egress_failing": Remedy(
        "Fix the proxy or the resolver. Then send again the jobs whose deadline passed meanwhile:",
        command_line("redrive", reason=Code.EGRESS),
    ),
    "settings_mismatch": Remedy("Give every worker the same settings, and send each SIGHUP."),
    "reload_failed": Remedy("Fix the settings file, and send the worker SIGHUP again."),
}


def for_alert(alert: AlertStatus) -> Remedy:
    """The remedy for an alert. That of an open breaker depends on its state, so see `for_domain`."""
    match alert.alert:
        case "provider_account":
            return _for_account(alert)
        case "budget":
            return Remedy(
                "To spend more, raise the limit in the workers' settings and reload. Waiting jobs then start,"
                " and this sends again any that have ended:",
                command_line("redrive", reason=Code.BUDGET, tenant=alert.tenant),
            )
        case "provider_missing":
            return Remedy(
                "Put the provider back in the settings and reload. Or end its jobs:",
                command_line("cancel", provider=alert.provider),
            )
        case "mass_removal":
            return Remedy(
                "Open one of the pages. If the site is broken, wait. If they are really gone:",
                command_line("resume", watch=alert.watch),
            )
        case "watch_behind":
            return Remedy(
                "Raise the site's `rate_per_s`, lengthen `every_s` or set `max_every_s`. To see the rounds:",
                command_line("watches", *filter(None, [alert.watch])),
            )
        case "rate_limited":
            return Remedy(
                "Lower the source's `rate_per_s`, or ask the site's owner. To leave it alone meanwhile:",
                command_line("pause", alert.domain or ""),
            )
        case "yield_dropped" | "reason_surged":
            return Remedy(_LOOK_AT_PAGES, command_line("sample", domain=alert.domain, reason=alert.reason))
    return _DEPLOYMENT_REMEDIES.get(alert.alert) or Remedy("See the runbook.")


def for_domain(status: DomainStatus) -> Remedy:
    """The remedy for a domain whose breaker is not closed, or that is failing or slowed with no alert."""
    if status.breaker == "closed":
        advice = "It may pass by itself: the jobs are retried, and a lowered rate recovers. To see the jobs:"
        return Remedy(advice, command_line("jobs", domain=status.domain))
    resume = command_line("resume", status.domain)
    if fix := _SITE_FIXES.get(status.reason):
        return Remedy(f"{fix}, then send a probe:", resume)
    if status.needs_review:
        return Remedy("Look at the rejected pages and fix the cause, then send a probe:", resume)
    return Remedy("A probe closes the breaker once the site works again. To send one now:", resume)


def for_pause(pause: PauseStatus) -> Remedy:
    domain = filter(None, [pause.domain])
    resume = command_line(
        "resume", *domain, source=pause.source, provider=pause.provider, tenant=pause.tenant
    )
    return Remedy("When the reason for the pause has passed:", resume)


def for_refused_watch(name: str) -> Remedy:
    advice = "Correct the watch and declare it again. To see what is in force:"
    return Remedy(advice, command_line("watches", name.removesuffix("/")))


def for_unread_requests() -> Remedy:
    advice = "If it lasts, a worker is down, frozen or overloaded: check each one's `/readyz`. To see them:"
    return Remedy(advice, command_line("jobs", state="not_read"))


def for_reason(code: str, **filters: str | None) -> Remedy:
    """The remedy for the jobs that ended with a reason. `filters` are options of `redrive`."""
    fix = _FIXES_BEFORE_REDRIVE.get(code, "Open some of the jobs below and fix the cause")
    redrive = command_line("redrive --dry-run", reason=code, **filters)
    return Remedy(
        f"{fix}. This shows what can then be sent again; leave out `--dry-run` to send it:", redrive
    )


def _for_account(alert: AlertStatus) -> Remedy:
    resume = command_line("resume", provider=alert.provider)
    if alert.reason in ACCOUNT_REFUSALS:
        advice = f"{_FIXES_BEFORE_REDRIVE[alert.reason]}, then try it at once. Redrive the failed jobs after."
        return Remedy(advice, resume)
    return Remedy("The provider keeps failing. Work goes on when a probe works. To send one now:", resume)
