"""A price list, from YAML or from a spreadsheet's CSV."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal

from exporter.config import files
from exporter.config.values import ConfigError, fold, shown, text
from exporter.report import amounts

_PROFILE = re.compile(r"(?i)(?:(.*?)[\s/:]+)??(?:MIG[ -])?(\d+g\.\d+gb\S*)")
_MODEL_HEADING = re.compile(r"(?i)model|gpu|card|pattern|name|type|product|accelerator|item")
_PRICE_HEADING = re.compile(r"(?i)price|cost|rate|hour|/\s*h\b|preis|prix|precio")
_NO_DECIMALS = ("JPY", "KRW", "VND", "CLP", "ISK")
_CURRENCIES = "EUR|USD|GBP|CHF|JPY|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|CNY|INR|KRW|SGD|HKD|BRL|ILS"


def _matches(pattern: str, model: str) -> bool:
    """Only * and ? are special: AMD's names have brackets."""
    regex = re.escape(" ".join(pattern.split())).replace(r"\*", ".*").replace(r"\?", ".")
    return re.fullmatch(regex, " ".join(model.split()), re.IGNORECASE) is not None


@dataclass
class Prices:
    path: str
    currency: str = ""
    kwh: Decimal | None = None
    hours: dict[tuple[str, str], Decimal] = field(default_factory=dict)
    """By a pattern of models, and a MIG profile or nothing."""

    @property
    def cent(self) -> Decimal:
        return Decimal(1 if self.currency in _NO_DECIMALS else "0.01")

    def per_hour(self, model: str, profile: str, profile_boards: float | None) -> Decimal:
        """The price of one held hour, which is a whole board's."""
        for wanted in dict.fromkeys((profile.lower(), "")):
            found = [key for key in self.hours if key[1] == wanted and _matches(key[0], model)]
            found = [key for key in found if key[0] != "*"] or found if wanted else found
            if len(found) > 1:
                patterns = " and ".join(shown(pattern) for pattern, _ in found)
                raise ConfigError(f"{self.path}: {shown(model)} matches both {patterns}")
            if found and wanted and not profile_boards:
                raise ConfigError(f"the size of a {profile} of {shown(model)} is not known")
            if found:
                return self.hours[found[0]] / Decimal(repr(profile_boards) if wanted else 1)
        if not self.hours:
            return Decimal(0)  # the list prices energy alone
        near = [p for p, _ in self.hours if p != "*" and _matches(f"*{p}*", model)]
        hint = f"; to match a part of a name, write {shown(f'*{near[0]}*')}" if near else ""
        raise ConfigError(f"{self.path} has no price for {shown(model)}{hint}")

    def set_currency(self, name: str) -> None:
        code = amounts.currency_of(name.strip().upper())
        if code and not re.fullmatch(r"[A-Z]{3}", code):
            raise ConfigError(f"expected a currency's code such as EUR, got {shown(name)}")
        if code and self.currency not in ("", code):
            raise ConfigError(f"it has prices in both {self.currency} and {code}")
        self.currency = code or self.currency

    def add(self, name: str, cell: str, marks: tuple[bool, bool] = (True, False)) -> None:
        amount, currency = amounts.parse(cell, *marks)
        self.set_currency(currency)
        if fold(name) in ("kwh", "energy", "electricity"):
            self.kwh = amount
            return
        mig = _PROFILE.fullmatch(name)
        key = (mig[1] or "*", mig[2].lower()) if mig else (name, "")
        if self.hours.setdefault(key, amount) != amount:
            raise ConfigError(f"{shown(name)} has two prices")


def read(path: str) -> Prices:
    content, prices = files.read_text(path), Prices(path)
    if content.startswith(("PK\x03\x04", "\xd0\xcf")):
        raise ConfigError(f"{path} is a workbook; save it as CSV")
    is_yaml = re.search(r"""(?im)(^\s*|[{,]\s*)["']?(gpu[-_ ]?hour|kwh)["']?\s*:""", content)
    line = 0
    try:
        for line in _from_yaml(prices) if is_yaml else _from_csv(prices, content):  # noqa: B007
            pass
    except (ConfigError, csv.Error) as error:
        raise ConfigError(
            str(error) if str(error).startswith(path) else f"{path}:{line}: {error}"
        ) from None
    if not prices.hours and prices.kwh is None:
        raise ConfigError(
            f"{path} has no price; expected gpu_hour: in YAML, or a CSV of model,price"
        )
    return prices


def _from_yaml(prices: Prices) -> Iterator[int]:
    """Each reader yields the number of the line that it is about to take."""
    for key, node, line in files.entries(files.read_yaml(prices.path), prices.path):
        yield line
        if fold(key) in ("gpuhour", "mighour"):
            for name, value, line_of_model in files.entries(node, key):
                yield line_of_model
                raw = files.raw_value(value)
                if raw is None:
                    raise ConfigError(
                        f"{shown(name)} has no price; between braces, write 2.40 with a dot"
                    )
                prices.add(text(name), text(raw))
        elif fold(key) not in ("currency", "kwh"):
            raise ConfigError(f"unknown key {shown(key)}; expected currency, gpu_hour or kwh")
        elif (raw := files.raw_value(node)) is not None:
            prices.add("kwh", text(raw)) if fold(key) == "kwh" else prices.set_currency(text(raw))


def _is_amount(cell: str) -> bool:
    return (
        re.fullmatch(r"\W*(?:[A-Z]{3}\s*)?[-+\d.,][\d.,'\s\u2019eE+-]*(?:[A-Z]{3}|\W)?(/.*)?", cell)
        is not None
    )


def _table(content: str) -> tuple[str, list[tuple[int, list[str]]]]:
    """The delimiter is the one that gives the most rows with a name and an amount."""

    def rows(delimiter: str) -> list[tuple[int, list[str]]]:
        reader = csv.reader(content.split("\n"), delimiter=delimiter, skipinitialspace=True)
        found = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
        return [(n, row) for n, row in found if any(row) and not row[0].startswith(("#", "sep="))]

    def priced(delimiter: str) -> int:
        return sum(
            sum(map(bool, row)) > 1 and any(map(_is_amount, row)) for _, row in rows(delimiter)
        )

    delimiter = max(";\t|,", key=priced)
    return delimiter, rows(delimiter)


def _heading(row: list[str]) -> dict[str, int] | None:
    if any(_is_amount(cell) for cell in row if cell):
        return None
    price = [n for n, cell in enumerate(row) if _PRICE_HEADING.search(cell)]
    model = [n for n, cell in enumerate(row) if _MODEL_HEADING.search(cell) and n not in price]
    model = [n for n in model if "model" in row[n].lower()] or model
    if not (price and model):
        return None
    if len(price) > 1:
        raise ConfigError(
            f"both {shown(row[price[0]])} and {shown(row[price[1]])} could be the price"
        )
    others = {
        name: n
        for n, cell in enumerate(row)
        for name in ("currency", "profile")
        if name in cell.lower()
    }
    return {"model": model[0], "price": price[0], "width": len(row)} | others


def _from_csv(prices: Prices, content: str) -> Iterator[int]:
    delimiter, rows = _table(content)
    has_comma_decimals = any(re.search(r"\d,\d{1,2}\b", cell) for _, row in rows for cell in row)
    marks = True, has_comma_decimals or delimiter == ";"
    columns: dict[str, int] | None = None
    has_heading = False
    for line, row in rows:
        yield line
        has_heading = has_heading or _heading(row) is not None
    for line, row in rows:
        yield line
        filled = [cell for cell in row if cell]
        if heading := _heading(row):
            columns = heading
            if named := re.search(
                rf"\b({_CURRENCIES})\b|[\u20ac\u00a3]",
                row[heading["price"]].upper().replace("_", " "),
            ):
                prices.set_currency(named[0])
        elif len(filled) == 2 and fold(filled[0]).rstrip(":") == "currency":
            prices.set_currency(filled[1])
        elif columns:
            if any(row[columns["width"] :]):
                raise ConfigError(
                    "this line has more cells than the heading; quote a price with a comma"
                )
            cells = {name: "".join(row[n : n + 1]) for name, n in columns.items()}
            name = f"{cells['model']} {cells.get('profile', '')}".strip()
            is_unit = not name and not _is_amount(cells["price"])
            if cells["price"] and not is_unit and fold(name) not in ("total", "sum"):
                if not name:
                    raise ConfigError("this line has a price, and no model")
                prices.set_currency(cells.get("currency", ""))
                prices.add(text(name), cells["price"], marks)
        elif len(filled) > 1 and not has_heading:
            if len(filled) > 2:
                raise ConfigError("expected a model and a price; for more columns, add a heading")
            prices.add(text(filled[0]), filled[1], marks)
