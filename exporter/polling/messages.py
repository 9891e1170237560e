"""What a supervisor and its worker say to each other, as length-prefixed MessagePack."""

from __future__ import annotations

from msgspec import Struct, msgpack

from exporter.model.ownership import Ownership
from exporter.model.readings import Fault, Identity, Reading, RunningProcess

HEADER_BYTES = 4


class Request(Struct):
    """Asks for one poll."""

    skip: frozenset[int] = frozenset()
    only: int | None = None


class Starting(Struct, tag=True):
    """The interpreter is up, and the driver is about to be opened."""


class Listed(Struct, tag=True):
    indices: tuple[int, ...]


class Next(Struct, tag=True):
    """The GPU that is about to be touched, and is to blame if nothing follows."""

    index: int


class Tool(Struct, tag=True):
    """A tool's process group has started, or is gone. Either restarts the deadline."""

    group: int
    running: bool


class Identified(Struct, tag=True):
    """Sent when a GPU is first seen, and when its identity changes."""

    identity: Identity


class Unselected(Struct, tag=True):
    index: int


class Read(Struct, tag=True):
    index: int
    reading: Reading


class Down(Struct, tag=True):
    index: int
    fault: Fault


class Xid(Struct, tag=True):
    index: int
    code: int
    timestamp: float


class Done(Struct, tag=True):
    problems: dict[str, Fault]
    unplaced: tuple[RunningProcess, ...]
    ownership: Ownership | None


class Failed(Struct, tag=True):
    """The worker can do no more. Without a fault, it only asks to be replaced."""

    fault: Fault | None


Message = (
    Starting | Listed | Next | Tool | Identified | Unselected | Read | Down | Xid | Done | Failed
)

_encode = msgpack.Encoder().encode


def frame(message: Struct) -> bytes:
    body = _encode(message)
    return len(body).to_bytes(HEADER_BYTES, "big") + body
