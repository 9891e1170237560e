"""Runs nvitop-exporter on loopback, and prints its port and then each poll's duration.

Its own command opens a socket to an outside address to learn the host's name. This does not.
"""

import time

from nvitop import Device
from nvitop_exporter import PrometheusExporter
from prometheus_client import start_wsgi_server

exporter = PrometheusExporter(Device.all(), hostname="bench", interval=1.0)
server, _ = start_wsgi_server(port=0, addr="127.0.0.1")
print(server.server_port, flush=True)
while True:  # its own loop, with a stopwatch
    began = time.monotonic()
    exporter.update_host()
    for device in exporter.devices:
        exporter.update_device(device)
    took = time.monotonic() - began
    print(took, flush=True)
    time.sleep(max(exporter.interval - took, 0))
