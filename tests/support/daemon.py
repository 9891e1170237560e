import http.client
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from tests.support.scrape import Scrape
from tests.support.waiting import eventually

COMMAND = str(Path(sys.executable).with_name("gpu-exporter"))


def children(pid):
    found = []
    for task in Path(f"/proc/{pid}/task").glob("*/children"):
        try:
            found += map(int, task.read_text().split())
        except OSError:
            continue
    return found


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


class Daemon:
    """The installed command as a child process."""

    def __init__(self, argv, environment, log_path, stderr=None):
        self._log_path = log_path
        with open(log_path, "wb") as log:
            self.process = subprocess.Popen(
                argv,
                env=environment,
                stderr=stderr or log,
                stdin=subprocess.DEVNULL,
                cwd=log_path.parent,
            )
        self.pid = self.process.pid

    def wait_for_address(self):
        def address():
            if self.process.poll() is not None:
                raise RuntimeError(f"the daemon exited: {self.log}")
            return re.search(r'address(?:=|": )"?\[?([\w.:]+)\]?:(\d+)', self.log)

        self.host, port = eventually(address).groups()
        self.port = int(port)
        self.address = f"{self.host}:{port}"

    @property
    def log(self):
        return self._log_path.read_text()

    def lines(self, *words):
        return [line for line in self.log.splitlines() if all(word in line for word in words)]

    def complaints(self):
        """The warnings about its own work, without the verdict's."""
        return [line for line in self.lines("level=warning") if "To do:" not in line]

    def request(self, path, method="GET", headers=None, context=None, timeout=10):
        if context:
            connection = http.client.HTTPSConnection(
                self.host, self.port, timeout=timeout, context=context
            )
        else:
            connection = http.client.HTTPConnection(self.host, self.port, timeout=timeout)
        try:
            connection.request(method, path, headers=headers or {})
            response = connection.getresponse()
            response.body = response.read()
            return response
        finally:
            connection.close()

    def json(self, path):
        response = self.request(path)
        assert response.status == 200, response.body
        return json.loads(response.body)

    def scrape(self):
        response = self.request("/metrics")
        assert response.status == 200
        return Scrape(response.body.decode())

    def until(self, condition, seconds=20):
        """Return the first scrape for which the condition holds."""

        def check():
            scrape = self.scrape()
            assert condition(scrape), f"the condition does not hold; the log:\n{self.log}"
            return scrape

        return eventually(check, seconds, pause=0.05)

    def polls(self):
        body = self.request("/metrics?name[]=gpu_exporter_polls_total").body
        counts = Scrape(body.decode()).all("gpu_exporter_polls_total")
        return min((sample.value for sample in counts), default=0)

    def after_polls(self, count=2):
        """Scrape once this many more polls are done. The second is sure to have begun after now."""
        target = self.polls() + count
        eventually(lambda: self.polls() >= target, 30)
        return self.scrape()

    def workers(self):
        return children(self.pid)

    def signal(self, number):
        os.kill(self.pid, number)

    def stop(self):
        if self.process.poll() is None:
            self.signal(signal.SIGTERM)
            try:
                self.process.wait(5)
            except subprocess.TimeoutExpired:
                self.process.kill()
                self.process.wait()
