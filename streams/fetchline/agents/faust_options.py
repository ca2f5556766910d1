"""The settings of the Faust app."""

from pathlib import Path
from typing import Any

import faust

from fetchline.kafka.cluster import METADATA_MAX_AGE_S, Cluster
from fetchline.settings.kafka import KafkaSettings

_NEVER_S = 10**9


def faust_options(kafka: KafkaSettings, cluster: Cluster, folder: Path, drain_s: float) -> dict[str, Any]:
    """The keyword arguments for `App`. `drain_s` is how long a worker may delay a rebalance."""
    rebalance_timeout_s = drain_s + 8
    return {
        "broker": [f"kafka://{server}" for server in cluster.trusted_servers],
        "broker_client_id": cluster.options["client_id"],
        "broker_credentials": _credentials(cluster.options),
        "broker_session_timeout": kafka.session_timeout_s,
        # This is also how soon a worker learns that another has joined or left.
        "broker_heartbeat_interval": min(kafka.session_timeout_s / 4, 1),
        # Faust does not poll while it has no partitions, and would then leave the group for good.
        "broker_max_poll_interval": _NEVER_S,
        "broker_rebalance_timeout": rebalance_timeout_s,
        "broker_request_timeout": max(kafka.session_timeout_s, rebalance_timeout_s) + 5,
        "consumer_max_fetch_size": 256 * 1024,
        # Faust's consumer ignores leader epochs, so only newer metadata moves it off a deposed leader.
        "consumer_metadata_max_age_ms": METADATA_MAX_AGE_S * 1000,
        "datadir": folder / "faust",
        "processing_guarantee": "at_least_once",
        "key_serializer": "raw",
        "value_serializer": "raw",
        "stream_recovery_delay": 0,
        "stream_wait_empty": False,
        # With no standbys Faust ignores the app's assignor. There is no table, so nothing is replicated.
        "table_standby_replicas": 1,
        "topic_allow_declare": False,
        "topic_disable_leader": True,
        "web_enabled": False,
        "worker_redirect_stdouts": False,
    }


def _credentials(options: dict[str, Any]) -> Any:
    """Faust's login. With SASL, the TLS context must be on it, or Faust connects in plain text."""
    context = options.get("ssl_context")
    if "sasl_mechanism" not in options:
        return context and faust.SSLCredentials(context)
    return faust.SASLCredentials(
        username=options["sasl_plain_username"],
        password=options["sasl_plain_password"],
        mechanism=options["sasl_mechanism"],
        ssl_context=context,
    )
