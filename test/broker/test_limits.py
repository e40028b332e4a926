"""Control packets, the in-flight window, queue limits and discards."""

import re
import time

import pytest

from broker.harness import HOLDING, Packet, PacketType, congested_subscriber, large, not_held, relieve

DISCARDED = r"lanes: Discarded (\d+) message.* for client sub: "


@pytest.mark.parametrize("transport", ["tcp", "tls", "ws", "unix"])
def test_control_packets_and_small_messages_wait_only_for_what_is_started(start_broker, transport):
    broker = start_broker(transports=[transport], policy="none", max_hold="10m")
    subscriber = broker.connect(transport=transport, rcvbuf=16384)
    subscriber.subscribe("m/#", qos=0)
    publisher = broker.connect()
    publisher.subscribe("seen")
    for n in range(8):
        publisher.publish("m/image", large(n, 1_000_000))
    publisher.publish("m/alarm", b"fire")
    subscriber.send(Packet(PacketType.PINGREQ))
    subscriber.send_publish("seen")
    publisher.receive()

    subscriber.arrivals.clear()
    topics = [message.topic for message in subscriber.receive_many(9)]
    assert subscriber.arrivals.index(PacketType.PINGRESP) <= 2
    assert subscriber.arrivals.index(PacketType.PUBACK) <= 3
    assert topics.index("m/alarm") <= 1


@pytest.mark.parametrize("transport", ["tcp", "ws"])
@pytest.mark.parametrize("plugin", ["plugin", None])
def test_acks_are_not_dropped_at_the_queue_cap(start_broker, plugin, transport):
    broker = start_broker("max_queued_messages 10\nmax_packet_size 20000000", plugin=plugin, transports=[transport])
    client = broker.connect(version=4, rcvbuf=16384, transport=transport)
    client.subscribe("m/#", qos=0)
    broker.connect().publish("m/video", bytes(10_000_000))
    packet_ids = [client.send_publish("elsewhere") for _ in range(1500)]
    client.send(Packet(PacketType.PINGREQ))
    # Time for the acks to pile up behind the video. The broker is free to stop reading instead.
    time.sleep(0.3)

    client.expect(PacketType.PINGRESP)
    assert [packet.packet_id for packet in client.controls] == packet_ids


def test_the_last_slot_is_kept_for_small_messages(start_broker):
    broker = start_broker(policy="none", max_hold="10m")
    subscriber = broker.connect(properties={"ReceiveMaximum": 3})
    subscriber.subscribe("m/#")
    publisher = broker.connect()
    for n in range(4):
        publisher.publish(f"m/image/{n}", large(n))
    first, _ = subscriber.receive_many(2, ack=False)
    assert not_held(publisher, subscriber) == []
    publisher.publish("m/alarm", b"fire")
    assert subscriber.receive().topic == "m/alarm"

    subscriber.ack(first)
    assert subscriber.receive(ack=False).topic == "m/image/2"


def test_a_large_message_takes_the_last_slot_at_max_hold(start_broker):
    broker = start_broker(policy="none", max_hold="300ms")
    subscriber = broker.connect(properties={"ReceiveMaximum": 2})
    subscriber.subscribe("m/#")
    publisher = broker.connect()
    for n in range(3):
        publisher.publish("m/image", large(n))
    assert [message.payload for message in subscriber.receive_many(2, ack=False)] == [large(0), large(1)]
    assert subscriber.receive_for(0.4) == []


@pytest.mark.parametrize("qos", [1, 2])
@pytest.mark.parametrize("version", [4, 5])
def test_a_window_of_one_has_no_reserve_and_is_never_exceeded(start_broker, version, qos):
    broker = start_broker("max_inflight_messages 1" if version == 4 else "", policy="none", max_hold="10m")
    subscriber = broker.connect(version=version, properties={"ReceiveMaximum": 1} if version == 5 else None)
    subscriber.subscribe("m/#", qos)
    publisher = broker.connect()
    publisher.publish("m/image/1", large(1), qos)
    first = subscriber.receive(ack=False)
    publisher.publish("m/image/2", large(2), qos)
    publisher.publish("m/alarm", b"fire", qos)
    assert subscriber.receive_for(0.1) == []

    subscriber.ack(first)
    assert [message.topic for message in subscriber.receive_many(2)] == ["m/alarm", "m/image/2"]


@pytest.mark.parametrize("stock", [True, False], ids=["stock", "lanes"])
@pytest.mark.parametrize(
    ("config", "qos", "count", "size"),
    [
        ("", 0, 5000, 100),
        ("", 0, 1000, 20_000),
        ("", 1, 1015, 100),
        ("", 1, 1015, 12_000),
        ("max_queued_messages 10", 0, 300, 1000),
        ("max_queued_messages 10", 1, 30, 50_000),
        ("max_queued_bytes 100000", 0, 300, 1000),
    ],
)
def test_a_burst_that_stock_delivers_whole_is_delivered_whole(start_broker, stock, config, qos, count, size):
    broker = start_broker(config, stock=stock, max_hold="1s")
    subscriber = broker.connect(version=4)
    subscriber.subscribe("m/#", qos)
    publisher = broker.connect(version=4)
    for n in range(count):
        publisher.send_publish("m/burst", n.to_bytes(size), qos)
    publisher.ping()
    assert [int.from_bytes(message.payload[-4:]) for message in subscriber.receive_many(count)] == list(range(count))


@pytest.mark.parametrize("qos", [0, 1])
@pytest.mark.parametrize("limit", ["max_queued_messages 20", "max_queued_bytes 1000000"])
def test_holding_ends_before_the_queue_overflows(start_broker, limit, qos):
    broker = start_broker(limit, **HOLDING)
    subscriber = congested_subscriber(broker, qos=qos)
    publisher = broker.connect()
    for n in range(200):
        publisher.publish("m/image", large(n), qos)
        # Keeps up with whatever is sent, but never answers the probe.
        seen = len(subscriber.inbox)
        subscriber.ping()
        for message in list(subscriber.inbox)[seen:]:
            subscriber.ack(message)

    early = list(subscriber.inbox)
    subscriber.inbox.clear()
    relieve(subscriber)
    received = early + subscriber.receive_many(200 - len(early))
    assert [message.payload for message in received] == [large(n) for n in range(200)]
    assert not broker.log_lines("Discarded")


def test_overflow_is_logged_with_its_reason_but_not_once_a_message(start_broker):
    broker = start_broker("max_queued_messages 10")
    subscriber = broker.connect("sub", clean=False)
    subscriber.subscribe("m/#")
    subscriber.disconnect()
    publisher = broker.connect()
    for n in range(500):
        publisher.publish("m/tick", str(n))
    assert re.search("queue|limit", broker.wait_log(DISCARDED), re.IGNORECASE)

    subscriber = broker.connect("sub", clean=False)
    assert [int(message.payload) for message in subscriber.receive_many(10)] == list(range(10))
    delivered = 10 + len(not_held(publisher, subscriber))
    broker.stop()
    counts = [int(count) for count in re.findall(DISCARDED, broker.log)]
    assert len(counts) < 20
    assert sum(counts) == 500 - delivered


def test_a_message_above_the_clients_maximum_packet_size_is_a_logged_discard(start_broker):
    broker = start_broker(policy="none")
    subscriber = broker.connect("sub", properties={"MaximumPacketSize": 1000, "ReceiveMaximum": 1})
    subscriber.subscribe("m/#")
    publisher = broker.connect()
    publisher.publish("m/state", large())
    publisher.publish("m/state", b"fits")
    assert subscriber.receive().payload == b"fits"
    broker.wait_log(DISCARDED)
