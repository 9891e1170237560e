"""A real Prometheus on loopback."""

import json
import socket
import subprocess
import urllib.error
import urllib.parse
import urllib.request

import yaml

from tests.support.needs import program
from tests.support.waiting import eventually

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return holder.getsockname()[1]


def job(*addresses, name="gpu-exporter", **options):
    return {"job_name": name, "static_configs": [{"targets": list(addresses)}], **options}


class Prometheus:
    def __init__(self, folder, jobs, groups=(), interval="250ms"):
        folder.mkdir(exist_ok=True)
        (folder / "rules.yaml").write_text(yaml.safe_dump({"groups": list(groups)}))
        config = {
            "global": {"scrape_interval": interval},
            "rule_files": ["rules.yaml"],
            "scrape_configs": jobs,
        }
        (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
        self.address = f"127.0.0.1:{free_port()}"
        argv = [
            program("prometheus"),
            f"--config.file={folder}/prometheus.yaml",
            f"--storage.tsdb.path={folder}/data",
            f"--web.listen-address={self.address}",
        ]
        with open(folder / "log", "w") as log:
            self.process = subprocess.Popen(argv, stderr=log)
        try:
            eventually(lambda: self.api("rules"), 120)
        except BaseException:
            self.stop()
            print((folder / "log").read_text())
            raise

    def api(self, path, **parameters):
        url = f"http://{self.address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        try:
            with _DIRECT.open(url, timeout=120) as response:
                return json.load(response)["data"]
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{parameters}: {error.read()}") from None

    def query(self, expr, **parameters):
        """Return (labels, value) pairs."""
        result = self.api("query", query=expr, **parameters)["result"]
        return [(row["metric"], float(row["value"][1])) for row in result]

    def by(self, label, expr):
        return {labels.get(label): value for labels, value in self.query(expr)}

    def value(self, expr):
        found = self.query(expr)
        assert len(found) == 1, (expr, found)
        return found[0][1]

    def stop(self):
        self.process.kill()
        self.process.wait()
