"""A worker that holds watches and cannot run them keeps saying so."""

import json

from tests.support.deployment import until
from tests.support.watching import ANY_PORT, Port


def test_watches_that_cannot_run_are_a_lasting_fault(deploy):
    deployment = deploy(ANY_PORT, hosts=["docs.test"])
    first = deployment.start_worker()
    deployment.command("pause", domain="docs.test")  # so that nothing is fetched
    deployment.event("paused")
    watch = {"url": "https://docs.test/", "every_s": 3600}
    deployment.produce("watches", json.dumps(watch), key="docs")
    port = Port(first)
    until(lambda: port.metric("fetchline_watches"), every_s=0.2)
    assert port.metric("fetchline_lasting_faults", kind="watches_off") == 0
    first.stop()
    pages = deployment.topic("pages")
    deployment.admin.delete_topics([pages])[pages].result()

    second = deployment.start_worker(tables={"kafka": {"create_topics": False}})
    port = Port(second)
    until(lambda: port.metric("fetchline_lasting_faults", kind="watches_off"), every_s=0.2)
    cause = second.logged("watches_off")[-1]["cause"]
    assert pages in cause and "watches that get no rounds: 1" in cause
    assert port.get("/readyz").status == 200
