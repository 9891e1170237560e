"""GPU readings, and who caused them.

`snapshot()` reads every GPU once, `measure()` samples them while a block runs, and a `Meter`
does so for many blocks. All are loaded on first use, so that importing this package costs nothing.
"""

from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
__all__ = ["MeasureError", "Measurement", "Meter", "Snapshot", "__version__", "measure", "snapshot"]

if TYPE_CHECKING:
    from exporter.api import MeasureError, Measurement, Meter, Snapshot, measure, snapshot


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from exporter import api

    return getattr(api, name)
