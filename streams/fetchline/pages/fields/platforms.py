"""Reads the variants that shop platforms write into a page for their own scripts."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from urllib.parse import urlencode

from selectolax.lexbor import LexborHTMLParser

from fetchline.pages.fields.items import Item, objects, scalar
from fetchline.pages.fields.offers import MAX_OFFERS, Offer, clean_id, lower_keys
from fetchline.pages.fields.prices import amount_in
from fetchline.pages.untyped_json import parse_json_ld

_SHOPIFY_META = re.compile(r'var meta = (?=\{"product":)')
_SHOPIFY_PRODUCT = 'script[data-product-json], script[id^="ProductJson" i]'
_CURRENCY_IN_SCRIPT = re.compile(
    r"""[cC]urrency(?:_?[cC]ode|\ =\ \{"active)?["']?\s?[:=]\s?["']([A-Z]{3})["']"""
)
_STOCK = {True: "InStock", False: "OutOfStock"}


def platform_offers(tree: LexborHTMLParser) -> list[Offer]:
    """An offer for each variant of the page's product, on Shopify and WooCommerce. They have no currency."""
    return list(_shopify(tree)) or list(_woocommerce(tree))


def script_currency(tree: LexborHTMLParser) -> str | None:
    """The currency that the page's scripts are set up with, if they name only one."""
    codes = {
        code
        for script in tree.css("script:not([src])")
        for code in _CURRENCY_IN_SCRIPT.findall(script.text())
    }
    return codes.pop() if len(codes) == 1 else None


def _shopify(tree: LexborHTMLParser) -> Iterator[Offer]:
    for variant in objects(_shopify_product(tree).get("variants"), MAX_OFFERS):
        number, cents = scalar(variant.get("id")), scalar(variant.get("price")) or ""
        # Shopify counts in hundredths, even in a currency that has none.
        if number and re.fullmatch("[0-9]{1,15}", cents):
            sku = clean_id(scalar(variant.get("sku")))
            yield Offer(
                variant_id=sku or number,
                price=f"{Decimal(cents).scaleb(-2):f}",
                availability=_availability(variant.get("available")),
                url=f"?{urlencode({'variant': number}, errors='replace')}",
                keys=lower_keys([sku]),
            )


def _shopify_product(tree: LexborHTMLParser) -> Item:
    # A theme that writes several products' data has quick views, and the first may be any of them.
    if len(scripts := tree.css(_SHOPIFY_PRODUCT)) == 1:
        for product in objects(parse_json_ld(scripts[0].text())):
            if "variants" in product:
                return product
    for script in tree.css("script:not([src], [type*=json])"):
        if start := _SHOPIFY_META.search(text := script.text()):
            try:
                meta, _ = json.JSONDecoder().raw_decode(text, start.end())
            except (ValueError, RecursionError):
                return {}
            return next(iter(objects(meta["product"])), {})
    return {}


def _woocommerce(tree: LexborHTMLParser) -> Iterator[Offer]:
    form = tree.css_first(".summary form[data-product_variations]")
    if form is None and len(forms := tree.css("form[data-product_variations]")) == 1:
        form = forms[0]
    variations = parse_json_ld(form.attrs.get("data-product_variations") or "") if form else None
    for variation in objects(variations, MAX_OFFERS):
        number, sku = scalar(variation.get("variation_id")), clean_id(scalar(variation.get("sku")))
        options = next(iter(objects(variation.get("attributes"))), {}) | {"variation_id": number}
        # A blank option means that the variation has every value of it.
        query = {name: text for name, value in options.items() if (text := scalar(value))}
        yield Offer(
            variant_id=sku or number,
            price=amount_in(scalar(variation.get("display_price")), is_machine_readable=True),
            availability=_availability(variation.get("is_in_stock")),
            url=f"?{urlencode(query, errors='replace')}",
        )


def _availability(flag: object) -> str | None:
    return _STOCK[flag] if isinstance(flag, bool) else None
