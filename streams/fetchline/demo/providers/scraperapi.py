"""A mock of ScraperAPI's async jobs."""

import base64
from collections.abc import Iterable
from typing import Any

from aiohttp import web

from fetchline.demo.providers.base import MockRoute, ProviderMock, reply
from fetchline.demo.providers.script import PDF, MockCall, MockJob


class ScraperapiMock(ProviderMock):
    """Serves jobs. Only the submit needs the key, in its body. With the quirk `binary`, the page is a PDF."""

    kind = "scraperapi"
    statuses = ProviderMock.statuses | {"no_credits": 403}

    def routes(self) -> Iterable[MockRoute]:
        yield "submit", "POST", "/jobs", lambda call, _: reply(self._job(self.start_job(call), "running"))
        yield "poll", "GET", "/jobs/{id}", self._poll
        yield "cancel", "DELETE", "/jobs/{id}", lambda *_: web.Response()

    def authorised(self, call: MockCall) -> bool:
        return call.phase != "submit" or (isinstance(call.body, dict) and call.body.get("apiKey") == self.key)

    def _job(self, job: MockJob, status: str) -> dict[str, Any]:
        return {
            "id": job.id,
            "status": status,
            "statusUrl": self.advertised_url(f"/jobs/{job.id}"),
            "url": job.target,
        }

    def _poll(self, _: MockCall, job: MockJob) -> web.Response:
        script = job.script
        if job.running:
            return reply(self._job(job, script.state or "running"))
        if script.error:
            return reply(self._job(job, "failed") | {"failReason": script.error})
        binary = "binary" in script.quirks
        content = {"base64EncodedBody": base64.b64encode(PDF).decode()} if binary else {"body": job.html}
        headers = script.headers | {"sa-final-url": job.final_url}
        response = {"statusCode": script.status, "headers": headers, **content}
        return reply(self._job(job, "finished") | {"response": response})
