"""The facts about a page that the judge weighs."""

import re
from dataclasses import dataclass, field
from itertools import islice

from selectolax.lexbor import LexborNode

from fetchline.pages.document import Document, text_of
from fetchline.pages.words import is_waiting, squeeze, weight

THIN_CHARS = 200
SHORT_CHARS = 600
LEAD_CHARS = 300
"""A wall or an error speaks first. What a page says after this much text counts for little."""
MAX_LINES = 200
LINK_DISCOUNT = 4
"""Link text counts for this many times less than other text: error pages keep the site's links."""

_MOUNT_POINTS = (
    "#root, #app, #__next, #__nuxt, #___gatsby, #svelte, #q-app, #react-root, #app-root, #application, "
    "#mount, #main-app, #reactRoot, #app-mount, app-root, [ng-app], [ng-view], [ui-view], [data-reactroot]"
)
_WAITING_SIGNS = (
    '[class*="spinner" i], [class*="skeleton" i], [class*="loader" i], [id*="loading" i], '
    '[aria-busy="true"], '
    '[id$="root" i], [id$="app" i]'
)
_NOT_TEXT = "input, video, canvas, iframe[src]"
_PRICE = re.compile(r"[$€£¥₹₽] ?\d|\d ?(?:[€₽円元]|zł|Kč|kr\b)|\b(?:USD|EUR|GBP|CHF) ?\d")
_WORK_TYPE = re.compile(
    r'(?:"@type":\s*\[?\s*"|schema\.org/)'
    r'(?:\w*Article|\w*Posting|QAPage|Product|Recipe)(?:"|$)'
)
_REFRESH = re.compile(r"\s*(\d{1,9})[\d.]*\s*[;,]\s*(?:url\s*=\s*)?['\"]?([^'\"]+)", re.IGNORECASE)
_PICTURE_OF_404 = re.compile(
    r"/(?:[a-z]{1,12}[-_]?)?404(?:[-_]?[a-z]{1,12}){0,3}\.\w+(?:\?|$)", re.IGNORECASE
)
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
    links: list[str] = field(default_factory=list)
    size: int = 0
    """How much the page's own part says, in characters."""
    main_size: int = 0
    """The same for its <main>, if that holds the heading; else `size`."""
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
    is_entry: bool = False
    """A date of posting, a listing, or a price and a picture stand under its heading."""
    has_inner_heading: bool = False
    """Its heading is in <main> or <article>, so it is not the site's name."""
    is_bare: bool = False
    """It has hardly a link, so it is not set in a site's design."""
    is_unlisted: bool = False
    shows_404: bool = False
    declared_url: str | None = None
    empty_mount: str | None = None
    waiting_sign: str | None = None
    refresh_to: str | None = None

    @property
    def has_headed_content(self) -> bool:
        """A heading with a picture or a line under it is a page, however little it says."""
        return bool(self.h1) and (self.media > 0 or self.size > sum(map(weight, self.h1)) + 10)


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
        is_unlisted="noindex" in (document.meta("robots") or "").lower(),
        declared_url=document.attribute('link[rel="canonical" i]', "href"),
        refresh_to=refresh[2] if refresh and int(refresh[1]) <= 10 else None,
    )


def add_as_seen(outline: Outline, document: Document) -> None:
    """The facts that need the site's furniture still in place."""
    outline.noscript = document.noscript[:2000]
    outline.seen_chars = len(text_of(document.body))
    outline.is_bare = len(document.body.css("a[href]")) < 5
    outline.empty_mount = next(
        map(_name_of, filter(_is_unfilled, document.body.css(_MOUNT_POINTS)[:5])), None
    )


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
    outline.links = _texts(body.css("a[href]"), 12)
    outline.size = _size_of(body)
    outline.has_inner_heading = body.css_first(":is(main, article, [role=main]) h1") is not None
    outline.is_entry = bool(outline.h1) and _is_entry(body, outline)
    mains = body.css("main, [role=main]")
    if mains and not any(text_of(main) or main.css_first(f"img, {_NOT_TEXT}") for main in mains[:5]):
        outline.empty_mount = outline.empty_mount or "<main>"
    speaker = mains[0] if mains and _speaks_for_page(mains[0], outline) else None
    outline.lines = _own_lines(speaker or body)
    outline.main_size = _size_of(speaker) if speaker else outline.size
    if outline.size <= THIN_CHARS:
        outline.waiting_sign = next(map(_name_of, filter(_is_unfilled, body.css(_WAITING_SIGNS)[:5])), None)
    if outline.size <= SHORT_CHARS:
        pictures = (node.attrs.get("src") or "" for node in body.css('img[src*="404"]')[:5])
        outline.shows_404 = any(map(_PICTURE_OF_404.search, pictures))


def outline_of_text(text: str) -> Outline:
    """For a provider that sends Markdown or text in place of the page."""
    lines = [squeeze(line) for line in _MARKDOWN_LINK.sub(r"\1", text[:50_000]).splitlines() if line.strip()]
    size = sum(map(weight, lines))
    return Outline(
        h1=[line[2:] for line in lines if line.startswith("# ")][:4],
        subheadings=[line.lstrip("# ") for line in lines if line.startswith("##")][:3],
        lines=[line.lstrip("# ") for line in lines[:MAX_LINES]],
        size=size,
        main_size=size,
        seen_chars=size,
        media=text.count("!["),
        has_code="```" in text,
    )


def _speaks_for_page(main: LexborNode, outline: Outline) -> bool:
    """Some sites put only a teaser or a search box in <main>, and the page beside it."""
    return main.css_first("h1" if outline.h1 else "h2, h3, p") is not None


def _size_of(root: LexborNode) -> int:
    linked, controls = (
        weight(squeeze(" ".join(node.text(separator=" ") for node in root.css(selector))))
        for selector in ("a[href]", "select, button")
    )
    return max(0, weight(text_of(root)) - linked - controls) + linked // LINK_DISCOUNT


def _is_unfilled(node: LexborNode) -> bool:
    text = text_of(node)
    if len(text) >= 30 or node.css_first(_NOT_TEXT):
        return False
    return not text or node.css_first("h1, article") is None or is_waiting(text)


def _name_of(node: LexborNode) -> str:
    if node.id:
        return f"#{node.id[:30]}"
    return f".{names[0][:30]}" if (names := (node.attrs.get("class") or "").split()) else f"<{node.tag}>"


def _is_entry(body: LexborNode, outline: Outline) -> bool:
    """Looks from the heading to the next one, since an error page may go on to list posts or products."""
    chars = -1
    has_picture = has_price = False
    for node in islice(body.traverse(include_text=True, skip_empty=True), 2000):
        if chars < 0:
            chars += node.tag == "h1"
        elif node.tag == "time" or (node.tag == "pre" and not outline.is_bare):
            return True
        elif node.tag in ("h2", "h3", "h4") or chars > 300:
            break
        elif node.is_text_node:
            text = squeeze(node.text_content or "")
            chars += len(text)
            has_price = has_price or (len(text) < 40 and _PRICE.search(text) is not None)
        has_picture = has_picture or node.tag == "img"
    return has_picture and has_price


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
