"""Reads amounts and currencies from the text of a price."""

import re
from decimal import Decimal
from itertools import chain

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
_CODES = (
    "USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|RON|BGN|RUB|UAH|TRY|INR|BRL|MXN|ARS|CLP|COP"
    "|ZAR|KRW|SGD|HKD|TWD|THB|IDR|MYR|PHP|VND|AED|SAR|ILS|EGP|NGN|PKR|BYN|KZT|RSD|HRK|ISK|KES|QAR|KWD|BDT|LKR"
    "|UYU|DOP|JMD|TTD|FJD|NAD|BND"
)
_CODE_OF_SYMBOL = {
    "US$": "USD", "US $": "USD", "R$": "BRL", "CA$": "CAD", "CDN$": "CAD", "C$": "CAD", "C $": "CAD",
    "AU$": "AUD", "AU $": "AUD", "A$": "AUD", "NZ$": "NZD", "HK$": "HKD", "S$": "SGD", "MX$": "MXN",
    "NT$": "TWD", "$": "USD", "€": "EUR", "£": "GBP", "円": "JPY", "元": "CNY", "¥": "JPY", "￥": "JPY",
    "₹": "INR", "₽": "RUB", "руб": "RUB", "₴": "UAH", "грн": "UAH", "₩": "KRW", "원": "KRW", "₺": "TRY",
    "TL": "TRY", "₪": "ILS", "₫": "VND", "đ": "VND", "฿": "THB", "zł": "PLN", "Kč": "CZK", "Ft": "HUF",
    "lei": "RON", "Lei": "RON", "лв": "BGN", "Rp": "IDR", "RM": "MYR", "₱": "PHP", "₦": "NGN",
    "₸": "KZT", "৳": "BDT", "Euro": "EUR", "euro": "EUR", "euros": "EUR", "kn": "HRK", "Kn": "HRK",
}  # fmt: skip
# The currencies that share a symbol, each under its country's top-level domain.
_DOLLARS = {
    "us": "USD", "ca": "CAD", "au": "AUD", "nz": "NZD", "sg": "SGD", "hk": "HKD", "tw": "TWD", "mx": "MXN",
    "ar": "ARS", "cl": "CLP", "com.co": "COP", "uy": "UYU", "do": "DOP", "jm": "JMD", "tt": "TTD",
    "fj": "FJD", "na": "NAD", "bn": "BND", "ec": "USD", "sv": "USD", "pa": "USD", "pr": "USD",
}  # fmt: skip
_YEN = {"jp": "JPY", "cn": "CNY"}
_CROWNS = {"se": "SEK", "no": "NOK", "dk": "DKK", "is": "ISK"}
_ROUBLES = {"ru": "RUB", "by": "BYN"}
_SHARED_SYMBOLS = {
    "$": _DOLLARS, "¥": _YEN, "￥": _YEN, "元": {"cn": "CNY", "tw": "TWD"}, "kr": _CROWNS, "Kr": _CROWNS,
    "руб": _ROUBLES, "р": _ROUBLES, "Rs": {"in": "INR", "pk": "PKR", "lk": "LKR"}, "R": {"za": "ZAR"},
    "Fr": {"ch": "CHF"},
}  # fmt: skip
# In these languages the symbol seldom means its usual currency, and there is no other safe guess.
_UNCLEAR_IN_LANGUAGE = {("$", "es"), ("$", "zh"), ("¥", "zh"), ("￥", "zh")}
_WITHOUT_DECIMALS = {"CLP", "COP", "HUF", "IDR", "ISK", "JPY", "KRW", "VND"}
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}\.[0-9]{3}")


def _symbol_pattern(symbol: str) -> str:
    """Matches the symbol unless it is part of a word. East Asian text has no spaces between words."""
    letter = "[A-Za-zÀ-ӿ]"
    start, end = (bool(re.match(letter, char)) for char in (symbol[0], symbol[-1]))
    return f"{f'(?<!{letter})' * start}{re.escape(symbol)}{f'(?!{letter})' * end}"


_CURRENCY_CODE = re.compile(f"(?<![A-Z])(?:{_CODES})(?![A-Z])")
_SYMBOLS = sorted({*_CODE_OF_SYMBOL, *_SHARED_SYMBOLS}, key=lambda symbol: (-len(symbol), symbol))
_SYMBOL = re.compile("|".join([*map(_symbol_pattern, _SYMBOLS), "руб"]))
# A look at the first character spares most positions the long list of alternatives.
_INITIALS = re.escape("".join(sorted({symbol[0] for symbol in _SYMBOLS})))
CURRENCY = f"(?:(?=[A-Z{_INITIALS}])(?:{_CURRENCY_CODE.pattern}|{_SYMBOL.pattern}))"
"""A regular expression for a currency's code or symbol."""


def amount_in(
    text: str | None, *, is_machine_readable: bool = False, currency: str | None = None
) -> str | None:
    """The first amount in the text, as a plain decimal: `1.299,00 €` gives `1299.00`.

    In a machine-readable value, such as JSON-LD's, a lone dot is the decimal mark, unless the currency has no
    decimals.
    """
    text = (text or "")[:200]
    has_thousands = currency in _WITHOUT_DECIMALS and _THOUSANDS.fullmatch(text)
    if is_machine_readable and _JSON_NUMBER.fullmatch(text) and not has_thousands:
        return f"{Decimal(text):f}"
    text = _NOT_PART_OF_AMOUNT.sub("|", text.replace("’", "'"))
    price = Price.fromstring(text)
    if mark := _MARK_OF_THREE_DECIMALS.search(price.amount_text or ""):
        price = Price.fromstring(text, decimal_separator=mark[1])
    # price-parser reads the word "free" as 0, even in "Free shipping".
    return f"{price.amount:f}" if price.amount is not None and re.search(r"\d", text) else None


def stated_currency(text: str | None) -> str | None:
    """The ISO 4217 code of the currency in the text, or its symbol if several currencies share that.

    price-parser is of no use here, because it returns every symbol as written.
    """
    text = (text or "")[:200].strip()
    if re.fullmatch("[A-Za-z]{3}", text) and text not in _CODE_OF_SYMBOL:
        return text.upper()
    if code := _CURRENCY_CODE.search(text):
        return code[0]
    if not (symbol := _SYMBOL.search(text)):
        return None
    return symbol[0] if symbol[0] in _SHARED_SYMBOLS else _CODE_OF_SYMBOL[symbol[0]]


def is_shared_symbol(currency: str | None) -> bool:
    return currency in _SHARED_SYMBOLS


def currency_in(
    text: str | None, *, declared: str | None = None, host: str = "", locale: str = ""
) -> str | None:
    """The ISO 4217 code of the currency in the text.

    A symbol that several currencies share is read by the currency that the page has `declared`, or else by
    the country of its `host`, or else by that of its `locale`, such as `es-CL`. Failing that, `$` is USD and
    `¥` is JPY, unless the language makes that unlikely.
    """
    stated = stated_currency(text)
    if stated is None or stated not in _SHARED_SYMBOLS:
        return stated
    by_country = _SHARED_SYMBOLS[stated]
    if declared in by_country.values():
        return declared
    language, *regions = re.split("[-_]", locale[:40].lower())
    of_host = (code for country, code in by_country.items() if host.endswith(f".{country}"))
    of_locale = (code for country, code in by_country.items() if country.rpartition(".")[2] in regions)
    is_unclear = declared is None and (stated, language) in _UNCLEAR_IN_LANGUAGE
    return next(chain(of_host, of_locale), None if is_unclear else _CODE_OF_SYMBOL.get(stated))
