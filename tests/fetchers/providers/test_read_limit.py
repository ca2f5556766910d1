"""Results that take more reads than `reads_per_min` allows in one window."""

from fetchline.core.calls import Running
from fetchline.demo.providers import Script
from tests.support.providers import URL, code_of, driving, page_of


async def poll_in_a_new_window(driver):
    driver.providers._accounts["p"].read_budget._starts.clear()
    return await driver.poll()


async def test_a_paged_result_continues_in_each_window_and_no_page_is_read_twice():
    records = [{"n": n} for n in range(4500)]
    async with driving("apify", reads_per_min=2) as driver:
        driver.mock.script(URL, data=records)
        await driver.submit()
        *waits, last = [await poll_in_a_new_window(driver) for _ in range(3)]
        assert all(isinstance(wait, Running) for wait in waits)
        assert page_of(last).supplied == {"data": records}
        assert len(driver.mock.calls_for(URL, "read")) == 5


async def test_a_faulty_page_is_read_again():
    async with driving("apify", reads_per_min=2) as driver:
        driver.mock.script(URL, data=[{"n": 1}])
        driver.mock.fault("read", "not_json")
        await driver.submit()
        assert code_of(await poll_in_a_new_window(driver)) == "provider.bad_reply"
        assert page_of(await poll_in_a_new_window(driver)).supplied == {"data": [{"n": 1}]}


async def test_a_site_jobs_list_does_not_take_the_only_read_of_every_window():
    urls = [f"https://shop.test/{number}" for number in range(3)]
    async with driving("nstdata", reads_per_min=1) as driver:
        driver.mock.script(URL, pages=[(url, Script(quirks={"refs"})) for url in urls])
        await driver.submit(crawl={})
        results = [await poll_in_a_new_window(driver) for _ in range(4)]
    assert [page.url for result in results[1:] for page in getattr(result, "pages", ())] == urls
    assert results[-1].done
