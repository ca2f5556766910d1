"""What holds for every built-in provider, each against its mock."""

import asyncio
import logging
import math
import socket
import uuid

import pytest
from aiohttp import web

from fetchline.core.calls import Running
from fetchline.fetchers.providers.catalog import built_in_kinds
from tests.support.providers import CANCELS, COSTS, KINDS, RECORDS, URL, code_of, driving, page_of

GARBAGE = ["empty", "not_json", "wrong_shape", "huge", "redirect"]


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
async def driver(kind):
    async with driving(kind, max_reply_bytes=200_000, tables={"defaults": {"keep_raw": True}}) as driver:
        yield driver


def test_every_built_in_description_has_a_mock():
    assert built_in_kinds() == KINDS


async def test_a_job_is_submitted_once_polled_until_done_and_read(driver, kind):
    driver.mock.script(URL, pending_polls=2)
    submitted = await driver.submit()
    assert [type(submitted), type(await driver.poll()), type(await driver.poll())] == [Running] * 3
    page = page_of(await driver.poll())
    (job,) = driver.mock.jobs.values()
    assert submitted.provider_job_id == page.provider_job_id == job.id
    assert job.polls == 3
    assert page.cost == COSTS.get(kind)
    if kind in RECORDS:
        assert page.supplied["data"] in (job.data, job.records)
        assert page.headers["content-type"] == "application/json"
    else:
        assert (page.body.decode(), page.url, page.transcoded) == (job.html, URL, True)


async def test_a_status_that_the_provider_does_not_tell_is_not_taken_for_200(driver, kind):
    assert page_of(await driver.run()).status == (None if kind in RECORDS | {"anakin"} else 200)


@pytest.mark.parametrize("kind", sorted(set(KINDS) - RECORDS))
async def test_the_targets_error_inside_a_finished_job_belongs_to_the_site(driver):
    for status in (429, 404, 403, 503):
        driver.mock.script(f"{URL}/{status}", status=status)
        assert page_of(await driver.run(url=f"{URL}/{status}")).status == status


async def test_a_refused_submit_belongs_to_the_account_and_makes_no_job(driver):
    expected = {
        "bad_key": "provider.credentials",
        "no_credits": "provider.credits",
        "throttled": "provider.rate_limited",
        "bad_request": "provider.bad_request",
        "unavailable": "provider.unavailable",
    }
    driver.mock.fault("submit", *expected)
    results = {refusal: await driver.submit() for refusal in expected}
    assert {refusal: code_of(result) for refusal, result in results.items()} == expected
    assert all(refusal in results[refusal].detail for refusal in ("bad_key", "no_credits", "bad_request"))
    assert not any(result.status for result in results.values())
    assert not driver.mock.jobs


async def test_a_wrong_key_is_refused(kind):
    async with driving(kind, key="someone:else") as driver:
        assert code_of(await driver.submit()) == "provider.credentials"


async def test_the_wait_that_a_429_asks_for_is_passed_on(driver):
    driver.mock.retry_after_s = 12
    await driver.submit()
    driver.mock.constant_fault = "throttled"
    for result in (await driver.poll(), await driver.submit()):
        assert (code_of(result), result.retry_after_s) == ("provider.rate_limited", 12)


async def test_a_failed_job_is_reported_with_its_id_and_cause(driver, kind):
    driver.mock.script(URL, error="the browser crashed")
    result = await driver.run()
    assert code_of(result) == "provider.job_failed"
    assert result.provider_job_id in driver.mock.jobs
    assert ("faulted" if kind == "oxylabs" else "the browser crashed") in result.detail


async def test_an_unknown_state_counts_as_running(driver):
    driver.mock.script(URL, takes_s=math.inf, state="warming_up")
    await driver.submit()
    assert isinstance(await driver.poll(), Running)


async def test_a_poll_that_hangs_and_then_fails_is_not_a_failed_job(driver):
    driver.mock.fault("poll", "hang", "bad_gateway")
    await driver.submit()
    async with asyncio.timeout(10):
        assert code_of(await driver.poll(timeout_s=0.1)) == "provider.unavailable"
    while driver.mock.calls[-1].fault != "bad_gateway":
        assert code_of(await driver.poll(timeout_s=1)) == "provider.unavailable"
    page_of(await driver.poll())
    assert len(driver.mock.calls_for(URL, "submit")) == 1


async def test_a_job_that_the_provider_has_forgotten_is_lost(driver):
    await driver.submit()
    driver.mock.jobs.clear()
    assert code_of(await driver.poll()) == "provider.job_lost"


async def test_a_submit_that_may_have_been_taken_is_unknown_and_is_not_repeated(driver):
    for fault in ("drop", "bad_gateway", 500, 504):
        driver.mock.fault("submit", fault)
        assert code_of(await driver.submit()) == "provider.submit_unknown"
    assert len(driver.mock.calls) == 4
    driver.mock.fault("submit", "hang")
    assert code_of(await driver.submit(timeout_s=0.5)) == "provider.submit_unknown"


async def test_only_a_provider_that_replays_keys_says_so(driver, kind):
    key = str(uuid.uuid4())
    driver.mock.fault("submit", "drop")
    await driver.submit(key=key)
    await driver.submit(key=key)
    assert driver.providers.traits["p"].replays_keys == (len(driver.mock.jobs) == 1) == (kind == "generic")


async def test_a_submit_that_never_left_is_unavailable(kind):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        async with driving(kind, base_url=f"http://127.0.0.1:{closed.getsockname()[1]}") as driver:
            assert code_of(await driver.submit()) == "provider.unavailable"


async def test_a_reply_that_is_huge_empty_or_not_json_is_a_bad_reply(driver):
    driver.mock.fault("submit", *GARBAGE)
    driver.mock.fault("poll", *GARBAGE)
    assert [code_of(await driver.submit()) for _ in GARBAGE] == ["provider.bad_reply"] * len(GARBAGE)
    await driver.submit()
    assert [code_of(await driver.poll()) for _ in GARBAGE] == ["provider.bad_reply"] * len(GARBAGE)
    page_of(await driver.poll())


async def test_nothing_goes_to_an_origin_that_a_reply_offers(driver, kind):
    strays = []

    async def record(request):
        strays.append(request.path)
        return web.Response()

    runner = web.ServerRunner(web.Server(record))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    driver.mock.advertised_origin = f"http://127.0.0.1:{runner.addresses[0][1]}"
    driver.mock.script(URL, pending_polls=2)
    driver.mock.fault("submit", "redirect")
    assert "never followed" in (await driver.submit()).detail
    page_of(await driver.run(formats=("html", "screenshot") if kind == "anakin" else ("html",)))
    await runner.cleanup()
    assert strays == []


async def test_a_key_that_the_provider_echoes_reaches_no_result_or_log(driver, caplog):
    caplog.set_level(logging.DEBUG)
    key = driver.mock.key
    driver.mock.script(URL, error=f"the key {key} is over its quota")
    driver.mock.script(URL, html=f"<p>{key}</p>", data={"echo": key})
    failed, page = await driver.run(), page_of(await driver.run())
    assert page.provider_reply
    assert "mock-secret-key" not in repr((failed, page, driver.last)) + caplog.text


async def test_a_job_submitted_elsewhere_is_polled_without_paying_again(driver):
    submitted = await driver.submit()
    page_of(await driver.poll(provider_job_id=submitted.provider_job_id, captured={}))
    assert len(driver.mock.jobs) == 1


async def test_a_job_id_cannot_reach_another_route(driver):
    await driver.submit()
    assert code_of(await driver.poll(provider_job_id="../../account?x=#")) == "provider.job_lost"
    assert driver.mock.calls[-1].job_id == "../../account?x=#"
    assert code_of(await driver.poll(provider_job_id="..")) == "provider.bad_request"


async def test_a_job_is_cancelled_where_the_provider_can(driver, kind):
    driver.mock.script(URL, takes_s=math.inf)
    await driver.submit()
    await driver.cancel()
    (job,) = driver.mock.jobs.values()
    assert job.cancelled == driver.providers.traits["p"].can_cancel == (kind in CANCELS)
    driver.mock.constant_fault = "drop"
    await driver.cancel()


async def test_a_result_over_the_body_limit_is_too_large(kind):
    async with driving(kind, tables={"defaults": {"max_body_bytes": 20}}) as driver:
        assert code_of(await driver.run()) == "content.too_large"
