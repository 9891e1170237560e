import pytest

from tests.support.prometheus import Prometheus


@pytest.fixture
def prometheus(host):
    """Starts one, with these scrape jobs and rule groups."""

    def start(*jobs, **options):
        return host.stop_later(Prometheus(host.root / "prometheus", list(jobs), **options))

    return start
