"""Turns the [kafka] settings into the options with which every connection is made."""

import logging
import os
import ssl
from typing import Any

from fetchline.errors import UsageError
from fetchline.kafka.tokens import TokenProvider
from fetchline.settings import secret
from fetchline.settings.kafka import KafkaSettings


def client_options(kafka: KafkaSettings) -> dict[str, Any]:
    """Keyword arguments that aiokafka's producer, consumer and admin client all take."""
    options: dict[str, Any] = {
        "bootstrap_servers": kafka.servers,
        "security_protocol": kafka.security_protocol,
    }
    if kafka.security_protocol.endswith("SSL"):
        options["ssl_context"] = tls_context(kafka)
    if kafka.password_env:
        options["sasl_mechanism"] = kafka.sasl_mechanism or "PLAIN"
        options["sasl_plain_username"] = kafka.username
        options["sasl_plain_password"] = secret(kafka.password_env, "kafka.password_env")
    elif "SASL" in kafka.security_protocol:
        options["sasl_mechanism"] = "OAUTHBEARER"  # MSK takes its IAM tokens through this mechanism too
        options["sasl_oauth_token_provider"] = _token_provider(kafka)
    return options


def _token_provider(kafka: KafkaSettings) -> TokenProvider:
    from fetchline.kafka.token_sources import ClientCredentials, MskSigner  # it loads httpx

    if kafka.aws_region:
        return TokenProvider(MskSigner(kafka.aws_region))
    source = ClientCredentials(kafka, _context_with_cas(kafka, "oauth_ca_file"))
    return TokenProvider(source, kafka.oauth_extensions)


def tls_context(kafka: KafkaSettings) -> ssl.SSLContext:
    """A TLS context that always verifies the broker's certificate and its host name."""
    context = _context_with_cas(kafka, "ca_file")
    cert_file, key_file = _readable_path(kafka, "cert_file"), _readable_path(kafka, "key_file")

    def key_password() -> str:
        """The key's password. Without this callback, OpenSSL would prompt for it at the terminal."""
        if not kafka.key_password_env:
            raise UsageError(f"settings: {key_file or cert_file} is encrypted; set `kafka.key_password_env`")
        return secret(kafka.key_password_env, "kafka.key_password_env")

    try:
        if cert_file:
            context.load_cert_chain(cert_file, key_file, key_password)
    except ssl.SSLError as error:
        fault = "are not a certificate and a private key in PEM form"
        if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            fault = "do not belong together"
        elif kafka.key_password_env:
            fault += ", or the key's password is wrong"
        raise UsageError(f"settings: `kafka.cert_file` and `kafka.key_file` {fault}") from None
    return context


def _context_with_cas(kafka: KafkaSettings, key: str) -> ssl.SSLContext:
    """A context that trusts the CAs in the file that this setting names, or else the system's."""
    ca_file = _readable_path(kafka, key)
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except ssl.SSLError:
        raise UsageError(f"settings: `kafka.{key}`: {ca_file} holds no certificate in PEM form") from None
    # Python 3.13 made this a default. It refuses certificates with no Authority Key Identifier, as Strimzi's.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _readable_path(kafka: KafkaSettings, key: str) -> str | None:
    """The path in a file setting, after a check that the file can be read."""
    if not (given := getattr(kafka, key)):
        return None
    if "-----BEGIN" in given:
        raise UsageError(f"settings: `kafka.{key}` takes the name of a file, not its content")
    path: str = os.path.expanduser(given)
    try:
        open(path, "rb").close()
    except OSError as error:
        raise UsageError(f"settings: `kafka.{key}`: cannot read {path}: {error.strerror}") from None
    return path


def _holds_no_login(record: logging.LogRecord) -> bool:
    return not any(type(value).__name__.startswith("SaslAuthenticate") for value in record.args or ())


# At its debug level aiokafka logs every request, secrets included, and a user's program may turn that on.
logging.getLogger("aiokafka.conn").addFilter(_holds_no_login)
# With no handler at all, Python would print each of aiokafka's retries beside our one line.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())
