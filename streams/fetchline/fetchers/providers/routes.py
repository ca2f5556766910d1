"""Builds the HTTP request for one of a description's routes."""

from typing import Any
from urllib.parse import urlencode

from fetchline.core.calls import Call
from fetchline.fetchers.providers.account import ProviderAccount
from fetchline.fetchers.providers.description import ApiRoute, Phase
from fetchline.fetchers.providers.http import Outgoing
from fetchline.fetchers.providers.replies import select
from fetchline.fetchers.providers.selectors import Scope
from fetchline.fetchers.providers.submits import submit_body
from fetchline.fetchers.providers.templates import as_text
from fetchline.pages.untyped_json import dump_json


def build_request(
    account: ProviderAccount, call: Call, phase: Phase, route: ApiRoute, scope: Scope, target: str | None
) -> Outgoing:
    """Fills in the route from the scope. Raises ValueError if a value cannot be in a path.

    `target` replaces the route's path and query.
    """
    description = account.description
    headers = {"user-agent": account.settings.policy_of(call.domain).user_agent}
    for name, template in route.headers.items():
        if (value := template(scope)) is not None:
            headers[name.lower()] = as_text(value)
    if phase == "submit" and (idempotency := description.idempotency) and (key := call.idempotency_key):
        headers[idempotency.header.lower()] = key.replace("-", "") if idempotency.format == "hex" else key
    query = {} if target else {name: template(scope) for name, template in route.query.items()}
    body = submit_body(description, route, scope) if phase == "submit" else select(route.body, scope)
    if route.auth:
        body = account.credentials.sign(headers, query, body)
    target = target or account.base_path + route.path(scope)
    if query and (pairs := _query_pairs(query)):
        target += ("&" if "?" in target else "?") + urlencode(pairs)
    if body is None:
        return Outgoing(route.method, target, headers)
    headers.setdefault("content-type", "application/json")
    return Outgoing(route.method, target, headers, dump_json(body))


def _query_pairs(query: dict[str, Any]) -> list[tuple[str, str]]:
    """Flattens a query: null is left out, and a list repeats its name."""
    listed = {name: value if isinstance(value, list) else [value] for name, value in query.items()}
    return [
        (name, as_text(value)) for name, values in listed.items() for value in values if value is not None
    ]
