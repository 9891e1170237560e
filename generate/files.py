"""Which text goes into which file."""

from generate import alerts, dashboards, recording, reference, runbook
from generate.output import dump


def texts():
    """Each generated file's text, by path. The manifests are apart, since they need helm."""
    rules = {"recording.yaml": recording.groups(), "alerts.yaml": alerts.groups()}
    found = reference.pages() | {"docs/runbook.md": runbook.text()}
    for name, groups in rules.items():
        found[f"deploy/prometheus/{name}"] = dump({"groups": groups})
    for name, text in dashboards.documents().items():
        found[f"deploy/grafana/dashboards/{name}"] = text
    return found
