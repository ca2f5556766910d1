"""Finds evidence outside a page's body: in the requested URL, the redirects and the response headers."""

import re
from urllib.parse import unquote

from fetchline.messages.reasons import Code
from fetchline.pages.task import PageRejection, PageTask
from fetchline.pages.verdict.signals import CodeSignals, all_signals, fold

_LOCALE = r"(?:/[a-z]{2}(?:[-_][a-z]{2,4})?){0,2}"
_HOME_NAME = r"(?:index|default|home|homepage|main|start|startseite|welcome|accueil|inicio)"
_HOME = re.compile(rf"{_LOCALE}(?:/{_HOME_NAME}(?:\.\w+)?){{0,2}}/*")
_ACCOUNT_PAGE = re.compile(
    r"(?:(?<!cata)(?<!b)log[-_]?(?:in|on|out)|(?<!de)sign[-_]?(?:in|on|up|out)|regist(?:er|ration|rieren|ro)"
    r"|passwor[dt](?:[-_]?(?:reset|vergessen))?|^join|create[-_]?account)(?:[-_]?(?:form|page|user|\d+))?(?:\.\w+)?$"
)
_PAGE_IN_QUERY = re.compile(r"(?:^|&)(?:mode|action|act|do|op|page|view|route|controller|task|title)=([^&]*)")
_POLICY_PAGE = re.compile(r"cookie|privacy|datenschutz")


def location_of(href: str) -> str:
    """The host and path of a `web_url`, in lower case."""
    return href.partition("//")[2].partition("?")[0].partition("#")[0].lower()[:2000]


def check_home_redirect(task: PageTask) -> PageRejection | None:
    """A soft 404 if a deeper URL redirected to the home page of the same site.

    A redirect from another site, such as a link shortener, does not count.
    """
    if (
        task.final_url is None
        or task.requested_url is None
        or task.final_url == task.requested_url
        or Code.SOFT_404 in task.skipped_codes
    ):
        return None
    host, path = _host_and_path(task.final_url)
    if not _HOME.fullmatch(path) or _selects_content(task.final_url) or _is_account_url_requested(task):
        return None
    first = next(
        (url for url in (task.requested_url, *task.redirect_urls) if _host_and_path(url)[0] == host), None
    )
    if first is None or _HOME.fullmatch(requested_path := _host_and_path(first)[1]):
        return None
    return PageRejection(Code.SOFT_404, f"{requested_path[:120]} redirects to the home page")


def matching_redirect(signals: CodeSignals, task: PageTask) -> str | None:
    """The redirect's target, if it matches the code's URL patterns and the requested URL does not."""
    if task.final_url is None or task.requested_url is None or task.final_url == task.requested_url:
        return None
    location = location_of(task.final_url)
    is_match = signals.url.search(location) and not signals.url.search(location_of(task.requested_url))
    return location[:120] if is_match else None


def matching_header(signals: CodeSignals, headers: dict[str, str]) -> str | None:
    """The name of a response header that matches the code's signals."""
    for name, pattern in signals.headers.items():
        if name in headers and pattern.search(headers[name].lower()):
            return name
    return None


def is_unsuspicious(task: PageTask) -> bool:
    """Whether neither the redirects nor the headers suggest any content code."""
    if (task.final_url == task.requested_url or task.requested_url is None) and not task.headers:
        return True
    return not check_home_redirect(task) and not any(
        matching_redirect(signals, task) or matching_header(signals, task.headers)
        for signals in all_signals()
    )


def was_requested(signals: CodeSignals, task: PageTask) -> bool:
    """Whether the caller asked for this kind of page: the login page itself, or the cookie policy."""
    if task.requested_url is None:
        return False
    if signals.code is Code.LOGIN:
        return _is_account_url_requested(task) or bool(signals.url.search(location_of(task.requested_url)))
    if signals.code is Code.CONSENT and not matching_redirect(signals, task):
        location = location_of(task.requested_url)
        return bool(_POLICY_PAGE.match(requested_slug(task)) and not signals.url.search(location))
    return False


def requested_slug(task: PageTask) -> str:
    """The last segment of the requested path, folded. It usually names the page's topic."""
    path = _host_and_path(task.requested_url or "")[1]
    return fold(unquote(path.rstrip("/").rpartition("/")[2]))


def _is_account_url_requested(task: PageTask) -> bool:
    """Whether the request was for a login or sign-up page, such as `/wp-login.php` or `/?mode=login`."""
    address, _, query = (task.requested_url or "").lower().partition("?")
    page = _host_and_path(address)[1].rstrip("/").rpartition("/")[2]
    names = (page.partition(";")[0], *_PAGE_IN_QUERY.findall(query[:2000]))
    return any(len(name) <= 30 and _ACCOUNT_PAGE.search(name) for name in names)


def _host_and_path(href: str) -> tuple[str, str]:
    host, _, path = location_of(href).partition("/")
    return re.sub(r"^(?:www\d?|m)\.|:\d+$", "", host), f"/{path}"


def _selects_content(href: str) -> bool:
    """Whether the query or the fragment selects a page, as in `/?p=9` and `/#/product/9`."""
    return bool(re.search(r"[?&](?:p|page|q|s|title|route|view|action|\w*id)=|#[!/].", href))
