"""QUIC clients that send more than the broker has room for must wait, and lose nothing."""

import pytest

from broker.backlogs import KB, UNLIMITED, publish_until_paused, subscriber
from broker.harness import Client
from broker.quic_clients import data_stream, dial, publish_bytes, quic_port, stream_of  # noqa: F401

# ruff: noqa: F811

QUIC = {"transports": ["quic"]}


def test_uploads_on_many_streams_wait_for_each_other_within_the_budget(start_broker):
    broker = start_broker(memory_budget="2MB", **QUIC)
    watcher, clients = broker.connect(), [broker.connect(transport="quic") for _ in range(2)]
    watcher.subscribe("#", 0)
    packet = publish_bytes("t", bytes(17 * KB), qos=0)
    firsts = [data_stream(client) for client in clients]
    for client, first in zip(clients, firsts, strict=True):
        first.stream.send(packet[:100])
        client.ping()
        for _ in range(50):
            data_stream(client).stream.send(packet)
    watcher.receive_for(1)
    for client, first in zip(clients, firsts, strict=True):
        client.ping()
        first.stream.send(packet[100:])
    watcher.receive_many(102)


def test_a_stream_keeps_its_place_until_it_has_been_read(start_broker, dial):
    broker = start_broker(**QUIC)
    watcher, peer = broker.connect(), dial.peer(quic_port(broker), broker.cafile)
    watcher.subscribe("t", 0)
    first = peer.open_stream()
    for _ in range(63):
        once = peer.open_stream()
        once.send(publish_bytes("t", qos=0), finish=True)
        peer.do(lambda connection: connection.stop_stream(once.number, 0))  # noqa: B023
    assert watcher.receive_for(0.5) == []
    assert peer.connection._remote_max_streams_bidi == 64
    Client(first, "late")
    watcher.receive_many(63)
    peer.wait(lambda: peer.connection._remote_max_streams_bidi == 64 + 63)


def test_a_paused_publisher_outlasts_its_idle_timeout_while_memory_is_short(start_broker, dial):
    broker = start_broker(UNLIMITED, memory_budget="3MB", spool_limit=0, **QUIC)
    stalled = subscriber(broker, "stalled")
    for _ in range(2):
        hoarder = dial.peer(quic_port(broker), broker.cafile)
        hoarder.open_stream()
        for _ in range(35):
            hoarder.open_stream().send(bytes(6 * KB))
    count = publish_until_paused(broker, broker.connect(version=4), 8 * KB)
    peer = dial.peer(quic_port(broker), broker.cafile, idle_timeout=5)
    paused = Client(peer.open_stream(), "paused", version=4)
    for _ in range(30):
        paused.send_publish("m/a", bytes(8 * KB))
    with pytest.raises(TimeoutError):
        peer.wait(lambda: False, 7)
    stalled.receive_many(count + 30)
