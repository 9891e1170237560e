"""Whatever a release offered is still offered."""

import json

import pytest

from generate import contract

RELEASES = {path.stem: json.loads(path.read_text()) for path in contract.RELEASES.glob("*.json")}


def test_nothing_that_was_released_is_gone():
    now = contract.offered()
    assert "785f061" in RELEASES
    for commit, release in RELEASES.items():
        assert all(release.values())
        assert contract.withdrawn(release, now) == [], commit


def test_every_released_route_answers(host):
    stored = {"paths": {"state_dir": str(host.state)}, "usage": {"serve": True}}
    daemon = host.serve(backend="simulated", **stored)
    routes = {route for release in RELEASES.values() for route in release["routes"]}
    assert {route: daemon.request(route).status for route in routes} == dict.fromkeys(routes, 200)


@pytest.mark.parametrize(
    ("now", "gone"),
    [
        (["a{x}", "b{x}"], []),
        (["b{x}"], ["series: a{x}"]),
        (["a{x,y}"], ["series: a{x}"]),
    ],
    ids=["added", "renamed", "relabelled"],
)
def test_adding_passes_and_changing_fails(now, gone):
    assert contract.withdrawn({"series": ["a{x}"]}, {"series": now}) == gone
