import asyncio
import math

import tomli_w

from fetchline.demo.providers import MOCKS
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
