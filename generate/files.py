"""Which text goes into which file."""

from generate import alerts, dashboards, recording, reference, runbook
from generate.output import CHART, dump


def texts():
    """Each generated file's text, by path. The manifests are apart, since they need helm."""
    rules = {"recording.yaml": recording.groups(), "alerts.yaml": alerts.groups()}
    found = reference.pages() | {"docs/runbook.md": runbook.text()}
    # A chart cannot read outside its folder, so it gets copies.
    for name, groups in rules.items():
        text = dump({"groups": groups})
        found[f"deploy/prometheus/{name}"] = found[f"{CHART}/files/rules/{name}"] = text
    for name, text in dashboards.documents().items():
        found[f"deploy/grafana/dashboards/{name}"] = text
        found[f"{CHART}/files/dashboards/{name}"] = text
    return found
