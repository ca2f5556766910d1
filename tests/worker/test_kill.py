"""One outcome for each request, across a kill -9. tests/faults goes much further."""

import threading

from tests.support.deployment import until
from tests.support.sites import held

HOSTS = [f"site{number}.test" for number in range(6)]


def test_each_request_has_one_outcome_across_a_kill(deploy, sites):
    deployment = deploy({"kafka": {"session_timeout_s": 4}}, hosts=HOSTS)
    worker = deployment.start_worker("one")
    release = threading.Event()
    for host in HOSTS[:3]:
        sites.serve(f"{host}/*", held(release))
    ids = deployment.send_all([sites.url(f"{HOSTS[n % 6]}/{n}") for n in range(300)])
    until(lambda: len(deployment.ended()) >= 20 and all(sites.hits(host) for host in HOSTS))
    worker.kill()
    release.set()
    deployment.start_worker("one")

    outcomes = deployment.outcomes(ids)
    assert {(outcome["state"], outcome["attempts"]) for outcome in outcomes} == {("accepted", 1)}
    deployment.workers[-1].stop()
    assert len(deployment.ended()) == len(ids) < len(sites.log)
