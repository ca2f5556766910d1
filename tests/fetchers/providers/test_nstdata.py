"""Nstdata Crawl: routes, the four layers, references and site jobs."""

import msgspec
import pytest

from fetchline.core.calls import Failed, Running, SitePages
from fetchline.demo.providers import MOCKS, Script
from fetchline.demo.providers.script import PDF, PNG, sample_page
from tests.support.providers import URL, code_of, driving, page_of

ALL = ("html", "markdown", "links", "raw", "pdf", "screenshot")


@pytest.fixture
async def driver():
    async with driving("nstdata", tables={"defaults": {"keep_raw": True}}) as driver:
        yield driver


def routes(mock):
    return [c.path.removeprefix("/api/v1/crawl") + "?async" * ("async" in c.query) for c in mock.calls]


def site(count, **how):
    return [(f"https://shop.test/{number}", Script(**how)) for number in range(count)]


async def crawl(driver, **bounds):
    """The pages, and the last result."""
    pages, result = [], await driver.submit(crawl=bounds)
    for _ in range(600):
        if isinstance(result, Failed) or getattr(result, "done", False):
            return pages, result
        result = await driver.poll()
        pages += getattr(result, "pages", [])
    raise AssertionError("the site job did not end")


@pytest.mark.parametrize(
    ("family", "sync", "expected"),
    [
        ("current", False, ["/scrape?async", "/scrape/job_1"]),
        ("current", True, ["/scrape"]),
        ("older", False, ["/scrape/submit", "/scrape/result/job_1"]),
        ("older", True, ["/scrape/submit-sync"]),
    ],
)
async def test_a_page_takes_the_routes_of_its_family(family, sync, expected):
    async with driving("nstdata", options={"routes": family, "sync": sync}) as driver:
        assert page_of(await driver.run(render=True, params={"mobile": True})).status == 200
        assert routes(driver.mock) == expected
        body = {"url": URL, "formats": ["html"], "jsRender": {"waitFor": 1000}, "mobile": True}
        assert driver.mock.calls[0].body == body | ({"timeout": 16_000} if sync else {})


@pytest.mark.parametrize(
    ("family", "expected"),
    [("current", ["", "/job_1", "/job_1/pages"]), ("older", ["/submit", "/status/job_1", "/pages/job_1"])],
)
async def test_a_site_job_takes_the_routes_of_its_family_and_sends_its_bounds(family, expected):
    async with driving("nstdata", options={"routes": family}) as driver:
        driver.mock.script(URL, pages=site(2))
        await crawl(driver, max_pages=5, max_depth=0, include=["/p/"])
        assert routes(driver.mock) == expected
        bounds = {"maxPages": 5, "maxDepth": 0, "includeUrls": ["/p/"]}
        assert driver.mock.calls[0].body == {"url": URL, "formats": ["html"], **bounds}


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        (401, "credentials"),
        (403, "credentials"),
        (402, "credits"),
        (429, "rate_limited"),
        (400, "bad_request"),
        (500, "submit_unknown"),
    ],
)
async def test_an_envelopes_code_overrides_http_200(driver, fault, code):
    driver.mock.errors_in_envelope = True
    driver.mock.fault("submit", fault)
    assert code_of(await driver.submit()) == f"provider.{code}"


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ({"quirks": {"unsuccessful"}}, "provider.job_failed"),
        ({"quirks": {"expired"}}, "provider.job_lost"),
        ({"quirks": {"truncated"}}, "content.too_large"),
        ({"quirks": {"refs", "gone"}}, "provider.job_lost"),
    ],
)
async def test_a_completed_call_can_hold_a_task_that_is_no_good(driver, script, code):
    driver.mock.script(URL, **script)
    assert code_of(await driver.run()) == code


async def test_a_targets_error_wins_over_an_unsuccessful_task_and_its_references_are_not_read(driver):
    driver.mock.script(URL, status=404, quirks={"unsuccessful", "refs"})
    assert page_of(await driver.run(formats=ALL)).status == 404
    assert not driver.mock.calls_for(URL, "read")


@pytest.mark.parametrize("quirks", [set(), {"refs"}])
async def test_every_format_arrives_inline_or_by_reference_and_no_token_is_kept(driver, quirks):
    driver.mock.script(URL, quirks=quirks)
    page = page_of(await driver.run(formats=ALL))
    assert page.body == sample_page(URL).encode()
    assert page.supplied == {
        "markdown": "# Kettle, from the provider",
        "links": ["https://shop.example/care"],
        "raw": page.body,
        "pdf": PDF,
        "screenshot": PNG,
    }
    assert len(driver.mock.calls_for(URL, "read")) == (5 if quirks else 0)
    assert "s3cr" not in repr((page, driver.last))


async def test_a_failed_read_is_polled_again_without_repeating_the_reads_that_worked(driver):
    driver.mock.script(URL, quirks={"refs"})
    driver.mock.fault("read", None, 502)
    assert code_of(await driver.run(formats=("html", "pdf"))) == "provider.unavailable"
    assert page_of(await driver.poll()).supplied == {"pdf": PDF}
    assert len(driver.mock.calls_for(URL, "read")) == 3


async def test_an_error_envelope_in_place_of_stored_output_is_not_a_page(driver):
    driver.mock.errors_in_envelope = True
    driver.mock.script(URL, quirks={"refs"})
    driver.mock.fault("read", "throttled")
    assert code_of(await driver.run()) == "provider.bad_reply"
    page_of(await driver.poll())


async def test_a_target_whose_page_looks_like_an_envelope_cannot_open_the_accounts_breaker(driver):
    driver.mock.script(URL, html='{"err": true, "code": 401}', quirks={"refs"})
    assert code_of(await driver.run()) == "provider.bad_reply"


async def test_a_submit_that_says_completed_without_output_is_polled(driver):
    driver.mock.script(URL, quirks={"cached"})
    assert isinstance(await driver.submit(), Running)
    page_of(await driver.poll())


async def test_a_sync_job_whose_output_cannot_be_read_is_never_submitted_again():
    async with driving("nstdata", options={"sync": True}) as driver:
        driver.mock.script(URL, quirks={"refs"})
        driver.mock.script(URL, quirks={"refs", "unpollable"})
        driver.mock.fault("read", "throttled", None, "unavailable")
        assert isinstance(await driver.submit(), Running)
        page_of(await driver.poll())
        assert code_of(await driver.run()) == "provider.unfinished"


async def test_a_site_job_gives_each_page_once_and_counts_what_it_drops(driver):
    good = site(45, quirks={"refs"})
    odd = [
        ("https://shop.test/3#again", Script()),
        ("https://shop.test/missing", Script(status=404)),
        ("https://shop.test/broken", Script(error="no browser")),
        ("https://shop.test/expired", Script(quirks={"refs", "gone"})),
        ("https://shop.test/late", Script(quirks={"pending"})),
    ]
    driver.mock.script(URL, pending_polls=2, pages=good + odd, quirks={"empty_list"})
    pages, last = await crawl(driver)
    assert [(page.url, page.result.body) for page in pages[:45]] == [
        (u, sample_page(u).encode()) for u, _ in good
    ]
    missing, broken, expired = (page.result for page in pages[45:])
    assert (missing.status, code_of(broken), code_of(expired)) == (
        404,
        "provider.job_failed",
        "provider.job_lost",
    )
    assert "no browser" in broken.detail
    counts = last.counts
    assert (counts.total, counts.completed, counts.failed, counts.pending, counts.duplicates) == (
        50,
        48,
        1,
        1,
        1,
    )
    assert "s3cr" not in repr((pages, last))


async def test_a_site_job_never_gives_more_than_its_bound(driver):
    driver.mock.script(URL, pages=site(70))
    pages, last = await crawl(driver, max_pages=25)
    assert (len(pages), last.done, len(driver.mock.calls_for(URL, "read"))) == (25, True, 2)


async def test_a_cursor_that_leads_nowhere_ends_the_site_job_which_fails_if_pages_are_missing(driver):
    driver.mock.script(URL, pages=site(50), quirks={"endless"})
    driver.mock.script(URL, pages=site(50), quirks={"stuck_cursor"})
    pages, last = await crawl(driver)
    assert (len(pages), last.done) == (50, True)
    pages, last = await crawl(driver)
    assert (len(pages), code_of(last)) == (40, "provider.unfinished")
    assert "after 40 of the job's 50" in last.detail


@pytest.mark.parametrize(
    ("unreported", "count", "max_pages", "is_done"),
    [
        (("total", "completed", "failed"), 50, 100, False),
        (("total", "completed", "failed"), 50, 40, True),
        (("completed",), 50, 100, False),
        (("completed",), 40, 100, True),
    ],
)
async def test_a_stuck_list_fails_unless_a_count_or_the_bound_shows_that_no_page_is_missing(
    tmp_path, unreported, count, max_pages, is_done
):
    lines = ['extends = "nstdata"', *(f'site.counts.{name} = "body.absent"' for name in unreported)]
    (file := tmp_path / "mine.toml").write_text("\n".join(lines))
    async with driving("nstdata", kind=str(file)) as driver:
        driver.mock.script(URL, pages=site(count), quirks={"stuck_cursor"})
        pages, last = await crawl(driver, max_pages=max_pages)
    assert len(pages) == 40
    assert last.done if is_done else code_of(last) == "provider.unfinished"


async def test_the_repeats_of_a_stuck_list_do_not_stand_in_for_its_missing_pages():
    class IgnoresTheCursor(MOCKS["nstdata"]):
        def _site_pages(self, call, job):
            call.query.pop("after_cursor", None)
            return super()._site_pages(call, job)

    async with driving(IgnoresTheCursor()) as driver:
        driver.mock.script(URL, pages=site(40))
        pages, last = await crawl(driver)
    assert (len(pages), code_of(last)) == (20, "provider.unfinished")


async def test_trouble_in_the_middle_of_a_list_loses_and_repeats_no_page(driver):
    driver.mock.script(URL, pages=site(4, quirks={"refs"}))
    driver.mock.fault("read", None, None, "throttled", None, "throttled")
    await driver.submit(crawl={})
    first, throttled, rest = await driver.poll(), await driver.poll(), await driver.poll()
    assert code_of(throttled) == "provider.rate_limited"
    assert [page.url for page in first.pages + rest.pages] == [url for url, _ in site(4)]
    assert (first.done, rest.done, rest.counts.duplicates) == (False, True, 0)


async def test_a_page_that_cannot_be_read_fails_alone_after_three_tries(driver):
    driver.mock.script(URL, pages=site(2, quirks={"refs"}))
    driver.mock.fault("read", *[None, 500] * 3)
    pages, _ = await crawl(driver)
    assert [isinstance(page.result, Failed) for page in pages] == [True, False]


@pytest.mark.parametrize(("script", "count"), [({"error": "stopped", "pages": site(3)}, 3), ({}, 0)])
async def test_a_site_job_that_failed_or_found_nothing_gives_its_pages_and_then_fails(driver, script, count):
    driver.mock.script(URL, **script)
    pages, last = await crawl(driver)
    assert (len(pages), code_of(last)) == (count, "provider.job_failed")


async def test_a_site_job_lost_after_some_pages_is_not_run_again(driver):
    driver.mock.script(URL, pages=site(30))
    await driver.submit(crawl={})
    assert isinstance(await driver.poll(), SitePages)
    driver.mock.jobs.clear()
    assert code_of(await driver.poll()) == "provider.unfinished"


async def test_the_progress_of_the_largest_site_job_fits_in_a_record(driver):
    driver.mock.script(URL, pages=site(1000, html="<p>"))
    pages, last = await crawl(driver, max_pages=10_000)
    assert len(pages) == 1000
    assert len(msgspec.json.encode(last.captured)) * 10 < 200_000
