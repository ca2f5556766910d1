"""Reads values out of a provider's reply, trusting neither its type nor its size."""

import math
from collections.abc import Callable
from typing import Any

from fetchline.fetchers.providers.description import Phase
from fetchline.fetchers.providers.selectors import Scope
from fetchline.messages.reasons import Code
from fetchline.messages.urls import parse_url

_MAX_ID_CHARS = 1024
_MAX_URL_CHARS = 16_384

# With these statuses, the provider or its gateway did not process the request.
_NOT_PROCESSED = frozenset({408, 425, 501, 503, 521, 522, 523, 525, 526})
_BY_STATUS = {
    401: Code.CREDENTIALS,
    402: Code.CREDITS,
    403: Code.CREDENTIALS,
    407: Code.UNAVAILABLE,
    429: Code.PROVIDER_RATE_LIMITED,
}


def default_code(status: int, phase: Phase, *, has_idempotency_key: bool, text: str) -> Code:
    """Returns the reason code for a provider's error status that no rule of its description covers."""
    submitting = phase == "submit"
    if status < 400:
        return Code.BAD_REPLY
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    # Envoy answers 503 with these words when it lost the reply to a request that it passed on.
    if status in _NOT_PROCESSED and "reset before headers" not in text:
        return Code.UNAVAILABLE
    if status >= 500:
        return Code.SUBMIT_UNKNOWN if submitting else Code.UNAVAILABLE
    if submitting:
        return Code.SUBMIT_UNKNOWN if status == 409 and has_idempotency_key else Code.BAD_REQUEST
    return Code.JOB_LOST if status in (404, 410) else Code.BAD_REQUEST


def select(selector: Callable[[Scope], Any] | None, scope: Scope) -> Any:
    """Evaluates an optional selector or template."""
    return None if selector is None else selector(scope)


def as_number(value: Any) -> float | None:
    """Returns a finite, non-negative number that was given as a number or as text, or else None."""
    if value is None or type(value) not in (int, float, str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) and 0 <= number < 2**53 else None


def as_count(value: Any) -> int | None:
    number = as_number(value)
    return None if number is None else int(number)


def as_status(value: Any) -> int | None:
    status = as_count(value)
    return status if status is not None and 100 <= status <= 999 else None


def as_id(value: Any) -> str | None:
    """Returns a string or an integer as a job id, or None if it cannot be one."""
    text = str(value) if type(value) in (str, int) else ""
    return text if 0 < len(text) <= _MAX_ID_CHARS and text.isprintable() else None


def as_web_url(value: Any) -> str | None:
    """Returns the value as a normalised http or https URL, or None if it is not one."""
    try:
        return parse_url(value).href if isinstance(value, str) and len(value) <= _MAX_URL_CHARS else None
    except ValueError:
        return None
