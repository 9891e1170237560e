"""The rules that split one step of one GPU, or one MIG instance, among workloads."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from exporter.model.ownership import Owner

Party = Owner | None
"""None stands for processes whose owner is unknown. What falls to it is unattributed."""


class Evidence(NamedTuple):
    load: float | None
    holders: Mapping[Owner, float]
    """Each allocation's fraction."""
    users: Mapping[Party, float | None] | None
    """The utilisation of each party with processes. None if processes cannot be listed."""
    departed: Mapping[Party, float]
    """The utilisation of processes that have left since the last poll."""
    sees_all: bool


class Split(NamedTuple):
    """Fractions of the step. Each mapping sums to 1 or less."""

    held: Mapping[Party, float]
    busy: Mapping[Party, float]
    energy: Mapping[Party, float]
    idle: Collection[Party]


def split(evidence: Evidence) -> Split:
    held: dict[Party, float] = dict(evidence.holders.items())
    held = held or _equally(evidence.users or ())
    if not evidence.load:
        return Split(held, {}, held, () if evidence.load is None else held)
    busy = _busy(evidence, evidence.load)
    # Work that nobody is known to have done might be anybody's.
    explained = sum(share for party, share in busy.items() if party) > 1 - 1e-9
    working = {party.tenant for party, share in busy.items() if party and share}
    knows_idlers = explained and evidence.users is not None and evidence.sees_all
    idle = [party for party in held if knows_idlers and party and party.tenant not in working]
    return Split(held, busy, busy, idle)


def _busy(evidence: Evidence, load: float) -> Mapping[Party, float]:
    users = evidence.users or {}
    rates = {party: rate for party, rate in users.items() if rate is not None}
    if len(rates) < len(users):
        return _equally(users) if evidence.sees_all else {}
    for party, rate in evidence.departed.items():
        rates[party] = rates.get(party, 0) + rate
    total = sum(rates.values())
    if not evidence.sees_all:
        return {party: rate / max(total, load) for party, rate in rates.items()}
    if total:
        return {party: rate / total for party, rate in rates.items()}
    # The driver's samples caught nobody, but a lone tenant is the only one it can have been.
    tenants = {party and party.tenant for party in (*users, *evidence.holders)}
    return _equally(users or evidence.holders) if len(tenants) == 1 else {}


def _equally(parties: Collection[Party]) -> dict[Party, float]:
    return {party: 1 / len(parties) for party in parties}
