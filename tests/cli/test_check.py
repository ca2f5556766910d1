import gzip
import json
import os
import subprocess
import sys

import pytest

from fetchline.cli.check import check
from fetchline.errors import UsageError
from tests.cli.commands import in_process
from tests.pages.documents.files import SCAN, pdf, text
from tests.support.pages import ROOT, article, page

FIXTURES = ROOT / "examples" / "fixtures"


def rows(capsys):
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def test_the_shipped_fixtures_get_their_verdicts():
    command = [sys.executable, "-m", "fetchline", "check", ".", "--json"]
    done = subprocess.run(command, cwd=FIXTURES, capture_output=True, check=True)
    states = [json.loads(line)["state"] for line in done.stdout.splitlines()]
    assert sorted(states) == ["accepted"] + ["rejected"] * 5


def test_a_fixture_with_another_verdict_fails_the_run(capsys):
    assert check(FIXTURES / "missing-field.html") == 1
    assert "(EXPECTED content.missing_field)" in capsys.readouterr().out


def test_plain_and_gzipped_pages_are_judged_without_a_url(tmp_path, capsys):
    (tmp_path / "a.html.gz").write_bytes(gzip.compress(article().encode()))
    (tmp_path / "b").write_text(page("", "Access Denied"))
    assert check(tmp_path / "a.html.gz", tmp_path / "b", json=True) == 1
    good, bad = rows(capsys)
    assert (good["state"], good["reason"]) == ("accepted", None)
    assert (bad["file"], bad["reason"]["code"]) == (str(tmp_path / "b"), "content.denied")


def test_the_url_and_rules_can_be_given(tmp_path, capsys):
    (tmp_path / "a.html").write_text(page("<h1>Log in</h1><input type=password>"))
    assert check(tmp_path, url="https://a.test/login", expect='{"fields": {"h": "h1"}}', json=True) == 0
    assert rows(capsys)[0]["fields"] == {"h": "Log in"}


def test_a_pages_text_cannot_reach_the_terminal_as_escapes(tmp_path, capsys):
    (tmp_path / "\x1b[2J.html").write_text(page("", "Access Denied | \x1b[31m"))
    check(tmp_path)
    assert "\x1b" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (None, {}, "no such file"),
        (gzip.compress(b"x" * 99)[:-9], {}, "cannot read"),
        (b"x", {"url": "a.test"}, "not an absolute URL"),
        (b"x", {"expect": '{"contain": []}'}, "contains"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(tmp_path, data, options, message):
    if data:
        (tmp_path / "a.html").write_bytes(data)
    with pytest.raises(UsageError, match=message):
        check(tmp_path / "a.html", **options)


def test_a_title_is_printed_in_utf8_whatever_the_locale(tmp_path):
    (saved := tmp_path / "page.html").write_text("<title>Théière</title><p>A pot for tea.", encoding="utf-8")
    command = [sys.executable, "-m", "fetchline", "check", saved, "--json"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert "Théière" in printed.decode()


def test_a_folder_of_pages_and_documents_is_converted_with_each_ones_options(tmp_path):
    (tmp_path / "a.html").write_text(article("<div id=fee><h2>Fee</h2><p>5 <b>euros</b></div>"))
    (tmp_path / "b.pdf").write_bytes(pdf(text(50, 100, "Closed today.")))
    (tmp_path / "c.pdf").write_bytes(pdf(SCAN))
    (tmp_path / "fixtures.toml").write_text(
        '["a.html"]\nextract.main = "#fee"\n["c.pdf"]\nformats = ["text"]\nverdict = "content.unsupported"'
    )
    (tmp_path / "settings.toml").write_text("defaults.extract.exclude = ['b']\nstore.inline_max_bytes = 50")
    options = ("--config", tmp_path / "settings.toml", "--format", "markdown,chunks", "--json")
    found = [
        json.loads(line)["content"] for line in in_process("check", tmp_path, *options).stdout.splitlines()
    ]
    assert [content.get("markdown") for content in found] == ["## Fee\n\n5", "Closed today.", None]
    assert found[0]["chunks"][0]["headings"] == ["Fee"]


def test_a_format_is_printed_below_the_verdict(tmp_path):
    file = tmp_path / "a.txt"
    file.write_text("Fees\n\t5\xa0euros\x1b")
    assert in_process("check", file, "--format", "text").stdout == f"accepted  {file}\nFees\n\t5\xa0euros\n\n"
    with pytest.raises(UsageError, match="cannot print 'raw'"):
        check(file, formats=("raw",))
    with pytest.raises(UsageError, match="no CSS selector"):
        check(file, extract='{"main": "a["}')
