"""The Grafana dashboards, one in each module."""

from generate.dashboards import fleet, job, node, usage


def documents():
    boards = {"fleet": fleet, "node": node, "job": job, "usage": usage}
    return {f"{name}.json": module.document() for name, module in boards.items()}
