"""These tests cross-compile, and run the results under an emulator: ./dev test test/arm"""

import re
import subprocess

import pytest

from broker.conftest import make_broker, pytest_runtest_makereport, start_broker  # noqa: F401
from broker.harness import ROOT, Broker
from packages.conftest import base_image, once, run_container  # noqa: F401

EMULATORS = {"arm64": "qemu-aarch64-static", "armhf": "qemu-arm-static"}


class Arm:
    def __init__(self, name):
        self.name, self.build = name, ROOT / f"build-{name}"

    def dev(self, *arguments):
        subprocess.run([ROOT / "dev", "--for", self.name, *arguments], check=True)

    @property
    def emulator(self):
        sysroot = re.search(r"^CMAKE_SYSROOT:\w+=(.*)", (self.build / "CMakeCache.txt").read_text(), re.MULTILINE)[1]
        return [EMULATORS[self.name], "-L", sysroot]

    def move_here(self, broker):
        """From its next start the broker runs on this architecture."""
        broker.plugin_file = self.build / "stage/lib/mosquitto_lanes.so"
        broker._command = lambda: [*self.emulator, self.build / "stage/sbin/mosquitto", *Broker._command(broker)[1:]]

    @staticmethod
    def move_back(broker):
        broker.plugin_file = None
        del broker._command


@pytest.fixture(scope="session", params=EMULATORS)
def arm(request, tmp_path_factory):
    target = Arm(request.param)
    once(tmp_path_factory, f"build for {target.name}", lambda: target.dev("build"))
    return target
