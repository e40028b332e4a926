"""A client with several streams: what takes which, what may overtake, and what must not."""

import pytest

from broker.harness import Packet, PacketType, Will, wait_until
from broker.quic_clients import data_stream, publish_bytes, stream_of

QUIC = {"transports": ["quic"]}
LARGE = bytes(range(256)) * 1000


def stuck_in_a_large_message(broker, publisher, topic="camera"):
    """Returns a client, and a stream of it on which a large message has begun and cannot end."""
    control = broker.connect(transport="quic")
    slow = data_stream(control)
    slow.subscribe(topic)
    stream_of(slow).hold()
    publisher.publish(topic, LARGE)
    stream_of(slow).fill(1000, 30)
    return control, slow


@pytest.mark.parametrize("version", [4, 5])
def test_answers_and_deliveries_return_on_the_stream_that_asked(start_broker, version):
    control = start_broker(**QUIC).connect(transport="quic", version=version)
    sender, first, second = (data_stream(control) for _ in range(3))
    control.subscribe("c", 2)
    first.subscribe("a/#", 2)
    second.subscribe("$share/group/b/+", 2)
    for qos in (1, 2):
        for topic, receiver in (("a/1", first), ("b/1", second), ("c", control)):
            sender.publish(topic, "x", qos)
            assert receiver.receive().topic == topic
            if qos == 2:
                receiver.read_until(lambda: receiver.arrivals[-1] == PacketType.PUBREL, "PUBREL")  # noqa: B023
    first.unsubscribe("a/#")
    control.subscribe("a/#")
    sender.publish("a/2")
    assert control.receive().topic == "a/2"
    assert set(sender.arrivals) == {PacketType.PUBACK, PacketType.PUBREC, PacketType.PUBCOMP}


@pytest.mark.parametrize("policy", ["adaptive", "none"])
def test_small_messages_and_pings_pass_a_large_one_on_another_stream(start_broker, policy):
    broker = start_broker(policy=policy, **QUIC)
    publisher = broker.connect()
    control, slow = stuck_in_a_large_message(broker, publisher)
    quick = data_stream(control)
    quick.subscribe("alarm")
    for number in range(50):
        publisher.publish("alarm", str(number))
        assert quick.receive().payload == b"%d" % number
    control.ping()
    stream_of(slow).hold(False)
    assert slow.receive().payload == LARGE


def test_a_small_publish_passes_a_large_one_that_is_half_sent(start_broker):
    broker = start_broker(**QUIC)
    subscriber, control = broker.connect(), broker.connect(transport="quic")
    subscriber.subscribe("#")
    first, second, quick = (data_stream(control) for _ in range(3))
    packet = publish_bytes("first", LARGE)
    first.stream.send(packet[:10_000])
    control.ping()
    second.stream.send(publish_bytes("second", LARGE, 2))
    assert quick.publish("alarm", qos=2) == 0
    quick.subscribe("reply")
    assert subscriber.receive().topic == "alarm"
    first.stream.send(packet[10_000:])
    assert {(m.topic, m.payload) for m in subscriber.receive_many(2)} == {("first", LARGE), ("second", LARGE)}
    first.expect(PacketType.PUBACK, 1)
    second.expect(PacketType.PUBACK, 2)
    subscriber.publish("reply")
    assert quick.receive().topic == "reply"


@pytest.mark.parametrize("tie", ["topic", "will", "keep_order"])
def test_a_message_waits_for_one_on_another_stream_that_it_is_tied_to(start_broker, tie):
    broker = start_broker(keep_order="ordered/#", **QUIC)
    camera = broker.connect(will=Will("gone", b""))
    first, second = {"topic": ("a", "a"), "will": ("a", "gone"), "keep_order": ("ordered/a", "ordered/b")}[tie]
    control, slow = stuck_in_a_large_message(broker, camera, first)
    tied, free = data_stream(control), data_stream(control)
    tied.subscribe(second)
    free.subscribe("free")
    if tie == "will":
        camera.close()
        broker.wait_log(f"{camera.id} .*(closed|disconnected)")
    else:
        camera.publish(second)
    broker.connect().publish("free")
    free.receive()
    assert tied.receive_for(0.2) == []
    stream_of(slow).hold(False)
    assert slow.receive().payload == LARGE
    assert tied.receive().topic == second


def test_a_data_stream_waits_for_connack_and_a_disconnect_for_the_data_streams(start_broker):
    broker = start_broker(**QUIC)
    subscriber, control = broker.connect(), broker.connect(transport="quic")
    subscriber.subscribe("t")
    data = data_stream(control)
    data.publish("other")

    def both_in_one_datagram(connection):
        connection.send_stream_data(0, Packet(PacketType.DISCONNECT).encode())
        connection.send_stream_data(stream_of(data).number, publish_bytes("t", b"last"))

    stream_of(control).peer.do(both_in_one_datagram)
    assert subscriber.receive().payload == b"last"

    peer = type(stream_of(control).peer)(broker.addresses["quic"], broker.cafile)
    first, early = peer.open_stream(), peer.open_stream()
    early.send(publish_bytes("t", b"early"))
    assert subscriber.receive_for(0.2) == []
    with_connect = type(control)(first, "late")
    assert subscriber.receive().payload == b"early"
    with_connect.close()


def test_finished_streams_make_room_for_new_ones(start_broker):
    control = start_broker(**QUIC).connect(transport="quic")
    listening = data_stream(control)
    listening.subscribe("t")
    stream_of(listening).send(b"", finish=True)
    for number in range(150):
        once = data_stream(control)
        stream_of(once).send(publish_bytes("t", b"%d" % number), finish=True)
        once.expect(PacketType.PUBACK, 1)
        assert listening.receive_many(1, ack=False)[0].payload == b"%d" % number
        control.send(Packet(PacketType.PUBACK, (number + 1).to_bytes(2)))


def test_a_stream_that_is_given_up_costs_no_message(start_broker):
    broker = start_broker(**QUIC)
    publisher, control = broker.connect(), broker.connect("keeper", transport="quic", clean=False)
    peer, idle, slow = stream_of(control).peer, data_stream(control), data_stream(control)
    idle.subscribe("idle")
    slow.subscribe("slow")
    peer.do(lambda connection: connection.stop_stream(stream_of(idle).number, 0))
    control.ping()
    publisher.publish("idle")
    assert control.receive().topic == "idle"

    stream_of(slow).hold()
    publisher.publish("slow", LARGE)
    stream_of(slow).fill(1000, 30)
    peer.do(lambda connection: connection.stop_stream(stream_of(slow).number, 0))
    wait_until(lambda: peer.end, "the connection to close")
    assert broker.connect("keeper", transport="quic", clean=False).receive().payload == LARGE
