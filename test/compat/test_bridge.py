"""A bridge between the release and today's broker, with either as the end that connects."""

import contextlib
import math
import shutil

import pytest

from broker.bridging import AGREED, Link, connection, figure, wait_settled
from broker.harness import Will, large
from broker.watching import Watched

CONFIG = "max_packet_size 5000000\nlog_type subscribe\nlog_type information\nlog_type notice\nlog_type warning"
RETAIN_AS_PUBLISHED = 0x08
PROPERTIES = {
    "PayloadFormatIndicator": 0,
    "ContentType": "image/jpeg",
    "ResponseTopic": "answer",
    "CorrelationData": b"\0\1",
    "UserProperty": [("b", "1"), ("a", "2"), ("b", "3")],
}


class Pair:
    """The edge sends up/#, and the cloud down/#."""

    def __init__(self, make_broker, cleanup, edge_build, cloud_build):
        self.cloud = Watched(make_broker(f"{CONFIG}\nmessage_size_limit 4500000", persistence="builtin", **cloud_build))
        self.link = cleanup.enter_context(contextlib.closing(Link(self.cloud.broker.port)))
        bridge = connection(self.link.port, "topic up/# out 2", "topic down/# in 2")
        self.edge = Watched(make_broker(f"{CONFIG}\n{bridge}", persistence="builtin", **edge_build))
        self.edge.broker.wait_log(AGREED)
        self.cloud.broker.wait_log("up 2 down/#")

    def ways(self):
        return [("up", self.edge, self.cloud), ("down", self.cloud, self.edge)]


@pytest.fixture(params=["released-edge", "released-cloud"])
def pair(request, make_broker, release, successor):
    builds = (release, successor) if request.param == "released-edge" else (successor, release)
    with contextlib.ExitStack() as cleanup:
        yield Pair(make_broker, cleanup, *builds)


def subscriber_of(end, way):
    subscriber = end.broker.connect("kept", clean=False)
    subscriber.subscribe(f"{way}/#", 2 | RETAIN_AS_PUBLISHED)
    return subscriber


def payloads_through_the_end(subscriber, source, topic):
    source.broker.connect().publish(topic, "end")
    return list(iter(lambda: subscriber.receive().payload, b"end"))


def test_messages_arrive_as_the_originals(pair):
    cases = [(size, qos) for size in (1_500_000, 0, 100, 20_000) for qos in range(3)]
    for way, source, sink in pair.ways():
        subscriber = subscriber_of(sink, way)
        publisher = source.broker.connect(will=Will(f"{way}/gone", b"will"))
        for size, qos in cases:
            publisher.publish(f"{way}/ü", large(qos, size), qos, qos == 1, {**PROPERTIES, "MessageExpiryInterval": 900})
        publisher.reset()
        for size, qos in cases:
            message = subscriber.receive()
            assert 800 < message.properties.pop("MessageExpiryInterval", 0) <= 900
            assert (message.topic, message.qos, message.retain) == (f"{way}/ü", qos, qos == 1)
            assert (message.properties, message.payload) == (PROPERTIES, large(qos, size))
        assert subscriber.receive().payload == b"will"


def test_a_small_message_passes_a_sliced_one_which_resumes_after_a_cut(pair):
    subscriber, publisher = subscriber_of(pair.cloud, "up"), pair.edge.broker.connect()
    pair.link.allow(0)
    publisher.publish("up/image", large(size=4_000_000))
    publisher.publish("up/alarm", "fire")
    pair.link.allow(2_000_000)
    assert subscriber.receive().payload == b"fire"
    pair.link.wait_used_up()
    pair.link.cut()
    pair.link.allow(math.inf)
    assert payloads_through_the_end(subscriber, pair.edge, "up/image") == [large(size=4_000_000)]
    assert figure(pair.edge, "resumes_total") == 1


def test_messages_cross_exactly_once_both_ways_through_cuts(pair):
    subscribers = {way: subscriber_of(sink, way) for way, _, sink in pair.ways()}
    sent = []
    for cut in range(1, 3):
        # The cloud's messages arrive and their acks do not, while the edge's stop in mid-frame.
        pair.link.allow(0)
        batch = [large((cut, number), 200_000 if number % 10 == 5 else 50) for number in range(30)]
        for way, source, _ in pair.ways():
            publisher = source.broker.connect()
            for number, payload in enumerate(batch):
                publisher.publish(f"{way}/data", payload, qos=1 + number % 2)
        sent += batch
        pair.link.allow(1000 * cut)
        pair.link.wait_used_up()
        pair.link.cut()
        pair.link.allow(math.inf)
        pair.edge.broker.wait_log(AGREED, count=cut + 1)
    for way, source, _ in pair.ways():
        assert payloads_through_the_end(subscribers[way], source, f"{way}/data") == sent
        wait_settled(source)
        assert (figure(source, "resets_total"), figure(source, "protocol_errors_total")) == (0, 0)


def test_a_refusal_is_understood(pair):
    subscriber = subscriber_of(pair.cloud, "up")
    pair.edge.broker.connect().publish("up/data", bytes(4_600_000))
    assert payloads_through_the_end(subscriber, pair.edge, "up/data") == []
    wait_settled(pair.edge)
    assert (figure(pair.edge, "refused"), figure(pair.cloud, "rejected")) == (1, 1)


@pytest.mark.parametrize("first", ["edge", "cloud"])
def test_the_ends_are_upgraded_one_by_one_with_messages_under_way(make_broker, release, first):
    with contextlib.ExitStack() as cleanup:
        pair = Pair(make_broker, cleanup, release, release)
        for way, _, sink in pair.ways():
            subscriber_of(sink, way).disconnect()
        sent = []
        for end in (pair.edge, pair.cloud) if first == "edge" else (pair.cloud, pair.edge):
            pair.link.allow(0)
            batch = [large(len(sent), 50), large(len(sent), 300_000)]
            for way, source, _ in pair.ways():
                for payload in batch:
                    source.broker.connect().publish(f"{way}/data", payload, qos=2)
            sent += batch
            end.broker.stop()
            pair.link.cut()
            pair.link.allow(math.inf)
            end.broker.released = False
            end.broker.start()
            end.broker.wait_log(AGREED)
        for way, source, sink in pair.ways():
            subscriber = sink.broker.connect("kept", clean=False)
            assert payloads_through_the_end(subscriber, source, f"{way}/data") == sent
            assert figure(source, "resets_total") == 0


def test_an_upgraded_edge_can_be_put_back_though_the_released_cloud_has_restarted(start_broker, release, tmp_path):
    """Such a cloud cannot show the rewind, so the ids must still follow the clock."""
    cloud = start_broker(persistence="builtin", **release)
    edge = start_broker(connection(cloud.port, "topic up/# out 1"), spool_dir=tmp_path / "spool", **release)

    def cross(payload):
        subscriber = cloud.connect()
        subscriber.subscribe("up/#", 1)
        edge.connect().publish("up/data", payload)
        list(iter(lambda: subscriber.receive().payload, payload))
        edge.stop()

    cross(b"released")
    edge.released = False
    edge.start()
    cross(b"upgraded")
    shutil.copytree(tmp_path / "spool", tmp_path / "copy")
    edge.start()
    cross(b"undone")
    cloud.restart()
    edge.options["spool_dir"] = tmp_path / "copy"
    edge.start()
    cross(b"new")
