"""Parked messages and retained cursors, where they meet latest_only, a full spool, and many sessions."""

import itertools
import random
import sqlite3

import pytest

from broker import bulk
from broker.backlogs import KB, MB, UNLIMITED, subscriber, uses_at_most
from broker.harness import wait_until
from broker.test_parking import WIDE, come_back, fill, leave, wait_empty
from broker.watching import Watched


def waiting(watched):
    return sum(value for name, value in watched.metrics().items() if name.startswith("lanes_waiting_messages{"))


def retain(broker, count):
    fill(broker, range(count), lambda number: f"m/r/{number}", 20, retain=True)


@pytest.mark.parametrize("online", [True, False])
def test_latest_only_replaces_behind_a_retained_cursor(make_broker, online):
    watched = Watched(make_broker("max_queued_messages 100", memory_budget="8MB", latest_only="m/r/1999"))
    broker = watched.broker
    retain(broker, 2000)
    reader = subscriber(broker, "away", clean=False, version=4)
    if not online:
        reader.close()
    before = waiting(watched)
    fill(broker, range(5000, 5500), "m/r/1999")
    assert waiting(watched) == before + 1

    reader = reader if online else come_back(broker)
    got = list(itertools.takewhile(lambda number: number != 5499, bulk.numbers(reader)))
    assert got in (list(range(1999)), list(range(2000)))


def test_latest_only_under_keep_order_replaces_as_it_comes_back(start_broker):
    broker = start_broker(WIDE, memory_budget="1MB", latest_only="m/state", keep_order="m/#")
    leave(broker)
    fill(broker, range(4000))
    fill(broker, range(5000, 8000), "m/state")
    got = list(itertools.takewhile(lambda number: number != 7999, bulk.numbers(come_back(broker))))
    assert got == sorted(got)
    assert got[:4000] == list(range(4000))
    assert len(got) < 5000


def test_a_message_for_many_sessions_is_not_copied_for_each(make_broker):
    watched = Watched(make_broker(UNLIMITED + "connection_messages false", memory_budget="8MB"))
    broker = watched.broker
    retain(broker, 6000)
    for number in range(400):
        subscriber(broker, f"away{number}", clean=False, version=4).close()
    fill(broker, range(6000, 6010), size=60 * KB)
    assert watched.metrics()["lanes_spool_used_bytes"] < 8 * MB
    assert uses_at_most(broker, 30 * MB)
    bulk.expect(come_back(broker, "away7"), range(6010))


@pytest.mark.parametrize("persistence", [None, "sqlite"])
def test_overflow_drop_sheds_no_more_runs_than_it_must(make_broker, persistence):
    options = {"memory_budget": "2MB", "spool_limit": "6MB", "overflow": "drop"}
    watched = Watched(make_broker(WIDE, persistence=persistence, **options))
    broker = watched.broker
    stalled = subscriber(broker, "stalled", clean=False, version=4)
    publisher, counts = broker.connect(version=4), []
    for start in range(0, 10_000, 100):
        bulk.publish(publisher, range(start, start + 100), "m/a", KB)
        counts.append(waiting(watched))
    assert 4000 < min(counts[70:]) <= max(counts) < 9000

    numbers = bulk.numbers(stalled)
    got = list(itertools.islice(numbers, 3000))
    bulk.publish(publisher, range(10_000, 10_001), "m/a", KB)
    got += itertools.takewhile(lambda number: number != 10_000, numbers)
    assert got == sorted(set(got))
    wait_empty(watched)
    broker.stop()
    if persistence:
        database = sqlite3.connect(broker.data / "mosquitto.sqlite3")
        assert database.execute("SELECT COUNT(*) FROM client_msgs").fetchall() == [(0,)]


@pytest.mark.parametrize("persistence", [None, "builtin", "sqlite"])
def test_whatever_sessions_do_each_topic_keeps_its_order_and_all_is_given_back(make_broker, persistence):
    config = UNLIMITED + "queue_qos0_messages true"
    watched = Watched(make_broker(config, persistence=persistence, memory_budget="1MB", latest_only="m/r/7"))
    broker, chance = watched.broker, random.Random(persistence or "")
    # With SQLite a shared message keeps its record in RAM, and this budget has no room for so many.
    names = ["a"] if persistence == "sqlite" else ["a", "b", "c"]
    readers = {name: subscriber(broker, name, clean=False, version=4) for name in names}
    # For each session and topic, what it has yet to receive.
    owed = {name: {f"m/{number}": [] for number in range(3)} for name in names}
    total = 0

    def take(name):
        message = readers[name].receive()
        number, numbers = int.from_bytes(message.payload[:4]), owed[name].get(message.topic)
        if numbers is not None and not (message.dup and number not in numbers):
            assert number == numbers.pop(0)

    for _ in range(60):
        name, step = chance.choice(names), chance.choice("pppprrtttsuocx")
        if step == "p":
            topic, size = f"m/{chance.randrange(3)}", chance.choice([20, 300, 3 * KB, 12 * KB, 80 * KB])
            numbers = range(total, total := total + chance.randint(1, min(600, 500 * KB // size)))
            fill(broker, numbers, topic, size)
            for each in names:
                owed[each][topic] += numbers
        elif step == "r":
            retain(broker, chance.randint(1, 300))
        elif step == "t":
            for _ in range(chance.randint(0, 700)):
                if any(owed[name].values()):
                    take(name)
        elif step in "su":
            if step == "u":
                readers[name].unsubscribe("m/#")
            readers[name].subscribe("m/#")
        elif step == "o":
            readers[name] = come_back(broker, name)
        elif step == "c":
            broker.connect(name).disconnect()
            readers[name] = subscriber(broker, name, clean=False, version=4)
            owed[name] = {topic: [] for topic in owed[name]}
        elif persistence:
            broker.restart()
            readers = {name: come_back(broker, name) for name in names}
    for name in names[:2]:
        while any(owed[name].values()):
            take(name)

    for name in names:
        broker.connect(name).disconnect()
    publisher = broker.connect()
    for number in range(300):
        publisher.send_publish(f"m/r/{number}", b"", qos=0, retain=True)
    wait_empty(watched)
    assert waiting(watched) == 0


def test_a_session_that_expires_lets_go_of_its_runs_and_cursors(make_broker):
    watched = Watched(make_broker(WIDE, memory_budget="2MB"))
    broker = watched.broker
    publisher = broker.connect()
    for number in range(500):
        publisher.publish(f"m/r/{number}", b"x", retain=True, properties={"MessageExpiryInterval": 2})
    readers = [subscriber(broker, name, properties={"SessionExpiryInterval": 1}) for name in "ab"]
    fill(broker, range(8000))
    for reader in readers:
        reader.close()
    wait_until(lambda: waiting(watched) == 0, "the sessions to expire")
    wait_until(lambda: not subscriber(broker, "late").receive_for(0.2), "the retained messages to expire")
    wait_empty(watched)


def test_sqlite_has_what_was_parked_when_the_broker_is_killed(start_broker):
    broker = start_broker(WIDE, persistence="sqlite", memory_budget="1MB")
    leave(broker, topic_filter="$share/group/m/#")
    fill(broker, range(5000))
    database = sqlite3.connect(broker.data / "mosquitto.sqlite3")
    wait_until(lambda: database.execute("SELECT COUNT(*) FROM client_msgs").fetchall() == [(5000,)], "a commit")
    database.close()
    broker.restart(kill=True)
    bulk.expect(come_back(broker), range(5000))


@pytest.mark.parametrize("stock", [False, True])
def test_properties_and_overlapping_subscriptions_are_saved_from_runs(start_broker, stock):
    broker = start_broker(WIDE, persistence="builtin", memory_budget="1MB")
    away = broker.connect("away", clean=False)
    away.subscribe("m/#", 2, {"SubscriptionIdentifier": 1})
    away.subscribe("m/rich", 2, {"SubscriptionIdentifier": 2})
    away.disconnect()
    fill(broker, range(3000))
    properties = {"UserProperty": [("a", "b")], "ResponseTopic": "r", "ContentType": "t", "PayloadFormatIndicator": 1}
    broker.connect(username="user").publish("m/rich", "text", 2, properties=properties)
    broker.stock, broker.options = stock, {} if stock else broker.options
    broker.restart()
    got = come_back(broker, version=5).receive_many(3002)[3000:]
    assert sorted(each.properties.pop("SubscriptionIdentifier") for each in got) == [[1], [2]]
    assert [(each.payload, each.qos, each.properties) for each in got] == [(b"text", 2, properties)] * 2


def test_wide_windows_of_retained_messages_stay_within_the_reserve(make_broker):
    watched = Watched(make_broker("max_inflight_messages 2000", memory_budget="2MB"))
    numbers = range(1500)
    bulk.publish(watched.broker.connect(version=4), numbers, lambda number: f"r/{number}", 20, retain=True)
    readers = [watched.broker.connect(version=4) for _ in range(400)]
    for reader in readers:
        reader.subscribe("r/#", 1)
    # Their windows would take 86 MB, and the budget's first allowance ends at 26 MB.
    assert watched.metrics()["lanes_memory_used_bytes"] < 28 << 20
    for reader in (readers[-1], readers[0]):
        bulk.expect(reader, numbers)
