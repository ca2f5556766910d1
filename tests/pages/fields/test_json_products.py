import json

import pytest

from fetchline.messages.request import Expect
from fetchline.pages.reading import read_page
from fetchline.pages.task import PageTask

URL = "https://shop.test/lamp"
OFFERS = [
    {"sku": f"L1-{variant}", "url": f"{URL}?variant={variant}", "price": price, "priceCurrency": "EUR"}
    for variant, price in ((11, "20.00"), (22, "35.00"))
]


def reading(url):
    body = json.dumps({"name": "Desk lamp", "sku": "L1", "offers": OFFERS}).encode()
    rules = Expect(kind="product")
    return read_page(PageTask(kind="json", utf8=body, final_url=url, requested_url=url, request_rules=rules))


def test_the_url_picks_the_variant_of_a_json_product():
    result = reading(f"{URL}?variant=22")
    assert result.rejection is None
    assert (result.fields["id"], result.fields["price"]) == ("L1-22", "35.00")


@pytest.mark.parametrize(
    ("query", "reason"),
    [("", "several prices (20.00 EUR, 35.00 EUR)"), ("?variant=33", 'no offer for "variant=33"')],
)
def test_a_refused_json_product_says_why(query, reason):
    result = reading(URL + query)
    assert "price" not in result.fields
    assert reason in result.rejection.detail
