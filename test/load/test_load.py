"""Loads that must not kill a broker inside its memory limit. LANES_LOAD_TIMES=10 runs them at ten times their size,
where the broker may refuse what it has no room for."""

import itertools
import os
import threading

import pytest

from broker import bulk
from broker.backlogs import KB, MB, UNLIMITED, subscriber
from broker.harness import wait_until

TIMES = int(os.environ.get("LANES_LOAD_TIMES", 1))
QUIET = "connection_messages false\n"


def still_serves(broker):
    client = subscriber(broker, "witness", "witness")
    client.publish("witness", "alive")
    assert client.receive().payload == b"alive"


def offline_sessions(broker, count, topic_filter):
    for number in range(count):
        subscriber(broker, f"away{number}", topic_filter(number), clean=False, version=4).disconnect()


def test_a_burst_at_qos_0_reaches_a_subscriber_that_reads_flat_out(start_limited):
    broker = start_limited(256 * MB, QUIET)
    reader = broker.connect(version=4)
    reader.subscribe("m", 0)
    publishers = [broker.connect(version=4) for _ in range(200)]
    burst = bulk.encode(range(500 * TIMES), "m", 100, qos=0)
    writing = threading.Thread(target=lambda: [each.stream.send(burst) for each in publishers])
    writing.start()
    reader.stream.fill(len(burst) * len(publishers), 60)
    writing.join()
    assert reader.stream.received.count(burst[: len(burst) // (500 * TIMES)]) == len(publishers)


@pytest.mark.parametrize("stored", [False, True])
def test_many_clients_subscribe_at_once_to_many_retained_messages(start_limited, stored):
    broker = start_limited(128 * MB, QUIET + "max_inflight_messages 1000", persistence="builtin" if stored else None)
    numbers = range(20_000)
    bulk.publish(broker.connect(version=4), numbers, lambda number: f"r/{number}", 20, retain=True)
    readers = [subscriber(broker, f"r{number}", "r/#", version=4, clean=not stored) for number in range(100 * TIMES)]
    still_serves(broker)
    # What persistence must store is queued at once, so at a larger size the later ones may find no room.
    for reader in readers[:100:5] if stored else readers[:: TIMES * 5]:
        bulk.expect(reader, numbers)


def test_publishers_leave_before_they_can_be_paused(start_limited):
    broker = start_limited(128 * MB, QUIET + UNLIMITED, memory_budget="8MB", spool_limit="8MB")
    stalled = subscriber(broker, "stalled", version=4)
    for number in range(9000 * TIMES):
        client = broker.connect(version=4)
        client.stream.send(bulk.encode(range(number, number + 1), "m/a", 16 * KB))
        client.close()
    still_serves(broker)
    wait_until(lambda: len(os.listdir(f"/proc/{broker.pid}/fd")) < 50, "their sockets to be closed")
    assert len(set(itertools.islice(bulk.numbers(stalled), 1000))) == 1000


def test_one_write_fans_out_to_many_offline_sessions(start_limited):
    broker = start_limited(256 * MB, QUIET + UNLIMITED, memory_budget="64MB")
    offline_sessions(broker, 10_000, lambda _: "m")
    numbers = range(200 * TIMES)
    bulk.publish(broker.connect(version=4), numbers, "m", 10)
    still_serves(broker)
    for number in (0, 9999):
        bulk.expect(broker.connect(f"away{number}", clean=False, version=4), range(200))


def test_qos_0_is_shed_from_behind_qos_1_in_many_sessions(start_limited):
    config = QUIET + UNLIMITED + "queue_qos0_messages true"
    broker = start_limited(256 * MB, config, memory_budget="16MB", spool_limit=0)
    offline_sessions(broker, 10_000, lambda _: "m")
    publisher = broker.connect(version=4)
    for number in range(14 * TIMES):
        publisher.publish("m", number.to_bytes(4), qos=1 - number % 2)
    broker.wait_log("Memory is full")
    still_serves(broker)
    away = broker.connect("away5000", clean=False, version=4)
    assert [int.from_bytes(each.payload) for each in away.receive_for(1) if each.qos][:4] == [0, 2, 4, 6]


def test_long_topics_wait_for_many_stalled_subscribers(start_limited):
    broker = start_limited(128 * MB, QUIET + UNLIMITED, memory_budget="64MB")
    stalled = [subscriber(broker, f"stalled{number}", version=4) for number in range(50)]
    publisher = broker.connect(version=4)
    for start in range(0, 3000 * TIMES, 3000):
        bulk.offer(publisher, bulk.encode(range(start, start + 3000), lambda number: f"m/{number:0998}", 11 * KB))
    still_serves(broker)
    bulk.expect(stalled[0], range(2000))


@pytest.mark.parametrize("qos", [0, 1])
def test_retained_topics_without_end(start_limited, qos):
    broker = start_limited(128 * MB, QUIET, memory_budget="64MB")
    for start in range(0, 200_000 * TIMES, 100_000):
        data = bulk.encode(range(start, start + 100_000), lambda number: f"{number}/a/b/c/d", 4, qos, retain=True)
        bulk.offer(broker.connect(version=4), data)
    still_serves(broker)
    assert subscriber(broker, "reader", "1000/a/b/c/d").receive().payload == (1000).to_bytes(4)


def test_a_million_small_messages_wait_for_one_session_across_a_restart(start_limited):
    broker = start_limited(128 * MB, UNLIMITED + "max_inflight_messages 1000", persistence="builtin")
    offline_sessions(broker, 1, lambda _: "m")
    numbers = range(1_000_000 * TIMES)
    bulk.publish(broker.connect(version=4), numbers, "m", 200)
    broker.process.terminate()
    wait_until(lambda: broker.process.poll() is not None, "the save", 60 * TIMES)
    broker.restart()
    got = bulk.numbers(broker.connect("away0", clean=False, version=4))
    assert all(a == b for a, b in zip(numbers, itertools.islice(got, len(numbers)), strict=True))


def test_a_backlog_that_sqlite_has_stored_is_restored_within_the_limit(start_limited):
    broker = start_limited(64 * MB, UNLIMITED + "max_inflight_messages 1000", persistence="sqlite")
    offline_sessions(broker, 1, lambda _: "m")
    numbers = range(150_000 * TIMES)
    bulk.publish(broker.connect(version=4), numbers, "m", 200)
    broker.restart()
    got = bulk.numbers(broker.connect("away0", clean=False, version=4))
    assert all(a == b for a, b in zip(numbers, itertools.islice(got, len(numbers)), strict=True))
