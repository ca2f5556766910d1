"""The state of one provider call, and the HTTP requests that are made for it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import httpx
from msgspec import msgpack

from fetchline.core.calls import Call, Failed, Running
from fetchline.errors import UsageError
from fetchline.fetchers.failure import FetchError
from fetchline.fetchers.providers import http
from fetchline.fetchers.providers.account import ProviderAccount, TracedRequest
from fetchline.fetchers.providers.compression import TooLargeError
from fetchline.fetchers.providers.description import DONE, RUNNING, ApiRoute, Phase, ReplyRule, first_rule
from fetchline.fetchers.providers.replies import as_number, as_status, default_code, select
from fetchline.fetchers.providers.routes import build_request
from fetchline.fetchers.providers.selectors import Scope
from fetchline.fetchers.providers.submits import request_scope
from fetchline.fetchers.providers.templates import as_text
from fetchline.fetchers.providers.transport import RequestLimits
from fetchline.fetchers.retry_after import parse_retry_after
from fetchline.messages.reasons import ACCOUNT_REFUSALS, Code
from fetchline.pages.untyped_json import parse_lenient_json

T = TypeVar("T")

_DETAIL_CHARS = 400
_TEXT_BYTES = 4096


class CallEnded(Exception):
    """Raised to end a provider call early, with the result that the core should get."""

    def __init__(self, result: Failed | Running) -> None:
        self.result = result


class CallContext:
    """The state of one submit, poll or cancel. A poll may take several HTTP requests to read a result."""

    def __init__(self, account: ProviderAccount, call: Call, admit: http.AdmitReply | None = None) -> None:
        self.account = account
        self.description = account.description
        self.call = call
        self.policy = account.settings.policy_of(call.domain)
        self.job_id = call.provider_job_id
        self.captured = dict(call.captured)
        self.cost: float | None = None
        self.item_scopes: list[Scope] = []
        """The scopes of the items that `tokens` has not searched yet."""
        self.last_json_reply = b""
        self.scope = request_scope(self.description, account.options, call.request, call.formats)
        self.scope.update(
            id=self.job_id,
            captured=self.captured,
            fresh=call.attempt > 1 or call.track_changes,
            # Four fifths of our time, so that the provider can still report its own timeout.
            timeout_ms=int(call.timeout_s * 800),
        )
        self._deadline = asyncio.get_running_loop().time() + call.timeout_s
        self._admit = admit
        self._key_sent = account.credentials.key
        self._tokens: set[str] = set()
        self._reads: dict[tuple[str | None, str], bytes] = {}
        self._json_reads: dict[tuple[str | None, str], http.Reply] = {}

    async def request_json(
        self, phase: Phase, route: ApiRoute, scope: Scope, target: str | None = None
    ) -> Scope:
        """Makes a request whose reply is JSON, and returns the scope with that reply added.

        `target` replaces the route's path and query. Raises CallEnded if the request fails.
        """

        async def request() -> Scope:
            outgoing = self._build_request(phase, route, scope, target)
            if phase == "read":
                reply = await self._read_json(outgoing)
            else:
                reply = await self._send(phase, outgoing, Code.BAD_REPLY)
            self.last_json_reply = reply.body
            return self._check_reply(phase, reply, scope, parse_lenient_json(reply.body))

        scope = await self._with_current_key(request)
        if scope["body"] is None and phase != "cancel":
            detail = f"the {phase}'s reply is {'not JSON' if self.last_json_reply else 'empty'}"
            raise self.unusable(detail) if phase == "read" else self.end_with(Code.BAD_REPLY, detail)
        return scope

    async def download(self, route: ApiRoute, scope: Scope) -> bytes:
        """Reads a reference or a file as bytes. Raises CallEnded if the request fails."""
        return await self._with_current_key(lambda: self._download(route, scope))

    async def _with_current_key(self, request: Callable[[], Awaitable[T]]) -> T:
        """Makes a request. If its key is refused and has been replaced, it is made again with the new one.

        That is safe for a submit too, because a refused submit makes no job.
        """
        try:
            return await request()
        except CallEnded as ended:
            failure, credentials = ended.result, self.account.credentials
            if not (isinstance(failure, Failed) and failure.code in ACCOUNT_REFUSALS):
                raise
            try:
                await credentials.read_again()
            except UsageError as error:
                failure.detail += f"; {error}"
            if credentials.key == self._key_sent:
                raise
        return await request()

    async def _read_json(self, outgoing: http.Outgoing) -> http.Reply:
        """Reads a result or a page of a list, unless the last poll read it before it met `reads_per_min`."""
        key = self.job_id, repr(outgoing)  # a cursor may be in the body or a header
        if cached := self.account.read_cache.pop(key):
            reply = msgpack.decode(cached, type=http.Reply)
            await self._wait_for_memory(reply)
        else:
            reply = await self._send("read", outgoing, Code.BAD_REPLY)
        if self.job_id is not None and 200 <= reply.status < 300:
            self._json_reads[key] = reply
        return reply

    async def _download(self, route: ApiRoute, scope: Scope) -> bytes:
        outgoing = self._build_request("read", route, scope)
        key = self.job_id, f"{outgoing.target} {scope['ref']}"
        content = self._reads.get(key) or self.account.read_cache.pop(key)
        if content is None:
            reply = await self._send("read", outgoing, Code.CONTENT_TOO_LARGE)
            content = reply.body
            body = parse_lenient_json(content) if len(content) <= _TEXT_BYTES else None
            succeeded, envelope = 200 <= reply.status < 300, self.description.replies.envelope
            self._check_reply("read", reply, scope, None if succeeded else body)
            # The target site may have written this body, so an error in it must not count against the
            # account. If the account is at fault, the next poll will show it.
            if envelope and envelope.failed.holds(scope | {"body": body}):
                detail = "the stored output is an error envelope"
                status = as_status(envelope.status(scope | {"body": body})) or 0
                may_pass = status == 429 or status >= 500
                raise self.end_with(Code.BAD_REPLY, detail) if may_pass else self.unusable(detail)
        self._reads[key] = content
        return content

    def cache_reads(self) -> None:
        """Caches this call's downloads, so that the next poll need not repeat them."""
        for key, content in self._reads.items():
            self.account.read_cache.put(key, content)

    def drop_reads(self) -> None:
        self._reads.clear()

    def drop_json_reads(self) -> None:
        self._json_reads.clear()

    def failed(self, code: Code, detail: str, retry_after_s: float | None = None) -> Failed:
        """Builds a failure whose detail is masked, shortened and on one line."""
        if code in ACCOUNT_REFUSALS:
            self.account.credentials.refused_key = self._key_sent
        kept_s = self.description.timing.results_kept_s
        if code is Code.JOB_LOST and kept_s:
            detail += f" (results are kept for {kept_s / 3600:g} h)"
        detail = " ".join(self.mask(f"{self.account.name}: {detail}")[:_DETAIL_CHARS].split())
        return Failed(code, detail, retry_after_s=retry_after_s, provider_job_id=self.job_id, cost=self.cost)

    def end_with(self, code: Code, detail: str) -> CallEnded:
        """Builds the exception that ends the call with a failure."""
        return CallEnded(self.failed(code, detail))

    def unusable(self, detail: str) -> CallEnded:
        """Builds the exception that ends the call because a finished job's result cannot be read."""
        failure = self.failed(Code.BAD_REPLY, detail)
        failure.is_unusable_result = True
        return CallEnded(failure)

    def running(self, hint_s: float | None = None) -> Running | Failed:
        """Builds the result that tells the core to poll the job again."""
        if self.job_id is None:
            return self.failed(Code.BAD_REPLY, "the submit's reply has no job id")
        return Running(self.job_id, self.captured, hint_s, self.cost)

    def apply_rule(self, rule: ReplyRule, scope: Scope, what: str) -> Running | Failed:
        """Builds the result of a rule whose `then` is not `done`. `what` starts its default detail."""
        if rule.then == RUNNING:
            return self.running(self.requested_wait_s(scope))
        detail = as_text(rule.detail(scope)) if rule.detail else self.with_message(what, scope)
        code = Code(rule.then)
        wait_s = self.requested_wait_s(scope) if code.boundary == "provider" else None
        failure = self.failed(code, detail, wait_s)
        failure.retry = rule.retry
        failure.is_unusable_result = code is Code.BAD_REPLY and "item" in scope
        return failure

    def with_message(self, what: str, scope: Scope) -> str:
        """Appends the provider's own error message to `what`, if the reply has one."""
        message = as_text(select(self.description.replies.message, scope)) or scope["text"]
        return f"{what}: {message}" if message else what

    def requested_wait_s(self, scope: Scope) -> float | None:
        """Returns how long the provider asks us to wait, from Retry-After or from the reply's body."""
        replies = self.description.replies
        seconds = parse_retry_after(scope["headers"].get("retry-after"), time.time())
        if seconds is None:
            seconds = as_number(select(replies.wait_s, scope))
        if seconds is None and (milliseconds := as_number(select(replies.wait_ms, scope))) is not None:
            seconds = milliseconds / 1000
        return seconds

    def mask(self, text: str) -> str:
        return self.account.credentials.mask(text, self.tokens())

    def tokens(self) -> set[str]:
        """Returns the reference tokens of the items seen so far, which give access to stored output.

        They are looked up only on demand, because most calls have nothing to mask.
        """
        while self.item_scopes:
            scope = self.item_scopes.pop()
            found = (select(source.ref, scope) for source in self.description.formats.values())
            self._tokens.update(token for token in found if isinstance(token, str))
        return self._tokens

    def _build_request(
        self, phase: Phase, route: ApiRoute, scope: Scope, target: str | None = None
    ) -> http.Outgoing:
        self._key_sent = self.account.credentials.key
        try:
            return build_request(self.account, self.call, phase, route, scope, target)
        except ValueError as error:
            raise self.end_with(Code.BAD_REQUEST, f"cannot make the {phase}: {error}") from None

    async def _send(self, phase: Phase, outgoing: http.Outgoing, if_too_large: Code) -> http.Reply:
        """Sends one request within the call's deadline, and turns a transport error into CallEnded."""
        account, started = self.account, asyncio.get_running_loop().time()
        if phase == "read" and (wait_s := account.read_budget.take(started)):
            # JSON replies are cached only here. After a failure they are read again, since one may be faulty.
            for key, kept in self._json_reads.items():
                account.read_cache.put(key, msgpack.encode(kept))
            raise CallEnded(self.running(wait_s))
        if started >= self._deadline:
            raise self.end_with(Code.UNAVAILABLE, f"no time was left for the {phase}")
        if account.adapter:
            account.adapter.key = account.credentials.key
            account.adapter.prepare(outgoing)
        # Connecting gets at most half of the time, so that a sent submit has time for its reply.
        left_s = self._deadline - started
        connect_timeout_s = min(self.policy.connect_timeout_s, left_s / 2)
        limits = RequestLimits(
            self._deadline, connect_timeout_s, account.max_reply_bytes, repeatable=phase != "submit"
        )
        if_unanswered = Code.SUBMIT_UNKNOWN if phase == "submit" else Code.UNAVAILABLE
        reply = None
        try:
            reply = await account.client.send(outgoing, limits)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise self.end_with(Code.UNAVAILABLE, str(error)) from None
        except httpx.ReadTimeout:
            raise self.end_with(
                if_unanswered, f"no reply to the {phase} in {self.call.timeout_s:.3g} s"
            ) from None
        except httpx.ReadError as error:
            raise self.end_with(if_unanswered, f"the reply to the {phase} was lost: {error}") from None
        except httpx.DecodingError as error:
            detail = f"the {phase}'s reply cannot be used: {error}"
            if not isinstance(error, TooLargeError):
                raise self.end_with(Code.BAD_REPLY, detail) from None
            # Only a result makes a poll's reply so large, and the next poll would bring the same one.
            if if_too_large is Code.BAD_REPLY and phase != "submit":
                raise self.unusable(detail) from None
            raise self.end_with(if_too_large, detail) from None
        except httpx.LocalProtocolError as error:
            raise self.end_with(Code.BAD_REQUEST, f"cannot make the {phase}: {error}") from None
        finally:
            if account.on_request:
                self._trace(phase, outgoing, reply, asyncio.get_running_loop().time() - started)
        await self._wait_for_memory(reply)
        if account.adapter:
            account.adapter.translate(outgoing, reply)
        reply.body = account.credentials.scrub(reply.body)
        return reply

    async def _wait_for_memory(self, reply: http.Reply) -> None:
        """Admits the reply to memory. A wait is not the provider's fault, so it extends the deadline."""
        if self._admit is None:
            return
        loop = asyncio.get_running_loop()
        began_at = loop.time()
        try:
            await self._admit(reply)
        except FetchError as error:
            raise self.end_with(error.code, error.detail) from None
        self._deadline += loop.time() - began_at

    def _check_reply(self, phase: Phase, reply: http.Reply, scope: Scope, body: Any) -> Scope:
        """Returns the scope with the reply added. Raises CallEnded if its status or envelope is an error."""
        text = reply.body[:_TEXT_BYTES].decode(errors="replace") if body is None else ""
        scope = scope | {"status": reply.status, "headers": reply.headers, "body": body, "text": text}
        replies = self.description.replies
        what = f"the {phase} got HTTP {reply.status}"
        if replies.envelope and reply.status < 300 and replies.envelope.failed.holds(scope):
            envelope_code = replies.envelope.status(scope)
            what = f"the {phase}'s envelope has the code {as_text(envelope_code)}"
            # A code that is not an error status becomes 399, which counts as a bad reply.
            scope["status"] = max(as_status(envelope_code) or 0, 399)
        rule = first_rule(replies.rules, phase, scope)
        if rule is None and not 200 <= scope["status"] < 300:
            if 300 <= reply.status < 400:
                what += ", a redirect, which is never followed"
            code = default_code(
                scope["status"], phase, has_idempotency_key=bool(self.description.idempotency), text=text
            )
            raise CallEnded(self.failed(code, self.with_message(what, scope), self.requested_wait_s(scope)))
        if rule is not None and rule.then != DONE:
            raise CallEnded(self.apply_rule(rule, scope, what))
        if rule is not None and body is None:
            scope["body"] = text
        return scope

    def _trace(self, phase: Phase, outgoing: http.Outgoing, reply: http.Reply | None, took_s: float) -> None:
        """Passes the request and its reply, masked, to the account's `on_request` callback."""
        assert self.account.on_request
        received = reply.body if reply else b""
        scope = self.scope | {"body": parse_lenient_json(received)}
        site, result = self.description.site, self.description.result
        listed = site.pages.items(scope) if site else None
        for item in [select(result.item, scope), *(listed if isinstance(listed, list) else ())]:
            self.item_scopes.append(scope | {"item": item})
        url = self.mask(self.account.origin + outgoing.target)
        sent = self.mask((outgoing.body or b"").decode())
        try:
            shown = self.mask(received.decode())
        except UnicodeDecodeError:
            shown = f"({len(received)} bytes)"
        status = reply.status if reply else None
        self.account.on_request(TracedRequest(phase, outgoing.method, url, sent, status, shown, took_s))
