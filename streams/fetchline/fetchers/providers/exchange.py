"""One call of the core: the HTTP requests that it takes, and what their replies have shown so far."""

import asyncio
import time
from typing import Any
from urllib.parse import parse_qsl, urlencode

import ada_url
import httpx

from fetchline.core.calls import Call, Failed, Running
from fetchline.fetchers.providers import http
from fetchline.fetchers.providers.account import Account, Step
from fetchline.fetchers.providers.compression import TooLargeError
from fetchline.fetchers.providers.description import DONE, RUNNING, Listing, Phase, Route, Rule, first_rule
from fetchline.fetchers.providers.json_codec import dump_json, parse_json
from fetchline.fetchers.providers.replies import as_number, as_status, code_for, select
from fetchline.fetchers.providers.selectors import Scope, as_text
from fetchline.fetchers.providers.submits import body_of, request_scope
from fetchline.fetchers.providers.transport import RequestLimits
from fetchline.fetchers.retry_after import parse_retry_after
from fetchline.messages.reasons import Code

_DETAIL_CHARS = 400
_TEXT_BYTES = 4096
_MAX_CURSOR_CHARS = 8192


class Stop(Exception):
    """Ends the call early, with this result."""

    def __init__(self, result: Failed | Running) -> None:
        self.result = result


class Exchange:
    def __init__(self, account: Account, call: Call) -> None:
        self.account = account
        self.description = account.description
        self.call = call
        self.policy = account.settings.policy_of(call.domain)
        self.job_id = call.provider_job_id
        self.captured = dict(call.captured)
        self.cost: float | None = None
        self.tokens: set[str] = set()
        """The reference tokens met so far, to be masked."""
        self.reply = b""
        """The last JSON reply."""
        self.scope = request_scope(self.description, account.options, call.request, call.formats)
        self.scope.update(
            id=self.job_id,
            captured=self.captured,
            fresh=call.attempt > 1 or call.track_changes,
            # Leaves the provider time to say that it timed out.
            timeout_ms=int(call.timeout_s * 800),
        )
        self._deadline = asyncio.get_running_loop().time() + call.timeout_s
        self._reads: dict[tuple[str | None, str], bytes] = {}

    async def ask(self, phase: Phase, route: Route, scope: Scope, target: str | None = None) -> Scope:
        """Makes a call whose reply is JSON, and returns the scope with that reply in it."""
        reply = await self._send(phase, self._build(phase, route, scope, target), Code.BAD_REPLY)
        self.reply = reply.body
        scope = self._check(phase, reply, scope, parse_json(reply.body))
        if scope["body"] is None and phase != "cancel":
            raise self.stop(Code.BAD_REPLY, f"the {phase}'s reply is {'not JSON' if reply.body else 'empty'}")
        return scope

    async def download(self, route: Route, scope: Scope) -> bytes:
        """Reads a reference or a file."""
        outgoing = self._build("read", route, scope)
        key = self.job_id, f"{outgoing.target} {scope['ref']}"
        content = self._reads.get(key) or self.account.read_memory.take(key)
        if content is None:
            reply = await self._send("read", outgoing, Code.CONTENT_TOO_LARGE)
            content = reply.body
            body = parse_json(content) if len(content) <= _TEXT_BYTES else None
            worked, envelope = 200 <= reply.status < 300, self.description.replies.envelope
            self._check("read", reply, scope, None if worked else body)
            # The target may have written this, so it cannot speak for the account. The next poll will.
            if envelope and envelope.failed.holds(scope | {"body": body}):
                raise self.stop(Code.BAD_REPLY, "the stored output is an error envelope")
        self._reads[key] = content
        return content

    def remember_reads(self) -> None:
        """The call ends unfinished, and the next need not pay for the same reads."""
        for key, content in self._reads.items():
            self.account.read_memory.keep(key, content)

    def forget_reads(self) -> None:
        self._reads.clear()

    async def next_page(self, listing: Listing, route: Route, cursor: Any, count: int) -> Scope:
        target = cursor if listing.next_url else None
        return await self.ask("read", route, self.scope | {"cursor": cursor, "count": count}, target)

    def cursor_after(self, listing: Listing, scope: Scope) -> Any:
        """A next URL gives only its path and query: the origin stays ours, whatever the reply offers."""
        cursor = select(listing.next_url or listing.next_cursor, scope)
        if cursor is None or cursor == "" or cursor is False:
            return None
        try:
            if len(as_text(cursor)) > _MAX_CURSOR_CHARS:
                raise ValueError
            if not listing.next_url:
                return cursor
            url = ada_url.URL(as_text(cursor), base=f"{self.account.origin}{self.account.base_path}/")
            if not url.pathname.startswith("/"):
                raise ValueError
        except ValueError:
            raise self.stop(Code.BAD_REPLY, "the pointer to the next page is not usable") from None
        query = [pair for pair in parse_qsl(url.search[1:], True) if pair[0] != self.description.auth.name]
        return f"{url.pathname}?{urlencode(query)}" if query else url.pathname

    def failed(self, code: Code, detail: str, retry_after_s: float | None = None) -> Failed:
        kept_s = self.description.timing.results_kept_s
        if code is Code.JOB_LOST and kept_s:
            detail += f" (results are kept for {kept_s / 3600:g} h)"
        detail = " ".join(self.mask(f"{self.account.name}: {detail}")[:_DETAIL_CHARS].split())
        return Failed(code, detail, retry_after_s=retry_after_s, provider_job_id=self.job_id, cost=self.cost)

    def stop(self, code: Code, detail: str) -> Stop:
        return Stop(self.failed(code, detail))

    def running(self, hint_s: float | None = None) -> Running | Failed:
        if self.job_id is None:
            return self.failed(Code.BAD_REPLY, "the submit's reply has no job id")
        return Running(self.job_id, self.captured, hint_s, self.cost)

    def verdict(self, rule: Rule, scope: Scope, what: str) -> Running | Failed:
        """The result of a rule whose `then` is not done."""
        if rule.then == RUNNING:
            return self.running(self.wait_s(scope))
        detail = as_text(rule.detail(scope)) if rule.detail else self.explain(what, scope)
        code = Code(rule.then)
        return self.failed(code, detail, self.wait_s(scope) if code.boundary == "provider" else None)

    def explain(self, what: str, scope: Scope) -> str:
        message = as_text(select(self.description.replies.message, scope)) or scope["text"]
        return f"{what}: {message}" if message else what

    def wait_s(self, scope: Scope) -> float | None:
        """How long the provider asks us to wait."""
        replies, header = self.description.replies, scope["headers"].get("retry-after")
        seconds = parse_retry_after(header, time.time()) if header else None
        if seconds is None:
            seconds = as_number(select(replies.wait_s, scope))
        if seconds is None and (milliseconds := as_number(select(replies.wait_ms, scope))) is not None:
            seconds = milliseconds / 1000
        return seconds

    def mask(self, text: str) -> str:
        return self.account.credentials.mask(text, self.tokens)

    def note_tokens(self, scope: Scope) -> None:
        for content in self.description.formats.values():
            if content.ref and isinstance(token := content.ref(scope), str):
                self.tokens.add(token)

    def _build(self, phase: Phase, route: Route, scope: Scope, target: str | None = None) -> http.Outgoing:
        headers = {"user-agent": self.policy.user_agent}
        for name, template in route.headers.items():
            if (value := template(scope)) is not None:
                headers[name.lower()] = as_text(value)
        if phase == "submit" and (keys := self.description.idempotency) and self.call.idempotency_key:
            key = self.call.idempotency_key
            headers[keys.header.lower()] = key.replace("-", "") if keys.format == "hex" else key
        query = {} if target else {name: template(scope) for name, template in route.query.items()}
        body = body_of(self.description, route, scope) if phase == "submit" else select(route.body, scope)
        if route.auth:
            body = self.account.credentials.sign(headers, query, body)
        try:
            target = target or self.account.base_path + route.path(scope)
        except ValueError as error:
            raise self.stop(Code.BAD_REQUEST, f"cannot make the {phase}: {error}") from None
        if query and (pairs := _query_pairs(query)):
            target += ("&" if "?" in target else "?") + urlencode(pairs)
        if body is None:
            return http.Outgoing(route.method, target, headers)
        headers.setdefault("content-type", "application/json")
        return http.Outgoing(route.method, target, headers, dump_json(body))

    async def _send(self, phase: Phase, outgoing: http.Outgoing, if_too_large: Code) -> http.Reply:
        account, started = self.account, asyncio.get_running_loop().time()
        if phase == "read" and (wait_s := account.read_budget.take(started)):
            raise Stop(self.running(wait_s))
        if started >= self._deadline:
            raise self.stop(Code.UNAVAILABLE, f"no time was left for the {phase}")
        if account.adapter:
            account.adapter.prepare(outgoing)
        # A submit that never left can be repeated, so connecting must not use up the attempt.
        left_s = self._deadline - started
        connect_timeout_s = min(self.policy.connect_timeout_s, left_s / 2)
        limits = RequestLimits(
            self._deadline, connect_timeout_s, account.max_reply_bytes, repeatable=phase != "submit"
        )
        unanswered = Code.SUBMIT_UNKNOWN if phase == "submit" else Code.UNAVAILABLE
        reply = None
        try:
            reply = await account.client.send(outgoing, limits)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise self.stop(Code.UNAVAILABLE, str(error)) from None
        except httpx.ReadTimeout:
            raise self.stop(unanswered, f"no reply to the {phase} in {self.call.timeout_s:.3g} s") from None
        except httpx.ReadError as error:
            raise self.stop(unanswered, f"the reply to the {phase} was lost: {error}") from None
        except httpx.DecodingError as error:
            code = if_too_large if isinstance(error, TooLargeError) else Code.BAD_REPLY
            raise self.stop(code, f"the {phase}'s reply cannot be used: {error}") from None
        except httpx.LocalProtocolError as error:
            raise self.stop(Code.BAD_REQUEST, f"cannot make the {phase}: {error}") from None
        finally:
            if account.on_step:
                self._trace(phase, outgoing, reply, asyncio.get_running_loop().time() - started)
        if account.adapter:
            account.adapter.translate(outgoing, reply)
        reply.body = account.credentials.scrub(reply.body)
        return reply

    def _check(self, phase: Phase, reply: http.Reply, scope: Scope, body: Any) -> Scope:
        """The first two layers, HTTP and envelope. Stops the call unless both say that it worked."""
        text = reply.body[:_TEXT_BYTES].decode(errors="replace") if body is None else ""
        scope = scope | {"status": reply.status, "headers": reply.headers, "body": body, "text": text}
        replies = self.description.replies
        what = f"the {phase} got HTTP {reply.status}"
        if replies.envelope and reply.status < 300 and replies.envelope.failed.holds(scope):
            told = replies.envelope.status(scope)
            what = f"the {phase}'s envelope has the code {as_text(told)}"
            # A code that is no error status leaves it open whether the call took effect.
            scope["status"] = max(as_status(told) or 0, 399)
        rule = first_rule(replies.rules, phase, scope)
        if rule is None and not 200 <= scope["status"] < 300:
            if 300 <= reply.status < 400:
                what += ", a redirect, which is never followed"
            code = code_for(scope["status"], phase, keyed=bool(self.description.idempotency), text=text)
            raise Stop(self.failed(code, self.explain(what, scope), self.wait_s(scope)))
        if rule is not None and rule.then != DONE:
            raise Stop(self.verdict(rule, scope, what))
        if rule is not None and body is None:
            scope["body"] = text
        return scope

    def _trace(self, phase: Phase, outgoing: http.Outgoing, reply: http.Reply | None, took_s: float) -> None:
        assert self.account.on_step
        received = reply.body if reply else b""
        scope = self.scope | {"body": parse_json(received)}
        site, result = self.description.site, self.description.result
        listed = site.pages.items(scope) if site else None
        for item in [select(result.item, scope), *(listed if isinstance(listed, list) else ())]:
            self.note_tokens(scope | {"item": item})
        url, sent = (
            self.mask(self.account.origin + outgoing.target),
            self.mask((outgoing.body or b"").decode()),
        )
        try:
            shown = self.mask(received.decode())
        except UnicodeDecodeError:
            shown = f"({len(received)} bytes)"
        status = reply.status if reply else None
        self.account.on_step(Step(phase, outgoing.method, url, sent, status, shown, took_s))


def _query_pairs(query: dict[str, Any]) -> list[tuple[str, str]]:
    """Null is left out, and a list repeats its name."""
    listed = {name: value if isinstance(value, list) else [value] for name, value in query.items()}
    return [
        (name, as_text(value)) for name, values in listed.items() for value in values if value is not None
    ]
