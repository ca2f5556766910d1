"""A mock of the `generic` provider."""

from collections.abc import Iterable
from functools import cached_property

from aiohttp import web

from fetchline.demo.providers.base import MockRoute, ProviderMock, reply
from fetchline.demo.providers.script import MockCall, MockJob


class GenericMock(ProviderMock):
    """Serves a submit route and a poll route. A repeated idempotency key gets the same job."""

    kind = "generic"

    @cached_property
    def _jobs_by_key(self) -> dict[str, MockJob]:
        return {}

    def routes(self) -> Iterable[MockRoute]:
        yield "submit", "POST", "/jobs", self._submit
        yield "poll", "GET", "/jobs/{id}", self._poll

    def _submit(self, call: MockCall, _: None) -> web.Response:
        key = call.headers.get("idempotency-key", "")
        job = self._jobs_by_key.get(key) or self.start_job(call)
        if key:
            self._jobs_by_key[key] = job
        call.job_id = job.id
        return reply({"job_id": job.id, "status": "pending"})

    def _poll(self, _: MockCall, job: MockJob) -> web.Response:
        if job.running:
            return reply({"status": job.script.state or "processing"})
        if job.script.error:
            return reply({"status": "failed", "error": job.script.error})
        result = {"html": job.html, "status_code": job.script.status, "url": job.final_url}
        return reply({"status": "completed", "result": result})
