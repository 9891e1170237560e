"""User names. A directory service can hang, so a poll never waits long for one."""

from __future__ import annotations

import pwd
import threading

from exporter.text import printable

_WAIT_SECONDS = 0.02


class Users:
    def __init__(self) -> None:
        self._names: dict[int, str] = {}
        self._lookup: threading.Thread | None = None

    def name(self, uid: int) -> str | None:
        """The name, or the number if it has none. None while the answer is pending."""
        if uid not in self._names and not (self._lookup and self._lookup.is_alive()):
            self._lookup = threading.Thread(target=self._look_up, args=(uid,), daemon=True)
            self._lookup.start()
            self._lookup.join(_WAIT_SECONDS)
        return self._names.get(uid)

    def _look_up(self, uid: int) -> None:
        try:
            self._names[uid] = printable(pwd.getpwuid(uid).pw_name)
        except (KeyError, OverflowError):
            self._names[uid] = str(uid)
