"""Scores `kind = "product"` on a folder of saved pages.

    python benchmarks/products.py FOLDER [--part tuning|held-out|all] [--errors]

Pages whose `truth` has a `price`, a `sku` and an `availability` are scored as in Zyte's product extraction
benchmark: any listed value is right, a wrong value is both a false positive and a false negative, prices are
compared as numbers, and a product is in stock unless it is said not to be. Fields count whether or not the
page is accepted. All pages count towards the share of each page type that is accepted.
"""

import argparse
import time
from collections import Counter, defaultdict
from decimal import Decimal
from pathlib import Path

from corpus import PARTS, by_site, saved_pages

from fetchline.messages.request import Expect
from fetchline.pages.body import read_body
from fetchline.pages.reading import read_page
from fetchline.pages.task import PageTask

NOT_IN_STOCK = ("outofstock", "soldout", "discontinued")
GROUP_OF_TYPE = {"product": "product pages", "listing": "listings", "collection": "listings"}


def read(page):
    """The result, and the CPU time that it took."""
    task = PageTask(
        kind="html",
        utf8=read_body(page.body(), "text/html").utf8,
        final_url=page.url,
        requested_url=page.url,
        request_rules=Expect(kind="product"),
    )
    start = time.process_time()
    return read_page(task), time.process_time() - start


def comparisons(fields, truth):
    """For each measure, our value or None, and the acceptable values."""
    price, stated = fields.get("price"), fields.get("availability")
    is_out = "".join(filter(str.isalpha, stated or "")).lower() in NOT_IN_STOCK
    availability = "OutOfStock" if is_out else "InStock"
    return {
        "price": (price and Decimal(price), [Decimal(each) for each in truth["price"]]),
        "id": (fields.get("id"), truth["sku"]),
        "availability": (availability, truth["availability"]),
        "availability, with no default": (stated and availability, truth["availability"]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--part", choices=(*PARTS, "all"), default="tuning")
    parser.add_argument("--errors", action="store_true", help="list each wrong or missing value")
    arguments = parser.parse_args()
    scores, groups = defaultdict(Counter), defaultdict(Counter)
    pages = saved_pages(arguments.folder)
    for page in pages if arguments.part == "all" else by_site(pages, arguments.part):
        result, seconds = read(page)
        truth = page.truth() if page.page_type == "product" else {}
        is_wall = page.label not in ("good", "unlabelled")
        names = ["walls and errors" if is_wall else GROUP_OF_TYPE.get(page.page_type, "other pages")]
        if "price" in truth:
            names.append("product pages with a truth")
            for measure, (value, acceptable) in comparisons(result.fields, truth).items():
                is_right = value in acceptable
                is_wrong = value is not None and not is_right
                scores[measure].update(right=is_right, wrong=is_wrong, expected=bool(acceptable))
                if arguments.errors and not is_right and (is_wrong or acceptable):
                    print(page.path.name, measure, value, "is not in", [str(each) for each in acceptable])
        for name in names:
            groups[name].update(pages=1, accepted=result.rejection is None, seconds=seconds)
    for measure, score in scores.items():
        right, given, expected = score["right"], score["right"] + score["wrong"], score["expected"]
        print(
            f"{measure}: F1 {2 * right / max(given + expected, 1):.3f}, "
            f"{right} right of {expected}, {score['wrong']} wrong"
        )
    for name, group in sorted(groups.items()):
        cost = 1000 * group["seconds"] / group["pages"]
        print(f"{name}: {group['accepted']} of {group['pages']} accepted, {cost:.0f} ms of CPU a page")


if __name__ == "__main__":
    main()
