"""The facts about a page that the judge weighs."""

import re
from dataclasses import dataclass, field

from selectolax.lexbor import LexborNode

from fetchline.pages.document import Document, text_of
from fetchline.pages.words import squeeze, weight

MAX_LINES = 200
LINK_DISCOUNT = 4
"""Link text counts for this many times less than other text: error pages keep the site's links."""

_MOUNT_POINTS = (
    "#root, #app, #__next, #__nuxt, #___gatsby, #svelte, #q-app, #react-root, #app-root, #application, "
    "#mount, #main-app, #reactRoot, #app-mount, app-root, [ng-app], [ng-view], [ui-view], [data-reactroot]"
)
_WORK_TYPE = re.compile(
    r'(?:"@type":\s*\[?\s*"|schema\.org/)(?:\w*Article|BlogPosting|Product|Recipe)(?:"|$)'
)
_REFRESH = re.compile(r"\s*(\d{1,9})[\d.]*\s*[;,]\s*(?:url\s*=\s*)?['\"]?([^'\"]+)", re.IGNORECASE)
_MARKDOWN_LINK = re.compile(r"!?\[([^\[\]]{0,300})\]\([^()]{0,2000}\)")


@dataclass(slots=True)
class Outline:
    title: str | None = None
    markup: bytes = b""
    """Its start and its end, in lower case."""
    h1: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    """The first texts of the page's own part, outside links and controls."""
    subheadings: list[str] = field(default_factory=list)
    buttons: list[str] = field(default_factory=list)
    size: int = 0
    """How much the page's own part says, in characters."""
    seen_chars: int = 0
    """All visible text, with the site's furniture."""
    noscript: str = ""
    banner: str = ""
    scripts: int = 0
    media: int = 0
    passwords: int = 0
    inputs: int = 0
    has_controls: bool = False
    has_code: bool = False
    is_work: bool = False
    """Its metadata calls it an article, a product or the like."""
    empty_mount: str | None = None
    refresh_to: str | None = None


def outline_as_sent(document: Document, utf8: bytes) -> Outline:
    """The facts that need the whole tree."""
    refresh = _REFRESH.match(
        document.attribute('meta[http-equiv="refresh" i]:not(noscript *)', "content") or ""
    )
    return Outline(
        title=document.title,
        markup=(utf8[:32_768] + utf8[32_768:][-8192:]).lower(),
        scripts=len(document.tree.css('script:not([type*="json" i])')),
        is_work=bool(document.meta("article:published_time") or _declares_work(document)),
        refresh_to=refresh[2] if refresh and int(refresh[1]) <= 10 else None,
    )


def add_as_seen(outline: Outline, document: Document) -> None:
    """The facts that need the site's furniture still in place."""
    outline.noscript = document.noscript[:2000]
    outline.seen_chars = len(text_of(document.body))
    for node in document.body.css(_MOUNT_POINTS)[:5]:
        if len(text_of(node)) < 30 and node.css_first("input, video, canvas") is None:
            outline.empty_mount = f"#{node.id[:30]}" if node.id else f"<{node.tag}>"


def add_own_part(outline: Outline, document: Document) -> None:
    body = document.body
    outline.banner = document.banner
    outline.h1 = _texts(body.css("h1"), 4)
    outline.subheadings = _texts(body.css("h2, h3, h4"), 6)
    outline.buttons = _texts(body.css('button, [role="button"], a[class*="btn"], a[class*="button"]'), 40)
    outline.buttons += [node.attrs.get("value") or "" for node in body.css('input[type="submit" i]')[:10]]
    outline.media = len(
        body.css('img:not([width="1"], [width="0"]), video, audio, embed, object, iframe[src]')
    )
    outline.passwords = len(body.css('input[type="password" i]'))
    outline.inputs = len(body.css('textarea:not([name*="captcha"]), input[type="email" i]'))
    outline.has_controls = body.css_first('input:not([type="hidden" i]), button') is not None
    outline.has_code = body.css_first("pre, code") is not None
    linked = sum(weight(text_of(node)) for node in body.css("a[href]"))
    controls = sum(weight(text_of(node)) for node in body.css("select, button"))
    outline.size = max(0, weight(text_of(body)) - linked - controls) + linked // LINK_DISCOUNT
    outline.lines = _own_lines(body)


def outline_of_text(text: str) -> Outline:
    """For a provider that sends Markdown or text in place of the page."""
    lines = [squeeze(line) for line in _MARKDOWN_LINK.sub(r"\1", text[:50_000]).splitlines() if line.strip()]
    size = sum(map(weight, lines))
    return Outline(
        h1=[line[2:] for line in lines if line.startswith("# ")][:4],
        subheadings=[line.lstrip("# ") for line in lines if line.startswith("##")][:3],
        lines=[line.lstrip("# ") for line in lines[:MAX_LINES]],
        size=size,
        seen_chars=size,
        media=text.count("!["),
        has_code="```" in text,
    )


def _declares_work(document: Document) -> bool:
    marked = document.tree.css('script[type="application/ld+json"], [itemtype]')[:50]
    return any(_WORK_TYPE.search(node.attrs.get("itemtype") or node.text()) for node in marked)


def _texts(nodes: list[LexborNode], most: int) -> list[str]:
    return [text[:300] for node in nodes[: most * 3] if (text := text_of(node))][:most]


def _own_lines(body: LexborNode) -> list[str]:
    lines: list[str] = []
    for node in body.traverse(include_text=True, skip_empty=True):
        if node.is_text_node and (text := squeeze(node.text_content or "")) and not _is_in_control(node):
            lines.append(text[:1000])
            if len(lines) == MAX_LINES:
                break
    return lines


def _is_in_control(text: LexborNode) -> bool:
    node = text.parent
    for _ in range(3):
        if node is None:
            break
        if node.tag in ("a", "button", "option", "code", "textarea"):
            return True
        node = node.parent
    return False
