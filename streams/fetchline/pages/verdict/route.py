"""What the way to a page says about it: the URL asked for, the redirects and the headers."""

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


def place_of(href: str) -> str:
    """The host and path of a serialised URL without credentials, in lower case."""
    return href.partition("//")[2].partition("?")[0].partition("#")[0].lower()[:2000]


def sent_home(task: PageTask) -> PageRejection | None:
    """Sites that have lost a page often redirect to their front page. One site's link to another may."""
    if (
        task.final_url is None
        or task.requested_url is None
        or task.final_url == task.requested_url
        or Code.SOFT_404 in task.skipped_codes
    ):
        return None
    host, path = _host_and_path(task.final_url)
    if not _HOME.fullmatch(path) or _names_content(task.final_url) or _was_for_account(task):
        return None
    first = next(
        (url for url in (task.requested_url, *task.redirect_urls) if _host_and_path(url)[0] == host), None
    )
    if first is None or _HOME.fullmatch(lost := _host_and_path(first)[1]):
        return None
    return PageRejection(Code.SOFT_404, f"{lost[:120]} redirects to the home page")


def redirected_to(signals: CodeSignals, task: PageTask) -> str | None:
    """The place that a redirect led to, if such pages live there and the caller asked for none."""
    if task.final_url is None or task.requested_url is None or task.final_url == task.requested_url:
        return None
    place = place_of(task.final_url)
    return (
        place[:120]
        if signals.url.search(place) and not signals.url.search(place_of(task.requested_url))
        else None
    )


def telling_header(signals: CodeSignals, task: PageTask) -> str | None:
    for name, pattern in signals.headers.items():
        if name in task.headers and pattern.search(task.headers[name].lower()):
            return name
    return None


def is_plain(task: PageTask) -> bool:
    """Neither the redirects nor the headers give a cause for doubt."""
    if (task.final_url == task.requested_url or task.requested_url is None) and not task.headers:
        return True
    return not sent_home(task) and not any(
        redirected_to(signals, task) or telling_header(signals, task) for signals in all_signals()
    )


def was_asked_for(signals: CodeSignals, task: PageTask) -> bool:
    """The caller wanted the login page itself, or the policy on cookies."""
    if task.requested_url is None:
        return False
    if signals.code is Code.LOGIN:
        return _was_for_account(task) or bool(signals.url.search(place_of(task.requested_url)))
    if signals.code is Code.CONSENT and not redirected_to(signals, task):
        place = place_of(task.requested_url)
        return bool(_POLICY_PAGE.match(words_asked(task)) and not signals.url.search(place))
    return False


def words_asked(task: PageTask) -> str:
    """The last part of the path asked for, folded. A page of that name is about those words."""
    return (
        fold(unquote(_host_and_path(task.requested_url)[1].rstrip("/").rpartition("/")[2]))
        if task.requested_url
        else ""
    )


def _was_for_account(task: PageTask) -> bool:
    """By the last part of the path, or the query, as in `/wp-login.php` and `/ucp.php?mode=login`."""
    address, _, query = (task.requested_url or "").lower().partition("?")
    page = _host_and_path(address)[1].rstrip("/").rpartition("/")[2]
    names = (page.partition(";")[0], *_PAGE_IN_QUERY.findall(query[:2000]))
    return any(len(name) <= 30 and _ACCOUNT_PAGE.search(name) for name in names)


def _host_and_path(href: str) -> tuple[str, str]:
    host, _, path = place_of(href).partition("/")
    return re.sub(r"^(?:www\d?|m)\.|:\d+$", "", host), f"/{path}"


def _names_content(href: str) -> bool:
    """As `/?p=9` and `/#/product/9` do."""
    return bool(re.search(r"[?&](?:p|page|q|s|title|route|view|action|\w*id)=|#[!/].", href))
