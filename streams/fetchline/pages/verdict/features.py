"""Measures the features of a page that the verdict is based on."""

import re
from dataclasses import dataclass, field
from itertools import islice

from selectolax.lexbor import LexborNode

from fetchline.pages.document import OUTER_LINKS, Document, text_of
from fetchline.pages.verdict.pruning import drop_boilerplate, drop_invisible
from fetchline.pages.verdict.signals import codes_named_by
from fetchline.pages.words import (
    collapse_spaces,
    heading_variants,
    is_loading_message,
    weighted_length,
    without_long_tokens,
)

THIN_CHARS = 200
"""A page with no more text of its own than this may be a script shell or an empty page."""
SHORT_CHARS = 600
"""Single words count as evidence only in this much of the text."""
LEAD_CHARS = 300
"""A block page or an error page gives its message first, so later text counts for less."""
MAX_JUDGED_CHARS = 8000
"""A page with more text of its own than this is never taken for a block page or an error page."""
MAX_LINES = 200
MAX_TEXT_CHARS = 2500
"""No more of a page's text than this is searched for signals."""
LINK_DISCOUNT = 4
"""The length of link text is divided by this, because error pages keep the site's links."""

_MOUNT_POINTS = (
    "[id]:is(#root, #app, #__next, #__nuxt, #___gatsby, #svelte, #q-app, #react-root, #app-root, "
    "#application, #mount, #main-app, #reactRoot, #app-mount), "
    "app-root, [ng-app], [ng-view], [ui-view], [data-reactroot]"
)
_LOADING_INDICATORS = (
    '[class*="spinner" i], [class*="skeleton" i], [class*="loader" i], [id*="loading" i], '
    '[aria-busy="true"], '
    '[id$="root" i], [id$="app" i]'
)
_LOGOS = ':has(> a[href="/"]), [class*="logo" i], [id*="logo" i], .site-title, #site-title, #site-name'
_NON_TEXT_CONTENT = "input, video, canvas, iframe[src]"
_PRICE = re.compile(r"[$€£¥₹₽] ?\d|\d ?(?:[€₽円元]|zł|Kč|kr\b)|\b(?:USD|EUR|GBP|CHF) ?\d")
_CONTENT_SCHEMA_TYPE = re.compile(
    r'(?:"@type":\s*\[?\s*"|schema\.org/)'
    r'(?:\w*Article|\w*Posting|QAPage|Product|Recipe)(?:"|$)'
)
_REFRESH = re.compile(r"\s*(\d{1,9})[\d.]*\s*[;,]\s*(?:url\s*=\s*)?['\"]?([^'\"]+)", re.IGNORECASE)
_MARKDOWN_LINK = re.compile(r"!?\[([^\[\]]{0,300})\]\([^()]{0,2000}\)")


@dataclass(slots=True)
class PageFeatures:
    """What the verdict knows about a page."""

    title: str | None = None
    markup: bytes = b""
    """The start and the end of the markup, in lower case."""
    h1: list[str] = field(default_factory=list)
    """The main headings, without any that is marked as the site's name."""
    lines: list[str] = field(default_factory=list)
    """The first pieces of the page's own text, outside links and controls."""
    subheadings: list[str] = field(default_factory=list)
    buttons: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    own_chars: int = 0
    """The weighted length of the page's own text."""
    main_chars: int = 0
    """The same for <main>, if that holds the heading. Otherwise it equals `own_chars`."""
    link_chars: int = 0
    """The weighted length of the text of its own links, before `LINK_DISCOUNT`."""
    visible_chars: int = 0
    """The length of all visible text, including boilerplate."""
    noscript: str = ""
    consent_text: str = ""
    scripts: int = 0
    media: int = 0
    """The number of pictures, players and frames."""
    frames: list[str] = field(default_factory=list)
    """The URLs of its first frames."""
    picture_urls: list[str] = field(default_factory=list)
    """The URLs of the first pictures, on a short page."""
    picture_texts: list[str] = field(default_factory=list)
    """The alternative texts of the first pictures, on a page with little other text."""
    passwords: int = 0
    inputs: int = 0
    """The number of text areas and email fields."""
    has_controls: bool = False
    has_code: bool = False
    has_content_metadata: bool = False
    """Whether its metadata calls it an article, a product or the like."""
    looks_like_post_or_product: bool = False
    """Whether a date, a code listing, or a price with a picture follows its heading."""
    has_few_links: bool = False
    """Whether it has almost no links, and so lacks the site's usual layout."""
    declared_url: str | None = None
    empty_mount_point: str | None = None
    """The name of an empty element that a JavaScript framework would fill, such as `#root`."""
    loading_indicator: str | None = None
    refresh_url: str | None = None
    """The target of a meta refresh that fires within ten seconds."""

    @property
    def has_headed_content(self) -> bool:
        """Whether it has a heading with a picture or some text, which makes even a tiny page real content."""
        return bool(self.h1) and (self.media > 0 or self.own_chars > sum(map(weighted_length, self.h1)) + 10)


def page_features(document: Document, utf8: bytes) -> PageFeatures:
    """Measures an HTML page. It prunes the tree, so nothing else may read the document afterwards."""
    features = _markup_features(document, utf8)
    features.noscript = drop_invisible(document)[:2000]
    _add_visible_features(features, document.body)
    features.consent_text = drop_boilerplate(document.body, features.visible_chars)
    _add_content_features(features, document.body)
    return features


def _markup_features(document: Document, utf8: bytes) -> PageFeatures:
    """The features that need the whole tree, before anything is removed."""
    refresh = _REFRESH.match(
        document.attribute('meta[http-equiv="refresh" i]:not(noscript *)', "content") or ""
    )
    return PageFeatures(
        title=document.title,
        markup=(utf8[:32_768] + utf8[32_768:][-8192:]).lower(),
        scripts=len(document.tree.css('script:not([type*="json" i])')),
        has_content_metadata=bool(document.meta("article:published_time") or _has_content_schema(document)),
        declared_url=document.attribute('link[rel="canonical" i]', "href"),
        refresh_url=refresh[2] if refresh and int(refresh[1]) <= 10 else None,
    )


def _add_visible_features(features: PageFeatures, body: LexborNode) -> None:
    """Adds the features of all that a visitor sees, boilerplate included."""
    features.visible_chars = len(text_of(body))
    features.has_few_links = len(body.css("a[href]")) < 5
    features.empty_mount_point = next(
        map(_short_selector, filter(_is_unfilled, body.css(_MOUNT_POINTS)[:5])), None
    )


def _add_content_features(features: PageFeatures, body: LexborNode) -> None:
    """Adds the features of the page's own content."""
    features.h1 = _texts(body.css(f"h1:not({_LOGOS})"), 4)
    features.subheadings = _texts(body.css("h2, h3, h4"), 6)
    features.buttons = _texts(body.css('button, [role="button"], a[class*="btn"], a[class*="button"]'), 40)
    features.buttons += [
        (node.attrs.get("value") or "")[:300] for node in body.css('input[type="submit" i]')[:10]
    ]
    features.media = len(
        body.css('img:not([width="1"], [width="0"]), video, audio, embed, object, iframe[src]')
    )
    features.passwords = len(body.css('input[type="password" i]'))
    features.inputs = len(body.css('textarea:not([name*="captcha"]), input[type="email" i]'))
    features.has_controls = body.css_first('input:not([type="hidden" i]), button') is not None
    features.has_code = body.css_first("pre, code") is not None
    features.links = _texts(body.css("a[href]"), 12)
    features.own_chars, features.link_chars = _measure(body)
    features.looks_like_post_or_product = bool(features.h1) and _looks_like_post_or_product(body, features)
    mains = body.css("main, [role=main]")
    if mains and not any(text_of(main) or main.css_first(f"img, {_NON_TEXT_CONTENT}") for main in mains[:5]):
        features.empty_mount_point = features.empty_mount_point or "<main>"
    main = mains[0] if mains and _holds_the_content(mains[0], features) else None
    features.lines = _own_lines(main or body)
    features.main_chars = _measure(main)[0] if main else features.own_chars
    if features.own_chars <= THIN_CHARS:
        features.frames = _attributes(body.css("iframe[src], frame[src]"), "src")
        features.picture_texts = _attributes(body.css("img[alt]"), "alt")
        features.loading_indicator = next(
            map(_short_selector, filter(_is_unfilled, body.css(_LOADING_INDICATORS)[:5])), None
        )
    if features.own_chars <= SHORT_CHARS:
        features.picture_urls = _attributes(body.css("img[src]"), "src")


def text_features(text: str) -> PageFeatures:
    """The features of the Markdown or text that a provider sent in place of a page."""
    lines = [
        collapse_spaces(line)
        for line in _MARKDOWN_LINK.sub(r"\1", text[:50_000]).splitlines()
        if line.strip()
    ]
    size = sum(map(_length, lines))
    h1 = [line[2:] for line in lines if line.startswith("# ")][:4]
    # Markdown has lost the page's title, which on an error page usually repeats the heading.
    title = next((text for text in h1[:1] if any(map(codes_named_by, heading_variants(text)))), None)
    return PageFeatures(
        title=title,
        h1=h1,
        subheadings=[line.lstrip("# ") for line in lines if line.startswith("##")][:3],
        lines=[line.lstrip("# ") for line in lines[:MAX_LINES]],
        own_chars=size,
        main_chars=size,
        visible_chars=size,
        media=text.count("!["),
        has_code="```" in text,
    )


def _holds_the_content(main: LexborNode, features: PageFeatures) -> bool:
    """Whether <main> holds the content. Some sites put only a teaser or a search box in it."""
    return main.css_first("h1" if features.h1 else "h2, h3, p") is not None


def _measure(root: LexborNode) -> tuple[int, int]:
    """The weighted length of an element's own text, and that of its links."""
    linked, controls = (
        _length(collapse_spaces(" ".join(node.text(separator=" ") for node in root.css(selector))))
        for selector in (OUTER_LINKS, "select:not(select *), button:not(button *)")
    )
    return max(0, _length(text_of(root)) - linked - controls) + linked // LINK_DISCOUNT, linked


def _length(text: str) -> int:
    return weighted_length(without_long_tokens(text))


def _is_unfilled(node: LexborNode) -> bool:
    text = text_of(node)
    if len(text) >= 30 or node.css_first(_NON_TEXT_CONTENT):
        return False
    return not text or node.css_first("h1, article") is None or is_loading_message(text)


def _short_selector(node: LexborNode) -> str:
    if node.id:
        return f"#{node.id[:30]}"
    return f".{names[0][:30]}" if (names := (node.attrs.get("class") or "").split()) else f"<{node.tag}>"


def _looks_like_post_or_product(body: LexborNode, features: PageFeatures) -> bool:
    """Checks only between the <h1> and the next heading, since an error page may list posts or products."""
    chars = -1  # It stays negative until the <h1> is reached.
    has_picture = has_price = False
    for node in islice(body.traverse(include_text=True, skip_empty=True), 2000):
        if chars < 0:
            chars += node.tag == "h1"
        elif node.tag == "time" or (node.tag == "pre" and not features.has_few_links):
            return True
        elif node.tag in ("h2", "h3", "h4") or chars > 300:
            break
        elif node.is_text_node:
            text = collapse_spaces(node.text_content or "")
            chars += len(text)
            has_price = has_price or (len(text) < 40 and _PRICE.search(text) is not None)
        has_picture = has_picture or node.tag == "img"
    return has_picture and has_price


def _has_content_schema(document: Document) -> bool:
    marked = document.tree.css('script[type="application/ld+json"], [itemtype]')[:50]
    return any(_CONTENT_SCHEMA_TYPE.search(node.attrs.get("itemtype") or node.text()) for node in marked)


def _texts(nodes: list[LexborNode], limit: int) -> list[str]:
    return [text[:300] for node in nodes[: limit * 3] if (text := text_of(node))][:limit]


def _attributes(nodes: list[LexborNode], name: str) -> list[str]:
    return [value[:300] for node in nodes[:5] if (value := node.attrs.get(name))]


def _own_lines(body: LexborNode) -> list[str]:
    lines: list[str] = []
    chars = 0
    for node in body.traverse(include_text=True, skip_empty=True):
        if (
            node.is_text_node
            and (text := collapse_spaces(node.text_content or ""))
            and not _is_in_control(node)
        ):
            lines.append(text[:1000])
            chars += len(lines[-1])
            if len(lines) == MAX_LINES or chars >= MAX_TEXT_CHARS:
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
