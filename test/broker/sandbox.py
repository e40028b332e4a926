"""Runs a broker in namespaces of its own, where a test may mount disks and play the name server."""

import os
import subprocess

import pytest

from broker.harness import Broker


def sandbox(broker: Broker, namespaces: str, setup: str, launcher: tuple[str, ...] = ()) -> None:
    """Call before the broker starts. `setup` is a shell command, and `launcher` must end by running its arguments."""
    unshare = ["unshare", "--map-root-user", *namespaces.split()]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("needs user namespaces")
    if os.geteuid() != 0:
        broker.config = "user root\n" + broker.config
    command = [*unshare, "sh", "-c", f'{setup} && exec "$@"', "sh", *launcher, *broker._command()]
    broker._command = lambda: command  # type: ignore[method-assign]
