"""The plain manifests, rendered from the chart."""

import subprocess

import yaml

from generate.output import CHART, ROOT, dump


def render(helm, *arguments):
    argv = [helm, "template", "gpu-exporter", ROOT / CHART, "--namespace=gpu-exporter", *arguments]
    text = subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True).stdout
    return [document for document in yaml.safe_load_all(text) if document]


def files(helm):
    base = render(helm)
    monitored = render(helm, "--set=monitor.enabled=true,rules.enabled=true")
    return {
        "deploy/kubernetes/base/exporter.yaml": dump(*base),
        "deploy/kubernetes/monitoring/operator.yaml": dump(
            *(d for d in monitored if d not in base)
        ),
    }
