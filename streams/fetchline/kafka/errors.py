"""The errors of the Kafka layer, and their conversion from aiokafka's."""

import contextlib
from collections.abc import Iterator

from aiokafka import errors

from fetchline.errors import FetchlineError

TRANSPORT_ERRORS = (errors.KafkaError, OSError, EOFError)

_DENIALS = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.TransactionalIdAuthorizationFailed,
    errors.ClusterAuthorizationFailedError,
)
# aiokafka calls each of these an UnknownError.
_NEWER_CODES = {
    74: "FencedLeaderEpochError",
    75: "UnknownLeaderEpochError",
    76: "UnsupportedCompressionTypeError",
    78: "OffsetNotAvailableError",
    87: "InvalidRecordError",
    89: "ThrottlingQuotaExceededError",
    90: "ProducerFencedError",
    100: "UnknownTopicIdError",
    120: "TransactionAbortableError",
}


class RetriableError(Exception):
    """A request to Kafka failed, or its result is unknown. Trying again may work."""


class OutOfRange(RetriableError):
    """The offset is before the start of the partition, or beyond its end."""


def broker_error(code: int, subject: str) -> Exception:
    """The exception for an error code in a broker's reply."""
    kind = errors.for_code(code)
    if kind.errno != code:
        name = _NEWER_CODES.get(code, "BrokerError")
        kind = type(name, (errors.BrokerResponseError,), {"errno": code})
    error: Exception = kind(subject)
    return error


def check(code: int, subject: str) -> None:
    """Raises if a reply's error code is not zero."""
    if code:
        raise broker_error(code, subject)


@contextlib.contextmanager
def kafka_errors(doing: str, *, acls_from: str = "fetchline topics") -> Iterator[None]:
    """Raises FetchlineError for an error that a person must fix, and RetriableError for any other."""
    try:
        yield
    except TRANSPORT_ERRORS as raised:
        # A producer wraps the broker's error in "Unexpected error during batch delivery".
        error = (type(raised) is errors.KafkaError and raised.__cause__) or raised
        if isinstance(error, _DENIALS):
            denied = f" (denied on {error.args[0]})" if error.args else ""
            raise FetchlineError(
                f"Kafka does not allow this user to {doing}{denied}; `{acls_from}` prints the ACLs needed"
            ) from None
        raise RetriableError(f"cannot {doing}: {describe_error(error)}") from error


def describe_error(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return "Kafka did not answer in time"
    return str(error) or type(error).__name__
