"""Turns facts into rows that add up to the fleet, and prices them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import ROUND_DOWN, ROUND_HALF_UP, Decimal
from typing import NamedTuple

from exporter.config.values import ConfigError
from exporter.model.usage import HOUR, Capacity, Use
from exporter.report.facts import Facts, Key, Place
from exporter.report.period import Period
from exporter.report.prices import Prices

KINDS = ("tenant", "unheld", "down", "unwatched")
JOULES_PER_KWH = 3.6e6
_LEAST_GAP_SECONDS = 120.0
"""A node's data may be a scrape and a commit short at each end without having a gap."""


@dataclass
class Row:
    kind: str
    values: tuple[str, ...]
    use: Use = field(default_factory=Use)
    cost: Decimal | None = None


class Gap(NamedTuple):
    node: str
    coverage: float


@dataclass
class Bill:
    period: Period
    by: Sequence[str]
    facts: Facts
    prices: Prices | None
    rows: list[Row] = field(default_factory=list)
    coverage: float = 0.0
    gaps: list[Gap] = field(default_factory=list)

    @property
    def total(self) -> Row:
        total = Row("total", ("",) * len(self.by), cost=Decimal(0) if self.prices else None)
        for row in self.rows:
            total.use.add(row.use)
            if total.cost is not None:
                total.cost += row.cost or 0
        return total

    def rate(self, key: Key) -> Decimal:
        boards = self.facts.profile_boards.get((key.model, key.profile))
        return self.prices.per_hour(key.model, key.profile, boards) if self.prices else Decimal(0)

    def remarks(self) -> Iterator[str]:
        """What a reader has to know before trusting the figures."""
        span = f"{self.period.text(self.facts.start)} to {self.period.text(self.facts.end)}"
        share = int(self.coverage * 1000 + 1e-6) / 10
        among = " of the nodes that answered" if self.facts.silent else ""
        yield f"From {span}, there is data for {share:g}% of the GPU time{among}."
        if self.gaps:
            yield (
                "Gaps: "
                + ", ".join(f"{gap.node} has {gap.coverage:.1%}" for gap in self.gaps)
                + "."
            )
        yield from (f"No answer: {cause}" for cause in self.facts.silent)
        yield from self.facts.notes


def quantity(amount: float | None, unit: float) -> Decimal:
    return Decimal(f"{(amount or 0) / unit:.9f}")


def make(facts: Facts, period: Period, by: Sequence[str], prices: Prices | None) -> Bill:
    bill = Bill(period, by, facts, prices)
    rates = _rates(bill)
    tenants: dict[tuple[str, ...], Row] = {}
    for key, use in facts.uses.items():
        if not (use.held_seconds or use.busy_seconds or use.energy_joules):
            continue
        row = tenants.setdefault(key.values, Row("tenant", key.values))
        row.use.add(use)
        if prices:
            hours = quantity(use.held_seconds, HOUR) * rates[key.model, key.profile]
            energy = quantity(use.energy_joules, JOULES_PER_KWH) * (prices.kwh or 0)
            row.cost = (row.cost or 0) + hours + energy
    bill.rows = [tenants[values] for values in sorted(tenants)]
    if prices:
        _round(bill.rows, prices.cent)
        unmetered = {key.model for key, use in facts.uses.items() if use.energy_joules is None}
        if prices.kwh and unmetered:
            facts.notes.append(
                f"Some energy of {', '.join(sorted(unmetered))} is unknown and not billed."
            )
    _add_the_rest(bill)
    return bill


def _rates(bill: Bill) -> dict[tuple[str, str], Decimal]:
    """Raises one error that names every model without a price."""
    rates, errors = {}, set()
    for model, profile in {(key.model, key.profile) for key in bill.facts.uses}:
        try:
            rates[model, profile] = bill.rate(Key((), model, profile))
        except ConfigError as error:
            errors.add(str(error))
    if errors:
        raise ConfigError("\n".join(sorted(errors)))
    return rates


def _round(rows: list[Row], cent: Decimal) -> None:
    """The cents that rounding down loses go to the rows that lost most. So the rows sum to the
    total, and the total is the same however they are grouped."""
    exact = [row.cost or Decimal(0) for row in rows]
    down = [cost.quantize(cent, ROUND_DOWN) for cost in exact]
    missing = (sum(exact, Decimal(0)).quantize(cent, ROUND_HALF_UP) - sum(down)) / cent
    for rank, place in enumerate(sorted(range(len(rows)), key=lambda n: down[n] - exact[n])):
        rows[place].cost = down[place] + cent * (rank < missing)


def _add_the_rest(bill: Bill) -> None:
    facts = bill.facts
    rest: dict[tuple[str, tuple[str, ...]], Row] = {}
    nodes: dict[str, list[float]] = {}  # watched, and all
    for node, model in facts.boards.keys() | {place[:2] for place in facts.capacities}:
        boards = facts.boards.get((node, model), 0.0)
        for day in facts.days:
            place = Place(node, model, day.name)
            capacity = facts.capacities.get(place, Capacity())
            held = facts.by_place.get(place, Use()).held_seconds or 0.0
            seconds = {
                "unheld": capacity.watched_seconds - capacity.down_seconds - held,
                "down": capacity.down_seconds,
                "unwatched": boards * (day.end - day.start) - capacity.watched_seconds,
            }
            values = _values(place._asdict(), bill.by)
            for kind, amount in seconds.items():
                row = rest.setdefault((kind, values), Row(kind, values))
                row.use.add(Use(amount))
            rest["unheld", values].use.add(Use(energy_joules=capacity.unattributed_energy_joules))
            totals = nodes.setdefault(node, [0.0, 0.0])
            totals[0] += capacity.watched_seconds
            totals[1] += boards * (day.end - day.start)
    for key in sorted(rest, key=lambda key: (KINDS.index(key[0]), key[1])):
        use = rest[key].use
        use.held_seconds = max(use.held_seconds or 0.0, 0.0)
        if use.held_seconds > 1e-3 or use.energy_joules:
            bill.rows.append(rest[key])
    whole = sum(everything for _, everything in nodes.values())
    bill.coverage = sum(min(pair) for pair in nodes.values()) / whole if whole else 0.0
    span = facts.end - facts.start
    for node, (watched, everything) in sorted(nodes.items()):
        if everything and 1 - watched / everything > min(_LEAST_GAP_SECONDS / span, 0.1):
            bill.gaps.append(Gap(node, watched / everything))


def _values(known: Mapping[str, str], by: Sequence[str]) -> tuple[str, ...]:
    return tuple(known.get(name, "") for name in by)
