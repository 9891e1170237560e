"""Names a place in a backend's `Fields`, for the tables that say where each answer goes."""

from __future__ import annotations

from typing import Any, NamedTuple

from msgspec.structs import astuple

from exporter.model.readings import Fields

_NAMES = Fields.__struct_fields__
_UNSET = astuple(Fields())


class Slot(NamedTuple):
    name: str
    labels: tuple[str, ...]

    def put(self, fields: Fields, value: object) -> None:
        """Store a value, unless it is unknown."""
        if value is None:
            return
        if not self.labels:
            setattr(fields, self.name, value)
            return
        values = getattr(fields, self.name)
        for label in self.labels[:-1]:
            values = values.setdefault(label, {})
        values[self.labels[-1]] = value


def slot(field: Any, *labels: str) -> Slot:
    """Write `slot(Fields.clock_hertz, "sm")`, so that mypy knows whether there is such a field."""
    return Slot(field.__name__, labels)


def known(fields: Fields) -> dict[str, Any]:
    """The fields that are set."""
    return {
        name: value
        for name, value, unset in zip(_NAMES, astuple(fields), _UNSET, strict=True)
        if value != unset
    }


def merged(*parts: Fields) -> Fields:
    """New fields with what each part has set. A later part wins, label by label."""
    result = Fields()
    for part in parts:
        for name, value in known(part).items():
            setattr(result, name, getattr(result, name) | value if type(value) is dict else value)
    return result
