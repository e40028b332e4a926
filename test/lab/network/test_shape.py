"""`lab shape`, on a veth between two namespaces."""

import os
import signal
import sys
import time

import pytest

from lab.network.system import Process, namespace

ECHO = """
import socket
listener = socket.create_server(("", 7))
print("ready", flush=True)
while True:
    with listener.accept()[0] as connection:
        connection.sendall(connection.makefile("rb").read())
"""
TIMED_ECHO = """
import os, socket, time
payload, start = os.urandom(100_000), time.monotonic()
connection = socket.create_connection(("10.9.0.2", 7), timeout=60)
connected = time.monotonic()
connection.sendall(payload)
connection.shutdown(socket.SHUT_WR)
assert connection.makefile("rb").read() == payload
print(connected - start, time.monotonic() - connected)
"""


@pytest.fixture
def host(lab):
    with namespace() as near, namespace() as far:
        near.ip(f"link add eth0 type veth peer name eth0 netns {far.pid}", "address add 10.9.0.1/24 dev eth0")
        far.ip("address add 10.9.0.2/24 dev eth0", "link set eth0 up")
        near.ip("link set eth0 up")
        near.sysctl("net/ipv4/conf/all/rp_filter", 1)
        with Process(*far.command(sys.executable, "-c", ECHO)) as server:
            server.await_ready()
            yield near


def _state(host):
    names = [line.split()[0] for line in host.run("ip", "-brief", "link").splitlines()]
    return names, host.run("tc", "qdisc"), host.run("nft", "list", "ruleset")


def _start_shaping(lab, host):
    return Process(*host.command(*lab.command, "shape", "eth0", "wifi", "--rate", "1Mbit", "--delay", "100ms"))


def test_both_directions_are_shaped_and_ctrl_c_undoes_it(lab, host):
    before = _state(host)
    with _start_shaping(lab, host) as shaper:
        assert shaper.output.readline().startswith("Shaping eth0")
        connect_s, echo_s = map(float, host.run(sys.executable, "-c", TIMED_ECHO).split())
        os.kill(shaper.pid, signal.SIGINT)
        assert shaper.child.wait(60) == 0
    assert connect_s > 2 * 0.1
    assert echo_s > 2 * 0.8
    assert _state(host) == before
    assert host.run(sys.executable, "-c", TIMED_ECHO)


def test_a_killed_shaper_leaves_the_interface_working(lab, host):
    for _ in range(2):
        with _start_shaping(lab, host) as shaper:
            assert shaper.output.readline().startswith("Shaping eth0")
        deadline_s = time.monotonic() + 60
        while host.run("nft", "list", "ruleset"):
            assert time.monotonic() < deadline_s
            time.sleep(0.05)
        assert host.run(sys.executable, "-c", TIMED_ECHO)
