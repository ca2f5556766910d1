"""Whether a provider can take a request, and the body that it is sent as. No I/O."""

from collections.abc import Sequence
from typing import Any

import msgspec

from fetchline.fetchers.providers.description import Description, Route
from fetchline.fetchers.providers.replies import select
from fetchline.fetchers.providers.selectors import Scope
from fetchline.messages.request import Format, Request
from fetchline.settings.loading import merged

_FROM_ANY_BODY: frozenset[Format] = frozenset({"html", "raw", "text", "data"})
_FROM_HTML: frozenset[Format] = _FROM_ANY_BODY | {"clean_html", "markdown", "links"}


def formats_offered(description: Description) -> frozenset[Format]:
    """What the provider makes, and what fetchline derives from its page."""
    return (_FROM_HTML if "html" in description.formats else _FROM_ANY_BODY).union(description.formats)


def request_scope(
    description: Description, options: dict[str, Any], request: Request, formats: Sequence[Format]
) -> Scope:
    # HTML is always asked for, because the page is judged by it.
    asked = [
        c.ask for name, c in description.formats.items() if c.ask and (name == "html" or name in formats)
    ]
    crawl = request.crawl and msgspec.structs.asdict(request.crawl)
    return {
        "url": request.url,
        "render": request.render,
        "params": request.params,
        "crawl": crawl and {key: list(v) or None if isinstance(v, tuple) else v for key, v in crawl.items()},
        "formats": asked,
        "options": options,
    }


def body_of(description: Description, route: Route, scope: Scope) -> Any:
    body, params = select(route.body, scope), scope["params"]
    if description.takes.params == "merged" and isinstance(params, dict):
        return merged(params, body or {})
    return body


def refusal(
    description: Description, options: dict[str, Any], request: Request, formats: Sequence[Format]
) -> str | None:
    """Why the request cannot go to this provider, as the end of a sentence about it."""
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
        if name not in description.formats and name not in formats_offered(description):
            return f"cannot give the format {name}; it has {', '.join(sorted(formats_offered(description)))}"
    if request.params is None and not takes.refuse:
        return None
    return _refusal_by_value(description, request_scope(description, options, request, formats))


def _refusal_by_value(description: Description, scope: Scope) -> str | None:
    for rule in description.takes.refuse:
        if rule.when.holds(scope):
            return rule.because
    if description.takes.params != "merged":
        return None
    route = description.site.submit if description.site and scope["crawl"] else description.submit
    # Were `params` to set the URL or the bounds, a job could dodge its site's pace or its page limit.
    clash = _first_clash(scope["params"], select(route.body, scope), "params")
    if description.auth.type == "body" and description.auth.name in (scope["params"] or ()):
        clash = f"params.{description.auth.name}"
    return clash and f"takes no `{clash}`, which fetchline sets itself"


def _first_clash(theirs: Any, ours: Any, path: str) -> str | None:
    if isinstance(theirs, dict) and isinstance(ours, dict):
        clashes = (_first_clash(value, ours.get(key), f"{path}.{key}") for key, value in theirs.items())
        return next(filter(None, clashes), None)
    return None if theirs is None or ours is None or theirs == ours else path
