"""Alarms where others have taken all the queues, or all the memory."""

import pytest

from broker.backlogs import KB, UNLIMITED, payload, subscriber
from broker.bridging import connection, figure
from broker.harness import PacketType, wait_until
from broker.test_bridge_room import OUT, outage  # noqa: F401
from broker.test_order import topics
from broker.test_reload import reload
from broker.test_urgent import ALARMS, on
from broker.watching import Watched

# ruff: noqa: F811

# More than a budget of 1 MB has queues for.
TOPIC_COUNT = 600
ALARM_TOPICS = [f"m/alarm/{number}" for number in range(10)]


def publish_on_many_topics(publisher):
    for first in range(0, TOPIC_COUNT, 20):
        for packet_id in [publisher.send_publish(f"m/frame/{number}", b"x") for number in range(first, first + 20)]:
            publisher.expect(PacketType.PUBACK, packet_id)


def test_alarms_go_first_though_other_topics_share_queues(make_broker, outage, tmp_path):
    link, cloud = outage
    edge = Watched(make_broker(connection(link.port, OUT), spool_dir=tmp_path, memory_budget="1MB", urgent=ALARMS))
    publisher = edge.broker.connect()
    publish_on_many_topics(publisher)
    for topic in ALARM_TOPICS:
        publisher.publish(topic, b"")
    assert figure(edge, "urgent_messages") == 10
    link.up = True
    assert sorted(topics(cloud.receive_many(10))) == ALARM_TOPICS


@pytest.mark.parametrize("restarts", [False, True])
def test_a_topic_in_a_shared_queue_keeps_its_order_when_it_becomes_urgent(start_broker, outage, tmp_path, restarts):
    link, cloud = outage
    edge = start_broker(connection(link.port, OUT), spool_dir=tmp_path, memory_budget="1MB")
    publisher = edge.connect()
    publish_on_many_topics(publisher)
    for topic in ALARM_TOPICS:
        publisher.publish(topic, b"1")
    reload(edge, urgent=ALARMS)
    if restarts:
        edge.restart()
    publisher = edge.connect()
    for topic in ALARM_TOPICS:
        publisher.publish(topic, b"2")
    link.up = True
    messages = cloud.receive_many(TOPIC_COUNT + 20)
    assert [on(topic, messages) for topic in ALARM_TOPICS] == [[b"1", b"2"]] * 10


def test_a_long_alarm_is_read_while_cameras_are_not(make_broker):
    watched = Watched(make_broker(UNLIMITED, memory_budget="2MB", spool_limit="0", urgent=ALARMS))
    broker = watched.broker
    stuck, guard = subscriber(broker, "stuck", "m/frame"), subscriber(broker, "guard", ALARMS)
    cameras = [broker.connect(f"camera{number}") for number in range(40)]
    for number in range(8):
        for camera in cameras:
            camera.send_publish("m/frame", payload(number, 100 * KB))
    wait_until(lambda: watched.metrics()["lanes_paused_publishers"] == 40, "all cameras to be paused")
    broker.wait_log("Client camera.* is paused")
    assert broker.connect("sensor").publish("m/alarm/door", payload(0, 60 * KB)) < 0x80
    assert guard.receive().payload == payload(0, 60 * KB)
    stuck.close()
