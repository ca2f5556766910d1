"""Reads what an element's tag and attributes say of its part in a product page."""

import re
from functools import lru_cache

from fetchline.pages.document import normalize_name


class Mark:
    """The bits of an element's marks. They are plain integers, which are faster than an enum."""

    PRICE = 1
    SALE = 2
    FORMER = 4
    """Struck out, or named as an old price or a list price."""
    OTHER_AMOUNT = 8
    """A saving, a unit price, an instalment, a price before tax or a delivery charge."""
    ELSEWHERE = 16
    """A menu, a basket or a list of other products."""
    LINK = 32
    HIDDEN = 64
    BUTTON = 128
    DISABLED = 256
    BUY = 512
    ID = 1024
    STOCK = 2048
    OPTION = 4096


_FORMER = "old|was|list|orig(?:inal)?|previous|before|retail|market|compare(?:-?at)?"
_SALE = "sales?|special|new|now|final|current|discounted|deal|our"
_NAMES = {
    Mark.PRICE: r"[a-z]*(?:price|pricing|preis|prix|precio|prezzo|preco|prijs)[a-z]*|cena|pris|money|cost",
    Mark.SALE: rf"(?:{_SALE})-*price|price[\w-]*-(?:{_SALE})",
    Mark.FORMER: rf"""(?:{_FORMER})-*price|price-*(?:{_FORMER}|standard)|old|was|compare-at|strike\w*
        |line-?through|crossed|^cross$|rrp|msrp|uvp""",
    Mark.OTHER_AMOUNT: r"""savings?|you-?save|saved?|(?:per|base)-?unit|unit-*price|price-*(?:per|unit)
        |grundpreis|instal+ments?|financ\w+|klarna|afterpay|affirm|monthly|shipping|delivery
        |(?:ex|excl|excluding|without)-?(?:tax|vat)|discount-(?:amount|value)""",
    Mark.ELSEWHERE: r"""related|similar|recommend(?:ed(?!-*(?:retail|price))|ations?|er)|(?:up|cross)-?sells?
        |accessor(?:y|ies)|also|recently|sponsored|carousel|suggestions?|mini-?(?:cart|basket|bag)
        |cart-(?:drawer|total|items?|summary)|(?:mega|main)-?menu|navbar|announcement|product-(?:card|tile)
        |bought-together|warranty""",
    Mark.BUY: r"add-?to-?(?:cart|basket|bag)|buy-?now",
    Mark.ID: r"sku|(?:product|item|article)-*(?:id|code|number|ref(?:erence)?)",
    Mark.STOCK: r"availability|stock|(?:in|outof)stock|sold-?out",
}
_PATTERNS = {
    mark: re.compile(f"(?<![a-z])(?:{names})(?![a-z])", re.VERBOSE) for mark, names in _NAMES.items()
}
_ANY_NAME = re.compile(f"(?<![a-z])(?:{'|'.join(_NAMES.values())})(?![a-z])", re.VERBOSE)
# A class such as "has-old-price" or "shipping-taxable" describes the product, not the element.
_STATE_CLASS = re.compile(r"(?:^|-)(?:has|with|no|show)-|on-sale|taxable|^product-(?:cat|tag)-")
_MARK_OF_CLASS = {
    **dict.fromkeys(("hidden", "hide", "d-none", "is-hidden"), Mark.HIDDEN),
    **dict.fromkeys(("btn", "button"), Mark.BUTTON),
    "disabled": Mark.DISABLED,
}
_SHOWN_ON_WIDE_SCREENS = re.compile(r"(?:sm|md|lg|xl)[:-](?:block|flex|inline|grid)")
_HIDING_STYLE = re.compile(r"(?i)display:\s*none|visibility:\s*hidden")
_MARK_OF_TAG = {
    **dict.fromkeys(("del", "s", "strike"), Mark.FORMER),
    **dict.fromkeys(("nav", "dialog"), Mark.ELSEWHERE),
    **dict.fromkeys(("select", "label"), Mark.OPTION),
    "ins": Mark.SALE,
    "button": Mark.BUTTON,
}
_NAMING_ATTRIBUTES = ("class", "id", "itemprop", "data-test", "data-qa", "data-price-type")
_OTHER_ATTRIBUTES = {"hidden", "disabled", "data-price", "style", "href", "role", "type", "aria-disabled"}


def marks_of(tag: str, attributes: dict[str, str | None]) -> int:
    """The marks that an element has itself, without those that it inherits."""
    marks: int = _MARK_OF_TAG.get(tag, 0)
    for key, value in attributes.items():
        if key.startswith(_NAMING_ATTRIBUTES):
            marks |= _marks_of_names((value or "")[:300])
        elif key in _OTHER_ATTRIBUTES:
            marks |= _marks_of_attribute(tag, key, value or "")
    return marks


def _marks_of_attribute(tag: str, key: str, value: str) -> int:
    match key:
        case "href":
            return Mark.LINK * (tag == "a" and not (value or "#").startswith(("#", "javascript:")))
        case "style":
            return Mark.HIDDEN * bool(_HIDING_STYLE.search(value)) | Mark.FORMER * ("line-through" in value)
        case "hidden":
            return Mark.HIDDEN
        case "data-price":
            return Mark.PRICE
        case "role" | "type":
            return Mark.BUTTON * (value in ("button", "submit", "image"))
        case _:
            return Mark.DISABLED * (value != "false")


@lru_cache(maxsize=4096)
def _marks_of_names(names: str) -> int:
    marks = 0
    for name in names.split():
        marks |= _marks_of_name(name)
    return marks & ~Mark.HIDDEN if marks & Mark.HIDDEN and _SHOWN_ON_WIDE_SCREENS.search(names) else marks


@lru_cache(maxsize=4096)
def _marks_of_name(name: str) -> int:
    name = normalize_name(name[:80]).replace("_", "-")
    if not _ANY_NAME.search(name) or _STATE_CLASS.search(name):
        return _MARK_OF_CLASS.get(name, 0)
    return sum(mark for mark, pattern in _PATTERNS.items() if pattern.search(name))
