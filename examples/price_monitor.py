"""A price monitor: watches the products in a spreadsheet, and prints the old and new price of each change.

Usage: python examples/price_monitor.py products.csv [SECONDS_BETWEEN_CHECKS]

The spreadsheet is saved as CSV, and has the columns `sku` and `url`.
"""

import csv
import sys

import fetchline


def monitor(file: str, every_s: float = 3600) -> None:
    with open(file, encoding="utf-8-sig", newline="") as sheet, fetchline.BlockingClient() as client:
        for row in csv.DictReader(sheet):
            # Only the fields are compared, so a box such as "12 people are viewing" is no change.
            client.watch(
                f"prices/{row['sku']}",
                row["url"],
                every_s=every_s,
                expect={"kind": "product"},
                compare="fields",
            )
        for change in client.pages(watch="prices", group="price-monitor"):
            sku, page = change.watch.removeprefix("prices/"), change.page
            if page is None:
                print(f"{sku}: the page is gone", flush=True)
            elif change.change == "new":
                print(f"{sku}: {page.fields['price']} {page.fields['currency']}", flush=True)
            elif price := page.changes.get("price"):
                print(f"{sku}: {price.before} -> {price.after} {page.fields['currency']}", flush=True)


if __name__ == "__main__":
    monitor(sys.argv[1], *map(float, sys.argv[2:]))
