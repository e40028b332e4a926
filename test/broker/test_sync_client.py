"""The reference device against a real broker, through outages and restarts."""

import contextlib
import shutil
import sqlite3
import subprocess
import sys

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from sync_device import Device, Record

from broker.bridging import connection
from broker.harness import PATIENCE_S, ROOT


@contextlib.contextmanager
def online(broker, database, name="dev", **arguments):
    client = Client(CallbackAPIVersion.VERSION2, name)
    client.reconnect_delay_set(1, 1)
    device = Device(client, name, database, **arguments)
    client.connect("127.0.0.1", broker.port)
    client.loop_start()
    try:
        yield device
    finally:
        client.disconnect()
        client.loop_stop()
        device.close()


def records(first, last, name="dev", size=100, qos=1):
    return [Record(f"d/{name}", str(number).zfill(size).encode(), qos) for number in range(first, last + 1)]


def record_offline(database, new_records):
    device = Device(Client(CallbackAPIVersion.VERSION2), "unused", database)
    device.record(new_records)
    device.close()


def watcher(broker, version=4):
    client = broker.connect("watcher", clean=False, version=version)
    client.subscribe("d/#", 1)
    return client


def numbers(client, count):
    return [int(message.payload) for message in client.receive_many(count)]


def assert_nothing_else(broker, client):
    broker.connect().publish("d/last", "")
    assert client.receive().topic == "d/last"


@pytest.fixture
def database(tmp_path):
    return tmp_path / "device.db"


def test_catch_up_survives_outages_with_live_records_between(start_broker, database):
    broker = start_broker()
    subscriber = watcher(broker)
    record_offline(database, records(1, 6000, size=1000))
    received = []
    for number in range(6001, 6011, 2):
        with online(broker, database) as device:
            received += numbers(subscriber, 500)
            device.record(records(number, number))
        record_offline(database, records(number + 1, number + 1))
    with online(broker, database) as device:
        received += numbers(subscriber, 6010 - len(received))
        assert device.wait_caught_up(PATIENCE_S)
    assert sorted(received) == list(range(1, 6011))
    assert [number for number in received if number <= 6000] == list(range(1, 6001))
    assert_nothing_else(broker, subscriber)


@pytest.mark.parametrize("persistence", ["builtin", "sqlite"])
def test_catch_up_resumes_exactly_after_a_clean_restart(start_broker, database, persistence):
    broker = start_broker(persistence=persistence)
    subscriber = watcher(broker)
    record_offline(database, records(1, 4000))
    with online(broker, database):
        received = numbers(subscriber, 1000)
        subscriber.ping()
        broker.restart()
        # The device is back first, with more than an offline session's queue would hold.
        broker.wait_log("Device dev is catching up")
        subscriber = broker.connect("watcher", clean=False, version=4)
        received += numbers(subscriber, 3000)
    assert received == list(range(1, 4001))
    assert_nothing_else(broker, subscriber)


def test_a_crash_leaves_no_gap_and_marks_any_double(start_broker, database):
    broker = start_broker(persistence="builtin")
    subscriber = watcher(broker, version=5)
    record_offline(database, records(1, 1000))
    with online(broker, database):
        messages = subscriber.receive_many(500)
        broker.kill()
    broker.start()
    subscriber = watcher(broker, version=5)
    with online(broker, database):
        while int(messages[-1].payload) != 1000:
            messages.append(subscriber.receive())
    by_id = {dict(message.properties["UserProperty"])["lanes-record"]: int(message.payload) for message in messages}
    assert sorted(by_id.values()) == list(range(1, 1001))


def test_records_cross_a_bridge_with_no_gap_though_its_broker_crashes(start_broker, database):
    cloud = start_broker("max_queued_messages 0")
    subscriber = watcher(cloud)
    edge = start_broker(connection(cloud.port, "topic d/# out 1", "cleansession false"), persistence="builtin")
    record_offline(database, records(1, 6000, size=1000))
    with online(edge, database):
        missing = set(range(1, 6001)) - set(numbers(subscriber, 100))
        edge.restart(kill=True)
        while missing:
            missing.discard(int(subscriber.receive().payload))


def test_fifty_devices_do_not_overflow_one_subscriber(start_broker, tmp_path):
    broker = start_broker("max_queued_messages 40")
    subscriber = watcher(broker)
    names = [f"dev{index}" for index in range(50)]
    with contextlib.ExitStack() as stack:
        for name in names:
            record_offline(tmp_path / name, records(1, 100, name))
            stack.enter_context(online(broker, tmp_path / name, name))
        received = {f"d/{name}": [] for name in names}
        for message in subscriber.receive_many(5000):
            received[message.topic].append(int(message.payload))
    assert all(each == list(range(1, 101)) for each in received.values())


def test_a_database_restored_from_a_backup_loses_nothing(start_broker, database, tmp_path):
    broker = start_broker()
    subscriber = watcher(broker)
    record_offline(database, [])
    shutil.copy(database, tmp_path / "backup.db")
    record_offline(database, records(1, 5))
    with online(broker, database):
        assert numbers(subscriber, 5) == [1, 2, 3, 4, 5]
    record_offline(tmp_path / "backup.db", records(6, 7))
    with online(broker, tmp_path / "backup.db"):
        assert numbers(subscriber, 2) == [6, 7]


def test_a_record_above_the_limit_is_reported_and_kept(start_broker, database):
    broker = start_broker("max_packet_size 5000")
    subscriber = watcher(broker)
    record_offline(database, records(1, 1) + records(2, 2, size=6000) + records(3, 200))
    with online(broker, database) as device:
        assert numbers(subscriber, 199) == [1, *range(3, 201)]
        assert device.wait_settled(PATIENCE_S)
    broker.wait_log("has caught up: 199 records .* 1 missing")
    with contextlib.closing(sqlite3.connect(database)) as db:
        assert db.execute("SELECT number FROM records").fetchall() == [(2,)]


def test_a_cleared_retained_value_is_not_brought_back(start_broker, database):
    broker = start_broker()
    subscriber = broker.connect()
    subscriber.subscribe("d/#", 1 | 0x08)
    record_offline(database, [Record("d/a", b"1", retain=True), Record("d/a", b"", retain=True)])
    with online(broker, database):
        assert [message.retain for message in subscriber.receive_many(2)] == [False, True]


def test_the_program_records_its_input(start_broker, database, tmp_path):
    broker = start_broker()
    subscriber = watcher(broker)
    command = [sys.executable, ROOT / "examples/sync_device.py", "--id", "dev", "--database", database]
    command += ["--host", "127.0.0.1", "--port", str(broker.port)]
    (tmp_path / "input").write_bytes(b"\xef\xbb\xbfd/a 1\r\n\nd/# 2\n  d/b\t3 4\nd/c")
    with (
        (tmp_path / "input").open() as lines,
        subprocess.Popen(command, stdin=lines, stderr=subprocess.PIPE) as program,
    ):
        try:
            received = sorted((message.topic, message.payload) for message in subscriber.receive_many(3))
            _, errors = program.communicate(timeout=PATIENCE_S)
        finally:
            program.kill()
    assert received == [("d/a", b"1"), ("d/b", b"3 4"), ("d/c", b"")]
    assert (program.returncode, errors.partition(b":")[0]) == (1, b"Line 3 is not recorded")


def test_a_record_that_the_broker_refuses_stops_no_other(start_broker, database):
    broker = start_broker()
    subscriber = watcher(broker)
    record_offline(database, [*records(1, 2), Record("d/dev", b"3", time_ms=2**62), *records(4, 5)])
    with online(broker, database) as device:
        assert sorted(numbers(subscriber, 4)) == [1, 2, 4, 5]
        assert device.wait_caught_up(PATIENCE_S)
