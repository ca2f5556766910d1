"""The [kafka] section."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta

from fetchline.settings.section import PositiveCount, Section

MAX_PARTITIONS = 4096

_PASSWORD_KEYS = ("username", "password_env")
_OAUTH_KEYS = ("oauth_token_url", "oauth_client_id", "oauth_client_secret_env")
# The keys that a mechanism needs, where those are not a user name and a password.
_NEEDED_KEYS = {"OAUTHBEARER": _OAUTH_KEYS, "AWS_MSK_IAM": ("aws_region",)}
_OPTIONAL_KEYS = {"OAUTHBEARER": ("oauth_scope", "oauth_extensions", "oauth_ca_file")}
_LOGIN_KEYS = (*_PASSWORD_KEYS, *_OAUTH_KEYS, *_OPTIONAL_KEYS["OAUTHBEARER"], "aws_region")
# The keys that only some values of `security_protocol` use.
_KEYS_BY_LAYER = {
    "SASL": ("sasl_mechanism", *_LOGIN_KEYS),
    "SSL": ("ca_file", "cert_file", "key_file", "key_password_env"),
}
_TOKEN_URL = re.compile(r"https?://[^\s/?#@]+([/?]\S*)?")


class KafkaSettings(Section, frozen=True):
    """How to reach and log in to Kafka, and how to name and create the topics."""

    bootstrap: Annotated[str, Meta(min_length=1)] = "127.0.0.1:9092"
    topic_prefix: Annotated[str, Meta(pattern=r"\A[A-Za-z0-9._-]{1,200}\Z")] = "fetch"
    partitions: Annotated[int, Meta(ge=1, le=MAX_PARTITIONS)] = 8
    session_timeout_s: Annotated[float, Meta(ge=1, le=1800)] = 10
    create_topics: bool = True
    replication_factor: PositiveCount | None = None
    topic_config: dict[str, Any] = {}
    compression: Literal["zstd", "gzip", "lz4", "snappy", "none"] = "zstd"
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    sasl_mechanism: (
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"] | None
    ) = None
    username: str | None = None
    password_env: str | None = None
    oauth_token_url: str | None = None
    oauth_client_id: str | None = None
    oauth_client_secret_env: str | None = None
    oauth_scope: str | None = None
    oauth_extensions: dict[
        Annotated[str, Meta(pattern=r"\A[A-Za-z]+\Z")], Annotated[str, Meta(pattern=r"\A[ -~]+\Z")]
    ] = {}
    oauth_ca_file: str | None = None
    aws_region: Annotated[str, Meta(pattern=r"\A[a-z0-9-]+\Z")] | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    key_password_env: str | None = None

    def __post_init__(self) -> None:
        if "@" in self.bootstrap:
            raise ValueError("bootstrap is only host:port; give a login in `username` and `password_env`")
        for server in self.servers:
            host, _, port = server.rpartition(":")
            if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
                raise ValueError(f"bootstrap has {server!r}, which is not host:port")
        self._check_security()
        _ = self.topic_overrides  # computing it validates `topic_config`

    def _check_security(self) -> None:
        """Refuses security keys that the protocol would ignore, which would only seem to protect."""
        protocol = self.security_protocol
        for layer, keys in _KEYS_BY_LAYER.items():
            for key in keys:
                if getattr(self, key) and layer not in protocol:
                    choices = "SASL_SSL or SASL_PLAINTEXT" if layer == "SASL" else "SSL or SASL_SSL"
                    raise ValueError(f"{key} is set, but security_protocol is {protocol}; make it {choices}")
        if "SASL" in protocol:
            self._check_login()
        for key in ("key_file", "key_password_env"):
            if getattr(self, key) and not self.cert_file:
                raise ValueError(f"{key} needs cert_file")

    def _check_login(self) -> None:
        mechanism = self.sasl_mechanism or "PLAIN"
        needed = _NEEDED_KEYS.get(mechanism, _PASSWORD_KEYS)
        for key in _LOGIN_KEYS:
            if getattr(self, key) and key not in (*needed, *_OPTIONAL_KEYS.get(mechanism, ())):
                raise ValueError(f"{key} is set, but sasl_mechanism is {mechanism}, which does not use it")
        if not all(getattr(self, key) for key in needed):
            raise ValueError(f"sasl_mechanism {mechanism} needs {' and '.join(needed)}")
        if self.oauth_token_url and not _TOKEN_URL.fullmatch(self.oauth_token_url):
            raise ValueError("oauth_token_url must be an https:// or http:// URL, with no login in it")

    @property
    def servers(self) -> list[str]:
        return [server.strip() for server in self.bootstrap.split(",")]

    @property
    def codec(self) -> str | None:
        """`compression` as aiokafka takes it."""
        return None if self.compression == "none" else self.compression

    @property
    def topic_overrides(self) -> dict[str, str]:
        """`topic_config` as Kafka takes it, with dotted names and text values."""
        return dict(_flattened(self.topic_config))


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """TOML reads `segment.ms = 1`, without quotes, as a table in a table. This joins the name again."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        elif isinstance(value, str | int | float):
            yield prefix + key, str(value).lower() if isinstance(value, bool) else str(value)
        else:
            raise ValueError(f"topic_config: {prefix}{key} must be text, a number, true or false")
