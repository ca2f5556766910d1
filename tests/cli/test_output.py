import csv
import json
from pathlib import Path
from urllib.parse import unquote

import msgspec
import pytest

from fetchline.cli.batch.progress import RunProgress
from fetchline.cli.options import parse_since
from fetchline.cli.output.files import OutFile, check_out
from fetchline.cli.wording import outcome_line
from fetchline.errors import UsageError
from fetchline.messages.events import Event
from fetchline.messages.outcome import Outcome
from fetchline.messages.reasons import Code
from fetchline.messages.times import format_time
from fetchline.settings import Settings

AT = "2030-01-02T03:04:05.000Z"


def record(job_id="1", meta=None, **page):
    facts = {"final_url": None, "canonical_url": None, "status": 200, "fetched_at": AT, "record_key": "k"}
    outcome = dict.fromkeys(["batch", "source", "domain", "provider", "provider_job_id"]) | {
        "v": 1,
        "id": job_id,
        "state": "accepted",
        "tenant": "default",
        "url": "https://a.test/",
        "attempts": 1,
        "polls": 0,
        "history": [],
        "created_at": AT,
        "finished_at": AT,
        "origin": {"topic": "t", "partition": 0, "offset": 0},
        "meta": meta,
        "page": facts | page,
    }
    return json.dumps(outcome, indent=1).encode()


def sheet_of(path, *records):
    with OutFile(path) as out:
        for position, value in enumerate(records):
            out.add(position, value)
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t" if path.suffix == ".tsv" else ","))


def test_json_lines_can_be_watched_and_end_in_the_order_of_the_list(tmp_path):
    path = tmp_path / "out.jsonl"
    with OutFile(path) as out:
        out.add(1, record("second"))
        assert json.loads(path.read_text())["id"] == "second"
        out.add(0, record("first"))
    assert [json.loads(line)["id"] for line in path.read_text().splitlines()] == ["first", "second"]


@pytest.mark.parametrize("name", ["out.csv", "out.tsv"])
def test_a_sheet_has_a_column_for_every_key_of_meta_and_fields(tmp_path, name):
    first, second = sheet_of(
        tmp_path / name, record(meta={"sku": "é,\n1", "n": -1.5}), record(meta=7, fields={"price": "24.90"})
    )
    assert (first["meta.sku"], first["meta.n"], first["fields.price"]) == ("é,\n1", "-1.5", "")
    assert (second["meta"], second["fields.price"], second["status"]) == ("7", "24.90", "200")


@pytest.mark.parametrize("text", ["=1+1", "+44 20", "-2+3", "@SUM(A1)", "\t=1", " =1", "＝1"])
def test_text_that_looks_like_a_formula_stays_text(tmp_path, text):
    (row,) = sheet_of(tmp_path / "out.csv", record(text, meta={"note": text}, title=text))
    assert row["id"] == row["title"] == row["meta.note"] == f"'{text}"


def test_a_page_too_long_for_a_cell_goes_to_a_file(tmp_path):
    html = "😀" * 20_000
    short, long = sheet_of(
        tmp_path / "out.csv", record(content={"html": "<p>"}), record(content={"html": html})
    )
    assert (short["content.html"], short["file.html"], long["content.html"]) == ("<p>", "", "")
    assert Path(unquote(long["file.html"].removeprefix("file://"))).read_text() == html


def test_an_output_that_cannot_be_written_is_refused_before_any_fetch(tmp_path):
    (urls := tmp_path / "urls.csv").write_text("a.test")
    faults = {
        urls: "overwrite the list",
        tmp_path: "Is a directory",
        tmp_path / "a.xlsx": "cannot write .xlsx",
    }
    for out, message in faults.items():
        with pytest.raises(UsageError, match=message):
            check_out(out, [str(urls)])
    assert urls.read_text() == "a.test"


def test_a_title_cannot_drive_the_terminal():
    line = outcome_line(msgspec.json.decode(record(title="\x1b[2J\r\n\u202eKettle"), type=Outcome))
    assert line.isprintable() and "Kettle" in line


def test_progress_says_what_each_domain_waits_for_with_the_troubled_ones_first():
    progress = RunProgress(Settings(), ["big.test"] * 9 + ["busy.test", "down.test", "app.test", None])

    def record_event(kind, domain, **facts):
        progress.record_event(Event(v=1, type=kind, at=AT, domain=domain, **facts))

    record_event("deferred", "busy.test", reason=Code.RATE_LIMITED, until=format_time(1030))
    record_event("breaker_opened", "down.test", reason=Code.TIMEOUT, until=format_time(1015))
    record_event("breaker_opened", "someone-elses.test", reason=Code.TIMEOUT)
    record_event("submitted", "app.test", provider="mine", provider_job_id="job_1")
    assert progress.wait_lines(now=1000) == [
        "down.test: 1 to go, breaker open after transport.timeout; a probe goes in 15 s",
        "busy.test: 1 to go, next try in 30 s, after http.rate_limited",
        "app.test: 1 to go, polling mine for job_1",
        "big.test: 9 to go, at 2 a second",
    ]


def test_since_takes_an_age_a_date_or_a_time():
    assert parse_since("1970-01-02") == parse_since("1970-01-02T01:00:00+01:00") == 86_400
    assert parse_since("1h") - parse_since("2h") == pytest.approx(3600, abs=60)
    with pytest.raises(UsageError, match="give an age"):
        parse_since("yesterday")
