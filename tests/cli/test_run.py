import csv
import gzip
import signal
import threading
from collections import Counter
from pathlib import Path

import psutil
import pytest

from tests.cli.commands import count_requests, has_ended, json_lines, lines_of, started
from tests.support.deployment import until
from tests.support.sites import Sites, held, page, status

PAGES = Path(__file__).parents[3] / "shared" / "pages"
HOSTS = ("shop.test", "held.test")
GUARDED = {"network": {"allow_private": []}}


@pytest.fixture
def sites():
    with Sites() as sites:
        yield sites


@pytest.mark.skipif(not PAGES.is_dir(), reason="the folder of real pages is absent")
def test_270_real_pages_give_270_outcomes_that_another_client_also_sees(deploy, sites):
    """They are all on one site, so the bad ones among them open its breaker now and then."""
    urls = [
        sites.serve(f"shop.test/{file.stem}", page(body=gzip.decompress(file.read_bytes())))
        for file in sorted(PAGES.glob("*.html.gz"))
    ]
    quick = {"breaker_cooloff_s": 0.05, "retry_base_s": 0.05, "retry_ratio": 1}
    deployment = deploy({**GUARDED, "defaults": quick}, hosts=HOSTS)
    (deployment.folder / "urls.txt").write_text("\n".join(urls))
    deployment.run("run", "urls.txt", "--allow-private", "--out", "out.jsonl")

    written = lines_of(deployment.folder / "out.jsonl")
    assert len(urls) == 270 and [outcome["url"] for outcome in written] == urls
    assert deployment.outcomes([str(row) for row in range(1, 271)]) == written
    assert len(deployment.ended()) == 270
    assert 180 <= Counter(outcome["state"] for outcome in written)["accepted"] < 270


def test_every_row_of_a_sheet_gets_a_row_back_in_its_place(deploy, sites):
    good, gone = sites.serve("shop.test/1", page("=Kettle")), sites.serve("shop.test/2", status(404))
    rows = [f"k;{good};first", f";{gone};gone", f"k;{good};repeat", ";ask Ann;no URL", f";{good};no id"]
    deployment = deploy(hosts=HOSTS)
    sheet = "\r\n".join(["Range;;", "ID;Link;Note", *rows])
    (deployment.folder / "in.csv").write_text(sheet, encoding="utf-16")
    done = deployment.run("run", "in.csv", "--out", "out.csv", "--json")

    with (deployment.folder / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = [(row["id"], row["meta.Note"], row["code"], row["title"]) for row in csv.DictReader(file)]
    assert cells == [
        ("k", "first", "", "'=Kettle"),
        ("2", "gone", "http.not_found", ""),
        ("k", "repeat", "", "'=Kettle"),
        ("4", "no URL", "request.invalid", ""),
        ("5", "no id", "", "'=Kettle"),
    ]
    assert len(sites.hits("shop.test/1")) == 2
    assert "in.csv:6: 'ask Ann' cannot be fetched" in done.stderr
    (summary,) = json_lines(done.stdout)
    assert (summary["urls"], summary["accepted"], summary["rejected"]) == (5, 3, 2)


def test_a_killed_run_sends_no_request_twice_and_a_refused_private_address_names_the_flag(deploy, sites):
    deployment = deploy(GUARDED)
    command = ("run", sites.url("127.0.0.1/1"), sites.url("127.0.0.1/2"), "--out", "-")
    with started(deployment.folder, *command, "--no-worker"):
        until(lambda: list(deployment.folder.glob(".fetchline/runs/*/journal.json")))
        until(lambda: count_requests(deployment) == 2)
        assert "in use by another fetchline process" in deployment.run(*command, status=1).stderr
    done = deployment.run(*command)
    assert [outcome["reason"]["code"] for outcome in json_lines(done.stdout)] == ["policy.address"] * 2
    assert count_requests(deployment) == 2
    assert "add --allow-private" in done.stderr
    assert not sites.log


def test_on_the_local_broker_a_run_resumes_after_ctrl_c_and_after_a_kill(tmp_path, sites):
    second, third = threading.Event(), threading.Event()
    urls = [
        sites.serve("shop.test/good", page()),
        sites.serve("shop.test/gone", status(404)),
        sites.serve("held.test/second", held(second)),
        sites.serve("held.test/third", held(third)),
    ]
    (tmp_path / "fetchline.toml").write_text(
        '[network.hosts]\n"shop.test" = "127.0.0.1"\n"held.test" = "127.0.0.1"'
    )
    command = ("run", *urls, "--allow-private", "--rate", "0", "--out", "out.jsonl")

    for stop, ended, release in ((signal.SIGINT, 2, second), (signal.SIGKILL, 3, third)):
        with started(tmp_path, *command) as run:
            until(lambda: len(lines_of(tmp_path / "out.jsonl")) == ended or run.poll())  # noqa: B023
            children = psutil.Process(run.pid).children(recursive=True)
            run.send_signal(stop)
            assert run.wait(120) == (130 if stop == signal.SIGINT else -9)
        until(lambda: all(map(has_ended, children)))  # noqa: B023
        release.set()

    with started(tmp_path, *command) as run:
        assert run.wait(120) == 0
    assert "resuming" in (tmp_path / "command.log").read_text()
    written = lines_of(tmp_path / "out.jsonl")
    assert [outcome["url"] for outcome in written] == urls
    assert [outcome["state"] for outcome in written] == ["accepted", "rejected", "accepted", "accepted"]
    assert len(sites.hits("shop.test")) == 2
    assert not list((tmp_path / ".fetchline" / "runs").iterdir())


def test_the_demo_passes_its_drill(deploy):
    *jobs, total = json_lines(deploy().run("demo", "--config", "fetchline.toml", "--json").stdout)
    assert total == {"sent": 10, "ended": 10, "faults": []}
    codes = {job["code"] for job in jobs}
    assert codes == {None, "transport.timeout", "content.consent", "http.server_error"}
