"""A disk that hangs or fails holds up only those who need it."""

import errno
import os

import pytest

from broker.backlogs import (
    KB,
    UNLIMITED,
    expect_all,
    payload,
    publish_all,
    publish_until_paused,
    spool_bytes,
    subscriber,
)
from broker.faults import attach_faults
from broker.harness import PacketType, wait_until

SIZE = 100 * KB


@pytest.fixture
def broker(make_broker):
    broker = make_broker(UNLIMITED, memory_budget="2MB")
    broker.faults = attach_faults(broker)
    broker.start()
    yield broker
    broker.faults.disk_hangs = 0


def others_are_served(broker):
    healthy = subscriber(broker, "healthy", "other/#")
    publish_all(broker.connect(), range(20), 100, "other/a")
    expect_all(healthy, range(20), 100)


def test_a_hung_write_slows_the_publisher_and_costs_an_offline_session_nothing(broker):
    subscriber(broker, "away", clean=False).disconnect()
    publisher = broker.connect()
    broker.faults.disk_hangs = 1
    for number in range(18):
        publisher.send_publish("m/a", payload(number, SIZE))
    publisher.ping()
    wait_until(lambda: broker.faults.hung_calls, "a write to hang")
    assert len(publisher.controls) < 18
    others_are_served(broker)

    broker.faults.disk_hangs = 0
    publisher.expect(PacketType.PUBACK, 18)
    expect_all(broker.connect("away", clean=False), range(18), SIZE)


def test_a_hung_read_holds_up_its_own_messages_alone(broker):
    subscriber(broker, "away", "#", clean=False).disconnect()
    publish_all(broker.connect(), range(60), SIZE)
    broker.faults.disk_hangs = 1
    client = broker.connect("away", clean=False)
    wait_until(lambda: broker.faults.hung_calls, "a read to hang")
    client.ping()
    others_are_served(broker)
    expect_all(client, range(20), 100)

    broker.faults.disk_hangs = 0
    expect_all(client, range(60), SIZE)


@pytest.mark.parametrize(("error", "text"), [(errno.ENOSPC, "No space left"), (errno.EIO, "Input/output error")])
def test_failing_writes_are_logged_and_push_back(broker, error, text):
    broker.faults.write_errno = error
    slow = subscriber(broker, "slow")
    count = publish_until_paused(broker, broker.connect(), SIZE)
    assert len(broker.log_lines(f"Cannot write to the spool in .*: {text}")) == 1
    others_are_served(broker)
    expect_all(slow, range(count), SIZE)


def test_a_read_error_that_passes_loses_nothing(broker):
    subscriber(broker, "away", clean=False).disconnect()
    publish_all(broker.connect(), range(60), SIZE)
    broker.faults.read_errno = errno.EIO
    client = broker.connect("away", clean=False)
    broker.wait_log("Cannot read from the spool in .*: Input/output error")
    broker.faults.read_errno = 0
    expect_all(client, range(60), SIZE)


@pytest.mark.parametrize("refused", [False, True])
def test_threads_start_with_the_first_spooling_and_the_spool_works_without_them(make_broker, refused):
    broker = make_broker(UNLIMITED, memory_budget="2MB")
    attach_faults(broker)
    broker.env |= {"LANES_NO_THREADS": "1"} if refused else {}
    broker.start()
    subscriber(broker, "away", clean=False).disconnect()
    idle = len(os.listdir(f"/proc/{broker.pid}/task"))
    publish_all(broker.connect(), range(60), SIZE)
    assert spool_bytes(broker) > 30 * SIZE
    assert (len(os.listdir(f"/proc/{broker.pid}/task")) == idle) == refused
    expect_all(broker.connect("away", clean=False), range(60), SIZE)


@pytest.mark.parametrize("named", [False, True])
def test_a_folder_that_cannot_be_mapped_gives_way_to_another(make_broker, named):
    broker = make_broker(UNLIMITED, persistence="builtin", memory_budget="2MB")
    attach_faults(broker)
    broker.env |= {"LANES_UNMAPPABLE": str(broker.data), "TMPDIR": str(broker.data)}
    broker.options |= {"spool_dir": broker.data} if named else {}
    broker.start()
    assert broker.log_lines(f"Cannot keep the spool in {broker.data}/?: its files cannot be mapped")

    subscriber(broker, "away", clean=False).disconnect()
    publish_all(broker.connect(), range(60), SIZE)
    assert spool_bytes(broker) > 30 * SIZE
    broker.restart()
    expect_all(broker.connect("away", clean=False), range(60), SIZE)
