"""The versioned JSON of the records on the internal topics."""

from typing import TypeVar

import msgspec
from msgspec import Struct

from fetchline.errors import FetchlineError

FORMAT_VERSION = 1


class UnknownFormat(FetchlineError):
    """Raised for a record on an internal topic that this release cannot decode."""


class Stored(Struct, tag_field="v", tag=FORMAT_VERSION, omit_defaults=True, kw_only=True, gc=False):
    """The base of every type that is kept in an internal topic. It adds the format version as `v`."""


S = TypeVar("S", bound=Stored)


encode = msgspec.json.Encoder().encode


def decode_stored(decoder: msgspec.json.Decoder[S], value: bytes) -> S:
    """Decodes a stored record. Raises UnknownFormat."""
    try:
        return decoder.decode(value)
    except (ValueError, msgspec.DecodeError) as error:
        raise UnknownFormat(_decode_error_message(value, error)) from None


class _Versioned(Struct):
    v: int = FORMAT_VERSION


def _decode_error_message(value: bytes, error: Exception) -> str:
    try:
        version = msgspec.json.decode(value, type=_Versioned).v
    except (ValueError, msgspec.DecodeError):
        version = FORMAT_VERSION
    if version == FORMAT_VERSION:
        return (
            f"a stored record is not in fetchline's format ({error}); only workers may write internal topics"
        )
    return (
        f"a stored record has format version {version}, and this fetchline reads version {FORMAT_VERSION};"
        " upgrade fetchline"
    )
