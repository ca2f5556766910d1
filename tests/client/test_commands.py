"""The commands and examples that work through a running deployment."""

import subprocess
import sys
from pathlib import Path

from tests.cli.commands import json_lines
from tests.support.sites import page, status

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_example(deployment, name, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, cwd=deployment.folder, env=deployment.env)
    assert done.returncode == 0, done.stderr
    return done


def test_results_shows_the_outcomes_of_what_submit_sent(deployment, sites):
    urls = [sites.serve("shop.test/sent", page("Kettle")), sites.serve("shop.test/lost", status(404))]
    receipts = json_lines(
        deployment.run("submit", "-", "--batch", "b1", "--json", stdin="\n".join(urls)).stdout
    )
    outcomes = json_lines(
        deployment.run("results", "--batch", "b1", "--follow", "--limit", 2, "--json").stdout
    )
    assert {(o["id"], o["url"]) for o in outcomes} == {(r["id"], r["url"]) for r in receipts}
    (line,) = deployment.run(
        "results", "--batch", "b1", "--state", "rejected", "--since", "1h"
    ).stdout.splitlines()
    assert line.split()[:4] == ["rejected", receipts[1]["id"], urls[1], "http.not_found:"]


def test_run_leaves_the_work_to_running_workers_and_answers_a_repeat_of_an_earlier_run(deployment, sites):
    command = ("run", sites.url("shop.test/twice"), "--batch", "b2", "--formats", "text")
    first, second = deployment.run(*command), deployment.run(*command)
    assert "do the fetching" in first.stderr
    assert json_lines(first.stdout) == json_lines(second.stdout)
    assert list(json_lines(first.stdout)[0]["page"]["content"]) == ["text"]
    assert len(sites.hits("shop.test/twice")) == 1


def test_the_live_retrieval_example_leaves_out_a_bad_source(deployment, sites):
    good, gone = sites.serve("news.test/1", page("The flood")), sites.serve("news.test/2", status(404))
    done = run_example(deployment, "live_retrieval.py", good, gone)
    assert done.stdout.startswith(f"Source: {good}\n") and "# The flood" in done.stdout
    assert done.stderr == f"left out {gone}: http.not_found\n"


def test_the_nightly_refresh_example_passes_on_only_changed_pages(deployment, sites):
    same, edited = sites.url("docs.test/same"), sites.serve("docs.test/edited", page("Old"), page("New"))
    (deployment.folder / "nightly.txt").write_text(f"{same}\n{edited}\n")
    first, second = (run_example(deployment, "nightly_refresh.py", "nightly.txt") for _ in range(2))
    assert {change["url"] for change in json_lines(first.stdout)} == {same, edited}
    assert [(change["url"], change["text"][:3]) for change in json_lines(second.stdout)] == [(edited, "New")]
    assert second.stderr == ""
