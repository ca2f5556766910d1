"""Apache's Kafka Connect reads the pages topic.

`kafka-connect.sha256` pins what Maven resolves for `connect-runtime` beyond the broker's own jars, and the
file sink. Maven Central lacks that sink for 4.2.2, so it is the one of 4.2.0.
"""

import os
import subprocess
from pathlib import Path

from fetchline import BlockingClient
from fetchline.local.jars import PinnedJar, ensure_jars, kafka_jars
from fetchline.local.java import QUICK_START, find_java
from tests.support.deployment import until
from tests.support.sites import Sites, page, status

CONNECT = "org.apache.kafka.connect"


def connect_command(deployment, sink_file):
    worker = {
        "bootstrap.servers": deployment.bootstrap,
        "key.converter": f"{CONNECT}.storage.StringConverter",
        "value.converter": f"{CONNECT}.json.JsonConverter",
        "value.converter.schemas.enable": "false",
        "consumer.isolation.level": "read_committed",
        "listeners": "http://127.0.0.1:0",
        "plugin.discovery": "service_load",
        "offset.storage.file.filename": deployment.folder / "offsets",
        "offset.flush.interval.ms": 200,
    }
    sink = {
        "name": deployment.prefix,
        "connector.class": f"{CONNECT}.file.FileStreamSinkConnector",
        "topics": deployment.topic("pages"),
        "file": sink_file,
    }
    files = {deployment.folder / "worker.properties": worker, deployment.folder / "sink.properties": sink}
    for file, properties in files.items():
        file.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
    pinned = Path(__file__).with_name("kafka-connect.sha256").read_text().splitlines()
    broker_jars = kafka_jars()
    jars = broker_jars + ensure_jars([PinnedJar(*line.split()) for line in pinned], broker_jars[0].parent)
    options = [*QUICK_START, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dfile.encoding=UTF-8"]
    class_path = os.pathsep.join(map(str, jars))
    return [find_java(), *options, "-cp", class_path, f"{CONNECT}.cli.ConnectStandalone", *files]


def test_the_json_converter_reads_new_and_changed_pages_and_tombstones(deploy):
    deployment = deploy({"kafka": {"partitions": 1}}, hosts=["docs.test"])
    deployment.start_worker()
    with Sites() as sites, BlockingClient(config=deployment.config) as client:
        url = sites.serve("docs.test/", page("Küche"), page("Keller"), status(410))
        fields = {
            "formats": ["chunks", "links"],
            "expect": {"fields": {"name": "h1"}},
            "meta": {"row": [1, "a"]},
        }
        client.watch("docs", url, every_s=1, **fields)
        until(lambda: len(deployment.records("pages")) == 3)

    sink_file, log_file = deployment.folder / "sink.txt", deployment.folder / "connect.log"
    sink_file.touch()
    with log_file.open("w") as log:
        connect = subprocess.Popen(connect_command(deployment, sink_file), stdout=log, stderr=log)
    try:
        until(lambda: sink_file.read_bytes().endswith(b"\nnull\n") or connect.poll() is not None, 200)
    finally:
        connect.kill()
        connect.wait()
        print(log_file.read_text())
    # The file sink prints each value as Java prints a map, which shows that the JSON was parsed.
    new, changed = sink_file.read_text().removesuffix("\nnull\n").split("\n{")
    assert all(part in new for part in ("change=new", "title=Küche", f"url={url}", "meta={row=[1, a]}"))
    assert all(part in changed for part in ("change=changed", "from=Küche", "to=Keller", "headings=[Keller]"))
