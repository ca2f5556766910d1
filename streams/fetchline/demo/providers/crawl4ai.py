"""A mock of Crawl4AI's job routes."""

from collections.abc import Iterable
from typing import Any

from aiohttp import web

from fetchline.demo.providers.base import MockRoute, ProviderMock, reply
from fetchline.demo.providers.script import MockCall, MockJob


class Crawl4aiMock(ProviderMock):
    """Serves crawl jobs of one URL.

    The quirks are `robots` (a 403 that the target never sent) and `blocked` (Crawl4AI reports a bot wall).
    """

    kind = "crawl4ai"

    def routes(self) -> Iterable[MockRoute]:
        yield "submit", "POST", "/crawl/job", lambda call, _: reply({"task_id": self.start_job(call).id}, 202)
        yield "poll", "GET", "/crawl/job/{id}", self._poll

    def target_of(self, body: Any) -> Any:
        return body["urls"][0]

    def new_id(self, number: int) -> str:
        return f"crawl_{number:08x}"

    def error_body(self, cause: str, status: int) -> Any:
        if status == 500:
            return {"error": "Internal server error", "correlation_id": "c1"}
        return {"detail": cause}

    def _poll(self, _: MockCall, job: MockJob) -> web.Response:
        script = job.script
        task = {"task_id": job.id, "_links": {"self": {"href": self.advertised_url(f"/llm/{job.id}")}}}
        if job.running:
            return reply(task | {"status": script.state or "processing"})
        if script.error:
            return reply(task | {"status": "failed", "error": script.error})
        blocked = script.status in (403, 429, 503) or "blocked" in script.quirks
        page = {
            "url": job.target,
            "success": not blocked,
            "error_message": "Blocked by anti-bot protection" if blocked else "",
            "status_code": 301 if script.final_url else script.status,
            "response_headers": {"content-type": "text/plain"} if script.final_url else script.headers,
            "redirected_status_code": script.status,
            "redirected_url": job.final_url,
            "html": job.html,
            "cleaned_html": "<h1>Kettle, from the provider</h1>",
            "markdown": {"raw_markdown": "# Kettle, from the provider"},
        }
        if "robots" in script.quirks:
            page = {"url": job.target, "success": False, "status_code": 403, "html": ""}
            page["error_message"] = "Access denied by robots.txt"
        return reply({**task, "status": "completed", "result": {"success": True, "results": [page]}})
