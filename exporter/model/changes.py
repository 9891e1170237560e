"""How one reading of a GPU differs from the one before. Most fields stay as they were."""

from __future__ import annotations

from itertools import compress
from operator import is_not
from typing import TYPE_CHECKING, Any, TypedDict, get_type_hints

from msgspec.structs import astuple

from exporter.model.readings import Fields

if TYPE_CHECKING:
    Changes = dict[str, Any]
else:  # so that each value is decoded as its field's type
    Changes = TypedDict("Changes", get_type_hints(Fields), total=False)


def changes(before: Fields, after: Fields) -> Changes:
    """A field counts as changed unless both have the very same object in it."""
    values = astuple(after)
    named = zip(Fields.__struct_fields__, values, strict=True)
    return dict(compress(named, map(is_not, values, astuple(before))))
