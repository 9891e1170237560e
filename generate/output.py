"""Where generated files go, and how YAML is written."""

from pathlib import Path

import yaml

ROOT = Path(__file__).parents[1]
CHART = "deploy/helm/gpu-exporter"
NOTICE = "Written by `make generate`. Change generate/, not this file."


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data):
        return True


_Dumper.add_representer(
    str,
    lambda dumper, text: dumper.represent_scalar(
        "tag:yaml.org,2002:str", text, style="|" if "\n" in text else None
    ),
)


def dump(*documents):
    return f"# {NOTICE}\n" + yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=100)
