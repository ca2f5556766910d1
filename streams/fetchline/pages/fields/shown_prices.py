"""Finds the prices in a page's text, and tells the product's own from old prices, fees and the like."""

import re
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice, pairwise

from fetchline.pages.fields.layout import Box, ProductLayout
from fetchline.pages.fields.marks import Mark
from fetchline.pages.fields.prices import CURRENCY, amount_in, currency_in

MAX_PRICES = 300
NEAR_BEFORE, NEAR_AFTER = 300, 2500
"""How many characters from the heading the product's price may be."""

_NUMBER = re.compile(
    r"(?<![\d.,])(?:\d{1,3}(?:[ '’]\d{3})+(?!\d)|\d+)(?:[.,]\d+)*+(?:€\d\d(?![\d.,]))?(?:[.,][-–])?"
)
_CURRENCY_BEFORE = re.compile(rf"{CURRENCY}\.? {{0,2}}\Z")
_CURRENCY_AFTER = re.compile(rf" {{0,2}}{CURRENCY}")
_FORMER_LABEL = re.compile(
    r"""(?<!\w)(?:was|rrp|m\.?s?\.?r\.?p|uvp|statt|vorher|bisher|avant|antes|prima|previously|originally
    |(?:list|retail|old|original|previous|suggested|recommended|lowest)\ price|compare\ at|au\ lieu\ de
    |prix\ conseillé|ancien\ prix|prezzo\ consigliato|adviesprijs|старая\ цена|定価|原价|정가)\W{0,5}\Z""",
    re.VERBOSE,
)
_SALE_LABEL = re.compile(r"(?<!\w)(?:now|sale|(?:sale|special|our|your|deal) price|jetzt|nur|ahora)\W{0,4}\Z")
_REGULAR_LABEL = re.compile(r"(?<!\w)(?:reg(?:ular)?|normal)(?: price)?\W{0,4}\Z")
_OTHER_LABEL = re.compile(
    r"""(?:(?<!\w)(?:save|savings?|sparen|sparst|économisez|ahorras?|risparmi|discount|rabatt|coupon|voucher
    |over|above|under|up\ to|spend|worth|as\ low\ as|dès|orders?(?:\ of)?|unit\ price|grundpreis
    |approx(?:imately)?|environ|circa
    |shipping|delivery|postage|versand\w*|livraison|envío|spedizione|доставка|送料|배송비
    |deposit|fee|subtotal|total|cart|basket|credit|estimate|est|(?:ex|excl|excluding)\.?\ (?:vat|tax|gst)
    |(?:payments|instal+ments)(?:\ of)?|(?:cuotas|parcelas|fois)(?:\ de)?|(?:rate|raten)\ (?:da|von|à))
    |(?<![\w.,])\d\d?\ ?[x×](?:\ de|\ of)?|\d\ ?(?:kg|g|l|ml|m)\ ?=|[+−]|-(?=\Z))[\s:.(]{0,4}\Z""",
    re.VERBOSE,
)
_OTHER_SUFFIX = re.compile(
    r"""[\s*.]{0,3}(?:
    (?:/|(?:per|pro|par|por|a|al|je)\ )\ ?(?:\d+\ ?)?
        (?:mo|mth|month|monat|mois|mes|mese|mês|wk|week|kg|g|l|ml|cl|lb|oz|fl|ounce|count|litre|liter|kilo\w*)
    |off|monthly|mtl|discount|rabatt|cashback|deposit|de\ (?:réduction|remise)|or\ more|and\ (?:up|over)
    |gift\ card|(?:shipping|delivery|postage|versand)(?!\ (?:calc|incl|is|free)|:)|x\ ?\d+\ (?:mo|pay)\w*
    |\(?(?:ex|excl|excluding)\.?\ (?:vat|tax|gst)|ht)(?!\w)""",
    re.VERBOSE,
)
_RANGE_LABEL = re.compile(
    r"(?<!\w)(?:from|starting at|starts at|ab|à partir de|desde|a partire da|vanaf|od|от)\W{0,3}\Z"
)
_RANGE_SUFFIX = re.compile(r"[~～〜]|から|起| ?[-–] ?\d[\d.,]*+(?! ?[%a-z])")
_FREE = re.compile(r"(?im)^ ?(free( to (?:play|use|download))?|gratis|kostenlos|gratuit) ?$")
_RANGE_DASH = re.compile(r"\s*(?:[-–—~]|to|bis|à)\s*")


@dataclass(slots=True)
class ShownPrice:
    """An amount of money in the page's text."""

    price: str
    text: str
    """The amount as it is written, with its currency."""
    start: int
    end: int
    box: Box
    marks: int
    has_currency: bool
    is_in_range: bool = False
    """Whether it is one end of a range, or follows a word such as "from"."""

    @property
    def amount(self) -> Decimal:
        return Decimal(self.price)


class ShownPrices:
    """The prices that a page shows near its heading."""

    def __init__(self, layout: ProductLayout) -> None:
        self._layout = layout
        found = _find_prices(layout)
        _compare_neighbours(layout.text, found)
        self.own = [each for each in found if not layout.is_in_teaser(each.box)]
        """Every amount that may be about the page's product."""
        self.current = [each for each in self.own if not each.marks & (Mark.FORMER | Mark.OTHER_AMOUNT)]
        self.main = self._choose()
        """The price that a visitor would take for the product's."""

    def is_struck_out(self, amount: Decimal) -> bool:
        """Whether the amount is shown beside the main price as a former one, and nowhere as a current one."""
        return all(each.amount != amount for each in self.current) and any(
            each.amount == amount and each.marks & (Mark.FORMER | Mark.HIDDEN) == Mark.FORMER
            for each in self.own
            if self.main and abs(each.start - self.main.start) < 100
        )

    def says_free(self) -> bool:
        """Whether "Free" heads a page with no price, or "Free to play" is the page's first price."""
        layout, start = self._layout, self._layout.heading_end
        end = min(self.main.start if self.main else len(layout.text), start + 2 * NEAR_AFTER)
        for word in _FREE.finditer(layout.text, start, end):
            box = layout.box_at(word.start(1))
            label = layout.text[max(word.start() - 40, 0) : word.start()].lower()
            # Further down, "Free" alone may be the price of a delivery or a sample.
            is_near = self.main is None and word.start() < start + 300
            is_placed = is_near or (word[2] and box.marks & Mark.PRICE)
            is_other = box.marks & (Mark.OTHER_AMOUNT | Mark.HIDDEN | Mark.LINK) or _OTHER_LABEL.search(label)
            if is_placed and not is_other and not layout.is_in_teaser(box):
                return True
        return False

    def mentions(self, price: str) -> bool:
        """Whether the number is anywhere in the text, however its digits are grouped."""
        units, _, cents = price.partition(".")
        cents = cents.rstrip("0")
        fraction = f"[.,€]{cents}0*" if cents else "(?:[.,]0+)?"
        # A separator within the last three digits would be a decimal mark: 19.99 is not 1999.
        grouped = "[., ’]?".join([*units[:-3], units[-3:]])
        return bool(re.search(rf"(?<![\d.,]){grouped}{fraction}(?![.,]?\d)", self._layout.text))

    def rivals(self, price: ShownPrice) -> list[ShownPrice]:
        """The different prices in the same markup as this one, as in a list of products or of variants."""
        style = _style_of(price.box)
        return [
            each
            for each in self.current
            if each.amount != price.amount
            and (each.marks, each.box.level) == (price.marks, price.box.level)
            and _style_of(each.box) == style
        ]

    def is_single(self, price: ShownPrice) -> bool:
        """Whether the price is neither part of a range nor one of several in the same markup."""
        return not price.is_in_range and not self.rivals(price)

    def selected(self, options: list[ShownPrice]) -> ShownPrice | None:
        """The price on the one button that is pressed, if these are all the prices near the heading."""
        pressed = [each for each in options if _is_on_pressed_button(each.box)]
        amounts, end = {each.amount for each in options}, self._layout.heading_end + NEAR_AFTER
        is_complete = all(each.amount in amounts for each in self.current if each.start <= end)
        return pressed[0] if is_complete and len({each.amount for each in pressed}) == 1 else None

    def _choose(self) -> ShownPrice | None:
        start, end = self._layout.heading_at, self._layout.heading_end
        candidates = [
            each
            for each in self.current
            if each.amount
            and not each.marks & (Mark.HIDDEN | Mark.OPTION | Mark.LINK)
            and not start <= each.start < end
            and (each.marks & Mark.PRICE or (not each.marks & Mark.BUTTON and self._stands_alone(each)))
        ]
        near = [each for each in candidates if start - NEAR_BEFORE <= each.start <= end + NEAR_AFTER]
        if not near:
            # A price may come after a long description, but then it has to be the page's only one.
            marked = [each for each in candidates if each.marks & Mark.PRICE]
            is_only = self._layout.reaches_end and len({each.amount for each in marked}) == 1
            return marked[0] if is_only else None
        best = min(near, key=self._rank)
        # Of two prices with nothing between them, the higher is struck out by a style sheet.
        beside = (each for each in near if each is best or self._are_side_by_side(each, best))
        return min(beside, key=lambda each: each.amount)

    def _are_side_by_side(self, one: ShownPrice, other: ShownPrice) -> bool:
        between = self._layout.text[min(one.end, other.end) : max(one.start, other.start)]
        is_alike = one.has_currency and currency_in(one.text) == currency_in(other.text)
        return not between.strip(" ") and is_alike and 5 * one.amount > other.amount

    def _rank(self, price: ShownPrice) -> tuple[bool, bool, int, int]:
        distance = price.start - self._layout.heading_end
        is_unmarked = not price.marks & Mark.PRICE
        return (
            not price.has_currency,
            is_unmarked,
            -price.box.level,
            distance if distance >= 0 else -4 * distance,
        )

    def _stands_alone(self, price: ShownPrice) -> bool:
        """Whether a price is on a short line, and not in a sentence."""
        text = self._layout.text
        before = text[max(price.start - 40, 0) : price.start].rpartition("\n")[2]
        return len(before) + len(text[price.end : price.end + 40].partition("\n")[0]) < 30


def _is_on_pressed_button(box: Box) -> bool:
    if not box.marks & Mark.BUTTON:
        return False
    while box.parent and box.parent.marks & Mark.BUTTON:
        box = box.parent
    attributes = box.node.attributes
    is_named = not {"selected", "is-selected"}.isdisjoint((attributes.get("class") or "").split())
    return is_named or "true" in (attributes.get("aria-checked"), attributes.get("aria-pressed"))


def _style_of(box: Box) -> list[tuple[str | None, str | None]]:
    """The tags and classes of an element and of the two around it."""
    boxes = (box, box.parent, box.parent and box.parent.parent)
    return [(each.node.tag, each.node.attrs.get("class")) for each in boxes if each]


def _find_prices(layout: ProductLayout) -> list[ShownPrice]:
    text = layout.text
    found: list[ShownPrice] = []
    previous_end = max(layout.heading_at - 2 * NEAR_BEFORE, 0)
    for number in islice(_NUMBER.finditer(text, previous_end), 10 * MAX_PRICES):
        start, end = number.span()
        box = layout.box_at(start)
        before = _CURRENCY_BEFORE.search(text, max(start - 7, previous_end), max(start, previous_end))
        after = _CURRENCY_AFTER.match(text, end)
        if after and not _belongs_to_number(layout, after, has_currency=before is not None):
            after = None
        has_currency = bool(before or after or "€" in number[0])
        if not has_currency and not (box.marks & Mark.PRICE and _is_only_number(layout, box, number[0])):
            continue
        start, end = before.start() if before else start, after.end() if after else end
        if len(number[0]) > 20 or not (price := amount_in(number[0])):
            continue
        label = text[max(start - 40, previous_end) : start].lower()
        marks = box.marks | _marks_of_words(label, text[end : end + 30].partition("\n")[0].lower())
        is_from = bool(_RANGE_LABEL.search(label) or _RANGE_SUFFIX.match(text, end))
        found.append(ShownPrice(price, text[start:end], start, end, box, marks, has_currency, is_from))
        previous_end = end
        if len(found) == MAX_PRICES:
            break
    return found


def _belongs_to_number(layout: ProductLayout, currency: re.Match[str], *, has_currency: bool) -> bool:
    """Whether a currency goes with the number before it, as in "$5 CAD", and not the next, as in "2 $5"."""
    start, end = currency.span()
    following = layout.text[end : end + 2]
    if following[:1].isdigit():
        return not has_currency and currency[0][0] != " "
    if following.strip().isdigit() and layout.box_at(end + 1) is layout.box_at(end - 1):
        return not has_currency and layout.box_at(start - 1) is layout.box_at(end - 1)
    return not has_currency or currency[0].strip().isalpha()


def _is_only_number(layout: ProductLayout, box: Box, number: str) -> bool:
    """Whether an element that is itself named as a price holds this number and nothing else."""
    names = (box.node.attrs.get(name) or "" for name in ("class", "id", "itemprop"))
    is_named = "price" in " ".join(names).lower() or "data-price" in box.node.attrs
    return is_named and layout.text_of(box) == number


def _marks_of_words(label: str, suffix: str) -> int:
    if _FORMER_LABEL.search(label):
        return Mark.FORMER
    # A label on the line above counts only if it ends in a colon.
    own_label = label if label.rstrip().endswith(":") else label.rpartition("\n")[2]
    if _OTHER_LABEL.search(own_label) or _OTHER_SUFFIX.match(suffix):
        return Mark.OTHER_AMOUNT
    return Mark.SALE if _SALE_LABEL.search(label) else 0


def _compare_neighbours(text: str, prices: list[ShownPrice]) -> None:
    """Marks ranges, and the higher of two prices side by side where the lower is named as a sale price."""
    visible = [each for each in prices if not each.marks & (Mark.HIDDEN | Mark.FORMER)]
    for left, right in pairwise(visible):
        if left.amount < right.amount and _RANGE_DASH.fullmatch(text, left.end, right.start):
            left.is_in_range = right.is_in_range = True
    for left, right in pairwise(each for each in visible if not each.marks & Mark.OTHER_AMOUNT):
        low, high = sorted((left, right), key=lambda each: each.amount)
        if right.start - left.end <= 30 and 0 < low.amount < high.amount and not low.is_in_range:
            is_regular = _REGULAR_LABEL.search(text[max(high.start - 20, 0) : high.start].lower())
            if is_regular or (low.marks & Mark.SALE and not high.marks & Mark.SALE):
                high.marks |= Mark.FORMER
