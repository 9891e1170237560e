"""Serves many simulated nodes from one process, each through the real ledger and exposition.

A node is polled when it is scraped. Prints the port; node N is at /N.
"""

import gc
import os
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from exporter.backends import plausible
from exporter.backends.base import Settings
from exporter.backends.simulated import Simulated
from exporter.config import Config
from exporter.ledger import Ledger, Rules
from exporter.metrics.exposition import OPENMETRICS, Exposition
from exporter.model.readings import Poll
from exporter.model.snapshot import BackendStatus, Snapshot

# The simulated node is made for demos, where a job ends every minute. At a tenth of that pace
# a GPU sees some twenty jobs a day.
PACE = float(os.environ.get("FLEET_PACE", 0.1))


class Node:
    def __init__(self, seed):
        settings = Settings(
            backend="simulated", interval=15, timeout=3, procfs="", sysfs="", seed=seed
        )
        self.backend = Simulated(settings, None)
        self._gpus = tuple(map(self.backend.identify, range(8)))
        self._ledger = Ledger(Rules())
        self._last = {}
        self.exposition = Exposition(Config())

    def poll(self, wall):
        self.backend.advance(wall * PACE)
        readings = self._last = {
            gpu.uuid: plausible.reading(
                self.backend.read(gpu.index), wall, print, self._last.get(gpu.uuid)
            )
            for gpu in self._gpus
        }
        poll = Poll(
            vendor="simulated",
            backend="simulated",
            gpus=self._gpus,
            readings=readings,
            valid_for=120,
        )
        self._ledger.record(poll, self.backend.ownership(), wall, wall)
        return Snapshot(
            timestamp_seconds=wall,
            gpus=self._ledger.gpus(),
            slurm_jobs=self._ledger.jobs(),
            backends=(BackendStatus("simulated", True, None, 1, 0.003, wall),),
        )


def main(count):
    nodes = [Node(seed) for seed in range(count)]

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            node = nodes[int(self.path[1:])]
            body = node.exposition.render(node.poll(time.time()), OPENMETRICS)
            self.send_response(200)
            self.send_header("Content-Type", OPENMETRICS)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *args):
            pass

    ThreadingHTTPServer.request_queue_size = count
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    for node in nodes:
        node.exposition.render(node.poll(time.time()), OPENMETRICS)
    gc.freeze()
    gc.disable()  # a collection over every node would stall them all, which no real fleet does
    print(server.server_port, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main(int(sys.argv[1]))
