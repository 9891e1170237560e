"""Follows a daemon through a fault, so that a test can say what never happened."""

import threading
import time

from tests.support.scrape import Scrape


class Watch(threading.Thread):
    """Within `with`, this scrapes some metrics five times a second."""

    def __init__(self, daemon, *names):
        super().__init__(daemon=True)
        self.scrapes = []
        self._daemon = daemon
        self._path = "/metrics?" + "&".join(f"name[]={name}" for name in names)
        self._done = threading.Event()
        self._error = None

    def _scrape(self):
        self.scrapes.append(Scrape(self._daemon.request(self._path).body.decode()))

    def run(self):
        try:
            while not self._done.wait(0.2):
                self._scrape()
        except Exception as error:
            self._error = error

    def __enter__(self):
        self._scrape()
        self.start()
        return self

    def __exit__(self, *error):
        self._done.set()
        self.join()
        if self._error:
            raise self._error

    def values(self, name, **labels):
        return [scrape.get(name, **labels) for scrape in self.scrapes]

    def until(self, condition, seconds=30):
        deadline, seen = time.monotonic() + seconds, len(self.scrapes)
        while not (len(self.scrapes) > seen and condition(self.scrapes[-1])):
            late = time.monotonic() > deadline or self._error
            assert not late, f"{self._error}\n{self.scrapes[-1].text}\n{self._daemon.log}"
            time.sleep(0.05)
        return self.scrapes[-1]
