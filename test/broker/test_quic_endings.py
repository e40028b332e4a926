"""Streams and connections that a client ends at awkward moments."""

import pytest

from broker.harness import Packet, PacketType, Will, wait_until
from broker.quic_clients import data_stream, publish_bytes, stream_of

QUIC = {"transports": ["quic"]}
DISCONNECT = Packet(PacketType.DISCONNECT).encode()


def stop_reading(client):
    stream = stream_of(client)
    stream.peer.do(lambda connection: connection.stop_stream(stream.number, 0))


def topics_up_to_the_end_of(client, broker, watcher):
    broker.wait_log(f"Client {client.id} .*disconnected")
    watcher.send_publish("end", qos=0)
    return [message.topic for message in watcher.receive_through("end")[:-1]]


@pytest.fixture
def scene(start_broker):
    broker = start_broker(**QUIC)
    watcher = broker.connect()
    watcher.subscribe("#", 0)
    return broker, watcher, broker.connect("leaver", transport="quic", will=Will("will", b""))


@pytest.mark.parametrize("stopped", ["first", "busy"])
def test_last_words_count_though_the_end_of_reading_overtakes_them(scene, stopped):
    broker, watcher, control = scene
    if stopped == "first":
        stop_reading(control)
    else:
        busy = data_stream(control)
        busy.subscribe("large")
        stream_of(busy).hold()
        watcher.publish("large", bytes(100_000))
        watcher.receive()
        stream_of(busy).fill(1000, 30)
        stop_reading(busy)
    stream_of(control).send(publish_bytes("last") + DISCONNECT, finish=True)
    assert topics_up_to_the_end_of(control, broker, watcher) == ["last"]


def test_a_client_that_only_stops_reading_its_first_stream_is_closed(scene):
    broker, watcher, control = scene
    stop_reading(control)
    assert topics_up_to_the_end_of(control, broker, watcher) == ["will"]


@pytest.mark.parametrize("ending", ["close", "reset"])
def test_a_disconnect_counts_though_an_upload_is_given_up(scene, ending):
    broker, watcher, control = scene
    upload, peer = data_stream(control), stream_of(control).peer
    upload.stream.send(publish_bytes("upload", bytes(100_000))[:1000])
    control.ping()
    control.stream.send(publish_bytes("last") + DISCONNECT)
    if ending == "close":
        control.close()
    else:
        peer.do(lambda connection: connection.reset_stream(stream_of(upload).number, 0))
    assert topics_up_to_the_end_of(control, broker, watcher) == ["last"]


def test_uploads_that_are_given_up_cost_neither_the_connection_nor_its_streams(scene):
    _, watcher, control = scene
    peer, packet = stream_of(control).peer, publish_bytes("upload", bytes(100_000))
    for number in range(70):
        upload = stream_of(data_stream(control))
        upload.send(packet[: [1, 3, 8, 500][number % 4]])
        control.ping()
        if number % 3:
            peer.do(lambda connection: connection.reset_stream(upload.number, 0))  # noqa: B023
        else:
            upload.send(b"more", finish=True)
        peer.wait(lambda: upload.number in peer.finished)  # noqa: B023
    data_stream(control).publish("whole", bytes(100_000))
    assert watcher.receive().topic == "whole"


@pytest.mark.parametrize("qos", [1, 2])
def test_a_message_that_is_thrown_away_with_its_stream_comes_again_before_the_next(start_broker, qos):
    broker = start_broker(**QUIC)
    publisher, control = broker.connect(), broker.connect("keeper", transport="quic", clean=False)
    data = data_stream(control)
    data.subscribe("t", qos)
    publisher.publish("t", "first", qos)
    # Its QUIC has acknowledged the message, which the application never sees.
    data.receive(ack=False)
    control.receive_for(0.1)
    control.ping()
    stop_reading(data)
    control.ping()
    publisher.publish("t", "second", qos)
    control.wait_closed()
    assert not control.inbox
    again = broker.connect("keeper", transport="quic", clean=False)
    assert [message.payload for message in again.receive_many(2)] == [b"first", b"second"]


def test_a_message_may_be_acknowledged_after_its_stream_is_stopped(start_broker):
    broker = start_broker(**QUIC)
    publisher, control = broker.connect(), broker.connect(transport="quic")
    data = data_stream(control)
    data.subscribe("t")
    publisher.publish("t", "first")
    first = data.receive(ack=False)
    stop_reading(data)
    publisher.publish("t", "second")
    data.ack(first)
    assert control.receive().payload == b"second"
    control.receive_for(2.5)
    control.ping()


@pytest.mark.parametrize("persistence", ["builtin", "sqlite"])
def test_qos_2_stays_exact_and_in_order_across_streams_a_takeover_and_a_restart(start_broker, persistence):
    broker = start_broker(persistence=persistence, **QUIC)
    publisher, first = broker.connect(), broker.connect("keeper", transport="quic", clean=False, will=Will("w", b""))
    publisher.subscribe("w")
    data = data_stream(first)
    data.subscribe("t", 2)
    for number in range(3):
        publisher.publish("t", str(number), 2)
    data.answers_pubrel = False
    data.ack(data.receive_many(3, ack=False)[0])
    data.expect(PacketType.PUBREL)

    second = broker.connect("keeper", transport="quic", clean=False)
    assert first.expect(PacketType.DISCONNECT).body[0] == 0x8E
    second.answers_pubrel = False
    assert [message.payload for message in second.receive_many(2, ack=False)] == [b"1", b"2"]
    second.expect(PacketType.PUBREL)
    broker.restart()
    wait_until(lambda: stream_of(second).peer.end, "the connection to close")

    third = broker.connect("keeper", transport="quic", clean=False)
    data = data_stream(third)
    data.subscribe("t", 2)
    broker.connect().publish("t", "3", 2)
    assert [message.payload for message in third.receive_many(2)] == [b"1", b"2"]
    assert data.receive().payload == b"3"
