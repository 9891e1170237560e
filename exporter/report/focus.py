"""A bill in the FinOps Foundation's FOCUS 1.2 format."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from decimal import Decimal

from exporter.config.values import ConfigError
from exporter.model.usage import HOUR, Use
from exporter.report.bill import JOULES_PER_KWH, Bill, quantity
from exporter.report.facts import Key
from exporter.report.formats import as_csv, figures, plain
from exporter.report.period import month_around

_COLUMNS = """
    BilledCost EffectiveCost ListCost ContractedCost BillingCurrency BillingAccountId
    BillingAccountName BillingPeriodStart BillingPeriodEnd ChargePeriodStart ChargePeriodEnd
    ChargeCategory ChargeClass ChargeDescription ChargeFrequency PricingQuantity PricingUnit
    ConsumedQuantity ConsumedUnit ListUnitPrice ContractedUnitPrice SkuId SkuPriceId SkuMeter
    SkuPriceDetails ServiceCategory ServiceName InvoiceIssuerName ProviderName PublisherName
    SubAccountId SubAccountName Tags x_BusyHours x_IdleHours x_EnergyKwh
""".split()  # noqa: SIM905
_TEAMS = ("namespace", "account", "user")


def _time(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))


def render(bill: Bill, issuer: str) -> str:
    if bill.prices is None or not bill.prices.currency:
        raise ConfigError("FOCUS has no room for an unknown cost; give --prices, with a currency")
    charges = (c for key, use in sorted(bill.facts.uses.items()) for c in _charges(bill, key, use))
    everywhere = {
        **dict.fromkeys(("BillingAccountId", "BillingAccountName", "InvoiceIssuerName"), issuer),
        **dict.fromkeys(("ProviderName", "PublisherName"), issuer),
        "BillingCurrency": bill.prices.currency,
        "ChargeCategory": "Usage",
        "ChargeFrequency": "Usage-Based",
        "ServiceCategory": "Compute",
        "ServiceName": "GPU",
    }
    return as_csv([_COLUMNS, *([(everywhere | c).get(n, "") for n in _COLUMNS] for c in charges)])


def _charges(bill: Bill, key: Key, use: Use) -> Iterator[dict[str, str]]:
    """The format wants each cost to be its price times its quantity, so none is rounded."""
    facts, names = bill.facts, dict(zip(bill.by, key.values, strict=True))
    day = next((day for day in facts.days if day.name == names.get("day")), None)
    start, end = (day.start, day.end) if day else (facts.start, facts.end)
    months = [
        month_around(moment, bill.period.zone) for moment in (min(start + HOUR, end - 1), end - 1)
    ]
    team = next(filter(None, map(names.get, _TEAMS)), "")
    tags = {name: value for name, value in names.items() if value and name != "day"}
    common = {
        "BillingPeriodStart": _time(min(months[0][0], start)),
        "BillingPeriodEnd": _time(months[1][1]),
        "ChargePeriodStart": _time(start),
        "ChargePeriodEnd": _time(end),
        "SubAccountId": team,
        "SubAccountName": team,
        "Tags": json.dumps(tags) if tags else "",
    }
    _, busy, idle, kwh = map(plain, figures(use))
    extras = {"x_BusyHours": busy, "x_IdleHours": idle, "x_EnergyKwh": kwh}
    sku = f"{key.model} {key.profile}".strip()
    if hours := quantity(use.held_seconds, HOUR):
        yield common | extras | _charge(sku, "GPU-Hours", hours, bill.rate(key), "GPU time held")
    if bill.prices and bill.prices.kwh and (energy := quantity(use.energy_joules, JOULES_PER_KWH)):
        yield common | _charge(f"{sku} energy", "kWh", energy, bill.prices.kwh, "Energy")


def _charge(sku: str, unit: str, amount: Decimal, price: Decimal, meter: str) -> dict[str, str]:
    price = round(price, 9).normalize()
    costs = "BilledCost", "EffectiveCost", "ListCost", "ContractedCost"
    return {
        **dict.fromkeys(costs, plain((amount * price).normalize())),
        **dict.fromkeys(("PricingQuantity", "ConsumedQuantity"), plain(amount)),
        **dict.fromkeys(("PricingUnit", "ConsumedUnit"), unit),
        **dict.fromkeys(("ListUnitPrice", "ContractedUnitPrice"), plain(price)),
        "ChargeDescription": f"{meter}: {sku}",
        "SkuId": sku,
        "SkuPriceId": f"{sku} at {plain(price)}",
        "SkuMeter": meter,
    }
