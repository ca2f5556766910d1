"""Decides whether a provider can take a request, and builds the body of its submit. It does no I/O."""

from collections.abc import Sequence
from typing import Any

import msgspec

from fetchline.fetchers.providers.description import ApiRoute, Description
from fetchline.fetchers.providers.replies import select
from fetchline.fetchers.providers.selectors import Scope
from fetchline.messages.request import Format, Request
from fetchline.settings.loading import merged

_FROM_ANY_BODY: frozenset[Format] = frozenset({"html", "raw", "text", "data"})
_FROM_HTML: frozenset[Format] = _FROM_ANY_BODY | {"clean_html", "markdown", "links"}


def available_formats(description: Description) -> frozenset[Format]:
    """Returns the formats that the provider makes, and those that fetchline derives from its page."""
    formats = (_FROM_HTML if "html" in description.formats else _FROM_ANY_BODY).union(description.formats)
    return formats | {"chunks"} if "markdown" in formats else formats


def request_scope(
    description: Description, options: dict[str, Any], request: Request, formats: Sequence[Format]
) -> Scope:
    """Returns the part of a selector's scope that comes from the request and the account's options."""
    # HTML is always asked for, because the page is judged by it. Without HTML, chunks need the Markdown.
    wanted = {"html", *formats}
    if "chunks" in formats and "html" not in description.formats:
        wanted.add("markdown")
    asked = [source.ask for name, source in description.formats.items() if source.ask and name in wanted]
    crawl = request.crawl and msgspec.structs.asdict(request.crawl)
    return {
        "url": request.url,
        "render": request.render,
        "params": request.params,
        "crawl": crawl and {key: list(v) or None if isinstance(v, tuple) else v for key, v in crawl.items()},
        "formats": asked,
        "options": options,
    }


def submit_body(description: Description, route: ApiRoute, scope: Scope) -> Any:
    """Renders the route's body, merged over the request's `params` if the provider takes them so."""
    body, params = select(route.body, scope), scope["params"]
    if description.takes.params == "merged" and isinstance(params, dict):
        return merged(params, body or {})
    return body


def refusal(
    description: Description, options: dict[str, Any], request: Request, formats: Sequence[Format]
) -> str | None:
    """Returns why the provider cannot take the request, worded to follow "the provider NAME", or None."""
    takes = description.takes
    if request.url is None and takes.url == "required":
        return "needs a `url`"
    if request.url is not None and takes.url == "no":
        return "takes no `url`; give the job as `params`"
    if request.url is None and request.params is None and request.provider_job_id is None:
        return "needs `params`" if takes.url == "no" else "needs a `url` or `params`"
    if request.params is not None and takes.params == "no":
        return "takes no `params`"
    if isinstance(request.params, list) and takes.params == "merged":
        return "takes `params` as an object, not a list"
    if request.render and not takes.render:
        return "has no `render`"
    if request.crawl is not None and description.site is None:
        return "has no site jobs, so it takes no `crawl`"
    for name in formats:
        if name not in description.formats and name not in available_formats(description):
            available = ", ".join(sorted(available_formats(description)))
            return f"cannot give the format {name}; it has {available}"
    if request.params is None and not takes.refuse:
        return None
    return _refusal_by_content(description, request_scope(description, options, request, formats))


def _refusal_by_content(description: Description, scope: Scope) -> str | None:
    """Applies `takes.refuse`, and refuses `params` that would override what fetchline sets."""
    for rule in description.takes.refuse:
        if rule.when.holds(scope):
            return rule.because
    if description.takes.params != "merged":
        return None
    route = description.site.submit if description.site and scope["crawl"] else description.submit
    # If `params` could set the URL or the bounds, a job could evade its site's pace or its page limit.
    conflict = _first_conflict(scope["params"], select(route.body, scope), "params")
    if description.auth.type == "body" and description.auth.name in (scope["params"] or ()):
        conflict = f"params.{description.auth.name}"
    return conflict and f"takes no `{conflict}`, which fetchline sets itself"


def _first_conflict(given: Any, templated: Any, path: str) -> str | None:
    """Returns the path of the first value in `params` that differs from the one in the template."""
    if isinstance(given, dict) and isinstance(templated, dict):
        conflicts = (
            _first_conflict(value, templated.get(key), f"{path}.{key}") for key, value in given.items()
        )
        return next(filter(None, conflicts), None)
    return None if given is None or templated is None or given == templated else path
