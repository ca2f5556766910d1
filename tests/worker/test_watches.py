"""Crawls and watches, from the topics through real workers to real sites."""

import gzip
import json

from tests.support.deployment import until
from tests.support.sites import article, page, redirect, robots, status

HOST, WATCHED = "docs.test", "watched.test"


def linking(*paths, title="A page"):
    links = "".join(f'<a href="{path}">a link</a>' for path in paths)
    return page(body=article(title) + f"<nav>{links}</nav>".encode())


def test_a_crawl_follows_links_and_a_gzipped_sitemap(deploy, sites):
    listed = f"<urlset><url><loc>{sites.url(f'{HOST}/guide/listed')}</loc></url></urlset>"
    sites.serve(f"{HOST}/robots.txt", robots("User-agent: *\nDisallow: /guide/private\nSitemap: /map.xml.gz"))
    sites.serve(
        f"{HOST}/map.xml.gz",
        status(200, {"Content-Type": "application/gzip"}, gzip.compress(listed.encode())),
    )
    sites.serve(f"{HOST}/guide", redirect("/guide/"))
    sites.serve(f"{HOST}/guide/", linking("a#part", "a?utm_source=menu", "private", "/blog"))
    for path in ("a", "listed"):
        sites.serve(f"{HOST}/guide/{path}", linking("./"))
    deployment = deploy({"defaults": {"robots": True}}, hosts=[HOST])
    deployment.start_worker()
    job_id = deployment.send(sites.url(f"{HOST}/guide"), crawl={}, formats=["markdown"])

    crawl = deployment.outcome(job_id)["crawl"]
    assert (crawl["accepted"], crawl["rejected"], crawl["truncated"]) == (3, 1, False)
    paths = [hit.path for hit in sites.hits(HOST, robots=True)]
    assert sorted(paths) == ["/guide", "/guide/", "/guide/a", "/guide/listed", "/map.xml.gz", "/robots.txt"]


def test_a_watch_mirrors_a_site_through_a_kill_and_a_wiped_disk(deploy, sites):
    sites.serve(f"{WATCHED}/", linking("/edited", "/deleted", "/same"))
    for path in ("edited", "deleted", "same", "added"):
        sites.serve(f"{WATCHED}/{path}", linking(title=path))
    deployment = deploy(hosts=[WATCHED])
    worker = deployment.start_worker()
    watch = {"url": sites.url(f"{WATCHED}/"), "crawl": {}, "formats": ["markdown"], "every_s": 1}
    deployment.produce("watches", json.dumps(watch), key="docs")

    def changes_after_rounds(count):
        def ended():
            return sum("crawl" in outcome for outcome in deployment.ended())

        wanted = ended() + count
        until(lambda: ended() >= wanted)
        records = deployment.records("pages")
        return [(url.rpartition("/")[2], change) for url, change in map(url_and_change, records)]

    first = changes_after_rounds(2)
    assert sorted(first) == [(path, "new") for path in ("", "deleted", "edited", "same")]
    sites.serve(f"{WATCHED}/edited", linking("/added", title="Edited"))
    sites.serve(f"{WATCHED}/deleted", status(404))
    worker.kill()
    deployment.start_worker()
    later = changes_after_rounds(4)[len(first) :]
    assert sorted(later) == [("added", "new"), ("deleted", "gone"), ("edited", "changed")]


def url_and_change(record):
    if record.value() is None:
        return dict(record.headers())["url"].decode(), "gone"
    value = json.loads(record.value())
    return value["url"], value["change"]
