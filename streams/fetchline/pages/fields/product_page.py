"""Gathers the evidence on a product page: what its metadata states, and what it shows to a visitor."""

from dataclasses import replace
from functools import cached_property

from fetchline.pages.document import Document
from fetchline.pages.fields.items import scalar, types_of
from fetchline.pages.fields.json_ld import json_ld_items
from fetchline.pages.fields.layout import MAX_CHARS_AFTER_HEADING, Box, ProductLayout
from fetchline.pages.fields.offers import Offer, id_of
from fetchline.pages.fields.platforms import platform_offers, script_currency
from fetchline.pages.fields.prices import currency_in, is_shared_symbol
from fetchline.pages.fields.shown_details import buy_buttons
from fetchline.pages.fields.shown_prices import NEAR_AFTER, ShownPrice, ShownPrices
from fetchline.pages.fields.stated_offers import open_graph_offer, own_offers, stated_products
from fetchline.pages.fields.variants import PageAddress
from fetchline.pages.task import PageTask

_OTHER_PAGE_TYPES = {"CollectionPage", "SearchResultsPage", "NewsArticle", "BlogPosting", "JobPosting"}


class ProductPage:
    """A page that is expected to be about one product."""

    def __init__(self, document: Document, task: PageTask) -> None:
        self._document = document
        declared_url = document.canonical_link()
        self.address = PageAddress(task.final_url, task.requested_url, declared_url)
        self.open_graph = open_graph_offer(document)
        json_ld = json_ld_items(document.tree)
        notations = stated_products(document, json_ld)
        titles = [title for title in (self.open_graph.name, document.title) if title]
        only = [products[0] for products in notations if len(products) == 1]
        names = [name for product in only if (name := scalar(product.get("name")))]
        # Where the metadata has an offer and an id, the text serves only to check them.
        is_stated = any(product.get("offers") and id_of(product) for product in only)
        max_chars = 2 * NEAR_AFTER if is_stated else MAX_CHARS_AFTER_HEADING
        self.layout = ProductLayout(document, self.address, titles + names[:1], max_chars)
        self.prices = ShownPrices(self.layout)
        own = (own_offers(products, self.layout, self.prices, titles) for products in notations)
        self.schema_offers = list(filter(None, own))
        """The offers for the page's own product, in each notation of schema.org that has it."""
        self._stated = [
            *self.schema_offers,
            *filter(None, [platform_offers(document.tree)]),
            [self.open_graph],
        ]
        self.sources = [list(map(self._with_currency_code, offers)) for offers in self._stated]
        """All stated offers by their source, the most trusted first."""
        self.stated_product_count = max(map(len, notations))
        kind = (document.meta("og:type") or "").lower().removeprefix("og:")
        self.is_declared_product = bool(self.schema_offers) or kind in ("product", "product.item")
        self.is_declared_other = kind == "product.group" or any(
            not _OTHER_PAGE_TYPES.isdisjoint(types_of(item)) for item in json_ld
        )

    @cached_property
    def buy_buttons(self) -> list[Box]:
        return buy_buttons(self.layout)

    @cached_property
    def declared_currency(self) -> str | None:
        """The currency in the page's metadata, or else the only one in its scripts or its markup."""
        tree = self._document.tree
        stated = (offer.currency for offers in self._stated for offer in offers)
        declared = (currency for currency in stated if currency and not is_shared_symbol(currency))
        if code := next(declared, None) or script_currency(tree):
            return code
        nodes = tree.css('.currency, [itemprop="priceCurrency"], [data-currency]')[:10]
        texts = (
            node.attrs.get("content") or node.attrs.get("data-currency") or node.text() for node in nodes
        )
        codes = {self._currency_in(text, None) for text in texts} - {None}
        return codes.pop() if len(codes) == 1 else None

    def currency_of(self, price: ShownPrice) -> str | None:
        return self._currency_in(price.text, self.declared_currency) or self.declared_currency

    @cached_property
    def _locale(self) -> str:
        """The page's language, with its country if it gives one. Templates leave `en_US` in Open Graph."""
        language = self._document.attribute("html", "lang") or ""
        fuller = self._document.meta("og:locale") or ""
        return fuller if fuller.lower().startswith(language.lower()) else language

    def _currency_in(self, text: str | None, declared: str | None) -> str | None:
        return currency_in(text, declared=declared, host=self.address.host, locale=self._locale)

    def _with_currency_code(self, offer: Offer) -> Offer:
        if not is_shared_symbol(offer.currency):
            return offer
        return replace(offer, currency=self._currency_in(offer.currency, self.declared_currency))
