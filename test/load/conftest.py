import contextlib
import os
import resource

import pytest

from broker.conftest import make_broker  # noqa: F401
from lab.running.cgroup import memory_cgroup


@pytest.fixture
def cgroups():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def start_limited(cgroups, make_broker):  # noqa: F811
    """Starts a broker that the kernel kills if it passes `limit_bytes`."""
    if os.geteuid() != 0:
        pytest.skip("a memory cgroup needs root")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    def start(limit_bytes, *arguments, **keywords):
        broker = make_broker(*arguments, **keywords)
        members, command = cgroups.enter_context(memory_cgroup(limit_bytes)), broker._command
        broker._command = lambda: ["sh", "-c", 'echo $$ >"$0" && exec "$@"', str(members), *command()]
        broker.start()
        return broker

    return start
