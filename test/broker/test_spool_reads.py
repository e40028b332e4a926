"""The spool reads back little more than it delivers, however the payloads lie."""

import re
from pathlib import Path

import pytest

from broker.backlogs import KB, MB, UNLIMITED, expect_all, payload, publish_all, subscriber
from broker.harness import PacketType


def spool_read_bytes(broker):
    """What the broker's other threads have read, which leaves out the sockets."""
    threads = [task for task in Path(f"/proc/{broker.pid}/task").iterdir() if task.name != str(broker.pid)]
    return sum(int(re.findall(r"rchar: (\d+)", (task / "io").read_text())[0]) for task in threads)


def spool_by_turns(broker, sessions, rounds, size):
    for i in range(sessions):
        subscriber(broker, f"away{i}", f"m/{i}", clean=False).disconnect()
    subscriber(broker, "ballast", "ballast", clean=False).disconnect()
    publisher = broker.connect()
    for number in range(rounds):
        for packet_id in [publisher.send_publish(f"m/{i}", payload(number, size)) for i in range(sessions)]:
            publisher.expect(PacketType.PUBACK, packet_id)
    publish_all(publisher, range(50), 100 * KB, "ballast")


@pytest.mark.parametrize(
    ("size", "sessions", "rounds"), [(128, 20, 600), (3 * KB, 20, 60), (17 * KB, 20, 20), (100 * KB, 20, 5), (MB, 8, 3)]
)
@pytest.mark.parametrize("readers", ["one", "all"])
def test_at_most_twice_what_is_delivered(start_broker, size, sessions, rounds, readers):
    broker = start_broker(UNLIMITED, memory_budget="4MB")
    spool_by_turns(broker, sessions, rounds, size)
    count = 1 if readers == "one" else sessions
    clients = [broker.connect(f"away{i}", clean=False, rcvbuf=64 * KB) for i in range(count)]
    for number in range(rounds):
        for client in clients:
            expect_all(client, [number], size)

    ratio = spool_read_bytes(broker) / (count * rounds * size)
    assert 0.5 < ratio <= 2
