"""late_after says how long a late message waited for each reason."""

import re
import time

import pytest

from broker.bridging import connection
from broker.harness import HOLDING, congested_subscriber, large, relieve, wait_until
from broker.test_reload import reload
from broker.watching import AWKWARD_ID, Admin, Watched

LATE = "lanes: A late message"
SPELL_S = 0.4


def spent(watched, topic):
    """The seconds for each reason, which the log and the page must agree on."""
    line = watched.broker.wait_log(f"{LATE} .* on {re.escape(topic)} ")
    (message,) = (each for each in watched.status()["late"] if each["topic"] == topic)
    total, *parts = map(float, re.findall(r"(\d+\.\d+) s\b", line))
    assert (total, parts) == (message["waitSeconds"], sorted(message["reasons"].values(), reverse=True))
    assert sum(parts) == pytest.approx(total, abs=0.01)
    return message["reasons"]


def test_each_reason_gets_the_time_that_the_message_spent_on_it(make_broker):
    watched = Watched(make_broker("max_inflight_messages 1", late_after="300ms"))
    broker = watched.broker
    away, publisher = broker.connect(AWKWARD_ID, clean=False), broker.connect()
    away.subscribe("m/#")
    away.disconnect()
    publisher.publish("m/first")
    time.sleep(SPELL_S)
    publisher.publish("m/second", b"12345")
    time.sleep(SPELL_S)
    back = broker.connect(AWKWARD_ID, clean=False)
    first = back.receive(ack=False)
    publisher.publish("m/third")
    time.sleep(SPELL_S)
    back.ack(first)
    back.receive_many(2)

    first, second, third = (spent(watched, f"m/{name}") for name in ("first", "second", "third"))
    assert second["offline"] >= SPELL_S <= first["offline"] - second["offline"] + 0.01
    assert second["window"] >= SPELL_S <= third["window"]
    assert "window" not in first
    assert "offline" not in third
    assert broker.log_lines(rf"for client {re.escape(AWKWARD_ID)} on m/second \(5 bytes\) waited .* s offline")
    assert watched.metrics()["lanes_late_messages_total"] == 3


def test_a_held_message_and_the_small_one_behind_it_on_its_topic_blame_congestion(make_broker):
    watched = Watched(make_broker(**HOLDING, late_after="300ms"))
    subscriber, publisher = congested_subscriber(watched.broker), watched.broker.connect()
    publisher.publish("m/image", large())
    publisher.publish("m/image", b"small")
    time.sleep(SPELL_S)
    relieve(subscriber)
    subscriber.receive_many(2)
    watched.broker.wait_log(LATE, 2)
    late = watched.status()["late"]
    assert [(each["bytes"], each["reasons"]["congestion"] >= SPELL_S) for each in late] == [(5, True), (50_000, True)]


def test_a_client_that_does_not_read_is_blamed_on_its_socket(make_broker):
    watched = Watched(make_broker(policy="none", late_after="300ms"))
    subscriber, publisher = watched.broker.connect(rcvbuf=4096), watched.broker.connect()
    subscriber.subscribe("m/#")
    publisher.publish("m/image", large(size=1_900_000))
    wait_until(lambda: watched.status()["broker"]["largeSentMessages"], "the image to start")
    publisher.publish("m/alarm")
    time.sleep(SPELL_S)
    subscriber.receive_many(2)
    assert spent(watched, "m/alarm").keys() == {"socket"}


@pytest.mark.parametrize("stock", [False, True])
def test_a_bridges_message_counts_the_outage_even_across_a_restart(make_broker, stock):
    cloud = make_broker(stock=stock)
    config = connection(cloud.port, "topic m/# out 1", "cleansession false")
    watched = Watched(make_broker(config, persistence="builtin", late_after="300ms"))
    watched.broker.connect().publish("m/alarm")
    time.sleep(SPELL_S)
    watched.broker.stop()
    cloud.start()
    watched.broker.start()
    assert spent(watched, "m/alarm")["offline"] >= SPELL_S
    assert watched.broker.log_lines(f"{LATE} for bridge up ")


def test_a_flood_is_summed_up_and_does_not_hide_another_client_or_an_alarm(make_broker):
    watched = Watched(make_broker("log_dest topic", late_after="100ms", urgent="m/alarm"))
    broker = watched.broker
    for client_id, topics in [("flooded", "m/#"), ("other", "m/last")]:
        client = broker.connect(client_id, clean=False)
        client.subscribe(topics)
        client.subscribe("$SYS/broker/log/N")
        client.disconnect()
    publisher = broker.connect()
    for topic in [*["m/reading"] * 300, "m/last", "m/alarm"]:
        publisher.publish(topic)
    time.sleep(SPELL_S)
    clients = [broker.connect(client_id, clean=False) for client_id in ("flooded", "other")]
    for client in clients:
        client.receive_through("m/last")
    broker.wait_log(f"{LATE} for client flooded on m/alarm")
    broker.wait_log(f"{LATE} for client other on m/last")
    summary = broker.wait_log(r"more late message\(s\) were not logged. The worst, for client flooded")
    assert int(summary.split()[1]) >= 250
    assert len(broker.log_lines(LATE)) < 60


def test_it_is_off_until_a_reload_or_a_command_sets_it(make_broker):
    watched = Watched(make_broker("max_inflight_messages 1"))
    broker = watched.broker
    subscriber, publisher = broker.connect(), broker.connect()
    subscriber.subscribe("m/#")

    def delay(topic, meanwhile=lambda: None):
        publisher.publish("m/ahead")
        ahead = subscriber.receive(ack=False)
        publisher.publish(topic)
        time.sleep(SPELL_S)
        meanwhile()
        time.sleep(SPELL_S)
        subscriber.ack(ahead)
        subscriber.receive()

    delay("m/unseen")
    delay("m/seen", lambda: reload(broker, late_after="0.7"))
    seen = spent(watched, "m/seen")
    assert seen["unknown"] >= SPELL_S <= seen["window"] + 0.05
    delay("m/unseen", lambda: Admin(broker).data("setSettings", settings={"late_after": "OFF"}))
    assert (watched.status()["late"], watched.status()["lateAfterSeconds"]) == ([], None)
    assert not broker.log_lines("m/unseen")


def test_a_bridges_message_blames_a_pause(make_broker, start_broker):
    cloud = start_broker()
    watched = Watched(make_broker(connection(cloud.port, "topic m/# out 1"), late_after="300ms"))
    wait_until(lambda: watched.status()["bridges"][0]["state"] == "up", "the bridge to connect")
    admin = Admin(watched.broker)
    admin.data("pauseBridge", bridge="up")
    admin.client.publish("m/reading")
    time.sleep(2 * SPELL_S)
    admin.data("resumeBridge", bridge="up")
    assert spent(watched, "m/reading")["paused"] >= SPELL_S
