"""The Retry-After header, in every form that servers send (RFC 9110 §10.2.3 and §5.6.7)."""

import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

MAX_WAIT_S = 1e9
"""Longer than any deadline, and small enough to stay a valid time."""

# Not float(), which takes "nan", "1_0" and digits of other scripts. A repeated header arrives as "5, 5".
_SECONDS = re.compile(r"[0-9]+(?:\.[0-9]+)?")
_ISO_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ]")
_MAX_LENGTH = 200
# Some servers send a Unix time, in seconds or milliseconds. No site means a wait of more than 30 years.
_UNIX_TIMES = range(10**9, 10**10)


def parse_retry_after(value: str | None, now: float, date: str | None = None) -> float | None:
    """Seconds to wait, or None if the value says nothing usable.

    A point in time counts from the response's own `date`, so that a server's wrong clock cancels out.
    One that has passed gives None, as the normal backoff is then the best guess.
    """
    if not value or len(value) > _MAX_LENGTH:
        return None
    numbers = [part.strip(" \t") for part in value.split(",")]
    if all(_SECONDS.fullmatch(number) for number in numbers):
        seconds = max(map(float, numbers))
        moment = next((time for time in (seconds, seconds / 1000) if int(time) in _UNIX_TIMES), None)
        if moment is None:
            return min(seconds, MAX_WAIT_S)
    else:
        moment = parse_http_date(value)
    if moment is None:
        return None
    wait_s = moment - ((parse_http_date(date) if date else None) or now)
    return min(wait_s, MAX_WAIT_S) if wait_s > 0 else None


def parse_http_date(text: str) -> float | None:
    """The Unix time of any of HTTP's three date shapes, or of an ISO time. No zone means UTC."""
    text = text[:_MAX_LENGTH].strip()
    try:
        moment = datetime.fromisoformat(text) if _ISO_TIME.match(text) else parsedate_to_datetime(text)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError, IndexError):
        return None
