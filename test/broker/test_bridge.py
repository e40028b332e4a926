"""Two real brokers, bridged, with ordinary clients on both sides."""

import contextlib
import math
import os
import random
import signal

import pytest

from broker.bridging import AGREED, Link, connection, figure, wait_settled
from broker.harness import BUILD, Will, wait_until
from broker.watching import Watched

BIG_PACKETS = "max_packet_size 50000000"


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


@pytest.fixture
def link_to():
    with contextlib.ExitStack() as links:
        yield lambda broker: links.enter_context(contextlib.closing(Link(broker.port)))


def subscriber_of(broker, topic_filter="#", options=2):
    subscriber = broker.connect()
    subscriber.subscribe(topic_filter, options)
    return subscriber


def only_through(subscriber, publisher, topic="m/end"):
    """What the subscriber gets before a last message from this publisher."""
    publisher.publish(topic, "end")
    return subscriber.receive_through(topic)[:-1]


@pytest.mark.parametrize("outward", [True, False], ids=["out", "in"])
def test_messages_arrive_as_the_originals(start_broker, outward):
    cloud = start_broker(f"{BIG_PACKETS}\nlog_type subscribe\nlog_type notice\nlog_type information")
    edge = start_broker(f"{BIG_PACKETS}\n{connection(cloud.port, 'topic m/# both 2')}")
    cloud.wait_log("up 2 m/#")
    source, sink = (edge, cloud) if outward else (cloud, edge)
    subscriber, publisher = subscriber_of(sink, "m/#", 2 | 0x08), source.connect()
    echo = subscriber_of(source, "m/#", 0)
    properties = {
        "PayloadFormatIndicator": 0,
        "ContentType": "image/jpeg",
        "ResponseTopic": "m/answer",
        "CorrelationData": b"\0\1",
        "UserProperty": [("b", "1"), ("a", "2"), ("b", "3")],
    }
    cases = [(size, qos) for size in (3_000_000, 0, 100, 20_000) for qos in range(3)]
    for size, qos in cases:
        publisher.publish("m/ü", noise(size), qos, qos == 1, {**properties, "MessageExpiryInterval": 1000})
    for size, qos in cases:
        message = subscriber.receive()
        assert 900 < message.properties.pop("MessageExpiryInterval") <= 1000
        assert (message.topic, message.qos, message.retain) == ("m/ü", qos, qos == 1)
        assert (message.properties, message.payload) == (properties, noise(size))
    echo.receive_many(len(cases))
    sink.connect().publish("m/ü", "end")
    assert echo.receive().payload == b"end", "a message came back"


def test_over_tls_with_remapping_and_a_mount_point(start_broker):
    cloud = start_broker("log_type all", transports=["tls"])
    mounted = cloud.free_port()
    certificate = f"certfile {cloud.cafile}\nkeyfile {cloud.folder}/server.key"
    cloud.config += f"\nlistener {mounted} 127.0.0.1\n{certificate}\nmount_point sites/"
    cloud.restart()
    edge = start_broker(connection(mounted, f"bridge_cafile {cloud.cafile}", "topic # both 1 here/ one/"))
    cloud.wait_log("Sending SUBACK to up")
    edge.wait_log(AGREED)
    above, below = subscriber_of(cloud, "sites/+/image"), subscriber_of(edge, "+/firmware")
    edge.connect().publish("here/image", noise(500_000))
    cloud.connect().publish("sites/one/firmware", noise(500_000, 1))
    image, firmware = above.receive(), below.receive()
    assert (image.topic, image.payload) == ("sites/one/image", noise(500_000))
    assert (firmware.topic, firmware.payload) == ("here/firmware", noise(500_000, 1))


def test_small_messages_pass_a_large_one_which_resumes_after_cuts(start_broker, make_broker, link_to):
    cloud = start_broker(BIG_PACKETS)
    link = link_to(cloud)
    edge = Watched(make_broker(f"{BIG_PACKETS}\n{connection(link.port, 'topic m/# out 1')}"))
    subscriber, publisher = subscriber_of(cloud), edge.broker.connect()
    edge.broker.wait_log(AGREED)
    link.allow(0)
    publisher.publish("m/image", noise(4_000_000))
    publisher.publish("m/image", "after")
    for round_number in range(2):
        publisher.publish("m/alarm", str(round_number))
        link.allow(1_500_000)
        assert subscriber.receive().payload == str(round_number).encode()
        link.wait_used_up()
        link.cut()
    link.allow(math.inf)
    assert [message.payload for message in subscriber.receive_many(2)] == [noise(4_000_000), b"after"]
    assert only_through(subscriber, publisher) == []
    assert len(link.passed) < 2 * 1_500_000 + 3_900_000
    assert figure(edge, "resumes_total") == 2


def test_what_the_cloud_publishes_during_a_cut_arrives_with_no_further_option(start_broker, link_to):
    cloud = start_broker("log_type all")
    link = link_to(cloud)
    edge = start_broker(connection(link.port, "topic m/# in 1"))
    subscriber = subscriber_of(edge)
    cloud.wait_log("Sending SUBACK to up")
    link.up = False
    link.cut()
    cloud.wait_log("Client up .* disconnected")
    cloud.connect().publish("m/order", "missed?")
    link.up = True
    assert subscriber.receive().payload == b"missed?"


@pytest.mark.parametrize("journal", [False, True], ids=["no-journal", "journal"])
def test_against_stock_it_is_an_ordinary_bridge(start_broker, link_to, journal):
    cloud = start_broker(stock=True)
    link = link_to(cloud)
    link.up = False
    edge = start_broker(connection(link.port, "topic m/# out 2"), persistence="builtin" if journal else None)
    subscriber, publisher = subscriber_of(cloud), edge.connect()
    sent = [noise(50_000 if number % 50 == 0 else 10, number) for number in range(300)]
    for payload in sent[:200]:
        publisher.publish("m/data", payload, qos=2)
    link.up = True
    edge.wait_log("Bridge up is an ordinary one")
    for payload in sent[200:]:
        publisher.publish("m/data", payload, qos=2)
    assert [message.payload for message in subscriber.receive_many(300)] == sent
    assert only_through(subscriber, publisher) == []
    assert b"$lanes" not in link.passed


def test_a_far_end_that_gains_the_plugin_gets_the_older_messages_first(start_broker):
    cloud = start_broker(stock=True, persistence="builtin")
    edge = start_broker(connection(cloud.port, "topic m/# out 2"))
    edge.wait_log("Bridge up is an ordinary one")
    subscriber = cloud.connect("kept", clean=False)
    subscriber.subscribe("m/#", 2)
    cloud.stop()
    publisher = edge.connect()
    for number in range(100):
        publisher.publish("m/data", str(number), qos=2)
        if number == 60:
            cloud.stock = False
            cloud.start()
            edge.wait_log(AGREED)
    assert [int(message.payload) for message in cloud.connect("kept", clean=False).receive_many(100)] == [*range(100)]


def test_a_hung_far_end_is_left_and_nothing_is_lost(start_broker):
    cloud = start_broker()
    edge = start_broker(connection(cloud.port, "topic m/# out 1", "keepalive_interval 600"))
    subscriber, publisher = subscriber_of(cloud), edge.connect()
    assert only_through(subscriber, publisher) == []
    os.kill(cloud.pid, signal.SIGSTOP)
    try:
        publisher.publish("m/alarm", "fire")
        edge.wait_log("Closing bridge up: the far end has not answered")
    finally:
        os.kill(cloud.pid, signal.SIGCONT)
    edge.wait_log(AGREED, count=2)
    assert [message.payload for message in only_through(subscriber, publisher)] == [b"fire"]


def test_refused_messages_are_set_aside_and_block_nothing(make_broker, link_to, tmp_path):
    (tmp_path / "acl").write_text("topic readwrite m/#\ntopic deny m/secret\n")
    cloud = Watched(make_broker(f"acl_file {tmp_path}/acl\nmax_packet_size 2000000\nmessage_size_limit 1000000"))
    link = link_to(cloud.broker)
    edge = Watched(make_broker(f"{BIG_PACKETS}\n{connection(link.port, 'topic m/# out 1')}", spool_dir=tmp_path))
    subscriber, publisher = subscriber_of(cloud.broker, "m/#"), edge.broker.connect()
    for topic, size in [("m/secret", 10), ("m/secret", 900_000), ("m/a", 1_500_000), ("m/a", 3_000_000), ("m/a", 5)]:
        publisher.publish(topic, noise(size))
    assert subscriber.receive().payload == noise(5)
    wait_settled(edge)
    assert (figure(edge, "refused"), figure(edge, "sent"), figure(cloud, "rejected")) == (4, 1, 3)
    assert len(link.passed) < 900_000, "a refused message was sent whole"
    edge.broker.wait_log("Bridge up has set aside .* the far end refuses")


def test_a_message_out_plugin_sees_each_real_message(start_broker):
    cloud = start_broker()
    plugin = f"global_plugin {next(BUILD.glob('test/broker/*rewriting*.so'))}"
    edge = start_broker(f"{plugin}\n{connection(cloud.port, 'topic m/# out 1', 'local_clientid me')}")
    subscriber, publisher = subscriber_of(cloud), edge.connect()
    publisher.publish("m/secret", "no")
    publisher.publish("m/signed/image", noise(300_000))
    assert subscriber.receive().payload == noise(300_000) + b"me"
    assert only_through(subscriber, publisher) == []


def test_a_retained_message_crosses_once_until_the_far_end_restarts(start_broker, link_to):
    cloud = start_broker()
    link = link_to(cloud)
    edge = start_broker(connection(link.port, "topic m/# both 1"), persistence="builtin")
    subscriber, publisher, echo = subscriber_of(cloud), edge.connect(), subscriber_of(edge)
    publisher.publish("m/state", "on", retain=True)
    assert [subscriber.receive().payload, echo.receive().payload] == [b"on", b"on"]
    link.cut()
    edge.wait_log(AGREED, count=2)
    assert only_through(subscriber, publisher) == []
    assert [message.topic for message in only_through(echo, cloud.connect(), "m/last")] == ["m/end"]
    subscriber.receive()
    edge.restart()
    edge.wait_log(AGREED)
    assert only_through(subscriber, edge.connect()) == []

    cloud.restart()
    assert subscriber_of(cloud, "m/state").receive().payload == b"on"
    edge.wait_log("far end of bridge up has lost its state")


def test_a_backlog_is_whole_and_live_messages_go_first(start_broker, make_broker, link_to):
    cloud = start_broker("max_queued_messages 200")
    link = link_to(cloud)
    link.up = False
    config = f"max_queued_messages 10\n{connection(link.port, 'topic m/# out 1')}"
    edge = Watched(make_broker(config, live_first="m/level", bridge_compression="off"))
    subscriber, publisher = subscriber_of(cloud), edge.broker.connect()
    for number in range(3000):
        publisher.send_publish("m/level" if number % 2 else "m/record", f"{number:1000}", retain=True)
        if number % 20 == 0:
            publisher.ping()
            publisher.controls.clear()
    publisher.publish("m/will-do", "")
    assert (figure(edge, "backlog_messages"), figure(edge, "up")) == (3001, 0)

    link.allow(100_000)
    link.up = True
    link.wait_used_up()
    edge.broker.wait_log(r"Bridge up has a backlog of 3001 message\(s\)")
    wait_until(lambda: 0 < figure(edge, "progress_ratio") < 1, "progress")
    assert figure(edge, "remaining_seconds") > 0
    for topic in ("m/alarm", "m/level", "m/record"):
        publisher.publish(topic, "9999", retain=True)
    link.allow(math.inf)

    messages = subscriber.receive_many(3004)
    order = [(message.topic, int(message.payload or 0)) for message in messages]
    assert order.index(("m/alarm", 9999)) < 1500 and order.index(("m/level", 9999)) < 1500
    assert [number for topic, number in order if topic == "m/record"] == [*range(0, 3000, 2), 9999]
    assert [number for topic, number in order if topic == "m/level" and number < 9999] == [*range(1, 3000, 2)]
    assert subscriber_of(cloud, "m/level").receive().payload == b"9999"
    edge.broker.wait_log("Bridge up has caught up")


def test_a_will_follows_its_clients_large_message(start_broker, link_to):
    cloud = start_broker()
    link = link_to(cloud)
    edge = start_broker(connection(link.port, "topic m/# out 1"))
    subscriber = subscriber_of(cloud)
    edge.wait_log(AGREED)
    link.allow(0)
    camera = edge.connect("camera", will=Will("m/gone", b"camera"))
    camera.publish("m/image", noise(1_000_000))
    camera.reset()
    edge.wait_log("Client camera .* disconnected")
    link.allow(math.inf)
    assert [message.topic for message in subscriber.receive_many(2)] == ["m/image", "m/gone"]


def test_a_will_follows_it_in_the_far_ends_queue_too(start_broker, make_broker):
    cloud = start_broker()
    edge = Watched(make_broker(connection(cloud.port, "topic m/# out 1")))
    subscriber = cloud.connect("kept", clean=False)
    subscriber.subscribe("m/#")
    subscriber.disconnect()
    camera = edge.broker.connect("camera", will=Will("m/gone", b"camera"))
    camera.publish("m/image", noise(100_000))
    camera.reset()
    wait_until(lambda: figure(edge, "sent") == 2, "both to cross")
    assert [message.topic for message in cloud.connect("kept", clean=False).receive_many(2)] == ["m/image", "m/gone"]


def test_a_message_that_expires_in_the_outbox_is_counted(make_broker):
    cloud = make_broker()
    edge = Watched(make_broker(connection(cloud.port, "topic m/# out 1")))
    publisher, clock = edge.broker.connect(), edge.broker.connect()
    publisher.publish("m/a", "stale", retain=True, properties={"MessageExpiryInterval": 1})
    publisher.publish("clock", "tick", retain=True, properties={"MessageExpiryInterval": 2})

    def has_expired():
        clock.inbox.clear()
        clock.subscribe("clock", 0)
        clock.ping()
        return not clock.receive_for(0.05)

    wait_until(has_expired, "the message to expire")
    cloud.start()
    wait_settled(edge)
    assert (figure(edge, "discarded"), figure(edge, "sent")) == (1, 0)
