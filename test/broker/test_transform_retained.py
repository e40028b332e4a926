"""A retained value must not be replaced by an older one, or be transformed a second time."""

import pytest

from broker.bridging import connection
from broker.harness import wait_until
from broker.test_reload import reload
from broker.test_transform import Crossing, wait_bridged
from broker.test_transform_journal import worker_stopped
from broker.transforming import add_program, figures
from broker.watching import Admin


def retained(broker, topic_filter="t/#"):
    client = broker.connect()
    client.subscribe(topic_filter)
    client.subscribe("end")
    client.publish("end", "0")
    return {message.topic: message.payload for message in client.receive_through("end") if message.retain}


@pytest.mark.parametrize(("direction", "restart"), [("out", False), ("in", False), ("out", True)])
def test_a_retried_message_is_retained_only_if_it_is_still_the_latest(make_broker, direction, restart):
    crossing = Crossing(make_broker, ". + 0", direction, persistence="builtin")
    histories = {
        "t/alone": ['"1"'],
        "t/replaced": ['"1"', "2"],
        "t/cleared": ['"1"', ""],
        "t/twice": ['"1"', '"2"'],
        "t/between": ['"1"', "2", "not JSON"],
    }
    for topic, payloads in histories.items():
        for payload in payloads:
            crossing.publisher.send_publish(topic, payload, retain=True)
    crossing.subscriber.receive_many(3)
    wait_until(lambda: figures(crossing.watched)["failed"] == 7, "the failures")
    wait_until(lambda: crossing.watched.metrics()["lanes_transform_waiting_messages"] == 0, "the journal")
    crossing.path.write_text("tonumber")
    if restart:
        crossing.broker.restart()
    else:
        reload(crossing.broker)
    subscriber = crossing.target.connect()
    subscriber.subscribe("t/#", 1 | 0x20)
    assert Admin(crossing.broker).data("retrySetAside", bridge="up") == {"retried": 7, "kept": 0}
    subscriber.receive_many(6)
    expected = {"t/alone": b"1", "t/replaced": b"2", "t/twice": b"2", "t/between": b"2"}
    assert retained(crossing.target) == expected


def test_a_retried_message_gives_way_to_a_newer_one_that_still_waits(make_broker):
    crossing = Crossing(make_broker, ". + 0", persistence="builtin")
    crossing.publisher.publish("t/2", '"1"', retain=True)
    wait_until(lambda: figures(crossing.watched)["failed"] == 1, "the failure")
    crossing.path.write_text("tonumber")
    reload(crossing.broker)
    with worker_stopped(crossing):
        crossing.publisher.publish("t/2", "2", retain=True)
        assert Admin(crossing.broker).data("retrySetAside", bridge="up")["retried"] == 1
    assert [message.payload for message in crossing.subscriber.receive_many(2)] == [b"2", b"1"]
    assert retained(crossing.target) == {"t/2": b"2"}


@pytest.mark.parametrize("direction", ["out", "in"])
def test_a_far_ends_own_value_is_not_transformed_on_its_way_back(make_broker, start_broker, direction):
    far = start_broker(stock=True)
    broker = make_broker(connection(far.port, "topic # both 1"), persistence="builtin")
    add_program(broker, f"up t/# {direction}", ". * 10")
    far.connect().publish("t/1", "1", retain=True)
    broker.start()
    expected = {"t/1": b"10" if direction == "in" else b"1"}
    wait_until(lambda: retained(broker) == expected, "the value to cross")
    broker.restart()
    wait_bridged(broker, far, "t/ready")
    assert (retained(far), retained(broker)) == ({"t/1": b"1"}, expected)
