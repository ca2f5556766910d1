"""A mock of Bright Data's dataset snapshots."""

from collections.abc import Iterable
from typing import Any

from aiohttp import web

from fetchline.demo.providers.base import MockRoute, ProviderMock, reply
from fetchline.demo.providers.script import MockCall, MockJob


class BrightdataMock(ProviderMock):
    """Serves snapshots. A job's target is the `url` or `keyword` of its first input.

    The quirks are `building` and `building_200` (the first read comes too early), and `expired`.
    """

    kind = "brightdata"
    options = {"dataset": "gd_mock"}

    def routes(self) -> Iterable[MockRoute]:
        yield "submit", "POST", "/datasets/v3/trigger", self._submit
        yield "poll", "GET", "/datasets/v3/progress/{id}", self._poll
        yield "read", "GET", "/datasets/v3/snapshot/{id}", self._snapshot
        yield "cancel", "POST", "/datasets/v3/snapshot/{id}/cancel", lambda *_: web.Response(text="OK")

    def target_of(self, body: Any) -> Any:
        return body[0]["url"] if "url" in body[0] else body[0]["keyword"]

    def new_id(self, number: int) -> str:
        return f"s_{number}"

    def error_body(self, cause: str, status: int) -> Any:
        return {"validation_errors": [cause]} if cause == "bad_request" else {"message": cause}

    def _submit(self, call: MockCall, _: None) -> web.Response:
        if "dataset_id" not in call.query:
            return self.refuse("bad_request")
        return reply({"snapshot_id": self.start_job(call).id})

    def _poll(self, _: MockCall, job: MockJob) -> web.Response:
        if job.running:
            return reply({"snapshot_id": job.id, "status": job.script.state or "running"})
        if job.script.error:
            return reply({"snapshot_id": job.id, "status": "failed", "error_message": job.script.error})
        return reply({"snapshot_id": job.id, "status": "ready"})

    def _snapshot(self, _: MockCall, job: MockJob) -> web.Response:
        quirks = job.script.quirks
        if job.reads == 1 and quirks & {"building", "building_200"}:
            body = {"status": "building", "message": "Snapshot is building, try again in 10s"}
            return reply(body, 202 if "building" in quirks else 200)
        if "expired" in quirks or not job.records:
            return web.Response(status=400, text=f"Snapshot is {'expired' if job.records else 'empty'}")
        return reply(job.records)
