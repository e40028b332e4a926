"""The image's health check, against a broker that is the first process of its own namespaces, as in a container."""

import subprocess

import pytest

from broker.harness import PATIENCE_S, ROOT, STAGE

UNSHARE = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
SCRIPT = """
ip link set lo up && ip link add eth0 type veth peer name eth1 && ip address add 10.9.0.1/24 dev eth0 &&
    ip link set eth0 up && ip link set eth1 up || exit
(
    until grep -qs 'mosquitto version .* running' log; do sleep 0.05; done
    perl "$1" && echo healthy
    while kill 1; do sleep 0.1; done
) &
exec "$2" -c mosquitto.conf 2>log
"""


@pytest.mark.parametrize(
    "listener",
    [
        "listener 1884",
        "listener 1884 10.9.0.1",
        "listener 1884\nsocket_domain ipv4\nbind_interface eth0",
        "port 1884\nbind_address 10.9.0.1",
    ],
)
def test_the_check_finds_the_listener_wherever_it_is_bound(tmp_path, listener):
    if subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("needs user namespaces")
    (tmp_path / "mosquitto.conf").write_text(f"user root\n{listener}\n")
    command = [*UNSHARE, "sh", "-c", SCRIPT, "sh", ROOT / "config/docker/docker-healthcheck", STAGE / "sbin/mosquitto"]
    run = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, timeout=PATIENCE_S)
    assert run.stdout == "healthy\n"
