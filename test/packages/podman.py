"""Podman, with a store of its own and a base image made from Debian's packages, so that no registry is needed."""

import os
import subprocess
import uuid
from pathlib import Path

from broker.harness import PATIENCE_S, wait_until

BASE_IMAGE = "docker.io/library/debian:bookworm-slim"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mosquitto-lanes"
PODMAN = ["podman", "--runtime", "runc", "--root", str(CACHE / "containers"), "--runroot", "/run/mosquitto-lanes"]
# Podman's default limits are above what a sandboxed machine may grant.
LIMITS = ["--ulimit", "nofile=4096:4096", "--ulimit", "nproc=4096:4096"]


def podman(*arguments: str | Path, check: bool = True) -> subprocess.CompletedProcess[str]:
    """All the output is in `stdout`."""
    command = [*PODMAN, *map(str, arguments)]
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    )
    assert not check or result.returncode == 0, f"{command} gave {result.returncode}:\n{result.stdout[-5000:]}"
    return result


def make_base_image(name: str = BASE_IMAGE, architecture: str = "") -> None:
    if podman("image", "exists", name, check=False).returncode == 0:
        return
    tarball = CACHE / f"bookworm{architecture}.tar"
    # The official image has the same two settings: no services start, and nothing waits for the disk.
    no_services = 'printf "#!/bin/sh\\nexit 101\\n" >"$1/usr/sbin/policy-rc.d"; chmod +x "$1/usr/sbin/policy-rc.d"'
    options = ["--variant=minbase", "--mode=root", "--dpkgopt=force-unsafe-io", f"--customize-hook={no_services}"]
    # Containers reach the mirror on the same terms as this machine.
    terms = ["Acquire::Check-Date", "Acquire::Check-Valid-Until", "Acquire::http::Proxy"]
    settings = subprocess.check_output(["apt-config", "dump", *terms], text=True).splitlines()
    options += [f"--aptopt={setting}" for setting in [*settings, 'Acquire::Languages "none";']]
    options += [f"--architectures={architecture}"] if architecture else []
    platform = {"": [], "armhf": ["--arch=arm", "--variant=v7"]}.get(architecture, [f"--arch={architecture}"])
    subprocess.run(["mmdebstrap", "--quiet", *options, "bookworm", tarball], check=True)
    podman("import", *platform, "--change", "ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", tarball, name)
    tarball.unlink()


class Container:
    def __init__(self, image: str, *command: str, options: tuple[str, ...] = (), network: str = "none") -> None:
        self.name = f"lanes-{uuid.uuid4().hex[:12]}"
        self._arguments = ["--pull=never", "--network", network, *LIMITS, *options, image, *command]

    def start(self) -> None:
        podman("run", "--detach", "--name", self.name, *self._arguments)

    def shell(self, script: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        return podman("exec", self.name, "bash", "-euo", "pipefail", "-c", script, check=check)

    def inspect(self, field: str) -> str:
        return podman("inspect", "--format", f"{{{{{field}}}}}", self.name).stdout.strip()

    def wait_log(self, text: str, count: int = 1) -> str:
        def logged() -> str | None:
            running = self.inspect(".State.Running") == "true"
            log = podman("logs", self.name).stdout
            assert running or log.count(text) >= count, f"the container ended without logging {text!r}:\n{log}"
            return log if log.count(text) >= count else None

        return wait_until(logged, f"{text!r} in the container's log")

    def stop(self) -> int:
        """Returns the exit status."""
        podman("stop", "--time", str(round(PATIENCE_S)), self.name)
        return int(self.inspect(".State.ExitCode"))

    def remove(self) -> None:
        podman("rm", "--force", "--time", "0", "--volumes", "--ignore", self.name)
