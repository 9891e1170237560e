"""The queries of the shipped dashboards, with their variables filled in as Grafana would."""

import json
import re

from tests.support.needs import ROOT


def load(name):
    return json.loads((ROOT / f"deploy/grafana/dashboards/{name}.json").read_text())


def queries(name, **variables):
    """Yield each panel's title, each of its queries, and whether that is an instant one."""
    for panel in load(name)["panels"]:
        for target in panel["targets"]:
            expr = re.sub(r"\$\{?(\w+)(?:\}(?=\[|\{))?", lambda m: variables[m[1]], target["expr"])
            yield panel["title"], expr, bool(target.get("instant"))
