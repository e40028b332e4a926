"""Half-received packets are charged for what has come, stay within the budget, and all finish."""

import resource
from concurrent.futures import ThreadPoolExecutor

import pytest

from broker.backlogs import KB, MB, UNLIMITED, expect_all, payload, publish_all, subscriber, uses_at_most
from broker.harness import Message, PacketType
from broker.harness.packets import encode_publish

# The broker itself, with OpenSSL and SQLite.
BASE = 16 * MB


@pytest.fixture(autouse=True)
def many_sockets():
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def packet_of(size):
    return encode_publish(5, Message("m/up", payload(0, size), 1, packet_id=1)).encode()


def begin_uploads(broker, count, start):
    uploaders = [broker.connect() for _ in range(count)]
    for uploader in uploaders:
        uploader.stream.send(start)
    broker.connect().ping()
    return uploaders


@pytest.mark.parametrize(
    ("count", "size", "sent"),
    [(200, 120 * KB, 100), (2000, 120 * KB, 100), (1000, 16000, 100), (200, MB, 100), (200, 30 * MB, 20 * KB)],
)
def test_what_is_only_announced_takes_nobody_s_room(start_broker, count, size, sent):
    broker = start_broker(UNLIMITED, memory_budget="16MB", spool_limit="64MB")
    subscriber(broker, "away", "m/a", clean=False).disconnect()
    begin_uploads(broker, count, packet_of(size)[:sent])
    publisher = broker.connect()
    publish_all(publisher, range(3000), KB)
    publish_all(publisher, range(200), 100 * KB)
    publish_all(publisher, range(2), 10 * MB)

    client = broker.connect("away", clean=False)
    expect_all(client, range(3000), KB)
    expect_all(client, range(200), 100 * KB)
    expect_all(client, range(2), 10 * MB)
    assert not broker.log_lines("Memory is full")


@pytest.mark.parametrize(
    ("count", "size", "spool_limit"), [(300, 120 * KB, "auto"), (60, MB, "auto"), (6, 9 * MB, "12MB"), (6, 9 * MB, 0)]
)
def test_uploads_that_were_all_let_in_finish_within_the_budget(start_broker, count, size, spool_limit):
    broker = start_broker(UNLIMITED, memory_budget="4MB", spool_limit=spool_limit)
    packet = packet_of(size)
    uploaders = begin_uploads(broker, count, packet[:100])

    def finish(uploader):
        uploader.stream.send(packet[100:-1])
        uploader.stream.send(packet[-1:])
        uploader.expect(PacketType.PUBACK)

    with ThreadPoolExecutor(count) as threads:
        list(threads.map(finish, uploaders))
    assert uses_at_most(broker, BASE + (4 * MB if spool_limit == "auto" else 28 * MB))


def test_uploads_that_stop_short_cost_an_offline_session_nothing(start_broker):
    broker = start_broker(UNLIMITED, memory_budget="4MB")
    subscriber(broker, "away", "m/a", clean=False).disconnect()
    packet = packet_of(40 * KB)
    uploaders = begin_uploads(broker, 600, packet[:100])
    for uploader in uploaders:
        uploader.stream.send(packet[100:-1])
    publish_all(broker.connect(), range(500), 10 * KB)
    expect_all(broker.connect("away", clean=False), range(500), 10 * KB)
    assert uses_at_most(broker, BASE + 10 * MB)

    for uploader in uploaders:
        uploader.stream.send(packet[-1:])
    for uploader in uploaders:
        uploader.expect(PacketType.PUBACK)
