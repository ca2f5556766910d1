import asyncio
import math

import pytest
import tomli_w

from fetchline.cli.providers import _build_request
from fetchline.cli.trial import _first_call
from fetchline.demo.providers import MOCKS
from fetchline.messages.request import Request
from fetchline.settings import Settings
from tests.cli.commands import in_process
from tests.support.providers import KEY_ENV, URL


async def test_a_trial_says_when_its_cancel_failed(tmp_path, monkeypatch):
    async with MOCKS["firecrawl"]() as mock:
        monkeypatch.setenv(KEY_ENV, mock.key)
        config = tmp_path / "fetchline.toml"
        config.write_text(tomli_w.dumps({"providers": {"mine": mock.section(KEY_ENV)}}))
        mock.script(URL, takes_s=math.inf)
        mock.fault("cancel", 500)
        command = ("providers", "test", "mine", URL, "--wait", 2, "--config", config)
        done = await asyncio.to_thread(in_process, *command, status=1)
    assert "could not be cancelled" in done.stdout and "asked the provider" not in done.stdout


@pytest.mark.parametrize(
    ("typed", "url"),
    [
        ("shop.example/p", "https://shop.example/p"),
        ("shop.example:8080/p", "http://shop.example:8080/p"),
        ("shop.example/p?from=http://a.example", "https://shop.example/p?from=http://a.example"),
        ("<https://shop.example/p>", "https://shop.example/p"),
    ],
)
def test_a_trial_reads_an_address_as_run_does(typed, url):
    assert _build_request(typed, None, {}).url == url


def test_a_trial_takes_the_policys_formats_only_if_the_request_gives_none():
    settings = Settings()
    formats = [_first_call(settings, "mine", Request(url=URL, formats=each)).formats for each in (None, ())]
    assert formats == [settings.policy_of("shop.example").formats, ()]
