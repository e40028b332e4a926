"""Corners of MQTT and WebSockets that the core must get right, with the plugin and without it."""

import time

import pytest

from broker.harness import Message, Will
from broker.harness.packets import encode_publish
from broker.harness.transport import WS_BINARY, WS_CONTINUATION, WS_PING, WS_PONG

LONGER_THAN_ANY_TEST_S = 3600


@pytest.fixture(params=["default", None])
def broker(request, start_broker):
    return start_broker(plugin=request.param, transports=["ws", "wss"])


@pytest.mark.parametrize("payload", [b"text", b"8 bytes!"])
def test_qos_2_on_the_topic_receipt_is_delivered_once(broker, payload):
    subscriber, publisher = broker.connect(), broker.connect()
    subscriber.subscribe("$receipt/#", 2)
    publisher.publish("$receipt", payload, 2)
    publisher.publish("$receipt/end", qos=2)
    assert [m.payload for m in subscriber.receive_through("$receipt/end")] == [payload, b""]


@pytest.mark.parametrize("limit", [100, 130, 131])  # from 131 bytes, a packet's length takes a second byte
@pytest.mark.parametrize("qos", [0, 1])
def test_maximum_packet_size_counts_the_whole_packet(broker, limit, qos):
    subscriber, publisher = (
        broker.connect(properties={"MaximumPacketSize": limit, "TopicAliasMaximum": 0}),
        broker.connect(),
    )
    subscriber.subscribe("t", qos)
    payloads = [bytes(size) for size in range(limit - 15, limit)]
    for payload in [*payloads, b"end"]:
        publisher.publish("t", payload, qos)
    fitting = [p for p in payloads if len(encode_publish(5, Message("t", p, qos)).encode()) <= limit]
    assert 0 < len(fitting) < len(payloads)
    assert [m.payload for m in subscriber.receive_many(len(fitting) + 1)] == [*fitting, b"end"]


def connect_with_will(broker, name, delay_s, expiry_s):
    will = Will("will", name.encode(), properties={"WillDelayInterval": delay_s})
    return broker.connect(name, will=will, properties={"SessionExpiryInterval": expiry_s})


@pytest.mark.parametrize(
    ("expiry_s", "ending"),
    [(0, "cut"), (0, "takeover"), (0, "clean start"), (600, "clean start"), (600, "cut, clean start")],
)
def test_a_delayed_will_is_sent_when_its_session_ends(broker, expiry_s, ending):
    watcher = broker.connect()
    watcher.subscribe("will")
    device = connect_with_will(broker, "device", LONGER_THAN_ANY_TEST_S, expiry_s)
    if ending.startswith("cut"):
        device.reset()
        broker.wait_log("Client device .*(closed|disconnected)")
    if ending != "cut":
        broker.connect("device", clean=ending != "takeover")
    assert watcher.receive().payload == b"device"


def test_a_delayed_will_is_not_sent_when_its_session_is_resumed(broker):
    watcher = broker.connect()
    watcher.subscribe("will")
    connect_with_will(broker, "device", LONGER_THAN_ANY_TEST_S, 600).reset()
    broker.wait_log("Client device .*(closed|disconnected)")
    broker.connect("device", clean=False).publish("will", "back")
    assert watcher.receive().payload == b"back"


def test_delayed_wills_are_sent_in_the_order_in_which_they_fall_due(broker):
    watcher = broker.connect()
    watcher.subscribe("will")
    first, second = connect_with_will(broker, "first", 4, 600), connect_with_will(broker, "second", 3, 600)
    first.reset()
    broker.wait_log("Client first .*(closed|disconnected)")
    time.sleep(2.1)
    second.reset()
    assert [m.payload for m in watcher.receive_many(2)] == [b"first", b"second"]


def frame(opcode, data=b"", last=True):
    mask = b"\x11\x22\x33\x44"
    length = bytes([0x80 | len(data)]) if len(data) < 126 else b"\xfe" + len(data).to_bytes(2)
    return bytes([last << 7 | opcode]) + length + mask + bytes(byte ^ mask[n % 4] for n, byte in enumerate(data))


@pytest.mark.parametrize("transport", ["ws", "wss"])
@pytest.mark.parametrize("in_pieces", [False, True])
def test_websocket_frames_may_be_empty_and_may_come_in_pieces(broker, transport, in_pieces):
    client = broker.connect(transport=transport)
    client.subscribe("t", 0)
    payload = bytes(range(150))
    packet = encode_publish(5, Message("t", payload)).encode()
    wire = frame(WS_BINARY) + frame(WS_BINARY, packet[:5], last=False) + frame(WS_CONTINUATION, last=False)
    wire += frame(WS_PONG, b"unasked") + frame(WS_PING) + frame(WS_CONTINUATION, packet[5:], last=False)
    wire += frame(WS_CONTINUATION)
    for piece in [wire[n : n + 1] for n in range(len(wire))] if in_pieces else [wire]:
        client.stream.socket.sendall(piece)
        time.sleep(0.002)
    assert client.receive().payload == payload
    client.ping()


def test_a_websocket_that_ends_within_a_ping_is_closed(broker):
    client = broker.connect("leaver", transport="ws")
    client.stream.socket.sendall(frame(WS_PING, b"never finished")[:-3])
    client.close()
    broker.wait_log("Client leaver .*(closed|disconnected)")


def test_a_window_of_every_packet_id_never_has_one_id_twice(start_broker):
    window, more = 0xFFFF, 3000
    broker = start_broker("max_inflight_messages 0\nmax_queued_messages 0")
    subscriber, publisher = broker.connect(version=4), broker.connect(version=4)
    subscriber.subscribe("t")
    for start in range(0, window + more, 1000):
        numbers = range(start, min(start + 1000, window + more))
        publisher.stream.send(
            b"".join(encode_publish(4, Message("t", b"%d" % n, 1, packet_id=1)).encode() for n in numbers)
        )
        publisher.stream.fill(4 * len(numbers), 30)
        publisher.stream.take(4 * len(numbers))
    received = subscriber.receive_many(window, ack=False)
    in_flight = {message.packet_id for message in received}
    assert len(in_flight) == window
    for start in range(0, more, 3):
        for message in received[start : start + 3]:
            subscriber.ack(message)
            in_flight.remove(message.packet_id)
        received += subscriber.receive_many(3, ack=False)
        in_flight |= {message.packet_id for message in received[-3:]}
        assert len(in_flight) == window
    assert 0 not in in_flight
    assert [int(message.payload) for message in received] == list(range(window + more))
