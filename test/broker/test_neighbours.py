"""Lanes beside the rest of Mosquitto: bridges, shared subscriptions, listeners, ACLs and other plugins."""

import time

import pytest

from broker.harness import BUILD, HOLDING, congest, congested_subscriber, large, not_held, relieve
from broker.harness.holding import worth_passing

REWRITING_PLUGIN = f"plugin {BUILD}/test/broker/rewriting_plugin.so"


@pytest.mark.parametrize("per_listener", ["true", "false"])
@pytest.mark.parametrize("directive", ["plugin", "global_plugin"])
def test_one_line_covers_every_listener(start_broker, directive, per_listener):
    transports = ["tcp", "unix", "ws"]
    broker = start_broker(f"per_listener_settings {per_listener}", plugin=directive, transports=transports, **HOLDING)
    publisher = broker.connect()
    for transport in transports:
        subscriber = congested_subscriber(broker, transport, transport=transport)
        publisher.publish("m/image", large(transport))
        assert not_held(publisher, subscriber) == []
        relieve(subscriber)
        assert subscriber.receive().payload == large(transport)


@pytest.mark.parametrize("per_listener", ["true", "false"])
@pytest.mark.parametrize("protocol", ["mqttv311", "mqttv50"])
def test_an_outgoing_bridge_to_stock_has_lanes(start_broker, protocol, per_listener):
    cloud = start_broker(stock=True, persistence="builtin")
    cloud.connect("sub", clean=False).subscribe("edge/m/#")
    cloud.stop()
    edge = start_broker(f"""
        per_listener_settings {per_listener}
        connection uplink
        address 127.0.0.1:{cloud.port}
        bridge_protocol_version {protocol}
        restart_timeout 1
        topic m/# out 1 "" edge/
    """)
    publisher = edge.connect()
    for image in worth_passing():
        publisher.publish("m/image", image)
    publisher.publish("m/alarm", b"fire")

    cloud.start()
    received = cloud.connect("sub", clean=False).receive_many(9)
    assert [message.payload for message in received] == [b"fire", *worth_passing()]
    assert {message.topic for message in received} == {"edge/m/alarm", "edge/m/image"}


def test_a_bridge_from_stock_is_a_subscriber_with_lanes(start_broker):
    cloud = start_broker("log_type all", policy="none", max_hold="10m")
    bridge = f"connection downlink\naddress 127.0.0.1:{cloud.port}\nnotifications false\ntopic m/# in 1"
    edge = start_broker(bridge, stock=True, persistence="builtin")
    edge.connect("sub", clean=False).subscribe("m/#")
    cloud.wait_log("Sending SUBACK to .*downlink")
    edge.stop()
    cloud.wait_log("Client .*downlink.* (disconnected|closed)")
    publisher = cloud.connect()
    for image in worth_passing():
        publisher.publish("m/image", image)
    publisher.publish("m/alarm", b"fire")

    edge.start()
    received = edge.connect("sub", clean=False).receive_many(9)
    assert [message.payload for message in received] == [b"fire", *worth_passing()]


def test_each_member_of_a_shared_subscription_has_its_own_lanes(start_broker):
    broker = start_broker(**HOLDING)
    slow = congested_subscriber(broker, "slow")
    healthy = broker.connect("healthy", source="127.0.0.2")
    for member in (slow, healthy):
        member.subscribe("$share/workers/job/#")
    publisher = broker.connect()
    for n in range(4):
        publisher.publish("job/image", large(n))
    for _ in range(2):
        publisher.publish("job/alarm", b"fire")

    images = [message.payload for message in healthy.receive_many(3) if message.topic == "job/image"]
    assert not_held(publisher, slow) == ["job/alarm"]
    relieve(slow)
    images += [message.payload for message in slow.receive_many(2)]
    assert sorted(images) == sorted(large(n) for n in range(4))


@pytest.mark.parametrize("qos", [0, 1, 2])
@pytest.mark.parametrize("transport", ["tcp", "tls", "ws"])
def test_another_plugin_may_replace_a_payload_for_each_subscriber(start_broker, transport, qos):
    broker = start_broker(REWRITING_PLUGIN, transports=[transport], **HOLDING)
    subscribers = [congested_subscriber(broker, name, qos, transport=transport, rcvbuf=32768) for name in ("a", "bb")]
    publisher = broker.connect()
    image = large(size=600_000)
    publisher.publish("m/signed/image", image, qos)
    publisher.publish("m/plain", image, qos)
    publisher.publish("m/signed/alarm", b"fire", qos)
    for subscriber in subscribers:
        signature = subscriber.id.encode()
        assert subscriber.receive().payload == b"fire" + signature
        relieve(subscriber)
        assert [message.payload for message in subscriber.receive_many(2)] == [image + signature, image]


def test_a_message_that_another_plugin_denies_frees_its_slot(start_broker):
    broker = start_broker(REWRITING_PLUGIN, policy="none")
    subscriber = broker.connect("sub", properties={"ReceiveMaximum": 1})
    subscriber.subscribe("m/#")
    publisher = broker.connect()
    for payload in (b"small", large()):
        publisher.publish("m/secret", payload)
    publisher.publish("m/public", large())
    assert subscriber.receive().topic == "m/public"
    broker.wait_log(r"lanes: Discarded \d+ message.* for client sub: ")


def test_a_plugin_that_publishes_on_every_tick_does_not_spin_the_loop(start_broker):
    subscriber = start_broker(f"plugin {BUILD}/test/broker/ticking_plugin.so").connect()
    started = time.monotonic()
    subscriber.subscribe("m/tick", qos=0)
    subscriber.receive_many(20)
    # An idle loop turns ten times a second, and a busy machine only makes that fewer.
    assert time.monotonic() - started > 0.5


def test_a_held_message_is_checked_against_the_acl_on_reconnecting(start_broker, tmp_path):
    acl = tmp_path / "acl"
    acl.write_text("topic readwrite m/#\ntopic read $lanes/latency\n")
    broker = start_broker(f"acl_file {acl}", **HOLDING)
    subscriber = congested_subscriber(broker, clean=False)
    publisher = broker.connect()
    publisher.publish("m/private", large(1))
    publisher.publish("m/public", large(2))
    subscriber.disconnect()
    acl.write_text("topic readwrite m/#\ntopic deny m/private\n")
    broker.reload()

    subscriber = broker.connect("sub", clean=False)
    subscriber.probe_topic = "$lanes/latency"
    assert subscriber.receive().topic == "m/public"
    assert not_held(publisher, subscriber) == []


def test_a_reload_keeps_held_messages(start_broker):
    broker = start_broker(**HOLDING)
    subscriber = congested_subscriber(broker)
    publisher = broker.connect()
    publisher.publish("m/image", large())
    broker.reload()
    assert not_held(publisher, subscriber) == []
    relieve(subscriber)
    assert subscriber.receive().payload == large()


def test_a_listener_with_a_mount_point_gets_probes_and_whole_topics(make_broker):
    broker = make_broker(**HOLDING)
    mounted = broker.free_port()
    broker.config = f"listener {mounted} 127.0.0.1\nmount_point tenant/"
    broker.start()
    publisher = broker.connect()
    broker.addresses["tcp"] = mounted
    subscriber = broker.connect()
    subscriber.subscribe("m/#")
    congest(subscriber)
    publisher.publish("tenant/m/image", large())
    assert not_held(broker.connect(), subscriber) == []
    relieve(subscriber)
    assert subscriber.receive().topic == "m/image"
