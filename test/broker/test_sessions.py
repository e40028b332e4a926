"""A held message is session state."""

import time

import pytest

from broker.harness import (
    HOLDING,
    LATENCY_TOPIC,
    Packet,
    PacketType,
    congested_subscriber,
    large,
    not_held,
    relieve,
)
from broker.harness.holding import worth_passing

INTERRUPTIONS = [
    "reconnect",
    "takeover",
    "restart-builtin",
    "restart-sqlite",
    "to_stock-builtin",
    "to_stock-sqlite",
]
# From SQLite stock restores each message as unsent, even from a database that it wrote itself.
STOCK_FORGETS_FLIGHT_STATE = "to_stock-sqlite"


@pytest.fixture(params=INTERRUPTIONS)
def interruption(request):
    return request.param


@pytest.fixture
def broker(start_broker, interruption):
    return start_broker(persistence=interruption.partition("-")[2] or None, **HOLDING)


def resume(broker, **arguments):
    client = broker.connect("sub", clean=False, **arguments)
    client.probe_topic = LATENCY_TOPIC
    assert client.session_present
    return client


def interrupt(broker, subscriber, interruption):
    subscriber.ping()
    if interruption == "reconnect":
        subscriber.disconnect()
    elif interruption != "takeover":
        broker.stock = interruption.startswith("to_stock")
        broker.restart()
    return resume(broker, version=subscriber.version)


def identities(messages):
    return [(message.topic, message.payload, message.qos, message.packet_id) for message in messages]


@pytest.mark.parametrize(("qos", "version"), [(1, 4), (2, 5)])
def test_held_messages_follow_the_resends(broker, interruption, qos, version):
    subscriber = congested_subscriber(broker, qos=qos, clean=False, version=version)
    publisher = broker.connect()
    held = [("m/image", large(1)), ("m/image", b"caption"), ("m/image", large(2))]
    for (topic, payload), alarm in zip(held, ["m/a", "m/b", "m/c"], strict=True):
        publisher.publish(topic, payload, qos)
        publisher.publish(alarm, alarm, qos)
    in_flight = subscriber.receive_many(3, ack=False)
    assert [message.topic for message in in_flight] == ["m/a", "m/b", "m/c"]

    subscriber = interrupt(broker, subscriber, interruption)
    resent = subscriber.receive_many(3, ack=False)
    assert identities(resent) == identities(in_flight)
    assert all(message.dup for message in resent) or interruption == STOCK_FORGETS_FLIGHT_STATE
    released = subscriber.receive_many(3, ack=False)
    assert [(message.topic, message.payload) for message in released] == held
    assert len({message.packet_id for message in resent + released} - {0}) == 6
    assert not_held(broker.connect(), subscriber) == []


@pytest.mark.parametrize(("qos", "version"), [(1, 5), (2, 4)])
def test_resends_keep_the_order_on_the_wire_not_the_order_of_publishing(broker, interruption, qos, version):
    subscriber = congested_subscriber(broker, qos=qos, clean=False, version=version)
    publisher = broker.connect()
    publisher.publish("m/image", large(), qos)
    publisher.publish("m/before", b"1", qos)
    in_flight = [subscriber.receive(ack=False)]
    relieve(subscriber)
    in_flight.append(subscriber.receive(ack=False))
    publisher.publish("m/after", b"2", qos)
    in_flight.append(subscriber.receive(ack=False))
    assert [message.topic for message in in_flight] == ["m/before", "m/image", "m/after"]

    subscriber = interrupt(broker, subscriber, interruption)
    assert identities(subscriber.receive_many(3)) == identities(in_flight)

    # Once acknowledged they are gone for good. The ping brings in the PUBRELs of QoS 2.
    subscriber.ping()
    subscriber = interrupt(broker, subscriber, interruption)
    assert not_held(broker.connect(), subscriber) == []


@pytest.mark.parametrize("interruption", [name for name in INTERRUPTIONS if name != STOCK_FORGETS_FLIGHT_STATE])
def test_a_qos_2_message_that_overtook_resumes_at_its_pubrel(broker, interruption):
    subscriber = congested_subscriber(broker, qos=2, clean=False)
    subscriber.answers_pubrel = False
    publisher = broker.connect()
    publisher.publish("m/image", large(), qos=2)
    publisher.publish("m/alarm", b"fire", qos=2)
    alarm = subscriber.receive()
    subscriber.expect(PacketType.PUBREL, alarm.packet_id)

    subscriber = interrupt(broker, subscriber, interruption)
    subscriber.answers_pubrel = False
    subscriber.expect(PacketType.PUBREL, alarm.packet_id)
    image = subscriber.receive()
    assert image.payload == large()
    assert image.packet_id != alarm.packet_id


@pytest.mark.parametrize("persistence", ["builtin", "sqlite"])
def test_stocks_stored_session_is_resumed_and_scheduled(start_broker, persistence):
    broker = start_broker(stock=True, persistence=persistence, **HOLDING)
    subscriber = broker.connect("sub", clean=False)
    subscriber.subscribe("m/#")
    publisher = broker.connect()
    publisher.publish("m/sent/image", large(1))
    publisher.publish("m/sent/alarm", b"1")
    in_flight = subscriber.receive_many(2, ack=False)
    subscriber.disconnect()
    for image in worth_passing():
        publisher.publish("m/queued/image", image)
    publisher.publish("m/queued/image", b"caption")

    broker.stock = False
    broker.restart()
    broker.connect().publish("m/alarm", b"2")
    subscriber = resume(broker)
    received = subscriber.receive_many(2, ack=False)
    assert identities(received) == identities(in_flight)
    for message in received:
        subscriber.ack(message)
    assert [message.payload for message in subscriber.receive_many(10)] == [b"2", *worth_passing(), b"caption"]


@pytest.mark.parametrize("transport", ["tcp", "tls", "ws"])
def test_a_message_cut_off_in_mid_packet_is_sent_again_whole(start_broker, transport):
    broker = start_broker("max_packet_size 20000000", transports=[transport], policy="none")
    subscriber = broker.connect("sub", clean=False, transport=transport, rcvbuf=16384)
    subscriber.subscribe("m/#")
    video = large(size=8_000_000)
    broker.connect().publish("m/video", video)
    assert subscriber.stream.socket.recv(100)
    subscriber.reset()

    message = resume(broker, transport=transport).receive()
    assert (message.payload, message.dup) == (video, True)


def test_a_clean_start_forgets_held_messages(start_broker):
    broker = start_broker(**HOLDING)
    congested_subscriber(broker, clean=False)
    publisher = broker.connect()
    publisher.publish("m/image", large())
    subscriber = broker.connect("sub")
    subscriber.subscribe("m/#")
    assert not_held(publisher, subscriber) == []


def test_expiry_keeps_counting_while_a_message_is_held(start_broker):
    broker = start_broker(**HOLDING)
    subscriber = congested_subscriber(broker)
    publisher = broker.connect()
    publisher.publish("m/brief", large(1), properties={"MessageExpiryInterval": 1})
    publisher.publish("m/lasting", large(2), properties={"MessageExpiryInterval": 1000})
    publisher.publish("m/brief", b"behind the expired one")
    # Mosquitto counts whole seconds.
    time.sleep(2.2)

    relieve(subscriber)
    received = {message.topic: message for message in subscriber.receive_many(2)}
    assert received["m/brief"].payload == b"behind the expired one"
    assert received["m/lasting"].properties["MessageExpiryInterval"] <= 998
    broker.wait_log(r"(?i)lanes: Discarded 1 message.* for client sub: .*expir")


def test_packet_ids_wrap_around_those_in_use(start_broker):
    broker = start_broker("max_queued_messages 0", **HOLDING)
    subscriber = congested_subscriber(broker, properties={"ReceiveMaximum": 2000})
    publisher = broker.connect(version=4)
    publisher.publish("m/image", large())
    publisher.publish("m/unacknowledged")
    in_use = {subscriber.receive(ack=False).packet_id, subscriber.probes[0].packet_id}

    batch = [Packet(PacketType.PUBLISH, b"\0\3m/t" + n.to_bytes(2), flags=2) for n in range(1, 1001)]
    for _ in range(66):
        publisher.stream.send(b"".join(packet.encode() for packet in batch))
        publisher.stream.fill(4 * len(batch), timeout_s=60)
        publisher.stream.received.clear()
        ticks = subscriber.receive_many(len(batch), ack=False)
        assert not in_use & {tick.packet_id for tick in ticks}
        subscriber.stream.send(b"".join(b"\x40\2" + tick.packet_id.to_bytes(2) for tick in ticks))

    relieve(subscriber)
    assert subscriber.receive().payload == large()
