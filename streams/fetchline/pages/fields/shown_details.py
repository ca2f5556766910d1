"""Finds a product's id, its availability and its buy button in the page's text and markup."""

import re
from collections.abc import Iterator
from itertools import islice
from operator import itemgetter

from fetchline.pages.fields.layout import ID_ATTRIBUTES, Box, ProductLayout
from fetchline.pages.fields.marks import Mark
from fetchline.pages.fields.offers import clean_id
from fetchline.pages.fields.shown_prices import NEAR_AFTER, NEAR_BEFORE

_LABEL = r"""(?:sku|asin|ref|réf|reference|référence|referencia|артикул|код\ товара
    |品番|商品番号|商品コード|상품번호|상품코드|(?:artikel|bestell|produkt)-?(?:nummer|nr)
    |(?:product|item|article|art|catalog(?:ue)?|cat|stock|style)\.?[\ -]?(?:code|number|no|nr|id|(?=\#))
    |(?:código|codice|code|kod)\ (?:de\ |do\ |del\ )?(?:produ|prodo|arti)\w{1,5})"""
_ID = r"(?=[\w./-]{0,30}\d)[A-Za-z0-9][A-Za-z0-9_./-]{0,38}[A-Za-z0-9]"
_LABELLED_ID = re.compile(
    rf"(?<!\w){_LABEL}(?![^\W\d])[\s.:#：\u200e\u200f]{{1,10}}({_ID})(?![\w-])",
    re.VERBOSE | re.IGNORECASE,
)
_LEADING_LABEL = re.compile(r"^[^\d:#]{1,30}[:#]\s*")
_ID_ELEMENTS = {"sku", "product-sku", "product-id"}
_ID_INPUTS = {"sku", "product_id", "productid", "product-id", "add-to-cart"}
_BUY = re.compile(
    r"""(?<!\w)(?:add\ to\ (?:\w+\ )?(?:cart|bag|basket|trolley)|buy(?:\ it)?\ now|^buy$|kaufen
    |in\ den\ (?:waren|einkaufs)\w+|ajouter\ au\ panier|acheter|comprar|aggiungi\ al\ carrello|acquista
    |(?:añadir|agregar|adicionar)\ [aà]\w?\ (?:la\ )?(?:carr|cest|bols|sacol)\w+|in\ winkel\w+|do\ koszyka
    |do\ košíku|kosárba|sepete\ ekle|lägg\ i\ \w+|læg\ i\ kurv|legg\ i\ \w+|в\ корзину|купить|купити|kupi
    )(?!\w)|カートに|かごに|加入购物车|加入購物車|立即购买|장바구니\ ?담기|구매하기|הוסף\ לסל""",
    re.VERBOSE | re.IGNORECASE,
)
_OUT_OF_STOCK = re.compile(
    r"""out\ of\ stock|sold\ out|(?:currently|temporarily)\ unavailable|no\ longer\ available|not\ in\ stock
    |ausverkauft|nicht\ (?:mehr\ )?(?:verfügbar|lieferbar|auf\ lager)|rupture\ de\ stock|épuisé
    |actuellement\ indisponible|agotado|esgotado|esaurito|non\ disponibile|uitverkocht|niet\ op\ voorraad
    |нет\ в\ наличии|売り切れ|在庫切れ|품절""",
    re.VERBOSE | re.IGNORECASE,
)
_IN_STOCK = re.compile(
    r"(?i)in stock|auf lager|sofort lieferbar|en stock|op voorraad|em estoque|в наличии|在庫あり"
)
_NOT_SHOWN = Mark.HIDDEN | Mark.OPTION


def shown_id(layout: ProductLayout) -> str | None:
    """The id that the page shows, under a label such as "SKU" or in an element that is named for it."""
    matches = islice(_LABELLED_ID.finditer(layout.text, max(layout.heading_at - NEAR_BEFORE, 0)), 20)
    own = [match for match in matches if not layout.is_in_teaser(layout.box_at(match.start(1)))]
    # A "reference" may be the manufacturer's, so any other label comes first.
    if best := min(own, key=lambda match: match[0].lower().startswith(("ref", "réf")), default=None):
        return best[1]
    for box in layout.id_holders[:500]:
        text = layout.text_of(box)
        is_near = layout.heading_at - NEAR_BEFORE <= box.start <= layout.heading_end + NEAR_AFTER
        is_shown_id = box.marks & (Mark.ID | Mark.PRICE | Mark.BUTTON | _NOT_SHOWN) == Mark.ID
        if (
            is_near
            and is_shown_id
            and re.fullmatch(_ID, text)
            and len(text) > 3
            and not layout.is_in_teaser(box)
        ):
            return text
    return None


def marked_id(layout: ProductLayout) -> str | None:
    """The id in an attribute or an input. Of several, the one on the buy button or nearest the heading."""
    ranked = [
        ((rank, not box.marks & Mark.BUY, -box.level, box.start), value)
        for box, rank, value in islice(_marked_ids(layout), 500)
        if clean_id(value) and len(value) < 80 and not layout.is_in_teaser(box)
    ]
    return min(ranked, key=itemgetter(0))[1] if ranked else None


def _marked_ids(layout: ProductLayout) -> Iterator[tuple[Box, int, str]]:
    """Yields each candidate with its rank. An SKU ranks before the number of a product in a database."""
    for box in layout.id_holders:
        attributes = box.node.attributes
        for name in ID_ATTRIBUTES:
            if value := attributes.get(name):
                yield box, 3 if name.endswith("id") else 0, value.strip()
        if (attributes.get("name") or "").lower() in _ID_INPUTS:
            yield box, 2, (attributes.get("value") or "").strip()
        if not _ID_ELEMENTS.isdisjoint(f"{attributes.get('class')} {attributes.get('id')}".split()):
            yield box, 1, _LEADING_LABEL.sub("", layout.text_of(box))


def buy_buttons(layout: ProductLayout) -> list[Box]:
    """The buttons that put the page's own product in the basket."""
    return [
        box
        for box in layout.controls[:2000]
        if (box.marks & Mark.BUY or _BUY.search(_caption(layout, box))) and not layout.is_in_teaser(box)
    ]


def shown_availability(layout: ProductLayout, buttons: list[Box]) -> str | None:
    """`InStock` or `OutOfStock`, by the notices near the heading and the state of the buy button."""
    can_buy = any(
        not box.marks & (Mark.DISABLED | Mark.HIDDEN) and _BUY.search(_caption(layout, box))
        for box in buttons
    )
    sold_out, in_stock = _find_notice(layout, _OUT_OF_STOCK), _find_notice(layout, _IN_STOCK)
    # Themes keep a "Sold out" badge in every page and hide it by a style sheet, so a notice alone is weak.
    if sold_out and (
        not can_buy or (sold_out.marks & Mark.STOCK and not sold_out.marks & Mark.PRICE and not in_stock)
    ):
        return "OutOfStock"
    return "InStock" if can_buy or in_stock else None


def _caption(layout: ProductLayout, box: Box) -> str:
    attributes = box.node.attrs
    caption = (
        layout.text_of(box)
        or attributes.get("value")
        or attributes.get("aria-label")
        or attributes.get("alt")
    )
    return (caption or "")[:60]


def _find_notice(layout: ProductLayout, words: re.Pattern[str]) -> Box | None:
    """The first short line near the heading that has the words."""
    text = layout.text
    for match in words.finditer(text, layout.heading_at, layout.heading_end + NEAR_AFTER):
        box = layout.box_at(match.start())
        before = text[max(match.start() - 40, 0) : match.start()].rpartition("\n")[2].lower()
        is_conditional = re.search(r"\b(?:if|when|back|not|nicht|niet|нет|rupture)\b", before)
        if len(before) < 30 and not (is_conditional or box.marks & _NOT_SHOWN or layout.is_in_teaser(box)):
            return box
    return None
