"""Which end of a backlog gives way, for sessions and for bridges."""

import pytest

from broker.backlogs import KB, UNLIMITED, subscriber
from broker.bridging import connection, figure
from broker.test_bridge_room import OUT, numbers, outage, publish_all  # noqa: F401
from broker.test_urgent import drain, offline, on
from broker.watching import Watched


def assert_newest(got, sent, least_count):
    assert least_count <= len(got) < len(sent)
    is_the_end = got == sent[-len(got) :]
    assert is_the_end, [each[:8] for each in got[:: len(got) // 10 + 1]]


@pytest.mark.parametrize("limit", ["max_queued_messages 100", "max_queued_messages 0\nmax_queued_bytes 10000"])
def test_a_full_queue_gives_up_its_oldest_that_match(make_broker, limit):
    watched = Watched(make_broker(limit, keep_newest="m/new/#"))
    publisher = offline(watched.broker)
    publish_all(publisher, numbers(20), "m/log")
    publish_all(publisher, numbers(100), "m/new/a")
    publish_all(publisher, numbers(50), "m/new/b")
    assert watched.metrics()['lanes_discarded_messages_total{reason="queue_full"}'] == 70
    messages = drain(watched.broker, publisher)
    assert [on(topic, messages) for topic in ("m/log", "m/new/a", "m/new/b")] == [
        numbers(20),
        numbers(100)[70:],
        numbers(50),
    ]


def test_other_topics_take_no_more_than_half_from_them(start_broker):
    broker = start_broker("max_queued_messages 100", keep_newest="m/new")
    publisher = offline(broker)
    publish_all(publisher, numbers(200), "m/new")
    publish_all(publisher, numbers(200), "m/log")
    messages = drain(broker, publisher)
    assert (on("m/new", messages), on("m/log", messages)) == (numbers(200)[150:], numbers(50))


@pytest.mark.parametrize(
    ("spool_limit", "count", "size", "least_count"),
    [("0", 300, 20 * KB, 20), ("2MB", 300, 20 * KB, 70), ("1MB", 12_000, 300, 1500)],
)
def test_a_full_spool_gives_up_the_oldest(start_broker, tmp_path, spool_limit, count, size, least_count):
    options = {"spool_dir": tmp_path, "spool_limit": spool_limit, "memory_budget": "1MB", "keep_newest": "m/new"}
    broker = start_broker(UNLIMITED, **options)
    publisher = offline(broker)
    publish_all(publisher, numbers(20), "m/log")
    sent = numbers(count, size)
    publish_all(publisher, sent, "m/new")
    # A message to mark the end would itself make one give way.
    client, messages = broker.connect("sub", clean=False), []
    while not messages or messages[-1].payload != sent[-1]:
        messages.append(client.receive())
    assert on("m/log", messages) == numbers(20)
    assert_newest(on("m/new", messages), sent, least_count)


def test_a_stalled_subscriber_loses_its_oldest_and_pauses_nobody(start_broker):
    broker = start_broker(UNLIMITED + "max_inflight_messages 1", spool_limit=0, memory_budget="1MB", keep_newest="m/#")
    client, sent = subscriber(broker, "sub"), numbers(200, 20 * KB)
    publish_all(broker.connect(), sent, "m/new")
    got = [client.receive().payload]
    while got[-1] != sent[-1]:
        got.append(client.receive().payload)
    assert_newest(got[1:], sent, 20)


@pytest.mark.parametrize(("count", "size", "least_count"), [(150, 50 * KB, 20), (6000, 500, 1500)])
def test_a_bridge_keeps_the_newest_across_topics_and_a_kill(make_broker, outage, tmp_path, count, size, least_count):  # noqa: F811
    link, cloud = outage
    edge = Watched(
        make_broker(connection(link.port, OUT), spool_dir=tmp_path, spool_limit="2MB", keep_newest="m/new/#")
    )
    sent = numbers(count, size)
    publish_all(edge.broker.connect(), numbers(20), "m/log")
    publish_all(edge.broker.connect(), sent, "m/new/a")
    edge.broker.restart(kill=True)
    publisher = edge.broker.connect()
    publish_all(publisher, sent, "m/new/b")
    publisher.publish("m/new/b", b"last")
    assert figure(edge, "backlog_bytes") < 2048 * KB
    link.up = True
    messages = []
    while not messages or messages[-1].payload != b"last":
        messages.append(cloud.receive())
    assert (on("m/log", messages), on("m/new/a", messages)) == (numbers(20), [])
    assert_newest(on("m/new/b", messages)[:-1], sent, least_count)
