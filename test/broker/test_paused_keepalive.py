"""A paused publisher is timed out when it hangs, and only then."""

import contextlib
import time

import pytest

from broker.backlogs import KB, QUIET_S, UNLIMITED, payload, publish_until_paused, subscriber
from broker.harness import Packet, PacketType, Will, wait_until

SIZE = 8 * KB


@pytest.fixture
def broker(start_broker):
    broker = start_broker(UNLIMITED, transports=["unix"], memory_budget="1MB", spool_limit=0)
    subscriber(broker, "stalled")
    return broker


def paused_publisher(broker, client_id, unread, **arguments):
    """With `unread`, it goes on until the broker stops reading it."""
    client = broker.connect(client_id, version=4, keepalive_s=2, will=Will("will", client_id.encode()), **arguments)
    publish_until_paused(broker, client, SIZE)
    with contextlib.suppress(TimeoutError):
        while unread:
            client.send_publish("m/a", payload(0, SIZE))
            client.send(Packet(PacketType.PINGREQ))
            client.expect(PacketType.PINGRESP, timeout_s=QUIET_S)
    return client


@pytest.mark.parametrize(("transport", "unread"), [("tcp", False), ("tcp", True), ("unix", False)])
def test_the_will_of_a_paused_publisher_comes_when_it_hangs(broker, transport, unread):
    watcher = broker.connect()
    watcher.subscribe("will")
    paused_publisher(broker, "hung", unread, transport=transport)
    assert watcher.receive().payload == b"hung"
    assert broker.log_lines("Client hung .*exceeded timeout")


@pytest.mark.parametrize("transport", ["tcp", "unix"])
@pytest.mark.parametrize("state", ["read", "unread", "blocked"])
def test_a_paused_publisher_that_is_alive_is_not_timed_out(broker, transport, state):
    client = paused_publisher(broker, "alive", state != "read", transport=transport)
    if state == "blocked":
        client.stream.socket.settimeout(0.5)
        with contextlib.suppress(TimeoutError):
            while True:
                client.stream.socket.sendall(b"\xc0\0" * 4096)

    def clock_ran_out():
        if state != "blocked":
            client.send(Packet(PacketType.PINGREQ))
        time.sleep(0.5)
        return broker.log_lines("Client clock .*exceeded timeout")

    broker.connect("clock", keepalive_s=6)
    wait_until(clock_ran_out, "a longer keepalive to run out")
    assert not broker.log_lines("Client alive .*(timeout|closed|disconnected)")
