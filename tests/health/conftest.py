import pytest

from tests.support.health import Watched


@pytest.fixture
def watched(host):
    return Watched(host)
