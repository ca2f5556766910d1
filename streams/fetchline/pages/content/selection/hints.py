"""Reads what an element's tag, role, class and id suggest about it. No hint alone is enough to drop it."""

import re
from enum import IntEnum, auto
from functools import lru_cache
from operator import add


class Hint(IntEnum):
    """What an element may be."""

    PROTECTED = auto()
    """Code, a formula, an admonition or a footnote."""
    MAIN = auto()
    ARTICLE_BODY = auto()
    NAVIGATION = auto()
    HEADER = auto()
    FOOTER = auto()
    SIDEBAR = auto()
    OVERLAY = auto()
    """A dialog or a consent notice."""
    RELATED = auto()
    PROMOTION = auto()
    """An advert, or an invitation to share or subscribe."""
    ABOUT = auto()
    """Notes about the content, such as its date or its author's biography."""
    COMMENTS = auto()
    REVIEWS = auto()
    POST = auto()
    AUTHOR = auto()
    SIGNATURE = auto()


NO_HINTS: frozenset[Hint] = frozenset()

_BY_TAG = {
    "pre": Hint.PROTECTED,
    "math": Hint.PROTECTED,
    "main": Hint.MAIN,
    "nav": Hint.NAVIGATION,
    "header": Hint.HEADER,
    "footer": Hint.FOOTER,
    "aside": Hint.SIDEBAR,
    "dialog": Hint.OVERLAY,
}
_BY_ROLE = {
    **dict.fromkeys(("note", "doc-footnote", "doc-endnotes", "doc-notice", "doc-tip"), Hint.PROTECTED),
    **dict.fromkeys(("navigation", "menu", "menubar", "search", "toolbar"), Hint.NAVIGATION),
    **dict.fromkeys(("dialog", "alertdialog"), Hint.OVERLAY),
    "main": Hint.MAIN,
    "banner": Hint.HEADER,
    "contentinfo": Hint.FOOTER,
    "complementary": Hint.SIDEBAR,
}
# A hyphenated entry matches its two words whether they are written apart or as one.
_WORDS = {
    Hint.PROTECTED: (
        "admonition callout footnote footnotes endnotes sidenote reflist starlight-aside markdown-alert"
    ),
    Hint.ARTICLE_BODY: (
        "article-body article-content article-text entry-content entry-body post-content post-body "
        "story-body story-content story-text news-content news-text parser-output"
    ),
    Hint.NAVIGATION: (
        "nav menu navbar navigation navbox top-nav main-nav sub-nav site-nav side-nav page-nav main-menu "
        "sub-menu mega-menu top-menu top-bar breadcrumb breadcrumbs crumbs pagination pager paging toolbar "
        "toc of-contents skip facet facets filter filters sorting dropdown search-box search-form "
        "tags catlinks nav-header nav-footer"
    ),
    Hint.HEADER: "masthead site-header global-header main-header top-header",
    Hint.FOOTER: "footer site-footer page-footer global-footer sub-footer foot copyright colophon",
    Hint.SIDEBAR: "side-bar aside right-rail left-rail widget-area",
    Hint.OVERLAY: (
        "modal pop-up popover off-canvas drawer lightbox tooltip cookie cookies consent gdpr one-trust "
        "didomi usercentrics cmplz cky cc-window cookiebot mini-cart"
    ),
    Hint.RELATED: (
        "related related-posts recommend recommended recommendation recommendations similar popular "
        "trending recent recently latest more-stories more-news more-articles more-posts more-from "
        "read-more read-next read-also most-read outbrain taboola up-sell upsells cross-sell yarpp recirc "
        "teaser teasers"
    ),
    Hint.PROMOTION: (
        "share sharing sharedaddy social socials follow-us newsletter subscribe sign-up promo cta ad ads "
        "advert advertisement advertising sponsored login feedback donate paywall"
    ),
    Hint.ABOUT: (
        "author-bio author-box author-info author-card author-profile author-description "
        "author-details about-author about-authors the-author post-meta entry-meta article-meta"
    ),
    Hint.COMMENTS: "comment comments comment-list disqus respond kommentare comentarios commentaires",
    Hint.REVIEWS: "reviews review-list review-widget",
    Hint.POST: "post posts postbit post-body message msg reply answer comment forum-post topic thread",
    Hint.AUTHOR: "author user user-name user-info poster profile post-profile member avatar comment-meta",
    Hint.SIGNATURE: "signature sig signatur post-signature signature-container",
}
_HINT_BY_WORD = [(word, hint) for hint, words in _WORDS.items() for word in words.replace("-", "").split()]
_BY_WORD = {word: {hint for each, hint in _HINT_BY_WORD if each == word} for word, _ in _HINT_BY_WORD}

_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# These classes describe a state, a style or a post's subject, and not what the element is.
_NOT_A_NAME = re.compile(
    r"^(?:tag|category|product.cat|product.tag)-|^(?:card|panel|table)\W+footer|[:\[]|(?<![a-z])(?:has|with|without|no|is)-"
)


@lru_cache(maxsize=8192)
def hints_of(tag: str, classes: str, role: str | None) -> frozenset[Hint]:
    """The hints in an element's tag, classes and role."""
    hints = NO_HINTS.union(*map(hints_of_name, classes.split()))
    if tag in _BY_TAG:
        hints |= {_BY_TAG[tag]}
    if role and role in _BY_ROLE:
        hints |= {_BY_ROLE[role]}
    return hints


@lru_cache(maxsize=16384)
def hints_of_name(name: str) -> frozenset[Hint]:
    """The hints in one class or id."""
    words = _WORD.findall(name) if name.islower() else [word.lower() for word in _WORD.findall(name)]
    if words == ["header"]:
        return frozenset({Hint.HEADER})
    words += map(add, words[:-1], words[1:])
    if _BY_WORD.keys().isdisjoint(words) or _NOT_A_NAME.search(name):
        return NO_HINTS
    return NO_HINTS.union(*(_BY_WORD.get(word, ()) for word in words))
