"""Which job is blamed when the core raises."""

import pytest

from fetchline.core.calls import Redirected
from fetchline.core.commands import Commands
from fetchline.core.jobs.guard import JobFault
from fetchline.core.jobs.scheduler import Scheduler
from tests.simulation.answers import accepted


def test_a_fault_in_one_of_several_results_blames_the_job_of_that_result(partition):
    core = partition(lambda call: Redirected("no URL") if "bad" in call.url else accepted(call.url, "page"))
    for host in ("first", "bad", "last"):
        core.send(f"https://{host}.test/")
    with pytest.raises(JobFault) as raised:
        core.run(1)
    assert [call.url for _, call in core.calls if call.job == raised.value.job] == ["https://bad.test/"]


def test_a_fault_in_one_domains_queues_does_not_blame_the_job_that_started_just_before(
    partition, monkeypatch
):
    next_job, served = Scheduler._next_job, []

    def fail_for_the_second_domain(scheduler, domain, routes):
        served.append(domain.name)
        if domain.name == "broken.test":
            raise KeyError("a lane is gone")
        return next_job(scheduler, domain, routes)

    monkeypatch.setattr(Scheduler, "_next_job", fail_for_the_second_domain)
    core = partition(lambda call: None)
    core.send("https://innocent.test/")
    core.send("https://broken.test/")
    with pytest.raises(KeyError):
        core.run(1)
    assert served == ["innocent.test", "broken.test"]


def test_a_fault_in_confirming_a_cancel_does_not_blame_the_last_job_that_it_looked_at(partition, monkeypatch):
    core = partition(lambda call: None)
    core.send(tenant="innocent")
    core.run(1)
    monkeypatch.setattr(Commands, "_confirm", lambda *_, **__: 1 / 0)
    core.command("cancel", tenant="other")
    with pytest.raises(ZeroDivisionError):
        core.run(2)


def test_a_disk_error_while_a_job_is_handled_is_not_that_jobs_fault(partition, monkeypatch):
    core = partition(lambda call: None)
    core.send()
    core.step()
    get = core.disk.get

    def fail_for_domains(key):
        if key.startswith(b"domain/"):
            raise OSError("the disk has failed")
        return get(key)

    monkeypatch.setattr(core.disk, "get", fail_for_domains)
    with pytest.raises(OSError, match="the disk has failed"):
        core.step()
