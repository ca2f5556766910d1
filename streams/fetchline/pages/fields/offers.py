"""Flattens a schema.org product into offers: one for each variant and each price that a buyer may pay."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import islice

from fetchline.pages.fields.items import Item, as_list, first_scalar, objects, scalar, term, types_of
from fetchline.pages.fields.prices import amount_in, stated_currency

MAX_OFFERS = 2500

_ID_KEYS = (
    "sku", "productID", "mpn", "gtin13", "gtin", "gtin12", "gtin14", "gtin8", "isbn", "productGroupID", "id",
)  # fmt: skip
_OPTION_KEYS = ("color", "size", "material", "pattern")
_NO_ID = re.compile(r"(?i)n/?a|none|null|undefined|0|\W*|\{\{.*")
_REFERENCE_PRICE = re.compile(r"(?i)list|strike|srp|rrp|minimum|invoice|regular")
_PART_OF_PRICE = re.compile(r"(?i)installment|downpayment|fee|charge")
_ONE_PIECE = (None, "C62", "H87", "EA")
_CAN_BE_BOUGHT = re.compile(r"(?i)in.?stock|limited|online")
_RANGE_DASH = re.compile(r"(?<![eE.,])[-–](?=\W{0,3}\d)")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


@dataclass(frozen=True, slots=True)
class Offer:
    """One variant of a product at one price. Any part may be unknown."""

    name: str | None = None
    product_id: str | None = None
    variant_id: str | None = None
    price: str | None = None
    high_price: str | None = None
    """The top of a range that starts at `price`."""
    currency: str | None = None
    """A code, or a symbol such as `$` until the page has shown which currency that means."""
    availability: str | None = None
    url: str | None = None
    keys: frozenset[str] = frozenset()
    """The ids and option values by which a URL may name the variant, in lower case."""
    is_expired: bool = False
    """Whether today is outside the dates for which the price is valid."""
    is_restricted: bool = False
    """Whether the price is for used goods, members, bulk orders or a lease."""
    is_named_by_url: bool = False
    """Whether the page's URL names this variant among others."""

    @property
    def amount(self) -> Decimal | None:
        return Decimal(self.price) if self.price else None


def offers_of(product: Item) -> list[Offer]:
    """A product's offers. There is at least one, even if it has no price."""
    base = Offer(name=scalar(product.get("name")), product_id=id_of(product))
    # A variant's own offers say more than the summary that its group may have.
    variants = (
        offer
        for variant in objects(product.get("hasVariant"), MAX_OFFERS)
        for offer in _offers_in(variant, _describe(base, variant), 0)
    )
    found = list(islice(variants, MAX_OFFERS))
    if any(offer.price for offer in found):
        return found
    base = replace(_describe(base, product), variant_id=found[0].variant_id if found else None)
    return list(islice(_offers_in(product, base, 0), MAX_OFFERS))


def combine(offers: list[Offer]) -> Offer:
    """What the offers that apply have in common. There is a price only if they agree on it."""
    offers = applicable(offers)
    first = offers[0]
    available = (each.availability for each in offers if _CAN_BE_BOUGHT.match(each.availability or ""))
    return replace(
        first,
        price=first.price if len(distinct_prices(offers)) == 1 else None,
        availability=next(available, first.availability),
    )


def applicable(offers: list[Offer]) -> list[Offer]:
    """Drops the offers that have no price, have expired or are restricted, as long as others remain."""
    offers = (
        [offer for offer in offers if offer.amount] or [offer for offer in offers if offer.price] or offers
    )
    offers = [offer for offer in offers if not offer.is_restricted] or offers
    return [offer for offer in offers if not offer.is_expired] or offers


def distinct_prices(offers: list[Offer]) -> list[str]:
    """Each different price with its currency, such as `20.00 EUR`. A range gives both of its ends."""
    default = next((offer.currency for offer in offers if offer.currency), None)
    prices = {
        (Decimal(price), offer.currency or default): f"{price} {offer.currency or ''}".strip()
        for offer in offers
        for price in (offer.price, offer.high_price)
        if price
    }
    return list(prices.values())


def clean_id(text: str | None) -> str | None:
    """The id, or None if it is a placeholder such as `N/A`."""
    return None if text is None or _NO_ID.fullmatch(text) else text


def lower_keys(values: Iterable[str | None]) -> frozenset[str]:
    return frozenset(value[:200].lower() for value in values if value)


def id_of(item: Item) -> str | None:
    return next(filter(None, (clean_id(scalar(item[key])) for key in _ID_KEYS if key in item)), None)


def _describe(outer: Offer, item: Item) -> Offer:
    """Adds what a variant or an offer says of itself to what it inherits from the item around it."""
    is_offer = "price" in item or "priceSpecification" in item
    return replace(
        outer,
        variant_id=(outer.variant_id or id_of(item)) if is_offer else (id_of(item) or outer.variant_id),
        currency=stated_currency(first_scalar(item, "priceCurrency", "currency")) or outer.currency,
        availability=term(item.get("availability")) or outer.availability,
        url=_most_specific_url(scalar(item.get("url")), outer.url, scalar(item.get("@id"))),
        keys=outer.keys | lower_keys(scalar(item[key]) for key in (*_ID_KEYS, *_OPTION_KEYS) if key in item),
        is_expired=outer.is_expired or _is_expired(item),
        is_restricted=outer.is_restricted or _is_restricted(item),
    )


def _most_specific_url(own: str | None, inherited: str | None, node_id: str | None) -> str | None:
    urls = (own, inherited, node_id and node_id.partition("#")[0])
    return next((url for url in urls if url and "?" in url), own or inherited)


def _offers_in(item: Item, described: Offer, depth: int) -> Iterator[Offer]:
    """Yields at least one offer for a product, a variant, an offer or an aggregate of offers."""
    inner = objects(item.get("offers"), MAX_OFFERS) if depth < 3 else []
    has_price, last = False, described
    for each in inner:
        offer = _describe(described, each)
        for sold in objects(each.get("itemOffered"), 1):
            offer = _describe(offer, sold)
        for last in _offers_in(each, offer, depth + 1):
            has_price = has_price or bool(last.price)
            yield last
    if not has_price:
        own = _own_prices(item, last if len(inner) == 1 else described)
        yield from own if own or inner else [described]


def _own_prices(item: Item, offer: Offer) -> list[Offer]:
    """The item's sale price, or else its plain price, or else its list price or its range."""
    sale: list[Offer] = []
    plain: list[Offer] = []
    listed: list[Offer] = []
    for specification in objects(item.get("priceSpecification"), 10):
        found = _with_price(_describe(offer, specification), specification.get("price"))
        offer = replace(offer, currency=offer.currency or found.currency)
        if found.price and not _is_partial(specification):
            kind = term(specification.get("priceType")).lower()
            (listed if _REFERENCE_PRICE.search(kind) else sale if "sale" in kind else plain).append(found)
    stated = [each for value in as_list(item.get("price"))[:10] if (each := _with_price(offer, value)).price]
    repeats_list_price = any(each.amount == other.amount for each in stated for other in listed)
    ranked = (sale, plain, stated) if repeats_list_price else (sale, stated, plain)
    # A list price never stands in for an offer's own price, even if that has expired.
    for prices in (*ranked, [] if stated else listed):
        if valid := [each for each in prices if not (each.is_expired or each.is_restricted)]:
            return valid
    if prices := stated or sale or plain or listed:
        return prices
    low, high = _with_price(offer, item.get("lowPrice")), _with_price(offer, item.get("highPrice"))
    is_range = high.amount and high.amount != low.amount
    return [replace(low, high_price=high.price if is_range else None)] if low.price else []


def _with_price(offer: Offer, value: object) -> Offer:
    text = scalar(value, 200) or ""
    currency = offer.currency or stated_currency(text)
    # A negative price is a placeholder, and has nothing before the dash.
    low, high = [*_RANGE_DASH.split(text, maxsplit=1), None][:2]
    price, high_price = (amount_in(each, is_machine_readable=True, currency=currency) for each in (low, high))
    is_range = price and high_price and Decimal(high_price) > Decimal(price)
    return replace(offer, price=price, high_price=high_price if is_range else None, currency=currency)


def _is_partial(specification: Item) -> bool:
    """Whether a price specification is an instalment, a fee or the price of a unit such as a kilogram."""
    if _PART_OF_PRICE.search(
        " ".join([term(specification.get("priceComponentType")), *types_of(specification)])
    ):
        return True
    if "billingDuration" in specification:
        return True
    units = objects(specification.get("referenceQuantity"), 1)
    return any(first_scalar(unit, "unitCode", "unitText") not in _ONE_PIECE for unit in units)


def _is_expired(item: Item) -> bool:
    start, end = scalar(item.get("validFrom")), first_scalar(item, "priceValidUntil", "validThrough")
    if not (start or end):
        return False
    # The shop's time zone is seldom given, so its date may be half a day ahead of UTC or behind it.
    now, slack = datetime.now(UTC), timedelta(hours=12)
    has_ended = end and _ISO_DATE.match(end) and end[:10] < f"{now - slack:%Y-%m-%d}"
    is_to_come = start and _ISO_DATE.match(start) and start[:10] > f"{now + slack:%Y-%m-%d}"
    return bool(has_ended or is_to_come)


def _is_restricted(item: Item) -> bool:
    minimums = (amount_in(scalar(each.get("minValue"))) for each in objects(item.get("eligibleQuantity"), 1))
    return (
        term(item.get("itemCondition")).lower().startswith(("used", "refurbished", "damaged"))
        or term(item.get("businessFunction")) == "LeaseOut"
        or "validForMemberTier" in item
        or any(minimum and Decimal(minimum) > 1 for minimum in minimums)
    )
