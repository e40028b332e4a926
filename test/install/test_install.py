"""The two ways to a running broker: `./dev run`, and an installed tree."""

import contextlib
import os
import socket
import subprocess

from broker.harness import BUILD, PATIENCE_S, ROOT, STAGE, large, wait_until
from broker.harness.broker import reserve_port

BUILD_PATIENCE_S = 900


@contextlib.contextmanager
def running(command, port, log):
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output, cwd=log.parent) as broker:
        try:

            def listening():
                assert broker.poll() is None, log.read_text()
                with socket.socket() as probe:
                    return probe.connect_ex(("127.0.0.1", port)) == 0

            wait_until(listening, "the broker to listen", BUILD_PATIENCE_S)
            yield
        finally:
            broker.terminate()
    assert broker.returncode == 0, log.read_text()


def exchange_messages(tree, port):
    address = ["-h", "127.0.0.1", "-p", str(port), "-t", "m", "-q", "1"]
    for payload in (b"small", large(size=3_000_000)):
        subprocess.run([tree / "bin/mosquitto_pub", *address, "-r", "-s"], input=payload, check=True)
        subscribe = [tree / "bin/mosquitto_sub", *address, "-C", "1", "-N"]
        assert subprocess.run(subscribe, capture_output=True, timeout=PATIENCE_S).stdout == payload


def test_dev_run_starts_the_broker_with_the_plugin(tmp_path):
    variant = [f"--{BUILD.name.removeprefix('build-')}"] if BUILD.name.startswith("build-") else []
    with reserve_port() as reservation:
        port = reservation.getsockname()[1]
        with running([ROOT / "dev", *variant, "run", "-p", str(port)], port, tmp_path / "log"):
            exchange_messages(STAGE, port)
    assert "lanes: " in (tmp_path / "log").read_text()


def test_an_installed_tree_runs_wherever_it_lies(tmp_path):
    subprocess.run(["cmake", "--install", BUILD, "--prefix", tmp_path / "first"], check=True, capture_output=True)
    tree = (tmp_path / "first").rename(tmp_path / "moved")
    for path in [*tree.glob("*bin/*"), *tree.glob("lib/*.so")]:
        libraries = subprocess.run(["ldd", path], capture_output=True, text=True, check=True).stdout
        assert "not found" not in libraries
        assert all(str(tree) in line for line in libraries.splitlines() if "libmosquitto" in line)
    assert os.access(tree / "bin/lanes-sim", os.X_OK)
    assert (tree / "lib/mosquitto_dynamic_security.so").exists()

    with reserve_port() as reservation:
        port = reservation.getsockname()[1]
        config = tmp_path / "mosquitto.conf"
        config.write_text(
            f"user root\nlistener {port} 127.0.0.1\nallow_anonymous true\nmax_packet_size 4000000\n"
            f"plugin {tree}/lib/mosquitto_lanes.so\n"
        )
        with running([tree / "sbin/mosquitto", "-c", config], port, tmp_path / "log"):
            exchange_messages(tree, port)
