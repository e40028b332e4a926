"""Time in which the broker did not run is not counted against a keepalive."""

import os
import signal
import socket
import time

import pytest

from broker.harness import PATIENCE_S, Packet, PacketType, Will


def stall(broker, duration_s, meanwhile):
    os.kill(broker.pid, signal.SIGSTOP)
    try:
        time.sleep(duration_s)
        meanwhile()
    finally:
        os.kill(broker.pid, signal.SIGCONT)


@pytest.mark.parametrize("plugin", ["default", None])
@pytest.mark.parametrize("config", ["", "max_keepalive 2"])
def test_after_a_stall_only_the_silent_client_is_timed_out(start_broker, plugin, config):
    broker = start_broker(config, plugin=plugin)
    broker.connect("silent", keepalive_s=2, will=Will("will", b"silent"))
    healthy = broker.connect("healthy", keepalive_s=2)
    healthy.subscribe("will")

    stall(broker, 5, lambda: healthy.send(Packet(PacketType.PINGREQ)))
    healthy.expect(PacketType.PINGRESP)
    deadline = time.monotonic() + PATIENCE_S
    while not healthy.inbox and time.monotonic() < deadline:
        time.sleep(0.2)
        healthy.ping()
    assert [message.payload for message in healthy.inbox] == [b"silent"]


@pytest.mark.parametrize("plugin", ["default", None])
@pytest.mark.parametrize("awaited", ["CONNACK", "PINGRESP"])
def test_a_bridge_whose_answer_came_during_a_stall_stays_connected(start_broker, plugin, awaited):
    connack, pingreq, pingresp = b"\x20\x02\0\0", b"\xc0\0", b"\xd0\0"
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(PATIENCE_S)
        bridge = f"connection up\naddress 127.0.0.1:{server.getsockname()[1]}\nkeepalive_interval 5"
        broker = start_broker(
            f"{bridge}\nnotifications false\nbridge_attempt_unsubscribe false\ntopic t out", plugin=plugin
        )
        far, _ = server.accept()
    with far:
        far.settimeout(PATIENCE_S)
        assert far.recv(1000)[0] >> 4 == PacketType.CONNECT
        if awaited == "PINGRESP":
            far.sendall(connack)
            assert far.recv(2) == pingreq
        stall(broker, 6, lambda: far.sendall(connack if awaited == "CONNACK" else pingresp))
        assert far.recv(2) == pingreq
