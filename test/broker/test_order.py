"""What may overtake what."""

import random
import subprocess

import pytest

from broker.harness import HOLDING, PATIENCE_S, STAGE, Message, Will, congested_subscriber, large, not_held, relieve
from broker.harness.packets import encode_publish


def topics(messages):
    return [message.topic for message in messages]


def publish_in_one_write(client, messages, qos):
    packets = (
        encode_publish(client.version, Message(topic, payload, qos, False, False, n + 1 if qos else 0, {}))
        for n, (topic, payload) in enumerate(messages)
    )
    client.stream.send(b"".join(packet.encode() for packet in packets))


@pytest.mark.parametrize("transport", ["tcp", "unix", "wss"])
@pytest.mark.parametrize(("qos", "config"), [(0, ""), (1, ""), (1, "max_inflight_messages 1")])
def test_on_an_idle_link_the_order_is_the_publishers(start_broker, transport, qos, config):
    broker = start_broker(config, transports=[transport])
    subscriber, publisher = broker.connect(transport=transport), broker.connect(version=4)
    subscriber.subscribe("m/#", qos)
    messages = [("m/first", b"12345"), ("m/image", large(size=20_000)), ("m/ready", b"12345")]
    for _ in range(50):
        publish_in_one_write(publisher, messages, qos)
        assert topics(subscriber.receive_many(3)) == [topic for topic, _ in messages]


def test_a_backlog_keeps_its_order_on_an_idle_link(start_broker):
    broker = start_broker()
    subscriber = broker.connect("sub", clean=False)
    subscriber.subscribe("m/#")
    subscriber.disconnect()
    publisher = broker.connect()
    sent = ["m/image", "m/map", "m/ready"] * 3
    for topic in sent:
        publisher.publish(topic, b"1" if topic == "m/ready" else large())
    assert topics(broker.connect("sub", clean=False).receive_many(len(sent))) == sent


def test_retained_only_gets_the_large_retained_messages_before_a_live_one_ends_it(start_broker):
    broker = start_broker()
    publisher = broker.connect()
    retained = [f"m/{n}" for n in range(20)]
    for topic in retained:
        publisher.publish(topic, large(size=20_000), retain=True)
    command = (
        f"{STAGE}/bin/mosquitto_sub -h 127.0.0.1 -p {broker.port} -t m/# --retained-only -F %t -W {PATIENCE_S:.0f}"
    )
    with subprocess.Popen(command.split(), stdout=subprocess.PIPE, text=True) as reader:
        while reader.poll() is None:
            publisher.publish("m/live", b"1", qos=0)
        assert reader.stdout.read().split() == retained


@pytest.mark.parametrize("small_qos", [0, 1, 2])
@pytest.mark.parametrize("large_qos", [0, 1, 2])
def test_a_small_message_waits_for_a_large_one_on_its_topic(start_broker, large_qos, small_qos):
    broker = start_broker(**HOLDING)
    subscriber = congested_subscriber(broker, qos=2)
    first, second = broker.connect(), broker.connect()
    first.publish("m/state", large(), large_qos)
    second.publish("m/state", b"newer", small_qos)
    second.publish("m/other", b"passes", small_qos)
    assert not_held(second, subscriber) == ["m/other"]

    relieve(subscriber)
    assert [message.payload for message in subscriber.receive_many(2)] == [large(), b"newer"]


@pytest.mark.parametrize("seed", range(3))
def test_any_mix_keeps_each_topics_order_and_loses_nothing(start_broker, seed):
    choose = random.Random(seed)
    broker = start_broker(**HOLDING | {"max_hold": "300ms"})
    subscriber = congested_subscriber(broker, qos=2, rcvbuf=32768, properties={"ReceiveMaximum": 5})
    publishers = [broker.connect() for _ in range(3)]
    sent, received = [], []
    for n in range(300):
        topic, payload = f"m/{choose.randrange(8)}", large(n, choose.choice([8, 8, 8, 3000, 11_000, 90_000]))
        choose.choice(publishers).publish(topic, payload, qos=choose.randrange(3))
        sent.append((topic, payload))
        if n % 25 == 0:
            received += subscriber.receive_for(0.01)
        if n == 200:
            relieve(subscriber)
    received += subscriber.receive_many(len(sent) - len(received))

    def by_topic(pairs):
        return sorted(pairs, key=lambda pair: pair[0])

    assert by_topic((message.topic, message.payload) for message in received) == by_topic(sent)
    assert not_held(publishers[0], subscriber) == []


@pytest.mark.parametrize(
    ("options", "birth", "data", "anothers_data"),
    [
        ({}, "spBv1.0/plant/NBIRTH/pump", "spBv1.0/plant/NDATA/pump", "spBv1.0/plant/NDATA/fan"),
        ({}, "homie/5/pump/$description", "homie/5/pump/$state", "homie/5/fan/$state"),
        ({"keep_order": ["other/#", "job/+"]}, "job/file", "job/done", "job/ping"),
    ],
    ids=["sparkplug", "homie", "configured"],
)
def test_data_does_not_overtake_its_publishers_large_birth(start_broker, options, birth, data, anothers_data):
    broker = start_broker(**HOLDING, **options)
    subscriber = congested_subscriber(broker)
    subscriber.subscribe(birth.split("/")[0] + "/#")
    node, another = broker.connect(), broker.connect()
    node.publish(birth, large(), qos=0)
    node.publish(data, b"1", qos=0)
    node.publish("m/unrelated", b"1", qos=0)
    another.publish(anothers_data, b"1", qos=0)
    assert not_held(another, subscriber) == ["m/unrelated", anothers_data]

    relieve(subscriber)
    assert topics(subscriber.receive_many(2)) == [birth, data]


@pytest.mark.parametrize("mount_point", ["site/1/", "site"])
@pytest.mark.parametrize("root", ["spBv1.0", "homie"])
def test_sparkplug_and_homie_keep_their_order_behind_a_mount_point(make_broker, mount_point, root):
    broker = make_broker(**HOLDING)
    mounted = broker.free_port()
    broker.config = f"listener {mounted} 127.0.0.1\nmount_point {mount_point}"
    broker.start()
    subscriber = congested_subscriber(broker)
    subscriber.subscribe(f"{mount_point}{root}/#")
    publisher = broker.connect()
    broker.addresses["tcp"] = mounted
    node = broker.connect()
    node.publish(f"{root}/pump/birth", large(), qos=0)
    node.publish(f"{root}/pump/data", b"1", qos=0)
    assert not_held(publisher, subscriber) == []

    relieve(subscriber)
    assert [message.payload for message in subscriber.receive_many(2)] == [large(), b"1"]


@pytest.mark.parametrize("delay_s", [0, 1])
def test_a_will_waits_for_its_own_clients_messages_only(start_broker, delay_s):
    broker = start_broker(**HOLDING)
    subscriber = congested_subscriber(broker)
    watcher = broker.connect()
    watcher.subscribe("m/will/+")
    will = Will("m/will/camera", b"gone", properties={"WillDelayInterval": delay_s})
    camera = broker.connect(clean=False, will=will)
    camera.publish("m/image", large())
    camera.reset()
    watcher.receive()
    broker.connect(will=Will("m/will/door", b"gone")).reset()
    watcher.receive()
    assert not_held(watcher, subscriber) == ["m/will/door"]

    relieve(subscriber)
    assert topics(subscriber.receive_many(2)) == ["m/image", "m/will/camera"]


def test_an_update_does_not_overtake_the_large_retained_message_that_it_replaces(start_broker):
    broker = start_broker(**HOLDING)
    publisher = broker.connect()
    publisher.publish("map", large(), retain=True)
    subscriber = congested_subscriber(broker)
    subscriber.subscribe("map")
    publisher.publish("map", b"", retain=True)
    assert not_held(publisher, subscriber) == []

    relieve(subscriber)
    assert [(m.payload, m.retain) for m in subscriber.receive_many(2)] == [(large(), True), (b"", False)]


def test_urgent_and_bulk_outrank_size(start_broker):
    broker = start_broker(urgent=["m/alarm/#", "m/+/now"], bulk="m/log", **HOLDING)
    subscriber = congested_subscriber(broker)
    publisher = broker.connect()
    publisher.publish("m/log", b"tiny")
    publisher.publish("m/image", large())
    publisher.publish("m/alarm/photo", large())
    publisher.publish("m/door/now", large())
    assert topics(subscriber.receive_many(2)) == ["m/alarm/photo", "m/door/now"]
    assert not_held(publisher, subscriber) == []

    relieve(subscriber)
    assert topics(subscriber.receive_many(2)) == ["m/log", "m/image"]


@pytest.mark.parametrize("wildcard", ["#", "+/image"])
def test_a_filter_may_begin_with_a_wildcard(start_broker, wildcard):
    broker = start_broker(urgent=wildcard, **HOLDING)
    subscriber = congested_subscriber(broker)
    publisher = broker.connect()
    publisher.publish("m/image", large())
    assert not_held(publisher, subscriber) == ["m/image"]


@pytest.mark.parametrize("qos", [0, 1, 2])
def test_latest_only_replaces_a_waiting_message_on_its_own_topic(start_broker, qos):
    broker = start_broker(latest_only="m/camera/+", **HOLDING)
    subscriber = congested_subscriber(broker, qos=qos)
    publisher = broker.connect()
    for frame in range(3):
        for topic in ("m/camera/1", "m/camera/2", "m/file"):
            publisher.publish(topic, large((topic, frame)), qos)
    broker.wait_log(r"lanes: Discarded \d+ message.* for client sub: ")

    relieve(subscriber)
    expected = [("m/camera/1", 2), ("m/camera/2", 2), ("m/file", 0), ("m/file", 1), ("m/file", 2)]
    received = sorted(subscriber.receive_many(5), key=lambda message: message.topic)
    assert [message.payload for message in received] == [large(seed) for seed in expected]
    assert not_held(publisher, subscriber) == []


@pytest.mark.parametrize("size", [8, 50_000])
def test_latest_only_gives_each_overlapping_subscription_the_latest(start_broker, size):
    broker = start_broker(latest_only="m/#")
    subscriber = broker.connect("sub", clean=False)
    for number, topic_filter in enumerate(["m/#", "m/+", "m/level"], 1):
        subscriber.subscribe(topic_filter, properties={"SubscriptionIdentifier": number})
    subscriber.disconnect()
    publisher = broker.connect()
    for n in range(4):
        publisher.publish("m/level", large(n, size))
    publisher.publish("m/end", large())

    *copies, _ = broker.connect("sub", clean=False).receive_through("m/end")
    assert [message.payload for message in copies] == [large(3, size)] * 3
    assert sorted(message.properties["SubscriptionIdentifier"] for message in copies) == [[1], [2], [3]]


def test_latest_only_leaves_a_message_in_flight_alone(start_broker):
    broker = start_broker(latest_only="m/#", policy="none")
    subscriber = broker.connect("sub", clean=False)
    subscriber.subscribe("m/#")
    publisher = broker.connect()
    publisher.publish("m/level", b"1")
    subscriber.receive(ack=False)
    subscriber.disconnect()
    publisher.publish("m/level", b"2")
    publisher.publish("m/level", b"3")
    assert [message.payload for message in broker.connect("sub", clean=False).receive_many(2)] == [b"1", b"3"]


def test_topic_aliases_and_properties_follow_the_order_on_the_wire(start_broker):
    broker = start_broker(**HOLDING)
    subscriber = congested_subscriber(broker, properties={"TopicAliasMaximum": 5})
    subscriber.subscribe("m/#", properties={"SubscriptionIdentifier": 7})
    publisher = broker.connect()
    for n in range(2):
        publisher.publish("m/image", large(n), properties={"UserProperty": ("n", str(n))})
        publisher.publish("m/alarm", b"fire")
    assert not_held(publisher, subscriber) == ["m/alarm", "m/alarm"]

    relieve(subscriber)
    for n, image in enumerate(subscriber.receive_many(2)):
        assert (image.topic, image.payload) == ("m/image", large(n))
        assert image.properties["UserProperty"] == [("n", str(n))]
        assert image.properties["SubscriptionIdentifier"] == [7]
        assert "TopicAlias" in image.properties
