"""Amounts and currencies, as shops write them."""

import re

_AMOUNT = re.compile(r"[0-9]{1,12}(?:(?:[.,]|[ '’\u00a0\u202f](?=[0-9]{3}(?![0-9])))[0-9]{1,12}){0,5}")
_CODES = re.compile(
    r"(?<![A-Z])(?:USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|RON|BGN|RUB|UAH|TRY|INR|BRL|MXN"
    r"|ARS|CLP|COP|ZAR|KRW|SGD|HKD|TWD|THB|IDR|MYR|PHP|VND|AED|SAR|ILS|EGP|NGN)(?![A-Z])"
)
# A sign that contains another comes before it.
_SIGNS = {
    "US$": "USD", "R$": "BRL", "CA$": "CAD", "C$": "CAD", "AU$": "AUD", "A$": "AUD",
    "NZ$": "NZD", "HK$": "HKD", "S$": "SGD", "MX$": "MXN", "NT$": "TWD", "$": "USD",
    "€": "EUR", "£": "GBP", "円": "JPY", "元": "CNY", "¥": "JPY", "￥": "JPY",
    "₹": "INR", "₽": "RUB", "руб": "RUB", "₴": "UAH", "грн": "UAH", "₩": "KRW",
    "원": "KRW", "₺": "TRY", "₪": "ILS", "₫": "VND", "฿": "THB", "zł": "PLN",
    "Kč": "CZK",
}  # fmt: skip


def amount_in(text: str | None, *, is_machine_made: bool = False) -> str | None:
    """The first amount, with a point for decimals and nothing between thousands: `1.299,00 €` is 1299.00."""
    found = _AMOUNT.search(text[:200]) if text else None
    if found is None:
        return None
    if is_machine_made and re.fullmatch(r"[0-9]+\.[0-9]+", text or ""):
        return found[0]
    *groups, last = re.split(r"[^0-9]", found[0])
    marks = re.sub(r"[0-9]", "", found[0])
    if not groups:
        return last
    is_thousands = len(last) == 3 and len(set(marks)) == 1 and groups[0] != "0"
    return "".join(groups) + (last if is_thousands else f".{last}")


def currency_in(text: str | None) -> str | None:
    """An ISO 4217 code. A bare `$` is taken for USD, and `¥` for JPY."""
    text = (text or "")[:200].strip()
    if re.fullmatch("[A-Za-z]{3}", text):
        return text.upper()
    if code := _CODES.search(text):
        return code[0]
    return next((code for sign, code in _SIGNS.items() if sign in text), None)
