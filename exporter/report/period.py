"""The time that a report covers, and its days."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from exporter.config.values import ConfigError, shown


class Day(NamedTuple):
    name: str
    start: float
    end: float


class Period(NamedTuple):
    start: float | None
    end: float | None
    """None for all that there is."""
    zone: tzinfo

    def days(self, start: float, end: float) -> Iterator[Day]:
        """The first and the last may be parts of a day."""
        while start < end:
            day = datetime.fromtimestamp(start, self.zone).date()
            until = min(_midnight(day + timedelta(1), self.zone), end)
            yield Day(day.isoformat(), start, until)
            start = until

    def text(self, moment: float) -> str:
        return datetime.fromtimestamp(moment, self.zone).isoformat(timespec="seconds")


def _midnight(day: date, zone: tzinfo) -> float:
    return datetime.combine(day, time(), zone).timestamp()


def month_around(moment: float, zone: tzinfo) -> tuple[float, float]:
    first = datetime.fromtimestamp(moment, zone).date().replace(day=1)
    return _midnight(first, zone), _midnight((first + timedelta(31)).replace(day=1), zone)


def _zone(name: str) -> tzinfo:
    if name.upper() in ("UTC", "Z"):
        return timezone.utc
    if offset := re.fullmatch(r"([+-])([01][0-9]):?([0-5][0-9])", name):
        length = timedelta(hours=int(offset[2]), minutes=int(offset[3]))
        return timezone(-length if offset[1] == "-" else length)
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ConfigError(
            f"--timezone: expected one such as Europe/Berlin, got {shown(name)}"
        ) from None


def _moment(flag: str, text: str | None, zone: tzinfo) -> float | None:
    if text is None:
        return None
    if re.fullmatch(r"[0-9]{9,10}(\.[0-9]+)?", text):
        return float(text)
    try:
        moment = datetime.fromisoformat(re.sub(r"[Zz]$", "+00:00", text))
        if not 1970 < moment.year < 3000:
            raise ValueError
    except ValueError:
        message = (
            f"{flag}: expected a time such as 2026-11-01 or 2026-11-01T08:00, got {shown(text)}"
        )
        raise ConfigError(message) from None
    return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()


def parse(
    month: str | None, start: str | None, end: str | None, zone_name: str, now: float
) -> Period:
    zone = _zone(zone_name)
    if month is None:
        period = Period(_moment("--from", start, zone), _moment("--to", end, zone), zone)
    elif start or end:
        raise ConfigError("give --month, or --from and --to, and not both")
    elif month == "last":
        period = Period(*month_around(month_around(now, zone)[0] - 1, zone), zone)
    elif match := re.fullmatch(r"(2[0-9]{3})-(0?[1-9]|1[0-2])", month):
        inside = _midnight(date(int(match[1]), int(match[2]), 15), zone)
        period = Period(*month_around(inside, zone), zone)
    else:
        raise ConfigError(f"--month: expected one such as 2026-11, or last; got {shown(month)}")
    if period.start is not None and period.end is not None and period.end <= period.start:
        raise ConfigError("--to must be later than --from")
    return period
