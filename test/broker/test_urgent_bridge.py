"""Urgent messages and their neighbours on a bridge."""

import threading

import pytest

from broker.backlogs import KB, payload
from broker.bridging import AGREED, connection, figure
from broker.harness import wait_until
from broker.test_bridge_room import OUT, numbers, outage, publish_all  # noqa: F401
from broker.test_order import topics
from broker.test_urgent import ALARMS, on
from broker.watching import Watched

# ruff: noqa: F811


@pytest.mark.parametrize("size", [100, 100 * KB])
def test_alarms_outlast_an_outage_in_which_frames_fill_the_spool(make_broker, outage, tmp_path, size):
    """The larger alarms need more than is kept for them, so frames make way."""
    link, cloud = outage
    edge = Watched(make_broker(connection(link.port, OUT), spool_dir=tmp_path, spool_limit="8MB", urgent=ALARMS))
    publisher = edge.broker.connect()
    publish_all(publisher, numbers(110, 200 * KB), "m/frame")
    publish_all(publisher, numbers(1500, 1000), "m/reading")
    publish_all(publisher, numbers(20, size), "m/alarm/door")
    assert figure(edge, "urgent_messages") == 20
    edge.broker.restart(kill=True)
    count = int(figure(edge, "backlog_messages"))
    assert figure(edge, "urgent_messages") == 20
    link.up = True
    messages = cloud.receive_many(count)
    all_came = on("m/alarm/door", messages) == numbers(20, size)
    assert all_came
    assert on("m/reading", messages)[:300] == numbers(300, 1000)
    assert 20 < len(on("m/frame", messages)) < 40
    if size < KB:
        assert topics(messages[:20]) == ["m/alarm/door"] * 20


def test_a_flood_of_alarms_to_an_ordinary_far_end_goes_first_and_starves_nothing(start_broker, outage, tmp_path):
    link, _ = outage
    far_end = start_broker("max_queued_messages 0", stock=True)
    link.target_port, cloud = far_end.port, far_end.connect()
    cloud.subscribe("m/#", 1)
    publisher = start_broker(connection(link.port, OUT), spool_dir=tmp_path, urgent=ALARMS).connect()
    publish_all(publisher, numbers(100, 500), "m/reading")
    publish_all(publisher, numbers(2, 20_000), "m/image")
    publish_all(publisher, numbers(1000, 500), "m/alarm/door")
    link.up = True
    order = topics(cloud.receive_many(1102))
    assert set(order[:50]) == set(order[-300:]) == {"m/alarm/door"}


@pytest.mark.parametrize("frame_bytes", [8 * KB, 300 * KB])
def test_a_camera_that_keeps_the_spool_full_is_paused_alone(make_broker, outage, tmp_path, frame_bytes):
    """The link carries just enough to stay up. Had the sensor been paused, the camera would have gone on with it."""
    link, cloud = outage
    link.up = True
    edge = Watched(make_broker(connection(link.port, OUT), spool_dir=tmp_path, spool_limit="2MB", urgent=ALARMS))
    edge.broker.wait_log(AGREED.removesuffix("1"))
    link.allow(0)
    done = threading.Event()

    def trickle():
        while not done.wait(0.1):
            link.allow(600)
        link.allow(float("inf"))

    threading.Thread(target=trickle, daemon=True).start()
    camera, sensor, count = edge.broker.connect("camera"), edge.broker.connect("sensor"), 0

    def camera_is_paused():
        nonlocal count
        camera.ping()
        while count - len(camera.controls) < 20:
            camera.send_publish("m/frame", payload(count, frame_bytes))
            count += 1
        return edge.metrics()["lanes_paused_publishers"] > 0 and figure(edge, "backlog_bytes") > 1700 * KB

    wait_until(camera_is_paused, "the camera to be paused")
    publish_all(sensor, numbers(100), "m/reading")
    publish_all(sensor, numbers(20), "m/alarm/door")
    still_paused = edge.metrics()["lanes_paused_publishers"]
    done.set()
    assert still_paused == 1
    messages = cloud.receive_many(count + 120)
    assert (on("m/reading", messages), on("m/alarm/door", messages)) == (numbers(100), numbers(20))


@pytest.mark.parametrize("urgent", [ALARMS, "m/cam/+/ready"])
@pytest.mark.parametrize("is_up", [False, True])
def test_two_keep_order_filters_tie_an_image_to_its_notice(start_broker, outage, tmp_path, urgent, is_up):
    link, cloud = outage
    link.up = is_up
    ties = ["m/cam/+/image", "m/cam/+/ready"]
    edge = start_broker(connection(link.port, OUT), spool_dir=tmp_path, keep_order=ties, urgent=urgent)
    if is_up:
        edge.wait_log(AGREED.removesuffix("1"))
        link.allow(0)
    publisher = edge.connect()
    publisher.publish("m/cam/1/image", bytes(200 * KB))
    publisher.publish("m/cam/1/ready", b"")
    link.up = True
    link.allow(float("inf"))
    assert topics(cloud.receive_many(2)) == ["m/cam/1/image", "m/cam/1/ready"]
