"""Pauses and cancels outlast changes to the sources and providers that they name."""

import pytest

from fetchline.core.state.command_rows import Pause
from fetchline.core.state.table import all_rows
from fetchline.messages.reasons import Code
from tests.simulation.answers import accepted

SHOP = {"shop": {"domains": ["a.test", "*.b.test"]}}
HOSTS = ("a.test", "www.b.test")
CHANGES = {
    "renamed": {"store": SHOP["shop"]},
    "lost a domain": {"shop": {"domains": ["a.test"]}},
    "a domain moved": {"shop": {"domains": ["*.b.test"]}, "other": {"domains": ["a.test"]}},
    "removed": {},
}


def good(call):
    return accepted(call.url, "page")


def send_to(core, *hosts):
    for host in hosts:
        core.send(f"https://{host}/")
    core.run(core.now + 10)


def fetched(core):
    return sorted(call.domain for _, call in core.calls)


def paused(partition, *hosts, sources=SHOP):
    core = partition(good, sources=sources)
    core.command("pause", source="shop")
    send_to(core, *hosts)
    return core


def resume(core, **selectors):
    core.command("resume", **selectors)
    core.run(core.now + 10)


@pytest.mark.parametrize("change", CHANGES)
def test_a_paused_sources_domains_stay_paused_until_it_is_resumed(partition, restart, change):
    core = paused(partition, *HOSTS)
    restart(core, sources=CHANGES[change])
    send_to(core, *HOSTS, "elsewhere.test")
    assert fetched(core) == ["elsewhere.test"]
    resume(core, source="shop")
    assert len(core.outcomes) == 5
    assert list(all_rows(core.disk, Pause)) == []


@pytest.mark.parametrize("change", CHANGES)
def test_so_do_those_that_had_no_jobs(partition, change):
    core = paused(partition)
    core.restart(sources=CHANGES[change])
    send_to(core, *HOSTS)
    assert fetched(core) == []


def test_a_pause_from_the_first_release_gets_its_domains_at_the_upgrade(partition):
    core = paused(partition)
    core.restart_from_release(sources=SHOP)
    core.run(20)
    core.restart(sources=CHANGES["renamed"])
    send_to(core, *HOSTS)
    assert fetched(core) == []


def test_a_renamed_source_is_resumed_by_its_new_name_too(partition, restart):
    core = paused(partition, *HOSTS)
    restart(core, sources=CHANGES["renamed"])
    resume(core, source="store")
    assert fetched(core) == list(HOSTS)


def test_only_a_domain_that_has_left_the_source_can_be_resumed_alone(partition, restart):
    core = paused(partition, *HOSTS)
    restart(core, sources=CHANGES["lost a domain"])
    for host in HOSTS:
        resume(core, domain=host)
    assert fetched(core) == ["www.b.test"]
    details = [event.detail for _, event in core.events if event.type == "resumed"]
    assert details == ["still paused as part of shop", None]


def test_a_domain_that_joins_a_paused_source_is_paused_and_an_exception_is_not(partition):
    api = {"api": {"domains": ["api.b.test"]}}
    core = paused(partition, sources=SHOP | api)
    core.restart(sources={"shop": {"domains": ["c.test"]}})
    send_to(core, "c.test", "api.b.test", "www.b.test")
    assert fetched(core) == ["api.b.test"]


def test_a_paused_domain_that_is_its_own_source_stays_paused_when_it_joins_another(partition):
    core = partition(good)
    core.command("pause", source="a.test")
    core.run(10)
    core.restart(sources=SHOP)
    send_to(core, *HOSTS)
    assert fetched(core) == ["www.b.test"]


def test_a_source_too_large_for_a_row_keeps_its_domains_that_have_jobs_paused(partition):
    many = {"domains": [f"{'x' * 50}-{number}.test" for number in range(20_000)]}
    core = paused(partition, many["domains"][0], sources={"shop": many})
    core.restart(sources={"store": many})
    send_to(core, many["domains"][0])
    assert fetched(core) == []
    assert max(len(value or b"") for batch in core.batches for value in batch.changes.rows.values()) < 2**19
    resume(core, source="store")
    assert len(core.outcomes) == 2


def test_a_paused_provider_that_was_removed_can_be_resumed(partition, restart):
    core = partition(good)
    core.command("pause", provider="api")
    core.run(10)
    restart(core, providers={})
    resume(core, provider="api")
    assert list(all_rows(core.disk, Pause)) == []


def test_a_cancel_keeps_to_the_domains_that_its_source_had(partition):
    core = partition(good, sources=SHOP)
    core.send("https://c.test/", not_before="2030-03-17T17:47:40Z")
    core.run(1)
    core.send("https://a.test/")
    core.command("cancel", source="shop")
    core.step()
    core.restart(sources={"shop": {"domains": ["c.test"]}})
    core.run(100)
    assert {one.domain: one.reason and one.reason.code for _, one in core.outcomes} == {
        "a.test": Code.CANCELLED,
        "c.test": None,
    }
