"""Urgent messages for a subscriber: first on the link, with places in the window and room in RAM and on disk."""

import itertools
import random

import pytest

from broker.backlogs import KB, UNLIMITED, payload, publish_until_paused, subscriber
from broker.harness import Will, large
from broker.test_bridge_room import numbers, publish_all
from broker.test_order import publish_in_one_write, topics
from broker.test_reload import reload
from broker.watching import Watched

ALARMS = "m/alarm/#"
TIGHT = {"memory_budget": "1MB", "urgent": ALARMS}


def offline(broker, client_id="sub"):
    subscriber(broker, client_id, clean=False).disconnect()
    return broker.connect()


def on(topic, messages):
    return [message.payload for message in messages if message.topic == topic]


def drain(broker, publisher, client_id="sub"):
    """All that waits. A Will comes after whatever its client has published."""
    client = broker.connect(client_id, clean=False)
    first = client.receive()
    broker.connect(publisher.id, will=Will("m/end", b"", qos=1)).close()
    return [first, *client.receive_through("m/end")[:-1]]


def test_alarms_pass_a_stored_backlog_and_have_a_queue_limit_of_their_own(make_broker):
    watched = Watched(make_broker("max_queued_messages 100", urgent=ALARMS))
    publisher = offline(watched.broker)
    publish_all(publisher, [large()] * 5, "m/image")
    publish_all(publisher, numbers(150), "m/reading")
    publish_all(publisher, numbers(150), "m/alarm/door")
    metrics = watched.metrics()
    assert (metrics["lanes_urgent_waiting_messages"], metrics['lanes_waiting_messages{lane="small"}']) == (100, 195)
    messages = watched.broker.connect("sub", clean=False).receive_many(200)
    assert on("m/alarm/door", messages[:100]) == numbers(100)
    assert on("m/reading", messages) == numbers(95)
    metrics = watched.metrics()
    assert (metrics["lanes_urgent_waiting_messages"], metrics["lanes_urgent_sent_messages_total"]) == (0, 100)


@pytest.mark.parametrize(("window", "kept"), [(2, 1), (32, 2)])
def test_places_in_the_window_stay_free_for_alarms(start_broker, window, kept):
    broker = start_broker(f"max_inflight_messages {window}", urgent=ALARMS)
    client, publisher = subscriber(broker, "sub"), broker.connect()
    publish_all(publisher, numbers(100), "m/reading")
    unacknowledged = client.receive_many(window - kept, ack=False)
    publish_all(publisher, numbers(400), "m/alarm/door")
    assert on("m/alarm/door", client.receive_many(400)) == numbers(400)
    for message in unacknowledged:
        client.ack(message)
    assert on("m/reading", unacknowledged + client.receive_many(100 - window + kept)) == numbers(100)


def test_a_flood_of_alarms_starves_neither_small_nor_large(start_broker):
    broker = start_broker(UNLIMITED, urgent=ALARMS)
    publisher = offline(broker)
    publish_all(publisher, numbers(3000, 500), "m/alarm/door")
    publish_all(publisher, numbers(100, 500), "m/reading")
    publish_all(publisher, numbers(3, 20_000), "m/image")
    order = topics(broker.connect("sub", clean=False).receive_many(3103))
    assert set(order[:100]) == set(order[-500:]) == {"m/alarm/door"}


@pytest.mark.parametrize("qos", [0, 1])
def test_on_an_idle_link_an_alarm_keeps_its_place(start_broker, qos):
    """A busy machine may hold a message up for long enough to be passed, but not every time."""
    broker = start_broker(urgent=ALARMS)
    client, publisher = subscriber(broker, "sub", qos=qos), broker.connect(version=4)
    messages = [("m/a", b"1"), ("m/alarm/a", b"2"), ("m/image", large(size=20_000)), ("m/alarm/b", b"3"), ("m/b", b"4")]
    in_order = 0
    for _ in range(30):
        publish_in_one_write(publisher, messages, qos)
        in_order += topics(client.receive_many(5)) == [topic for topic, _ in messages]
    assert in_order >= 25


@pytest.mark.parametrize("count", [50, 4000])
def test_an_alarm_does_not_pass_what_it_is_tied_to(start_broker, tmp_path, count):
    """The longer backlog is parked."""
    broker = start_broker(UNLIMITED, spool_dir=tmp_path, keep_order=["m/step", "m/alarm/step"], **TIGHT)
    other = offline(broker)
    device = broker.connect("device", will=Will("m/alarm/gone", b"will", qos=1))
    publish_all(device, numbers(count), "m/reading")
    publish_all(other, numbers(count), "m/step")
    other.publish("m/alarm/step", b"")
    device.close()
    broker.wait_log("Client device .*(closed|disconnected)")
    other.publish("m/alarm/gone", b"back")
    other.publish("m/alarm/free", b"")
    messages = broker.connect("sub", clean=False).receive_many(2 * count + 4)
    order = topics(messages)
    assert order[0] == "m/alarm/free"
    assert "m/step" not in order[order.index("m/alarm/step") :]
    assert "m/reading" not in order[order.index("m/alarm/gone") :]
    assert on("m/alarm/gone", messages) == [b"will", b"back"]


@pytest.mark.parametrize("persistence", [None, "builtin"])
def test_parked_alarms_come_back_first_and_before_their_will(start_broker, tmp_path, persistence):
    broker = start_broker(UNLIMITED, spool_dir=tmp_path, persistence=persistence, **TIGHT)
    publish_all(offline(broker), numbers(3000), "m/reading")
    device = broker.connect("device", will=Will("m/will", b"", qos=1))
    publish_all(device, numbers(6000), "m/alarm/door")
    device.close()
    broker.wait_log("Client device .*(closed|disconnected)")
    broker.wait_log("moving to the spool")
    if persistence:
        broker.restart()
    messages = broker.connect("sub", clean=False).receive_many(9001)
    assert (on("m/alarm/door", messages), on("m/reading", messages)) == (numbers(6000), numbers(3000))
    assert topics(messages[:50]) == ["m/alarm/door"] * 50
    if not persistence:
        assert "m/alarm/door" not in topics(messages)[topics(messages).index("m/will") :]


@pytest.mark.parametrize("count", [50, 4000])
def test_a_topic_keeps_its_order_when_a_reload_changes_its_class(start_broker, tmp_path, count):
    broker = start_broker(UNLIMITED, spool_dir=tmp_path, memory_budget="1MB", urgent="m/a")
    publisher = offline(broker)
    for half in (numbers(2 * count)[:count], numbers(2 * count)[count:]):
        publish_all(publisher, half, "m/a")
        publish_all(publisher, half, "m/b")
        reload(broker, urgent="m/b")
    messages = broker.connect("sub", clean=False).receive_many(4 * count)
    assert on("m/a", messages) == on("m/b", messages) == numbers(2 * count)


@pytest.mark.parametrize("mount_point", ["", "site/"])
def test_an_alarm_passes_a_new_subscriptions_retained_messages_but_not_its_own(make_broker, mount_point):
    broker = make_broker(UNLIMITED, memory_budget="1MB", urgent=mount_point + ALARMS)
    port = broker.free_port()
    broker.config += f"listener {port} 127.0.0.1\n" + (mount_point and f"mount_point {mount_point}")
    broker.start()
    broker.addresses["tcp"] = port
    publisher = broker.connect()
    for number in range(300):
        publisher.publish(f"m/a/{number}", b"x", retain=True)
    publisher.publish("m/alarm/door", b"closed", retain=True)
    client = subscriber(broker, "sub")
    publisher.publish("m/alarm/fire", b"")
    publisher.publish("m/alarm/door", b"open")
    messages = client.receive_many(303)
    assert topics(messages).index("m/alarm/fire") < 200
    assert on("m/alarm/door", messages) == [b"closed", b"open"]


@pytest.mark.parametrize("overflow", ["pause", "drop"])
@pytest.mark.parametrize(("spool_limit", "size"), [("0", 100), ("4MB", 100), ("4MB", 60 * KB)])
def test_a_camera_that_fills_the_spool_costs_no_alarm_its_place(start_broker, tmp_path, spool_limit, size, overflow):
    """The largest alarms need more than is kept for them, so frames make way."""
    broker = start_broker(UNLIMITED, spool_dir=tmp_path, spool_limit=spool_limit, overflow=overflow, **TIGHT)
    publisher = offline(broker)
    publish_all(publisher, [bytes(50 * KB)] * 200, "m/frame")
    for alarm in numbers(20, size):
        publisher.publish("m/alarm/door", alarm)
        publish_all(publisher, [bytes(50 * KB)] * 2, "m/frame")
    messages = drain(broker, publisher)
    assert on("m/alarm/door", messages) == numbers(20, size)
    assert 0 < len(on("m/frame", messages)) < 120


def test_a_paused_camera_pauses_nobody_else(start_broker, tmp_path):
    broker = start_broker(UNLIMITED, spool_dir=tmp_path, spool_limit="2MB", memory_budget="2MB", urgent=ALARMS)
    client, camera, sensor = subscriber(broker, "sub"), broker.connect("camera"), broker.connect("sensor")
    count = publish_until_paused(broker, camera, 100 * KB, "m/frame")
    for number in range(count, count + 10):
        camera.send_publish("m/frame", payload(number, 100 * KB))
    camera.ping()
    publish_all(sensor, numbers(40), "m/reading")
    publish_all(sensor, numbers(40), "m/alarm/door")
    assert not broker.log_lines("Client sensor is paused")
    messages = client.receive_many(count + 90)
    assert on("m/reading", messages) == on("m/alarm/door", messages) == numbers(40)


@pytest.mark.parametrize(("seed", "spool_limit"), [(1, "100MB"), (3, "1MB")])
def test_any_mix_of_classes_keeps_each_topics_order_and_is_accounted_for(make_broker, tmp_path, seed, spool_limit):
    rules = {"keep_newest": ["m/new/#", "m/alarm/new"], "keep_order": "m/+/tied", "spool_limit": spool_limit}
    watched = Watched(make_broker(UNLIMITED, spool_dir=tmp_path, overflow="drop", **rules, **TIGHT))
    broker, chance, count = watched.broker, random.Random(seed), itertools.count()
    names = [f"m/{kind}/{name}" for kind in ("alarm", "new", "plain") for name in ("a", "new", "tied")]
    publisher, messages = offline(broker), []

    for _ in range(8):
        for _ in range(40):
            size = chance.choice([20, 200, 200, 200, 200, 200, 200, 12_000])
            batch = [b"%08d" % next(count) + bytes(size) for _ in range(20 if size < KB else 3)]
            publish_all(publisher, batch, chance.choice(names))
        device = broker.connect(will=Will(chance.choice(names[:2]), b"%08d" % next(count), qos=1))
        device.close()
        broker.wait_log(f"Client {device.id} .*(closed|disconnected)")
        client = broker.connect("sub", clean=False)
        messages += client.receive_many(chance.randrange(1, 200))
        client.ping()
        client.disconnect()
    client = broker.connect("sub", clean=False)
    while any(value for name, value in watched.metrics().items() if name.startswith("lanes_waiting_messages")):
        messages += client.receive_for(0.1)
    client.ping()
    messages += client.receive_many(len(client.inbox))

    for tied in [{name} for name in names] + [{name for name in names if name.endswith("tied")}]:
        order = [message.payload[:8] for message in messages if message.topic in tied]
        assert order == sorted(set(order)), tied
    metrics = watched.metrics()
    lost = metrics['lanes_discarded_messages_total{reason="overflow"}']
    assert (len(messages) + lost, lost > 0) == (next(count), spool_limit == "1MB")
    assert metrics["lanes_urgent_waiting_messages"] == metrics["lanes_urgent_waiting_bytes"] == 0
