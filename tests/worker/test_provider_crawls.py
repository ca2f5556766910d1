"""Crawls and watches whose pages a provider fetches. One worker serves them all."""

import json

import pytest

from fetchline.demo.providers import MOCKS, Script
from tests.support.deployment import Deployment, until
from tests.support.faults import PROVIDER_ENV, provider_tables, running
from tests.support.sites import article
from tests.worker.test_watches import url_and_change


@pytest.fixture(scope="module")
def mocks():
    """Firecrawl has site jobs of its own, and ScraperAPI has none."""
    with running(MOCKS["firecrawl"](), MOCKS["scraperapi"]()) as started:
        for mock in started:
            mock.default = Script(status=404)
        yield {mock.kind: mock for mock in started}


@pytest.fixture(scope="module")
def deployment(bootstrap, tmp_path_factory, mocks):
    tables = provider_tables(**mocks) | {"defaults": {"first_poll_s": 0.05, "first_poll_render_s": 0.05}}
    with Deployment(bootstrap, tmp_path_factory.mktemp("crawls"), tables, env=PROVIDER_ENV) as deployment:
        deployment.start_worker()
        yield deployment


def serve(mock, url, *links, title="A page", **script):
    html = article(title).decode() + "".join(f'<a href="{link}"></a>' for link in links)
    mock.script(url, html=html, **script)


def changes_after_rounds(deployment, name, count):
    def ended():
        return sum(outcome["id"] == name for outcome in deployment.ended())

    wanted = ended() + count
    until(lambda: ended() >= wanted)
    records = [each for each in deployment.records("pages") if each.key().startswith(f"{name}/".encode())]
    return sorted(map(url_and_change, records))


@pytest.mark.parametrize("render", [False, True])
def test_a_provider_without_site_jobs_fetches_each_page_and_sitemap(deployment, mocks, render):
    mock, site = mocks["scraperapi"], f"https://render-{render}.test".lower()
    serve(mock, f"{site}/", "/linked", "/#/route", "/#part")
    mock.script(f"{site}/robots.txt", html=f"User-agent: *\nSitemap: {site}/map.xml\n")
    mock.script(f"{site}/map.xml", html=f"<urlset><url><loc>{site}/listed</loc></url></urlset>")
    for path in ("/linked", "/listed", "/#/route"):
        serve(mock, site + path)
    job_id = deployment.send(f"{site}/", provider="scraperapi", render=render, crawl={}, formats=["markdown"])

    crawl = deployment.outcome(job_id)["crawl"]
    assert (crawl["accepted"], crawl["rejected"], crawl["skipped"]) == (3 + render, 0, {})

    def pages():
        return {
            each["page"]["canonical_url"] for each in deployment.ended() if each.get("parent_id") == job_id
        }

    until(lambda: pages() == {site + path for path in ("/", "/linked", "/listed", "/#/route")[: 3 + render]})


@pytest.mark.parametrize("kind", ["firecrawl", "scraperapi"])
def test_a_watch_follows_the_links_itself_through_any_provider(deployment, mocks, kind):
    mock, site = mocks[kind], f"https://{kind}.test"
    serve(mock, f"{site}/", "/edited", "/deleted")
    for path in ("/edited", "/deleted"):
        serve(mock, site + path)
    watch = {"url": f"{site}/", "provider": kind, "render": True, "formats": ["text"], "every_s": 1}
    deployment.produce("watches", json.dumps(watch | {"crawl": {"sitemap": "skip"}}), key=kind)
    new = [(site + path, "new") for path in ("/", "/deleted", "/edited")]
    until(lambda: changes_after_rounds(deployment, kind, 0) == new)

    serve(mock, f"{site}/edited", title="Edited")
    serve(mock, f"{site}/deleted", status=410)
    later = sorted([*new, (f"{site}/deleted", "gone"), (f"{site}/edited", "changed")])
    until(lambda: changes_after_rounds(deployment, kind, 1) == later)
    deployment.produce("watches", None, key=kind)
