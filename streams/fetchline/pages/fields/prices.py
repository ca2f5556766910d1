"""Reads amounts and currencies from the text of a price."""

import re
from decimal import Decimal

from price_parser import Price

_JSON_NUMBER = re.compile(r"[0-9]{1,40}(?:\.[0-9]{1,40})?(?:[eE][+-]?[0-9]{1,2})?")
# Text that price-parser would read as part of an amount.
_NOT_PART_OF_AMOUNT = re.compile(
    r"""
    \d[\d.,]*+\s*+%                     # a percentage: "12,5 % off"
    | (?<=[^\W\d])\.                    # the dot of an abbreviation: "Rs.99"
    | (?<=[\d.,])\s++(?=\d)(?!\d{3}(?!\d))  # a space between two numbers: "19.99 24.99"
    | (?<!\d)€ | €(?!\d) | (?<=[.,]\d\d)€  # a euro sign, unless it is the decimal mark, as in "35€99"
    """,
    re.VERBOSE,
)
# price-parser takes any mark before three last digits for a thousands separator. In "0,999" and in
# "1,234.567" it cannot be one.
_MARK_OF_THREE_DECIMALS = re.compile(r"(?:^0|[ ,]\d+(?=\.)|[ .]\d+(?=,))([.,])\d{3}$")
_CURRENCY_CODE = re.compile(
    r"(?<![A-Z])(?:USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|RON|BGN|RUB|UAH|TRY|INR|BRL|MXN"
    r"|ARS|CLP|COP|ZAR|KRW|SGD|HKD|TWD|THB|IDR|MYR|PHP|VND|AED|SAR|ILS|EGP|NGN)(?![A-Z])"
)
# A symbol that contains another must come before it.
_CODE_OF_SYMBOL = {
    "US$": "USD", "R$": "BRL", "CA$": "CAD", "C$": "CAD", "AU$": "AUD", "A$": "AUD",
    "NZ$": "NZD", "HK$": "HKD", "S$": "SGD", "MX$": "MXN", "NT$": "TWD", "$": "USD",
    "€": "EUR", "£": "GBP", "円": "JPY", "元": "CNY", "¥": "JPY", "￥": "JPY",
    "₹": "INR", "₽": "RUB", "руб": "RUB", "₴": "UAH", "грн": "UAH", "₩": "KRW",
    "원": "KRW", "₺": "TRY", "₪": "ILS", "₫": "VND", "฿": "THB", "zł": "PLN",
    "Kč": "CZK",
}  # fmt: skip


def amount_in(text: str | None, *, is_machine_readable: bool = False) -> str | None:
    """The first amount in the text, as a plain decimal: `1.299,00 €` gives `1299.00`.

    In a machine-readable value, such as JSON-LD's, a lone dot is always the decimal mark.
    """
    text = (text or "")[:200]
    if is_machine_readable and _JSON_NUMBER.fullmatch(text):
        return f"{Decimal(text):f}"
    text = _NOT_PART_OF_AMOUNT.sub("|", text.replace("’", "'"))
    price = Price.fromstring(text)
    if mark := _MARK_OF_THREE_DECIMALS.search(price.amount_text or ""):
        price = Price.fromstring(text, decimal_separator=mark[1])
    # price-parser reads the word "free" as 0, even in "Free shipping".
    return f"{price.amount:f}" if price.amount is not None and re.search(r"\d", text) else None


def currency_in(text: str | None) -> str | None:
    """The ISO 4217 code of the currency in the text. A bare `$` is taken for USD, and `¥` for JPY.

    price-parser is of no use here, because it returns the symbol as written and not a code.
    """
    text = (text or "")[:200].strip()
    if re.fullmatch("[A-Za-z]{3}", text):
        return text.upper()
    if code := _CURRENCY_CODE.search(text):
        return code[0]
    return next((code for symbol, code in _CODE_OF_SYMBOL.items() if symbol in text), None)
