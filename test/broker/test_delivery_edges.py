"""Deliveries at the edges: stored sessions that meet new rules, crowded windows, and connections that end mid-way."""

import pytest

from broker.harness import (
    BUILD,
    HOLDING,
    Packet,
    PacketType,
    StartFailed,
    congested_subscriber,
    large,
    not_held,
    relieve,
    wait_until,
)

PACKET_IDS = 65535


@pytest.mark.parametrize("persistence", ["builtin", "sqlite"])
def test_turning_latest_only_on_takes_nothing_from_what_is_stored(start_broker, persistence):
    broker = start_broker(persistence=persistence)
    for name in ("a", "b"):
        subscriber = broker.connect(name, clean=False)
        subscriber.subscribe("m/#")
        if name == "a":
            subscriber.disconnect()
    publisher = broker.connect()
    publisher.publish("m/state", b"old", retain=True)
    assert subscriber.receive(ack=False).payload == b"old"
    subscriber.disconnect()
    publisher.publish("m/state", b"new")

    broker.options["latest_only"] = "m/state"
    broker.restart()
    assert [message.payload for message in broker.connect("b", clean=False).receive_many(2)] == [b"old", b"new"]
    newcomer = broker.connect()
    newcomer.subscribe("m/state")
    assert newcomer.receive().payload == b"old"


def test_an_older_retained_message_does_not_replace_a_waiting_one(start_broker):
    broker = start_broker(latest_only="m/image", **HOLDING)
    subscriber = congested_subscriber(broker)
    publisher = broker.connect()
    publisher.publish("m/image", large("old"), retain=True)
    publisher.publish("m/image", large("new"))
    subscriber.subscribe("m/#")
    assert not_held(publisher, subscriber) == []
    relieve(subscriber)
    assert subscriber.receive().payload == large("new")


@pytest.mark.parametrize("persistence", ["builtin", "sqlite"])
def test_a_stored_message_that_is_now_refused_does_not_stop_the_start(start_broker, persistence):
    broker = start_broker(stock=True, persistence=persistence)
    subscriber = broker.connect("sub", clean=False)
    subscriber.subscribe("$lanes/#")
    subscriber.subscribe("m/#")
    subscriber.disconnect()
    publisher = broker.connect()
    publisher.publish("$lanes/sync/device", b"reserved")
    publisher.publish("m/alarm", b"fire")

    broker.stock = False
    broker.restart()
    assert broker.connect("sub", clean=False).receive().payload == b"fire"
    broker.wait_log(r"Discarded 1 message.* for client sub")


def test_subscribing_again_and_again_does_not_pile_up_retained_messages(start_broker):
    broker = start_broker("max_queued_messages 10\nsys_interval 0")
    publisher = broker.connect()
    topics = {f"m/{n}" for n in range(50)}
    for topic in topics:
        publisher.publish(topic, b"state", retain=True)
    subscriber = broker.connect("sub", properties={"ReceiveMaximum": 1})
    for _ in range(40):
        subscriber.subscribe("m/#")
    broker.wait_log(r"Discarded \d+ message.* for client sub")
    assert {message.topic for message in subscriber.receive_many(len(topics))} == topics


def test_retained_messages_for_overlapping_filters_all_arrive(start_broker):
    broker = start_broker("max_queued_messages 10\nsys_interval 0")
    publisher = broker.connect()
    for n in range(50):
        publisher.publish(f"m/{n}", b"state", retain=True)
    subscriber = broker.connect("sub", properties={"ReceiveMaximum": 1})
    for topic_filter in ("m/#", "m/+", "#"):
        subscriber.subscribe(topic_filter)
    assert sorted(message.topic for message in subscriber.receive_many(150)) == sorted(
        3 * [f"m/{n}" for n in range(50)]
    )


def test_an_oversize_message_does_not_use_up_its_topics_alias(start_broker):
    broker = start_broker()
    subscriber = broker.connect(properties={"MaximumPacketSize": 1000, "TopicAliasMaximum": 5})
    subscriber.subscribe("m/#")
    publisher = broker.connect()
    for payload in (large(), b"first", large(), b"second"):
        publisher.publish("m/camera", payload)
    assert [(m.topic, m.payload) for m in subscriber.receive_many(2)] == [
        ("m/camera", b"first"),
        ("m/camera", b"second"),
    ]


def test_autosave_counts_messages_that_wait_behind_a_full_window(start_broker):
    broker = start_broker("autosave_on_changes true\nautosave_interval 1", persistence="builtin")
    subscriber = broker.connect("sub", clean=False, properties={"ReceiveMaximum": 1})
    subscriber.subscribe("m/#")
    publisher = broker.connect()
    publisher.publish("m/t", b"in flight")
    publisher.publish("m/t", b"waiting")
    saved = broker.data / "mosquitto.db"
    wait_until(lambda: saved.exists() and b"waiting" in saved.read_bytes(), "the save")


@pytest.mark.parametrize("qos", [1, 2])
def test_a_message_survives_a_plugin_that_kicks_its_subscriber_on_the_way_out(start_broker, qos):
    broker = start_broker(f"plugin {BUILD}/test/broker/rewriting_plugin.so", policy="none")
    subscriber = broker.connect("sub", clean=False)
    subscriber.subscribe("m/#", qos)
    subscriber.disconnect()
    publisher = broker.connect()
    topics = ["m/before", "m/kick", "m/after"]
    for topic in topics:
        publisher.publish(topic, qos=qos)
    broker.connect("sub", clean=False).wait_closed()
    received = broker.connect("sub", clean=False).receive_through("m/after")
    assert [message.topic for message in received] == topics


def test_a_window_of_every_packet_id_keeps_moving(start_broker):
    broker = start_broker("max_inflight_messages 0\nmax_queued_messages 0", policy="none")
    subscriber = broker.connect("sub", version=4)
    subscriber.subscribe("m/#")
    publisher = broker.connect(version=4)
    in_flight = []
    batch = b"".join(Packet(PacketType.PUBLISH, b"\0\3m/t" + n.to_bytes(2), flags=2).encode() for n in range(1, 256))
    for _ in range(PACKET_IDS // 255):
        publisher.stream.send(batch)
        publisher.stream.fill(4 * 255, timeout_s=60)
        publisher.stream.received.clear()
        in_flight += subscriber.receive_many(255, ack=False)
    assert len({message.packet_id for message in in_flight}) == PACKET_IDS

    # Each time the one free id is the last that counting upwards would reach.
    for freed in in_flight[:-201:-1]:
        publisher.publish("m/t")
        subscriber.ack(freed)
        assert subscriber.receive(ack=False).packet_id == freed.packet_id


def test_another_plugin_may_log_to_a_topic_as_the_broker_ends(start_broker):
    broker = start_broker("log_dest topic", persistence="sqlite", env={"MALLOC_PERTURB_": "165"})
    broker.connect().subscribe("$SYS/broker/log/#")
    broker.stop()
    assert broker.log_lines("Sqlite persistence: Closed DB")


@pytest.mark.parametrize("option", [{"spool_dir": "/dev/null/spool"}, {"threshold_s": "huge"}])
def test_a_failed_start_may_log_to_a_topic(start_broker, option):
    with pytest.raises(StartFailed, match=next(iter(option))):
        start_broker("log_dest topic", env={"MALLOC_PERTURB_": "165"}, **option)
