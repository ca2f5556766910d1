"""Parses the Retry-After header, in every form that servers send (RFC 9110 §10.2.3 and §5.6.7)."""

import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

MAX_WAIT_S = 1e9
"""This is longer than any deadline, but small enough to give a valid time when added to the clock."""

# float() alone would also accept "nan", "1_0" and the digits of other scripts.
_SECONDS = re.compile(r"[0-9]+(?:\.[0-9]+)?")
_ISO_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ]")
_MAX_LENGTH = 200
# Some servers send a Unix time, in seconds or milliseconds. No site means a wait of more than 30 years.
_UNIX_TIMES = range(10**9, 10**10)


def parse_retry_after(value: str | None, now: float, date: str | None = None) -> float | None:
    """Returns the seconds to wait, or None if the value is unusable.

    A point in time counts from the response's own `date`, so that a server's wrong clock cancels out.
    One that has passed gives None, as the normal backoff is then the best guess.
    """
    if not value or len(value) > _MAX_LENGTH:
        return None
    # A repeated header arrives as "5, 5".
    numbers = [part.strip(" \t") for part in value.split(",")]
    if all(_SECONDS.fullmatch(number) for number in numbers):
        seconds = max(map(float, numbers))
        moment = next((each for each in (seconds, seconds / 1000) if int(each) in _UNIX_TIMES), None)
        if moment is None:
            return min(seconds, MAX_WAIT_S)
    else:
        moment = parse_http_date(value)
    if moment is None:
        return None
    wait_s = moment - ((parse_http_date(date) if date else None) or now)
    return min(wait_s, MAX_WAIT_S) if wait_s > 0 else None


def parse_http_date(text: str) -> float | None:
    """Returns the Unix time of an HTTP date or an ISO 8601 time, or None. A missing zone means UTC."""
    text = text[:_MAX_LENGTH].strip()
    try:
        moment = datetime.fromisoformat(text) if _ISO_TIME.match(text) else parsedate_to_datetime(text)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError, IndexError):
        return None
