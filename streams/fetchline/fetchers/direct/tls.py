"""Configures TLS for direct fetches, and explains its failures."""

import ssl

from fetchline.fetchers.egress import tls_context, why_refused
from fetchline.fetchers.failure import FetchError
from fetchline.messages.reasons import Code

_NOT_TLS = frozenset({"WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG"})
_OP_LEGACY_SERVER_CONNECT = 0x4
# These are the ciphers that browsers offer in TLS 1.2. Python's list lacks the suites of older servers, and
# its DHE lets a server choose a group that is then refused as too small.
_CIPHERS = "ECDHE+AESGCM:ECDHE+CHACHA20:ECDHE+AES:kRSA+AESGCM:kRSA+AES:!AESCCM"


def client_context(ca_file: str | None) -> ssl.SSLContext:
    """Returns a TLS context that reaches the servers that browsers reach."""
    context = tls_context(ca_file)
    # Browsers do not require secure renegotiation either, and we never renegotiate.
    context.options |= _OP_LEGACY_SERVER_CONNECT | ssl.OP_NO_RENEGOTIATION
    context.set_ciphers(_CIPHERS)
    context.set_alpn_protocols(["http/1.1"])
    return context


def handshake_failure(peer: str, error: OSError) -> FetchError:
    """Translates an error in the TLS handshake into a reason code and a detail."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return FetchError(Code.TLS, f"the certificate of {peer} was refused: {why_refused(error)}")
    if not isinstance(error, ssl.SSLError) or isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError):
        # An overloaded server does this too, so it is worth another attempt.
        return FetchError(Code.CONNECT, f"{peer} closed the connection during the TLS handshake")
    if error.reason in _NOT_TLS:
        return FetchError(Code.TLS, f"{peer} does not answer in TLS; it may speak plain http")
    return FetchError(Code.TLS, f"the TLS handshake with {peer} failed: {describe_error(error)}")


def describe_error(error: ssl.SSLError) -> str:
    return (error.reason or str(error)).lower().replace("_", " ")
