"""These tests build and run real containers: ./dev test test/packages"""

import fcntl
import os
import shutil
import subprocess

import pytest

from broker.harness import ROOT
from packages.podman import CACHE, LIMITS, Container, make_base_image, podman

IMAGE = "localhost/mosquitto-lanes"


def once(tmp_path_factory, name, make):
    """Calls `make` in only one of the run's workers, while the others wait."""
    run_folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        run_folder = run_folder.parent
    with (run_folder / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        begun, done = run_folder / f"{name}.begun", run_folder / f"{name}.done"
        if not begun.exists():
            begun.touch()
            make()
            done.touch()
        assert done.exists(), f"an earlier test failed to make the {name}"


@pytest.fixture(scope="session")
def base_image(tmp_path_factory):
    if os.geteuid() != 0:
        pytest.skip("containers need root")
    if not (shutil.which("podman") and shutil.which("mmdebstrap")):
        pytest.skip("containers need podman and mmdebstrap: ./dev install containers")
    CACHE.mkdir(parents=True, exist_ok=True)
    once(tmp_path_factory, "base", make_base_image)


@pytest.fixture(scope="session")
def image(base_image, tmp_path_factory):
    def build():
        # Only Docker's own image format keeps the health check.
        podman("build", "--format", "docker", "--pull=never", "--network", "host", *LIMITS, "--tag", IMAGE, ROOT)

    once(tmp_path_factory, "image", build)
    return IMAGE


@pytest.fixture(scope="session")
def deb(base_image, tmp_path_factory):
    once(tmp_path_factory, "deb", lambda: subprocess.run([ROOT / "dev", "deb"], check=True))
    return max((ROOT / "build-deb").glob("mosquitto-lanes_*.deb"), key=os.path.getmtime)


@pytest.fixture
def run_container(request, base_image):
    def run(*arguments, **keywords):
        container = Container(*arguments, **keywords)
        request.addfinalizer(container.remove)
        container.start()
        return container

    return run
