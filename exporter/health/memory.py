"""What the verdict remembers of events and of better days, which a state folder keeps."""

from __future__ import annotations

from msgspec import Struct

from exporter.model.health import Victim

FORMAT = 1
_DAY = 86400.0


class Latch(Struct):
    uuid: str
    address: str
    """Either may be empty. Without both it is the node's."""
    reason: str
    severity: str
    action: str
    summary: str
    since: float
    last: float
    boot_id: str = ""
    victims: tuple[Victim, ...] = ()
    counter_joules: float | None = None
    """The driver's energy counter. A lower one shows that the GPU has been reset."""
    was_advised: bool = False
    """The driver has asked for a recovery since."""

    def has_ended(self, boot_id: str, wall: float) -> bool:
        if self.severity != "failed":
            return wall - self.last > _DAY
        has_rebooted = bool(boot_id and self.boot_id) and boot_id != self.boot_id
        return has_rebooted and self.action in ("reset", "reboot")


class Memory(Struct):
    format: int = FORMAT
    boot_id: str = ""
    log_sequence: int = -1
    """The last record of this boot's kernel log that has been handled."""
    latches: list[Latch] = []
    best: dict[str, dict[str, int]] = {}
    """By UUID: the most that its links have shown."""
