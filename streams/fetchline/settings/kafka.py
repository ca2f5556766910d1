"""The [kafka] section."""

from typing import Annotated, Literal

from msgspec import Meta

from fetchline.settings.section import PositiveCount, Section


class KafkaSettings(Section, frozen=True):
    bootstrap: Annotated[str, Meta(min_length=1)] = "127.0.0.1:9092"
    topic_prefix: Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,200}$")] = "fetch"
    partitions: Annotated[int, Meta(ge=1, le=4096)] = 8
    session_timeout_s: Annotated[float, Meta(ge=1, le=1800)] = 10
    create_topics: bool = True
    replication_factor: PositiveCount | None = None
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = None
    username: str | None = None
    password_env: str | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None

    def __post_init__(self) -> None:
        for server in self.servers:
            host, _, port = server.rpartition(":")
            if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
                raise ValueError(f"bootstrap has {server!r}, which is not host:port")

    @property
    def servers(self) -> list[str]:
        return [server.strip() for server in self.bootstrap.split(",")]
