"""The `broker` command, which runs a local Kafka in the foreground."""

import json
import signal
import time
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from fetchline.cli.options import Config, Json
from fetchline.cli.screen import note
from fetchline.local.broker import HOST, LocalBroker
from fetchline.settings import load_settings

DEFAULT_PORT = 9092


def broker(
    *,
    port: Annotated[int | None, Parameter(validator=validators.Number(gte=0, lte=65535))] = None,
    folder: Annotated[Path, Parameter(name="--dir")] = Path(".fetchline/kafka"),
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Run a local Apache Kafka in the foreground, with no Docker.

    Parameters
    ----------
    port
        The port on 127.0.0.1; 0 for any free one. Default: that of a local `kafka.bootstrap`, else 9092.
    folder
        Where the topics are kept between starts.
    """
    host, _, configured_port = load_settings(config).kafka.servers[0].rpartition(":")
    if port is None:
        port = int(configured_port) if host in (HOST, "localhost") else DEFAULT_PORT
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # This broker runs for a long time, so it keeps Java's optimising compiler instead of QUICK_START.
    with LocalBroker(folder, port=port, java_options=["-XX:+UseSerialGC"]) as kafka:
        try:
            remedy = "let the open jobs end, save the results, and use a new --dir"
            if warning := kafka.version_warning(remedy):
                note(warning)
            facts = {"bootstrap": kafka.bootstrap, "dir": str(kafka.folder), "version": kafka.version}
            line = "Apache Kafka {version} is ready on {bootstrap}, with its data in {dir}. Ctrl-C stops it."
            print(json.dumps(facts) if as_json else line.format(**facts), flush=True)
            while kafka.pid:
                time.sleep(0.5)
        except KeyboardInterrupt:
            return
        raise kafka.error_from_log("stopped by itself")
