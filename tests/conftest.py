import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.host import Host
from tests.support.kubelet import Kubelet

os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def host(tmp_path):
    host = Host(tmp_path)
    yield host
    host.close()


@pytest.fixture
def kubelet(host):
    """Not started yet."""
    return host.stop_later(Kubelet(host.kubelet_socket))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if (
        report.skipped
        and os.environ.get("FORBID_SKIPS")
        and not item.get_closest_marker("hardware")
    ):
        report.outcome, report.longrepr = (
            "failed",
            f"only hardware tests may skip: {report.longrepr}",
        )
    return report
