"""Keeps the verdict's memory in the state folder."""

from __future__ import annotations

import os
import threading
import time

import msgspec

from exporter.bookkeeper import Bookkeeper
from exporter.health.memory import FORMAT, Memory
from exporter.sources import ErrorCounts, Feed, Source, SourceError
from exporter.state_folder import StateFolder, boot_id

FILE = "health.json"
_RETRY_SECONDS = 5.0


class _Version(msgspec.Struct):
    format: int


class Saver:
    """Without a folder it only finds out which boot this is."""

    def __init__(
        self, folder: StateFolder | None, procfs: str, books: Bookkeeper, errors: ErrorCounts
    ) -> None:
        self.feed = Feed(Source("health_file", "a restart will forget faults", errors), self._work)
        self._folder, self._procfs, self._books = folder, procfs, books
        self._working = threading.Lock()
        self._has_loaded = False
        self._saved = -1
        self._retry_at = 0.0

    def tick(self, now: float) -> None:
        is_behind = not self._has_loaded or (
            self._folder and self._saved != self._books.verdict_revision
        )
        if (is_behind or self.feed.source.up is False) and now >= self._retry_at:
            self._retry_at = now + _RETRY_SECONDS * (self.feed.source.up is False)
            self.feed.refresh(0)
        self.feed.watch()

    def flush(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self._folder and self._saved != self._books.verdict_revision:
            self.feed.refresh(deadline - time.monotonic())
            if time.monotonic() >= deadline or self.feed.source.up is False:
                return self._saved == self._books.verdict_revision
        return True

    def _work(self) -> None:
        if not self._working.acquire(blocking=False):
            raise SourceError("timeout", "a write to the state folder hangs")
        try:
            if not self._has_loaded:
                self._load()
            if self._folder:
                self._save(self._folder)
        finally:
            self._working.release()

    def _load(self) -> None:
        boot, saved = boot_id(self._procfs), None
        with self._books.verdict() as verdict:
            verdict.latches.restore(None, boot)
        if self._folder:
            self._folder.claim()
            saved = _read(f"{self._folder.path}/{FILE}")
        with self._books.verdict() as verdict:
            verdict.latches.restore(saved, boot)
        self._has_loaded = True

    def _save(self, folder: StateFolder) -> None:
        with self._books.verdict() as verdict:
            revision, data = verdict.latches.revision, msgspec.json.encode(verdict.latches.memory)
        folder.claim()
        path = f"{folder.path}/{FILE}"
        with open(f"{path}.new", "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(f"{path}.new", path)
        self._saved = revision


def _read(path: str) -> Memory | None:
    try:
        with open(path, "rb") as file:
            data = file.read()
        if msgspec.json.decode(data, type=_Version).format > FORMAT:
            raise SourceError("failed", f"{path} is from a later release, and is left alone")
        return msgspec.json.decode(data, type=Memory)
    except FileNotFoundError:
        return None
    except (msgspec.DecodeError, UnicodeDecodeError):
        aside = f"{path}.damaged-{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}"
        os.rename(path, aside)
        raise SourceError("failed", f"{path} is damaged; it is set aside as {aside}") from None
