"""Sums of money as people and spreadsheets write them."""

from __future__ import annotations

import re
from decimal import Decimal

from exporter.config.values import ConfigError, shown

SYMBOLS = {
    "\u20ac": "EUR",
    "\u00a3": "GBP",
    "$": "",
    "\u00a5": "",
    "\u20b9": "INR",
    "\u20a9": "KRW",
}
_SIGN = rf"[A-Z]{{3}}|(?:US)?[{''.join(SYMBOLS)}]"
_AMOUNT = re.compile(
    rf"({_SIGN})?\s*\+?([0-9.,][0-9.,' \u2019\u202f]*?)([eE][+-]?[0-9]{{1,2}})?\s*({_SIGN})?"
    r"(?:\s*(?:/|per )\s*(?i:(?:gpu[- ]?)?h(?:r|our)?|kwh))?"
)


def currency_of(sign: str) -> str:
    """Empty where a symbol stands for several."""
    return "USD" if sign == "US$" else SYMBOLS.get(sign, sign)


def parse(text: str, comma_may_be_decimal: bool, dot_may_group: bool) -> tuple[Decimal, str]:
    """The amount, and the currency if it names one. `1,200` is refused where it could be either."""
    match = _AMOUNT.fullmatch(text.strip().lstrip("'"))
    if match is None:
        raise ConfigError(f"expected a price such as 2.40, got {shown(text)}")
    digits = re.sub(r"(?<=\d)[' \u2019\u202f](?=\d{3}(?!\d))", "", match[2].strip())
    marks = re.findall(r"[.,]", digits)
    point = marks[-1] if marks and marks.count(marks[-1]) == 1 else ""
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", digits):
        if comma_may_be_decimal if point == "," else dot_may_group:
            raise ConfigError(
                f"{shown(text)} could be two numbers; "
                "add a 0 if those are decimals, and else leave out the mark"
            )
        point = "" if point == "," else point
    whole, _, fraction = digits.partition(point) if point else (digits, "", "")
    if (
        not re.fullmatch(r"\d*|\d{1,3}([.,]\d{2,3})*[.,]\d{3}", whole)
        or not (whole + fraction)[-1:].isdigit()
        or not re.fullmatch(r"\d*", fraction)
    ):
        raise ConfigError(f"expected a price such as 2.40, got {shown(text)}")
    amount = Decimal(f"{re.sub('[.,]', '', whole) or 0}.{fraction or 0}{match[3] or ''}")
    if amount > 10**12:
        raise ConfigError(f"{shown(text)} is too large for a price")
    return amount, currency_of(match[1] or match[4] or "")
