import json
from html import escape

import pytest

from fetchline.pages.document import Document
from fetchline.pages.fields.products import read_product
from fetchline.pages.task import PageTask
from tests.support.pages import page, prose, read

URL = "https://shop.test/lamp"
BUY = "<button>Add to basket</button>"


def script(*items):
    return "".join(f'<script type="application/ld+json">{json.dumps(item)}</script>' for item in items)


def offer(price, **more):
    return {"@type": "Offer", "price": price, "priceCurrency": "EUR", **more}


def product(offers=None, **more):
    return {"@type": "Product", "name": "Desk lamp", "sku": "L1", "offers": offers, **more}


def specification(price, **more):
    return {"@type": "UnitPriceSpecification", "price": price, "priceCurrency": "EUR", **more}


def teaser(number, price):
    link = f"<a href=/other-{number}><img src=a.png>Shade {number}</a>"
    return f"<div data-sku=S{number}>{link}<p class=price>{price}</p>{BUY}</div>"


def reading(body="", head="", url=URL, **task):
    markup = page(f"<main><h1>Desk lamp</h1>{body}{prose(2)}</main>", "Desk lamp | Shop", head)
    return read(markup, url=url, expect={"kind": "product"}, **task)


def accepted(*arguments, **keywords):
    result = reading(*arguments, **keywords)
    assert result.rejection is None
    return result.fields


def refusal(*arguments, **keywords):
    result = reading(*arguments, **keywords)
    assert result.rejection.code == "content.missing_field" and "price" not in result.fields
    return result.rejection.detail


SMALL = offer("20.00", sku="L-S", url=f"{URL}?variant=1", availability="https://schema.org/InStock")
LARGE = offer("30.00", sku="L-L", url=f"{URL}?variant=2", availability="https://schema.org/OutOfStock")
SIZES = script(product([SMALL, LARGE]))


def group(small, large):
    variants = [
        {"@type": "Product", "sku": "L-S", "offers": offer("20.00"), **small},
        {"@type": "Product", "sku": "L-L", "offers": offer("30.00"), **large},
    ]
    return script(
        {"@type": "ProductGroup", "name": "Desk lamp", "productGroupID": "L", "hasVariant": variants}
    )


def shopify(*variants):
    return f"<script>var meta = {json.dumps({'product': {'variants': variants}})};\nfor (;;) {{}}</script>"


SHOPIFY = shopify({"id": 1, "price": 2000, "sku": "L-S"}, {"id": 2, "price": 3000, "sku": "L-L"})
VARIATIONS = [
    {"variation_id": 7, "sku": "L-S", "display_price": "20.00", "attributes": {"attribute_size": "Small"}},
    {"variation_id": 8, "sku": "L-L", "display_price": "30.00", "attributes": {"attribute_size": "Very big"}},
]
WOOCOMMERCE = f"""<p class=price>€20.00 – €30.00</p>
    <form data-product_variations="{escape(json.dumps(VARIATIONS))}">{BUY}</form>"""
NAMED = {
    "offers": (SIZES, "?variant=2"),
    "among other parameters": (SIZES, "?utm_source=mail&variant=2&ref=top"),
    "default variant shown": (SIZES + "<p class=price>€20.00</p>", "?variant=2"),
    "default variant on sale": (SIZES + "<p class=price><s>€30.00</s> €20.00</p>", "?variant=2"),
    "a parameter that all share": (group({"url": "?v=a&from=x"}, {"url": "?v=b&from=x"}), "?v=b&from=y"),
    "relative URLs": (group({"url": "?v=a"}, {"url": "?v=b"}), "?v=b"),
    "node ids": (group({"@id": "/lamp?variant=1#v"}, {"@id": "/lamp?variant=2#v"}), "?variant=2"),
    "paths": (group({"url": "/lamp/small"}, {"url": "/lamp/large"}), "/large"),
    "fragments": (group({"url": "/lamp#/size-s"}, {"url": "/lamp#/size-l"}), "#/size-l"),
    "two options": (group({"url": "?c=red&s=1"}, {"url": "?c=red&s=2"}), "?s=2&c=red"),
    "SKU": (group({}, {}), "?sku=l-l"),
    "option value": (group({"color": "Red"}, {"color": "Sea green"}), "?colour=sea+green"),
    "no group": (script(product(SMALL, sku="L-S"), product(LARGE, sku="L-L")), "?variant=2"),
    "no group, own names": (
        script(product(SMALL, sku="L-S"), product(LARGE, sku="L-L", name="Desk lamp, large")),
        "?variant=2",
    ),
    "in an aggregate": (
        script(product({"lowPrice": 20, "highPrice": 30, "offers": [SMALL, LARGE]})),
        "?variant=2",
    ),
    "Shopify": (script(product(SMALL)) + SHOPIFY, "?variant=2"),
    "Shopify, offer without URL": (script(product(offer("20.00"))) + SHOPIFY, "?variant=2"),
    "WooCommerce": (WOOCOMMERCE, "?attribute_size=Very+big"),
}


@pytest.mark.parametrize("case", NAMED)
def test_the_url_names_the_variant(case):
    body, ending = NAMED[case]
    fields = accepted(body, url=URL + ending)
    assert (fields["id"], fields["price"], fields["currency"]) == ("L-L", "30.00", "EUR")


def test_a_variant_has_its_own_availability_and_survives_a_redirect():
    assert accepted(SIZES, asked=f"{URL}?variant=2")["availability"] == "OutOfStock"


def test_the_url_without_parameters_may_be_the_default_variant():
    assert accepted(group({"url": URL}, {"url": "?v=b"}))["price"] == "20.00"


def test_the_shown_price_picks_the_variant_if_the_url_names_none():
    fields = accepted(SIZES + "<p class=price>€30.00</p>")
    assert (fields["price"], fields["availability"]) == ("30.00", "OutOfStock")


def test_variants_at_one_price_are_in_stock_if_any_is():
    fields = accepted(script(product([LARGE | {"price": 20}, SMALL])))
    assert (fields["id"], fields["price"], fields["availability"]) == ("L1", "20", "InStock")


PAST, FUTURE = "2001-01-01", "2999-01-01"
LIST_PRICE = specification("50.00", priceType="https://schema.org/StrikethroughPrice")
OFFERS = {
    "list price first": {"priceSpecification": [LIST_PRICE, specification("30.00")]},
    "list price beside the price": offer("30.00", priceSpecification=LIST_PRICE),
    "list price as the price": offer("50.00", priceSpecification=[LIST_PRICE, specification("30.00")]),
    "sale price": offer("50.00", priceSpecification=specification("30.00", priceType="SalePrice")),
    "sale that has ended": offer(
        "30.00", priceSpecification=specification("9", priceType="SalePrice", validThrough=PAST)
    ),
    "members' price": {
        "priceSpecification": [specification("9", validForMemberTier={}), specification("30.00")]
    },
    "unit price": {
        "priceSpecification": [
            specification("9", referenceQuantity={"unitCode": "KGM"}),
            specification("30.00"),
        ]
    },
    "instalment": {
        "priceSpecification": [specification("9", priceComponentType="Installment"), specification("30.00")]
    },
    "delivery": {
        "priceSpecification": [{"@type": "DeliveryChargeSpecification", "price": 9}, specification("30.00")]
    },
    "expired offer": [offer("9", priceValidUntil=PAST), offer("30.00", priceValidUntil=FUTURE)],
    "future offer": [offer("9", validFrom=FUTURE), offer("30.00")],
    "used": [offer("9", itemCondition="https://schema.org/UsedCondition"), offer("30.00")],
    "bulk": [offer("9", eligibleQuantity={"minValue": 10}), offer("30.00")],
    "placeholder": [offer(0), offer("30.00")],
    "aggregate of one price": {"lowPrice": "30.00", "highPrice": 30, "priceCurrency": "EUR"},
}


@pytest.mark.parametrize("case", OFFERS)
def test_the_price_is_what_any_buyer_pays_today(case):
    item = product(OFFERS[case])
    assert accepted(script(item))["price"] == "30.00"
    assert read(json.dumps(item), kind="json", expect={"kind": "product"}).fields["price"] == "30.00"


def test_a_json_body_whose_offers_differ_has_no_price():
    result = read(json.dumps(product([SMALL, LARGE])), kind="json", expect={"kind": "product"})
    assert result.rejection.code == "content.missing_field" and "price" not in result.fields


BULB = product(offer("3.00"), name="Bulb", sku="B1")
LAMP = product(offer("30.00"))


def microdata(name, sku, price, role=""):
    return f"""<div itemscope {role} itemtype=https://schema.org/Product><b itemprop=name>{name}</b>
        <meta itemprop=sku content={sku}><p itemscope itemtype=https://schema.org/Offer>
        <meta itemprop=price content={price}><meta itemprop=priceCurrency content=EUR></div>"""


OWN_PRODUCT = {
    "by name": script(BULB, LAMP),
    "by a longer name": script(BULB | {"name": "Bulb for the desk lamp"}, LAMP),
    "by URL": script(BULB | {"url": "/bulb"}, LAMP | {"name": "DL-1", "url": URL}),
    "another URL and name, but the shown price": script(LAMP | {"name": "Lampe", "url": "/fr/lampe"})
    + "<p class=price>€30.00",
    "related": script(LAMP | {"isRelatedTo": BULB}),
    "review widget": script({"@type": "Product", "name": "Desk lamp"}, LAMP | {"name": "Brass desk lamp"}),
    "offer first": script(offer("30.00", itemOffered=product())),
    "microdata": microdata("Bulb", "B1", "3.00") + microdata("Desk lamp", "L1", "30.00"),
    "two notations": script(BULB) + microdata("Desk lamp", "L1", "30.00"),
    "accessory alone": script(BULB | {"url": "/bulb"}) + "<p>SKU: L1<p class=price>€30.00",
    "accessory alone, with no URL": script(BULB) + "<p>SKU: L1<p class=price>€30.00",
    "RDFa": """<div vocab=https://schema.org/ typeof=Product><b property=sku>L1</b>
        <p property=offers typeof=Offer><i property=price content=30.00></i>
        <i property=schema:priceCurrency content=EUR></i></div>""",
    "Open Graph sale": """<meta property=product:price:amount content=50>
        <meta property=product:sku content=L1><meta property=og:price:currency content=EUR>
        <meta property=product:sale_price:amount content=30.00>""",
}


@pytest.mark.parametrize("case", OWN_PRODUCT)
def test_the_product_is_the_one_that_the_page_is_about(case):
    fields = accepted(OWN_PRODUCT[case])
    assert (fields["id"], fields["price"]) == ("L1", "30.00")


@pytest.mark.parametrize(
    "markup",
    [
        "<p class=price><del>€50.00</del> <ins>€30.00</ins>",
        "<p class=price><span style='text-decoration: line-through'>€50.00</span><br>€30.00",
        "<p class=priceWas>€50.00<p class=price>€30.00",
        "<p class=price>Was €50.00, now €30.00",
        "<p class=price>UVP: 50,00 €<p class=price>30,00 €",
        "<p class=regular-price>€50.00<p class=special-price>€30.00",
        "<p class=price><span class=a>€50.00</span> <span class=b>€30.00</span>",
        "<p class=price>Save €20.00<p class=price>€30.00",
        "<p class=price>4 interest-free payments of €7.50<p class=price>€30.00",
        "<p class=price>3x €10.00<p class=price>€30.00",
        "<p class=price>€2.50/month<p class=price>€30.00",
        "<p class=price>60,00 € / 1 kg<p class=price>30,00 €",
        "<p class=price>€25.00 excl. VAT<p class=price>€30.00 incl. VAT",
        "<p class=price>Excl. VAT: €25.00<p class=price>Incl. VAT: €30.00",
        "<p>Free delivery over €50<p>€30.00",
        "<p class=price>€30.00 + €4.90 shipping",
        "<p class=price>Price - €30.00",
        "<p class=price hidden>€1.00<p class=price>€30.00",
        "<p class=price>€30<sup>00</sup>",
        "<div class=price><div>€</div> <div>30</div> <div>00</div></div>",
        "<p class=price><span>30,</span><span>00</span> €",
        "<p class=price>30<sup>€00</sup>",
        "<p class=price><b>2</b> <span>€30.00</span>",
        "<p class=price><s>50.00</s><b>€ 30.00</b>",
        "<p class=price>Approx. $33.00<p class=price>€30.00",
        "<p class=price><del>50</del> <ins>30.00</ins> €",
        "<p class=price><del>€50</del><b>30</b><sup>00 €</sup>",
        "<p class=price data-price=3000>€30.00",
        "<p><span class=currency>EUR</span><p class=price>30.00",
        "<p data-price=30.00 data-currency=EUR>",
        "<div class=mini-cart><p class=price>€9.00</div><p class=price>€30.00",
        teaser(1, "€9.00") + "<p class=price>€30.00",
        prose(20) + "<p class=price>€30.00",
    ],
)
def test_the_shown_price_is_told_from_the_amounts_around_it(markup):
    fields = accepted(f"{markup}</p>{BUY}")
    assert (fields["price"], fields["currency"]) == ("30.00", "EUR")


@pytest.mark.parametrize(
    ("markup", "price"), [("<del>150</del> <ins>120</ins> €", "120"), ("<b>€30</b> <i>12 left</i>", "30")]
)
def test_numbers_in_neighbouring_elements_stay_apart(markup, price):
    assert accepted(f"<p class=price>{markup}</p>{BUY}")["price"] == price


@pytest.mark.parametrize(
    ("stated", "shown", "head"),
    [
        (offer("50.00"), "<s>€50.00</s> €30.00", ""),
        (offer("20.00", priceValidUntil=PAST), "€30.00", ""),
        (offer("30.00", priceValidUntil=PAST), "30 €", ""),
        (offer("25.00"), "€30.00", "<meta property=og:price:amount content=30>"),
        (offer("30.00"), "$33.00", ""),
        (offer("30.00"), "€27.00 for members, or €30.00", ""),
        ({"lowPrice": 20, "highPrice": 40, "priceCurrency": "EUR"}, "€30.00", ""),
        ([offer("30.00", priceCurrency="USD"), offer("30.00")], "€30.00", ""),
    ],
)
def test_the_metadata_is_checked_against_the_page(stated, shown, head):
    fields = accepted(script(product(stated)) + f"<p class=price>{shown}</p>", head)
    assert (fields["price"], fields["currency"]) == ("30.00", "EUR")


REFUSED = {
    "variants": (SIZES, "", "several prices (20.00 EUR, 30.00 EUR), and the URL does not name one"),
    "unknown variant": (SIZES + "<p class=price>€20.00", "?variant=3", 'no offer for "variant=3"'),
    "another variant's offer": (script(product(SMALL)), "?variant=2", 'no offer for "variant=2"'),
    "unmarked variants": (group({}, {}) + "<p class=price>€20.00", "?variant=2", "none is marked as"),
    "half a variant": (group({"url": "?c=red&s=1"}, {"url": "?c=red&s=2"}), "?c=red", "several prices"),
    "unpriced variant": (script(product([SMALL, LARGE | {"price": None}])), "?variant=2", "no offer for"),
    "variant at 0": (script(product([SMALL, LARGE | {"price": 0}])), "?variant=2", "no offer for"),
    "range": (script(product({"lowPrice": 20, "highPrice": 30})), "", "several prices (20, 30)"),
    "range as text": (script(product(offer("20.00 - 30.00"))), "", "several prices"),
    "quantity": (group({"size": "1"}, {"size": "2"}), "?qty=2", "several prices"),
    "colour in the name": (group({"color": "Blue"}, {"color": "Black"}), "-by-black-smith", "several prices"),
    "accessory": (script(BULB), "", "has no id, currency, price"),
    "accessory with its name": (
        script(BULB | {"name": "Spare bulb for desk lamp", "url": "/b"}),
        "",
        "no id",
    ),
    "category": (
        script(LAMP | {"name": "Red desk lamp"}, BULB | {"name": "Tiny blue desk lamp"}),
        "",
        "several",
    ),
    "negative": (script(product(offer(-1))), "", "has no price"),
    "shown range": (WOOCOMMERCE, "", "several prices"),
    "from": (f"<p class=price>From €20</p>{BUY}", "", "only a range"),
    "dash": (f"<p class=price>€20.00 -€30.00</p>{BUY}", "", "only a range"),
    "expired": (script(product(offer("20.00", priceValidUntil=PAST))), "", "is not valid today"),
    "contradicted": (script(LAMP) + "<p class=price>€24.00", "", 'says 30.00, but the page shows "€24.00"'),
    "list in metadata": (script(BULB, BULB | {"name": "Shade"}), "", "lists 2 products"),
    "list in markup": (f"<ul><li class=price>€5{BUY}<li class=price>€7{BUY}</ul>", "", 'both "€5" and "€7"'),
    "teasers": (teaser(1, "€5") + teaser(2, "€7"), "", "has no id, currency, price"),
    "article": (prose(1) + "<p>€30.00</p>", "", "not the page of one product"),
    "zero": (script(product(offer(0))), "", "has no price"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_an_ambiguous_page_is_refused_with_the_reason(case):
    body, ending, reason = REFUSED[case]
    assert reason in refusal(body, url=URL + ending)


def test_a_selector_may_supply_the_price_that_was_withheld():
    markup = page(f"<h1>Desk lamp</h1>{SIZES}<b>25</b>")
    result = read(markup, expect={"kind": "product", "fields": {"price": "b"}})
    assert (result.rejection, result.fields["price"], result.fields["currency"]) == (None, "25", "EUR")


def test_a_price_of_zero_counts_if_the_page_says_so():
    assert accepted(script(product(offer(0))) + "<p>Free</p>")["price"] == "0"


@pytest.mark.parametrize(
    ("body", "url", "expected"),
    [
        ("<p>Product code: <b>77-A1</b><p data-sku=9>", URL, "77-A1"),
        ("<p>Art.-Nr. 4711</p>", URL, "4711"),
        ("<p class=product-reference>12/345</p>", URL, "12/345"),
        (teaser(1, "€5") + "<input name=product_id value=31>", URL, "31"),
        ("<p class=sku>N/A</p>", "https://shop.test/lamp-1234567.html?utm_source=a", "1234567"),
        ("", "https://shop.test/item/X00LAMP123/reviews", "X00LAMP123"),
        ("", "https://shop.test/show.php?product_id=12", "12"),
        ("", "https://shop.test/lamp-2024?gclid=1#top", "https://shop.test/lamp-2024"),
        ("", "https://shop.test/123456/lamp", "https://shop.test/123456/lamp"),
    ],
)
def test_the_id_comes_from_the_page_or_else_from_the_url(body, url, expected):
    assert accepted(f"<p class=price>€30</p>{BUY}{body}", url=url)["id"] == expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (BUY, "InStock"),
        ("<p>Only 3 left in stock</p>", "InStock"),
        (f"<p hidden>Sold out</p>{BUY}", "InStock"),
        (f"<p class=badge>Sold out</p>{BUY}", "InStock"),
        (f"<p class=stock>Out of stock</p>{BUY}", "OutOfStock"),
        ("<button disabled>Sold out</button>" + teaser(1, "€5"), "OutOfStock"),
        ("<p>Nicht auf Lager</p>", "OutOfStock"),
        ("<p>Tell me when it is back in stock</p>", None),
        ("<select><option>Large, sold out</select>", None),
    ],
)
def test_availability_is_read_from_the_page_if_the_metadata_has_none(body, expected):
    assert accepted(script(LAMP) + body).get("availability") == expected


@pytest.mark.parametrize(
    ("shown", "host", "head", "expected"),
    [
        ("$30", "shop.test", "", "USD"),
        ("$30", "shop.example.ca", "", "CAD"),
        ("$30", "shop.test", '<script>Shopify.currency = {"active":"AUD"}</script>', "AUD"),
        ("$30 NZD", "shop.test", "", "NZD"),
        ("30 kr", "shop.example.se", "", "SEK"),
        ("£30", "shop.test", "<meta property=og:price:currency content=EUR>", "GBP"),
    ],
)
def test_a_shared_symbol_is_read_by_what_the_page_declares(shown, host, head, expected):
    assert accepted(f"<p class=price>{shown}</p>{BUY}", head, f"https://{host}/lamp")["currency"] == expected


def test_a_dot_groups_thousands_in_a_currency_without_decimals():
    assert accepted(script(product(offer("24.990", priceCurrency="CLP"))))["price"] == "24990"


def test_reading_a_product_leaves_the_tree_as_it_was():
    markup = page(f"<nav>Menu</nav><h1>Desk lamp</h1>{SIZES}{WOOCOMMERCE}").encode()
    document = Document(markup, URL)
    before = document.tree.html
    read_product(document, PageTask(kind="html", utf8=markup, final_url=URL))
    assert document.tree.html == before


@pytest.mark.parametrize(
    "opening", ["<div class=price>", "<b itemprop=name>", "<p itemprop=offers itemscope><i>"]
)
def test_deep_nesting_does_not_recurse(opening):
    nested = f"<div itemscope itemtype=https://schema.org/Product>{opening * 1500}"
    assert accepted(script(LAMP) + nested)["price"] == "30.00"


def read_markup(markup, url=URL):
    task = PageTask(kind="html", utf8=markup.encode(), final_url=url)
    return read_product(Document(task.utf8, url), task)[0]


@pytest.mark.parametrize(
    "before",
    [
        "<div>" + "<p><b>Partner</b> stores cookies on your device.</p>" * 12_000 + "</div>",
        "<nav><h1>Desk lamp shop</h1><p>Lamps</nav>" + prose(1),
    ],
    ids=["a long consent dialog", "a heading in a menu"],
)
def test_what_comes_before_the_product_does_not_hide_it(before):
    body = f"{before}<main><h1>Brass lamp</h1><p class=price>€30.00</p>{BUY}</main>"
    fields = read_markup(page(body, "Desk lamp shop"))
    assert (fields["name"], fields["price"]) == ("Brass lamp", "30.00")


def test_a_heading_that_is_named_as_the_products_comes_before_one_in_its_description():
    prices = "<p class='price cross'>€50.00<p>Today<p class=price>€30.00"
    body = f"<h1 class=item-title>Brass lamp, half price</h1>{prices}{BUY}{prose(30)}<h1>Desk lamp</h1>"
    assert read_markup(page(body, "Desk lamp"))["price"] == "30.00"


def test_a_distant_price_counts_only_if_the_rest_of_the_page_was_read():
    body = f"<h1>Desk lamp</h1>{BUY}<p>{'word ' * 1000}<p class=price>€30.00</p>"
    assert read_markup(page(body, "Desk lamp"))["price"] == "30.00"
    assert "price" not in read_markup(page(f"{body}<p>{'word ' * 7000}<p class=price>€9.00", "Desk lamp"))


def options(state):
    return "".join(
        f"<button {attribute}><div><div><span class=price>{price}</span></div></div></button>"
        for attribute, price in (("", "€20.00"), (state, "€30.00"))
    )


@pytest.mark.parametrize("state", ["class='size selected'", "aria-checked=true", "aria-pressed=true"])
def test_the_pressed_button_decides_between_prices(state):
    assert accepted(options(state) + BUY)["price"] == "30.00"
    assert "shows both" in refusal(options(state) + BUY, url=f"{URL}?variant=1")
    assert "shows both" in refusal("<p>€99.00</p>" + options(state) + BUY)


def test_buttons_of_which_none_is_pressed_give_no_price():
    assert "shows both" in refusal(options("aria-checked=false") + BUY)


def test_a_free_game_does_not_take_the_price_of_its_add_on():
    body = f"<p>{'word ' * 600}<p class=price>Free to Play<p>Soundtrack<p class=price>€8.00</p>"
    assert accepted(script(product(offer(0))) + body)["price"] == "0"


@pytest.mark.parametrize("body", ["<p>Delivery:<p>Free", f"<p>{'word ' * 100}<p>Sample<p class=price>Free"])
def test_something_else_that_is_free_does_not_make_the_product_free(body):
    refusal(script(product(offer(0))) + body + "</p>")


@pytest.mark.parametrize(
    "head", ["", script(product({"@type": "Offer", "price": "$30"}))], ids=["shown", "stated"]
)
@pytest.mark.parametrize(
    ("host", "language", "locale", "expected"),
    [
        ("shop.example.cl", "en-US", "", "CLP"),
        ("shop.test", "es-MX", "en_US", "MXN"),
        ("shop.test", "en", "en_AU", "AUD"),
        ("shop.test", "zh-Hant-TW", "", "TWD"),
        ("shop.test", "es-US", "", "USD"),
        ("shop.test", "en", "", "USD"),
        ("shop.test", "es", "", None),
    ],
)
def test_a_dollar_sign_is_read_by_the_domain_and_the_language(head, host, language, locale, expected):
    head += f"<title>Desk lamp</title><meta property=og:locale content='{locale}'>"
    markup = f"<html lang={language}>{head}<h1>Desk lamp</h1><p class=price>$30</p>{BUY}"
    fields = read_markup(markup, f"https://{host}/lamp")
    assert (fields["price"], fields.get("currency")) == ("30", expected)


@pytest.mark.parametrize(
    ("body", "head"),
    [
        ("<p class=price>€19.99</p>", script(product(offer("1999")))),
        ("<p class=price>19,99 €</p>", script(product(offer("1999")))),
        (
            "<div itemscope itemtype=https://schema.org/Product><meta itemprop=sku content=L1>"
            "<p class=price itemprop=offers itemscope itemtype=https://schema.org/Offer>"
            "<meta itemprop=priceCurrency content=EUR>€<span itemprop=price>19<sup>99</sup></span></div>",
            "",
        ),
    ],
)
def test_a_price_is_not_mistaken_for_its_cents(body, head):
    assert "its metadata says 1999" in refusal(body + BUY, head)


@pytest.mark.parametrize("rest", ["&currency=EUR", "&region=eu", "&amp;currency=EUR"])
def test_a_query_parameter_in_an_offers_url_is_no_entity(rest):
    sizes = [each | {"url": each["url"] + rest} for each in (SMALL, LARGE)]
    assert accepted(head=script(product(sizes)), url=f"{URL}?variant=2")["price"] == "30.00"
