"""What the last release offered must go on working. `./dev build released` builds it from git history."""

import pytest

pytest.register_assert_rewrite("compat.comparing")

from broker.conftest import make_broker, pytest_runtest_makereport, start_broker  # noqa: E402, F401
from broker.harness import RELEASED_PLUGIN  # noqa: E402
from compat.scene import Scene  # noqa: E402

BUILDS = {
    "today": {},
    "released-plugin": {"plugin_file": RELEASED_PLUGIN},
    "released": {"released": True},
}


@pytest.fixture
def release():
    """The keywords that make a Broker run the release."""
    if not RELEASED_PLUGIN.exists():
        pytest.skip("the release is not built: ./dev build released, in a clone with its git history")
    return BUILDS["released"]


@pytest.fixture(params=["today", "released-plugin"])
def successor(request):
    """Likewise for today's broker: with today's plugin, and with the released one, which tries the broker's hooks."""
    if request.param != "today":
        request.getfixturevalue("release")
    return BUILDS[request.param]


@pytest.fixture
def scenes(make_broker, release, successor):  # noqa: F811
    """The release and its successor in the same state."""
    return Scene(make_broker, **release), Scene(make_broker, **successor)
