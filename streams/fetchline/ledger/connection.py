"""How every Kafka client of ours connects."""

import ssl
from typing import Any

from fetchline.errors import UsageError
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
    if kafka.security_protocol.startswith("SASL"):
        if not (kafka.username and kafka.password_env):
            raise UsageError("settings: SASL needs `kafka.username` and `kafka.password_env`")
        options["sasl_mechanism"] = kafka.sasl_mechanism or "PLAIN"
        options["sasl_plain_username"] = kafka.username
        options["sasl_plain_password"] = secret(kafka.password_env, "kafka.password_env")
    return options


def tls_context(kafka: KafkaSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=kafka.ca_file)
        if kafka.cert_file:
            context.load_cert_chain(kafka.cert_file, kafka.key_file)
    except OSError as error:
        raise UsageError(
            f"settings: cannot load `kafka.ca_file`, `cert_file` or `key_file`: {error}"
        ) from None
    return context
