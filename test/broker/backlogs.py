"""What the tests of the memory budget share."""

import contextlib
import os
import random
import re
from collections.abc import Iterable
from pathlib import Path

from broker.harness import Broker, Client, PacketType

KB = 1024
MB = 1024 * KB
UNLIMITED = "max_queued_messages 0\nmax_packet_size 268435455\n"
# How long an ack must fail to come for the publisher to look paused. The log then confirms it.
QUIET_S = 0.3

NOISE = random.Random(0).randbytes(MB + 4099)


def payload(number: int, size: int) -> bytes:
    """Different for each number, at every offset, and cheap to make again."""
    start = number * 7919 % len(NOISE)
    return (number.to_bytes(4) + NOISE[start:] + NOISE * (size // len(NOISE) + 1))[:size]


def subscriber(broker: Broker, client_id: str, topic_filter: str = "m/#", qos: int = 1, **arguments: object) -> Client:
    client = broker.connect(client_id, rcvbuf=64 * KB, **arguments)  # type: ignore[arg-type]
    client.subscribe(topic_filter, qos)
    return client


def publish_all(client: Client, numbers: Iterable[int], size: int, topic: str = "m/a", qos: int = 1) -> None:
    for number in numbers:
        assert client.publish(topic, payload(number, size), qos) < 0x80


def expect_all(client: Client, numbers: Iterable[int], size: int) -> None:
    for number in numbers:
        intact = client.receive().payload == payload(number, size)
        assert intact, f"message {number} is missing or damaged"


def publish_until_paused(broker: Broker, client: Client, size: int, topic: str = "m/a", retain: bool = False) -> int:
    """Publishes one at a time, from number 0. Returns how many were sent; the last has no ack yet."""
    for count in range(1, 100_000):
        numbered = f"{topic}/{count}" if retain else topic
        packet_id = client.send_publish(numbered, payload(count - 1, size), retain=retain)
        while True:
            with contextlib.suppress(TimeoutError):
                client.expect(PacketType.PUBACK, packet_id, QUIET_S)
                break
            if broker.log_lines(f"Client {client.id} is paused"):
                return count
    raise AssertionError("the publisher was never paused")


def spool_file(broker: Broker) -> Path:
    """The spool has no name but that of its descriptor."""
    folder = Path(f"/proc/{broker.pid}/fd")
    (path,) = [fd for fd in folder.iterdir() if re.search(r"/(#\d+|lanes-spool-\w+) \(deleted\)$", link_of(fd))]
    return path


def link_of(path: Path) -> str:
    with contextlib.suppress(FileNotFoundError):
        return os.readlink(path)
    return ""


def spool_bytes(broker: Broker) -> int:
    return spool_file(broker).stat().st_blocks * 512


def is_sanitized(broker: Broker) -> bool:
    return bool(re.search("lib[at]san", Path(f"/proc/{broker.pid}/maps").read_text()))


def uses_at_most(broker: Broker, limit_bytes: int, field: str = "VmHWM") -> bool:
    """ASan keeps freed memory back, so under it the figure says nothing and the plain build is relied on."""
    return is_sanitized(broker) or broker.memory_bytes(field) <= limit_bytes


def discarded(broker: Broker, client_id: str, reason: str) -> int:
    """The latest total in the log."""
    totals = re.findall(rf"for client {client_id}: [^;]*{reason}[^;]*; (\d+) so far", broker.log)
    return int(totals[-1]) if totals else 0
