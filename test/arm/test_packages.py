"""The package and the image are cross-compiled, and then run by the kernel's binfmt_misc and the emulator."""

import os
from pathlib import Path

import pytest

from broker.harness import ROOT
from packages.conftest import once
from packages.podman import BASE_IMAGE, LIMITS, make_base_image, podman

ROUND_TRIP = """
head -c 1500000 /dev/urandom >/tmp/photo
until mosquitto_pub -t photo -q 1 -r -f /tmp/photo; do sleep 1; done
mosquitto_sub -t photo -C 1 -N -W 60 | cmp - /tmp/photo
uname -m
"""
MACHINES = {"arm64": "aarch64\n", "armhf": "armv7l\n"}


@pytest.fixture(scope="session")
def arm_base(arm, base_image, tmp_path_factory):
    if not Path("/proc/sys/fs/binfmt_misc", arm.emulator[0].removesuffix("-static")).exists():
        pytest.skip("the kernel does not know the emulator: docs/building.md says how to register it")
    name = f"localhost/debian-{arm.name}"
    once(tmp_path_factory, f"base for {arm.name}", lambda: make_base_image(name, arm.name))
    return name


def test_the_package_installs_and_runs(arm, arm_base, run_container):
    arm.dev("deb")
    deb = max((ROOT / f"build-deb-{arm.name}").glob(f"mosquitto-lanes_*_{arm.name}.deb"), key=os.path.getmtime)
    container = run_container(arm_base, "sleep", "infinity", options=("-v", f"{deb}:/lanes.deb:ro"), network="host")
    container.shell("apt-get -qq update; apt-get -qq install -y --no-install-recommends /lanes.deb")
    container.shell(
        "printf 'listener 0 /tmp/socket\\nallow_anonymous true\\n' >/etc/mosquitto/conf.d/local.conf;"
        "install -d -o mosquitto /run/mosquitto /var/log/mosquitto; mosquitto -d -c /etc/mosquitto/mosquitto.conf"
    )
    assert container.shell(ROUND_TRIP.replace(" -t ", " --unix /tmp/socket -t ")).stdout.endswith(MACHINES[arm.name])
    assert "lanes: " in container.shell("cat /var/log/mosquitto/mosquitto.log").stdout


def test_the_image_builds_and_runs(arm, arm_base, run_container):
    image = f"localhost/mosquitto-lanes-{arm.name}"
    bases = ["--build-arg", f"BASE={arm_base}", "--build-arg", f"BUILD_BASE={BASE_IMAGE}"]
    options = ["--format", "docker", "--pull=never", "--network", "host", *LIMITS]
    podman("build", *options, *bases, "--build-arg", f"TARGETARCH={arm.name}", "--tag", image, ROOT)
    architecture = podman("image", "inspect", "--format", "is {{.Architecture}}", image).stdout
    assert architecture.endswith(f"is {arm.name.removesuffix('hf')}\n")
    container = run_container(image, "mosquitto", "-c", "/mosquitto-no-auth.conf")
    assert "lanes: " in container.wait_log("running")
    assert container.shell(ROUND_TRIP).stdout.endswith(MACHINES[arm.name])
