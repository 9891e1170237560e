"""The plain manifests, rendered from the chart."""

import subprocess

import yaml

from generate.output import CHART, ROOT, dump


def render(helm, *arguments):
    argv = [helm, "template", "gpu-exporter", ROOT / CHART, "--namespace=gpu-exporter", *arguments]
    result = subprocess.run(argv, capture_output=True, text=True)
    if result.returncode:
        raise ValueError(result.stderr)
    return [document for document in yaml.load_all(result.stdout, yaml.CSafeLoader) if document]


def files(helm):
    base = render(helm)
    monitored = render(helm, "--set=monitor.enabled=true,rules.enabled=true")
    return {
        "deploy/kubernetes/base/exporter.yaml": dump(*base),
        "deploy/kubernetes/monitoring/operator.yaml": dump(
            *(d for d in monitored if d not in base)
        ),
    }
