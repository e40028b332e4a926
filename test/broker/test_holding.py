"""Ordinary clients work unchanged while their large messages are held, and no message is held for ever."""

import time

import pytest

from broker.harness import (
    HOLDING,
    LATENCY_TOPIC,
    PATIENCE_S,
    TRANSPORTS,
    congested_subscriber,
    large,
    not_held,
    relieve,
    take_probes,
)


@pytest.mark.parametrize("qos", [0, 1, 2])
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_small_messages_pass_held_ones_which_then_arrive_whole(start_broker, transport, qos):
    broker = start_broker(transports=[transport], **HOLDING)
    subscribers = [
        congested_subscriber(broker, f"v{version}", qos, transport=transport, version=version, rcvbuf=32768)
        for version in (3, 4, 5)
    ]
    publisher = broker.connect(transport=transport)
    # Either side of where a WebSocket frame's length field grows, and more than a socket takes at once.
    images = [large(size, size) for size in (20_000, 65_520, 65_536, 700_000)]
    for n, image in enumerate(images):
        publisher.publish(f"m/image/{n}", image, qos)
    publisher.publish("m/alarm", b"fire", qos)
    # The publisher's buffers must not be what keeps a payload alive.
    publisher.disconnect()

    marker = broker.connect()
    for subscriber in subscribers:
        alarm = subscriber.receive()
        assert (alarm.topic, alarm.payload, alarm.qos) == ("m/alarm", b"fire", qos)
    for subscriber in subscribers:
        marker.publish(f"m/for/{subscriber.id}", qos=0)
        assert not any("image" in m.topic for m in subscriber.receive_through(f"m/for/{subscriber.id}"))
    for subscriber in subscribers:
        relieve(subscriber)
        received = [m for m in subscriber.receive_through("m/image/3") if "image" in m.topic]
        assert [(m.payload, m.qos, m.dup) for m in received] == [(image, qos, False) for image in images]


@pytest.mark.parametrize(
    ("transport", "version", "qos"), [("tcp", 3, 1), ("tls", 4, 2), ("ws", 5, 0), ("wss", 4, 1), ("unix", 5, 2)]
)
def test_paho_gets_the_alarm_first_and_the_image_when_it_answers_probes(start_broker, transport, version, qos):
    broker = start_broker(transports=[transport], **HOLDING)
    subscriber = broker.paho("sub", transport=transport, version=version, manual_ack=True)
    subscriber.subscribe("m/#", qos)
    subscriber.subscribe(LATENCY_TOPIC, 1)
    probe = subscriber.receive()
    broker.wait_log("lanes: Client sub is congested")

    publisher = broker.paho(transport=transport, version=version)
    publisher.publish("m/image", large(), qos)
    for alarm in (b"first", b"second"):
        publisher.publish("m/alarm", alarm, qos)
        message = subscriber.receive()
        subscriber.ack(message)
        assert message.payload == alarm

    subscriber.ack(probe)
    while (message := subscriber.receive()).topic == LATENCY_TOPIC:
        subscriber.ack(message)
    assert (message.topic, message.payload) == ("m/image", large())


def test_one_congested_subscriber_holds_up_no_other(start_broker):
    broker = start_broker(**HOLDING)
    slow = congested_subscriber(broker)
    healthy = broker.connect(source="127.0.0.2")
    healthy.subscribe("m/image")
    publisher = broker.connect()
    publisher.publish("m/image", large())
    assert healthy.receive().payload == large()
    assert not_held(publisher, slow) == []


def test_the_log_says_when_congestion_begins_and_ends(start_broker):
    broker = start_broker(**HOLDING)
    subscriber = congested_subscriber(broker, "pump %s%n")
    broker.connect().publish("m/image", large())
    broker.wait_log("lanes: Client pump %s%n is congested")
    assert not broker.log_lines("no longer congested")

    relieve(subscriber)
    subscriber.receive()
    broker.wait_log("lanes: Client pump %s%n is no longer congested")


def test_policy_none_holds_nothing(start_broker):
    broker = start_broker(**HOLDING | {"policy": "none"})
    subscriber = congested_subscriber(broker)
    broker.connect().publish("m/image", large())
    assert subscriber.receive().payload == large()


@pytest.mark.parametrize("policy", ["conservative", "probabilistic", "historic", "adaptive"])
def test_max_hold_bounds_every_policy(start_broker, policy):
    broker = start_broker(**HOLDING | {"policy": policy, "max_hold": "500ms", "congestion_duration": "1s"})
    subscriber = congested_subscriber(broker)
    publisher = broker.connect()
    published = time.monotonic()
    publisher.publish("m/image", large())
    assert subscriber.receive().payload == large()
    if policy == "conservative":
        assert time.monotonic() - published >= 0.5


def test_a_stream_of_small_messages_does_not_starve_a_large_one(start_broker):
    broker = start_broker("max_queued_messages 0", policy="none", max_hold="500ms")
    subscriber = broker.connect(properties={"ReceiveMaximum": 2})
    subscriber.subscribe("m/#")
    publisher = broker.connect()
    for _ in range(50):
        publisher.publish("m/tick", bytes(1000))
    publisher.publish("m/image", large())

    # Each message that leaves the small lane is replaced, so it is never empty.
    deadline = time.monotonic() + PATIENCE_S
    while (message := subscriber.receive()).topic == "m/tick":
        publisher.publish("m/tick", bytes(1000))
        assert time.monotonic() < deadline
    assert message.payload == large()


def test_a_client_may_name_its_own_threshold_l(start_broker):
    broker = start_broker(**HOLDING | {"threshold_l": "5m"})
    strict = congested_subscriber(broker, "strict", properties={"UserProperty": ("threshold_l", "100ms")})
    others = [
        congested_subscriber(broker, f"other{n}", source=f"127.0.0.{n + 2}", properties={"UserProperty": pair})
        for n, pair in enumerate([("colour", "100ms"), ("threshold_l", "soon")])
    ]
    publisher = broker.connect()
    publisher.publish("m/image", large())
    assert [other.receive().payload for other in others] == [large(), large()]
    assert not_held(publisher, strict) == []


def test_a_client_that_answers_its_probes_gets_large_messages_with_only_the_plugin_line(start_broker):
    broker = start_broker()
    subscriber = broker.connect()
    subscriber.subscribe("m/#")
    take_probes(subscriber)
    publisher = broker.connect()
    for n in range(5):
        publisher.publish("m/image", large(n, 500_000))
        assert subscriber.receive().payload == large(n, 500_000)


@pytest.mark.parametrize("transport", ["tcp", "tls", "ws", "wss"])
def test_stalled_subscribers_share_one_copy_of_a_payload(start_broker, transport):
    broker = start_broker("max_packet_size 20000000", transports=[transport], policy="none")
    subscribers = [broker.connect(transport=transport, rcvbuf=65536) for _ in range(20)]
    for n, subscriber in enumerate(subscribers):
        subscriber.subscribe("m/#", qos=n % 2)
    before_bytes = broker.memory_bytes()
    video = large(size=10_000_000)
    broker.connect().publish("m/video", video)

    for subscriber in subscribers[:2]:
        assert subscriber.receive().payload == video
    # Copies would take 180 MB more.
    assert broker.memory_bytes() - before_bytes < 8 * len(video)
