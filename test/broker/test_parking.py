"""Backlogs of whole records in the spool, retained cursors, and the save that runs beside the loop."""

import contextlib
import os
import random
import signal
import sqlite3
from pathlib import Path

import pytest

from broker import bulk
from broker.backlogs import KB, MB, UNLIMITED, discarded, payload, spool_bytes, spool_file, subscriber, uses_at_most
from broker.harness import Will, wait_until
from broker.watching import Watched

WIDE = UNLIMITED + "max_inflight_messages 200\n"
# As records these take 20 MB.
MANY = range(30_000)


def leave(broker, client_id="away", topic_filter="m/#", **arguments):
    subscriber(broker, client_id, topic_filter, clean=False, **{"version": 4, **arguments}).disconnect()


def come_back(broker, client_id="away", **arguments):
    return broker.connect(client_id, clean=False, **{"version": 4, **arguments})


def fill(broker, numbers=MANY, topic="m/a", size=200, **arguments):
    bulk.publish(broker.connect(version=4), numbers, topic, size, **arguments)


def wait_empty(watched):
    def is_empty():
        metrics = watched.metrics()
        return metrics["lanes_spool_used_bytes"] + metrics['lanes_waiting_messages{lane="small"}'] == 0

    wait_until(is_empty, "the spool to empty")
    wait_until(lambda: watched.metrics()["lanes_memory_used_bytes"] < 200 * KB, "the budget to be given back")


@pytest.mark.parametrize("sessions", [1, 3])
def test_small_messages_leave_ram_whole_and_return_in_order(make_broker, sessions):
    watched = Watched(make_broker(WIDE, memory_budget="2MB"))
    for number in range(sessions):
        leave(watched.broker, f"away{number}")
    fill(watched.broker, topic=lambda number: f"m/{number % 7}")
    metrics = watched.metrics()
    assert metrics['lanes_waiting_messages{lane="small"}'] == sessions * len(MANY)
    assert metrics["lanes_memory_used_bytes"] < 3 * MB
    for number in range(sessions):
        bulk.expect(come_back(watched.broker, f"away{number}"), MANY)
    wait_empty(watched)


def test_a_parked_message_keeps_all_that_it_had(start_broker):
    broker = start_broker(WIDE, memory_budget="1MB")
    away = broker.connect("away", clean=False)
    away.subscribe("m/#", 2 | 8, {"SubscriptionIdentifier": 7})
    away.disconnect()
    fill(broker, range(4000))
    properties = {"UserProperty": [("a", "b")], "CorrelationData": b"\0x", "MessageExpiryInterval": 5000}
    publisher = broker.connect(will=Will("m/will", b"gone"))
    publisher.publish("m/rich", payload(1, 100), 2, True, properties)
    publisher.publish("m/stale", b"x", properties={"MessageExpiryInterval": 1})
    publisher.publish("m/large", payload(2, 200 * KB))
    publisher.publish("m/empty")
    publisher.close()
    broker.wait_log(f"{publisher.id}.* (closed|disconnected)")
    fill(broker, range(4000))
    clock = subscriber(broker, "clock", "clock")
    clock.publish("clock", b"x", retain=True, properties={"MessageExpiryInterval": 3})
    wait_until(lambda: not subscriber(broker, "late", "clock").receive_for(0.2), "two seconds to pass")

    got = [each for each in come_back(broker, version=5).receive_many(8004) if each.topic != "m/a"]
    assert [each.topic for each in got] == ["m/rich", "m/empty", "m/large", "m/will"]
    rich, empty, large, _ = got
    assert (rich.payload, rich.qos, rich.retain) == (payload(1, 100), 2, True)
    assert 4000 < rich.properties.pop("MessageExpiryInterval") < 5000
    assert rich.properties == {"UserProperty": [("a", "b")], "CorrelationData": b"\0x", "SubscriptionIdentifier": [7]}
    assert (empty.payload, large.payload) == (b"", payload(2, 200 * KB))
    wait_until(lambda: discarded(broker, "away", "expired") == 1, "the expiry to be counted")


@pytest.mark.parametrize("seed", range(3))
def test_each_topic_keeps_its_order_while_a_backlog_comes_and_goes(start_broker, seed):
    broker = start_broker(WIDE, memory_budget="1MB", latest_only="m/3")
    chance = random.Random(seed)
    reader, publisher = subscriber(broker, "away", clean=False, version=4), broker.connect(version=4)
    sent, last = {f"m/{number}": [] for number in range(4)}, {}
    total = 0

    def take():
        message = reader.receive()
        number, waiting = int.from_bytes(message.payload[:4]), sent[message.topic]
        if not (message.dup and number <= last.get(message.topic, -1)):
            assert number == waiting[0] or (message.topic == "m/3" and number in waiting)
            del waiting[: waiting.index(number) + 1]
            last[message.topic] = number

    for _ in range(40):
        topic, size = chance.choice(list(sent)), chance.choice([20, 300, 300, 12 * KB, 80 * KB])
        numbers = range(total, total := total + chance.randint(1, min(1500, 600 * KB // size)))
        bulk.publish(publisher, numbers, topic, size)
        sent[topic] += numbers
        for _ in range(chance.randint(0, 500)):
            if any(sent.values()):
                take()
        if chance.random() < 0.2:
            reader.reset()
            reader = come_back(broker)
    while any(sent.values()):
        take()


@pytest.mark.parametrize("persistence", ["builtin", "sqlite"])
@pytest.mark.parametrize("stock", [False, True])
def test_a_parked_backlog_is_saved_for_us_and_for_stock(start_broker, persistence, stock):
    broker = start_broker(WIDE, persistence=persistence, memory_budget="4MB")
    leave(broker)
    leave(broker, "other", "m/shared")
    fill(broker, range(15_000), lambda number: "m/a" if number % 50 else "m/shared")
    assert spool_bytes(broker) > 0
    broker.restart()
    broker.stock = stock
    broker.options = {} if stock else broker.options
    broker.restart()
    bulk.expect(come_back(broker), range(15_000))
    bulk.expect(come_back(broker, "other"), range(0, 15_000, 50))


def test_a_saved_backlog_is_parked_again_as_it_is_loaded(start_broker):
    broker = start_broker(WIDE, persistence="builtin", memory_budget="2MB")
    leave(broker)
    fill(broker, range(60_000))
    broker.restart()
    assert uses_at_most(broker, 25 * MB)
    bulk.expect(come_back(broker), range(60_000))


def test_a_session_that_ends_takes_its_parked_messages_from_every_store(make_broker):
    watched = Watched(make_broker(WIDE, persistence="sqlite", memory_budget="2MB"))
    broker = watched.broker
    leave(broker)
    leave(broker, "other", "m/shared")
    fill(broker, range(8000), lambda number: "m/a" if number % 50 else "m/shared")
    for client_id in ("away", "other"):
        broker.connect(client_id).disconnect()
    wait_empty(watched)
    assert discarded(broker, "away", "session ended") == 8000
    broker.stop()
    assert sqlite3.connect(broker.data / "mosquitto.sqlite3").execute("SELECT * FROM base_msgs").fetchall() == []


def test_a_changed_acl_applies_to_parked_messages(start_broker, tmp_path):
    acl = tmp_path / "acl"
    acl.write_text("topic m/#\n")
    broker = start_broker(f"{WIDE}acl_file {acl}", memory_budget="1MB")
    leave(broker)
    fill(broker, range(8000), lambda number: f"m/{number % 2}")
    acl.write_text("topic m/0\n")
    broker.reload()
    bulk.expect(come_back(broker), range(0, 8000, 2))


def test_the_queue_limit_counts_parked_messages(start_broker):
    broker = start_broker("max_queued_messages 6000", memory_budget="1MB")
    leave(broker)
    fill(broker, range(6100))
    wait_until(lambda: discarded(broker, "away", "queue full") > 0, "the limit")
    away = come_back(broker)
    bulk.expect(away, range(6000))
    fill(broker, range(9000, 9001))
    bulk.expect(away, range(9000, 9001))


def test_a_damaged_run_costs_only_its_own_messages(start_broker):
    broker = start_broker(WIDE, memory_budget="2MB")
    leave(broker)
    fill(broker)
    with spool_file(broker).open("r+b") as file:
        file.seek(MB)
        file.write(b"damage")
    got = []
    for number in bulk.numbers(come_back(broker)):
        got.append(number)
        if number == MANY[-1]:
            break
    assert got == sorted(got)
    assert 0 < len(MANY) - len(got) < 1000
    wait_until(lambda: discarded(broker, "away", "damaged") == len(MANY) - len(got), "the loss to be counted")


def test_parked_qos_0_gives_way_when_the_spool_is_full(start_broker):
    broker = start_broker(WIDE + "queue_qos0_messages true", memory_budget="2MB", spool_limit="3MB")
    subscriber(broker, "hoarder", "zero", qos=0, clean=False).disconnect()
    stalled = subscriber(broker, "stalled", version=4)
    publisher = broker.connect(version=4)
    bulk.offer(publisher, bulk.encode(MANY, "zero", 200, qos=0))
    publisher.ping()
    fill(broker, range(8000))
    bulk.expect(stalled, range(8000))


FILTERS = ["#", "a/#", "+/b/#", "+/+/3", "a/+", "+", "a/b/+/#", "none/#", "$x/#"]


def test_a_cursor_gives_what_stock_gives_in_its_order(start_broker):
    topics = ["/".join(random.Random(n).choices(["a", "b", "3", "", "$x"], k=1 + n % 5)) or "a" for n in range(600)]
    seen = []
    for broker in (start_broker(WIDE, stock=True), start_broker(WIDE, memory_budget="2MB")):
        fill(broker, range(len(topics)), topics.__getitem__, 20, retain=True)
        reader = subscriber(broker, "reader", "$end")
        for topic_filter in FILTERS:
            reader.subscribe(topic_filter)
        broker.connect().publish("$end")
        seen.append([(each.topic, each.payload, each.retain) for each in reader.receive_through("$end")])
    assert len(seen[0]) > 400
    assert seen[1] == seen[0]


def test_no_retained_value_follows_a_newer_one_while_the_set_changes(make_broker):
    watched = Watched(make_broker(WIDE, memory_budget="8MB"))
    broker = watched.broker
    fill(broker, range(3000), lambda number: f"m/{number}/x", 20, retain=True)
    reader = subscriber(broker, "reader", version=4)
    assert watched.metrics()['lanes_waiting_messages{lane="small"}'] < 1500
    publisher = broker.connect()
    for number in range(0, 2000):
        publisher.send_publish(f"m/{number}/x", b"", qos=0, retain=True)
    publisher.publish("m/2500/x", b"newer", retain=True)
    publisher.publish("m/2600/x", b"passing")
    publisher.publish("m/end")

    got = reader.receive_through("m/end")
    values = {each.topic: each.payload for each in got}
    assert [values[f"m/{number}/x"] for number in (1999, 2500, 2600)] == [b"", b"newer", b"passing"]
    assert {f"m/{number}/x" for number in range(2000, 3000)} - {each.topic for each in got if each.retain} == {
        "m/2500/x"
    }


def stopped_saver(broker):
    """Starts a save, and returns its process if that could be stopped in mid-file."""
    os.kill(broker.pid, signal.SIGUSR1)
    with contextlib.suppress(ProcessLookupError, FileNotFoundError):
        for pid in Path(f"/proc/{broker.pid}/task/{broker.pid}/children").read_text().split():
            os.kill(int(pid), signal.SIGSTOP)
            wait_until(lambda pid=pid: Path(f"/proc/{pid}/stat").read_text().split()[2] in "TZ", "it to stop")
            if (broker.data / "mosquitto.db.new").exists():
                return int(pid)
            os.kill(int(pid), signal.SIGCONT)


def test_clients_are_served_during_a_save_which_holds_the_moment_it_began(start_broker):
    broker = start_broker(WIDE, persistence="builtin", memory_budget="4MB")
    leave(broker)
    numbers = range(100_000)
    fill(broker, numbers)
    saver = wait_until(lambda: stopped_saver(broker), "a save to be under way")
    try:
        bulk.expect(come_back(broker), numbers)
        broker.kill()
    finally:
        os.kill(saver, signal.SIGCONT)
    broker.start()
    bulk.expect(come_back(broker), numbers)
