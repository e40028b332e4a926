import contextlib

import pytest

pytest.register_assert_rewrite("broker.harness")

from broker.browser import Browser  # noqa: E402
from broker.harness import Broker  # noqa: E402
from broker.ordinary import scripted, site  # noqa: E402, F401

LOG_TAIL_CHARACTERS = 8000
BROKERS = pytest.StashKey[list[Broker]]()


@pytest.fixture
def make_broker(request, tmp_path):
    """Makes brokers that are not yet started. The test fails if one crashes, exits uncleanly or trips a sanitizer."""
    brokers = request.node.stash.setdefault(BROKERS, [])
    with contextlib.ExitStack() as cleanup:

        def make(*arguments, **keywords):
            broker = Broker(tmp_path / f"broker{len(brokers)}", *arguments, **keywords)
            brokers.append(broker)
            cleanup.callback(broker.finish)
            return broker

        yield make


@pytest.fixture
def start_broker(make_broker):
    """Makes and starts brokers: start_broker("max_queued_messages 5", policy="none"). See Broker."""

    def start(*arguments, **keywords):
        broker = make_broker(*arguments, **keywords)
        broker.start()
        return broker

    return start


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    with contextlib.closing(Browser(tmp_path_factory.mktemp("profile"))) as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    with chromium.tab():
        yield chromium


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for broker in item.stash.get(BROKERS, []):
            if broker.log_path.exists():
                log = broker.log_path.read_text(errors="replace")
                report.sections.append((f"log of {broker.folder.name}", log[-LOG_TAIL_CHARACTERS:]))
    return report
