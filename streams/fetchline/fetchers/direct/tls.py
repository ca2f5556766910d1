"""Configures TLS, and explains its failures."""

import ssl

import certifi

from fetchline.errors import UsageError
from fetchline.fetchers.direct.failure import FetchError
from fetchline.messages.reasons import Code

# These are OpenSSL's X509_V_ERR codes for a chain that ends at no trusted root.
_UNTRUSTED_CHAIN = frozenset({2, 18, 19, 20, 21})
_NOT_TLS = frozenset({"WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG"})
_OP_LEGACY_SERVER_CONNECT = 0x4
# These are the ciphers that browsers offer in TLS 1.2. Python's list lacks the suites of older servers, and
# its DHE lets a server choose a group that is then refused as too small.
_CIPHERS = "ECDHE+AESGCM:ECDHE+CHACHA20:ECDHE+AES:kRSA+AESGCM:kRSA+AES:!AESCCM"


def client_context(ca_file: str | None) -> ssl.SSLContext:
    """Returns a TLS context that reaches the servers that browsers reach.

    It trusts the system's roots (Mozilla's where it has none), and `ca_file`.
    """
    context = ssl.create_default_context()
    if not context.cert_store_stats()["x509_ca"]:
        context.load_verify_locations(certifi.where())
    if ca_file is not None:
        try:
            context.load_verify_locations(ca_file)
        except ssl.SSLError:
            raise UsageError(f"`network.ca_file`: {ca_file} holds no PEM certificate") from None
        except OSError as error:
            raise UsageError(f"`network.ca_file`: cannot read {ca_file}: {error.strerror}") from None
    # Private CAs often lack extensions that RFC 5280 asks for, and browsers accept them.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # Browsers do not require secure renegotiation either, and we never renegotiate.
    context.options |= _OP_LEGACY_SERVER_CONNECT | ssl.OP_NO_RENEGOTIATION
    context.set_ciphers(_CIPHERS)
    context.set_alpn_protocols(["http/1.1"])
    return context


def handshake_failure(peer: str, error: OSError) -> FetchError:
    """Translates an error in the TLS handshake into a reason code and a detail."""
    if isinstance(error, ssl.SSLCertVerificationError):
        hint = "; a private CA goes in `network.ca_file`" if error.verify_code in _UNTRUSTED_CHAIN else ""
        cause = error.verify_message.rstrip(".")
        return FetchError(Code.TLS, f"the certificate of {peer} was refused: {cause}{hint}")
    if not isinstance(error, ssl.SSLError) or isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError):
        # An overloaded server does this too, so it is worth another attempt.
        return FetchError(Code.CONNECT, f"{peer} closed the connection during the TLS handshake")
    if error.reason in _NOT_TLS:
        return FetchError(Code.TLS, f"{peer} does not answer in TLS; it may speak plain http")
    return FetchError(Code.TLS, f"the TLS handshake with {peer} failed: {describe_error(error)}")


def describe_error(error: ssl.SSLError) -> str:
    return (error.reason or str(error)).lower().replace("_", " ")
