"""Whole runs of the lab. They assert outcomes and lower bounds only, which a busy machine cannot change."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

CONGESTED = """
duration = "7 s"
links.wan = { rate = "20 Mbit/s", delay = "5 ms" }
changes.congestion = { at = "1 s", until = "6 s", delay = "600 ms" }
publishers.small = { topic = "m/small", size = "100 B", every = "200 ms" }
publishers.large = { topic = "m/large", size = "50 KB", every = "1 s" }
subscribers.site = { link = "wan", probes = true }
broker.options = { policy = "conservative", threshold_l = "500ms", probe_interval = "250ms", max_hold = "30s" }
"""


def test_large_messages_are_held_and_overtaken_and_nothing_is_lost(lab):
    table = lab.run(CONGESTED, "--jobs", "2")

    for variant in ("stock", "lanes"):
        assert lab.faults(variant) == {}
        assert lab.figures(variant)["delivered"] == 35 + 7
    assert {row["began"] for row in lab.rows("lanes/holds.csv")} == {"True", "False"}
    assert lab.rows("stock/holds.csv") == []

    arrivals = [(row["publisher"], float(row["due_s"])) for row in lab.rows("lanes/messages.csv")]
    assert any(
        (first, second) == ("pub-small-1", "pub-large-1") and first_due_s > second_due_s + 0.5
        for index, (first, first_due_s) in enumerate(arrivals)
        for second, second_due_s in arrivals[index:]
    )
    assert "holds begun" in table
    for picture in ("latency.png", "timeline.png"):
        assert (lab.results / picture).read_bytes().startswith(b"\x89PNG")


def test_every_transport_version_and_qos_is_spoken(lab):
    scenario = 'duration = "1 s"\n'
    for transport in ("tcp", "tls", "websockets", "websockets_tls"):
        for version in ("3.1.1", "5"):
            for qos in range(3):
                name, how = (
                    f"{transport}{version[0]}{qos}",
                    f'transport = "{transport}", mqtt = "{version}", qos = {qos}',
                )
                scenario += f'publishers.{name} = {{ topic = "{name}", size = "70 KB", messages = 2, {how} }}\n'
                scenario += f"subscribers.{name} = {{ {how} }}\n"
    lab.run(scenario, "--variants", "stock", "--no-plots")
    assert lab.faults("stock") == {}
    assert lab.figures("stock")["delivered"] == 24 * 24 * 2


def test_a_link_imposes_its_delay_and_rate_and_nat_hides_addresses(lab):
    lab.run(
        """
        duration = "1 s"
        links.hidden = { rate = "2 Mbit/s", delay = "100 ms", copies = 2, nat = true }
        links.open = { rate = "2 Mbit/s", delay = "100 ms" }
        publishers.large = { topic = "m", size = "125 KB", messages = 1 }
        subscribers.hidden = { link = "hidden", count = 2 }
        subscribers.open = { link = "open", count = 2, own_address = true }
        """,
        *("--variants", "stock", "--no-plots"),
    )
    assert min(float(row["latency_s"]) for row in lab.rows("stock/messages.csv")) > 0.1 + 0.5
    assert lab.figures("stock")["packets sent"] > 4 * 125_000 / 1500
    log = (lab.results / "stock/cloud.log").read_text().splitlines()
    addresses = [line.split(" from ")[1].split(":")[0] for line in log if " as sub-" in line]
    assert sorted(addresses.count(address) for address in set(addresses)) == [1, 1, 2]


def test_a_bridge_carries_what_gathered_during_an_outage(lab):
    lab.run(
        """
        duration = "3 s"
        links.wan = { rate = "20 Mbit/s", delay = "5 ms" }
        changes.outage = { at = "0 s", until = "2 s", outage = true }
        bridges.uplink = { link = "wan", topics = "m/#" }
        publishers.brief = { topic = "m/a", size = "1 KB", messages = 10, broker = "edge", connect_per_message = true }
        subscribers.cloud = {}
        """,
        *("--variants", "stock", "--no-plots"),
    )
    assert lab.faults("stock") == {}
    assert [float(row["latency_s"]) > 2 for row in lab.rows("stock/messages.csv")] == [True] * 10


FAULTY_BROKER = """
import socket
listener = socket.create_server(("127.0.0.1", 1883))
print("mosquitto version 0 running", flush=True)
def read_packet(connection):
    header = connection.recv(2, socket.MSG_WAITALL)
    return header + connection.recv(header[1], socket.MSG_WAITALL)
clients = {}
for _ in range(2):
    connection = listener.accept()[0]
    clients[b"sub-" in read_packet(connection)] = connection
    connection.sendall(bytes([0x20, 2, 0, 0]))
read_packet(clients[True])
clients[True].sendall(bytes([0x90, 3, 0, 1, 0]))
m = [read_packet(clients[False]) for _ in range(8)]
flipped = m[4][:-1] + bytes([m[4][-1] ^ 1])
misrouted = m[5].replace(b"topic", b"other", 1)
for byte in b"".join([m[0], m[2], m[1], m[3], m[3], m[3], flipped, misrouted, m[7]]):
    clients[True].sendall(bytes([byte]))
clients[True].recv(1)
"""


def test_each_kind_of_fault_is_counted(lab, monkeypatch):
    broker = lab.folder / "faulty/sbin/mosquitto"
    broker.parent.mkdir(parents=True)
    broker.write_text(f"#!{sys.executable}{FAULTY_BROKER}")
    broker.chmod(0o755)
    monkeypatch.setenv("LANES_STOCK", str(lab.folder / "faulty"))
    table = lab.run(
        """
        duration = "1 s"
        drain = "5 s"
        qos = 0
        publishers.small = { topic = "topic", size = "100 B", messages = 8 }
        subscribers.all = {}
        """,
        *("--variants", "stock", "--no-plots"),
    )
    assert lab.faults("stock") == {"lost": 3, "doubled": 2, "reordered": 1, "damaged": 2}
    assert "3 / 2 / 1 / 2" in table


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_an_interrupted_run(lab, ending):
    arguments = lab.arguments(CONGESTED, "--variants", "stock", "--set", "duration=10min")
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, start_new_session=True) as running:
        log = lab.results / "stock/cloud.log"
        while not (log.exists() and "sub-site-1" in log.read_text()):
            assert running.poll() is None, running.stderr.read()
            time.sleep(0.05)
        children = psutil.Process(running.pid).children(recursive=True)
        os.killpg(running.pid, ending)
        errors = running.communicate(timeout=60)[1]
    assert len(children) >= 6
    deadline_s = time.monotonic() + 60
    while any(map(_is_alive, children)):
        assert time.monotonic() < deadline_s
        time.sleep(0.05)
    if ending != signal.SIGKILL:
        assert "interrupted" in errors and "Traceback" not in errors
        assert not list(lab.results.glob("*/scratch-*"))


def test_a_broker_that_will_not_start_is_quoted(lab):
    arguments = lab.arguments(CONGESTED, "--variants", "stock", "--set", "broker.config=no_such_option 1")
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert done.returncode == 1
    assert "did not start" in done.stderr and "no_such_option" in done.stderr


def test_missing_privileges_are_named(lab):
    without = ["setpriv", "--bounding-set=-sys_admin", "--inh-caps=-sys_admin"]
    done = subprocess.run([*without, *lab.arguments(CONGESTED)], capture_output=True, text=True)
    assert done.returncode == 1
    assert "lacks the privileges" in done.stderr
