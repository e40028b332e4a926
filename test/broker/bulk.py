"""Numbered messages by the million, for MQTT 3.1.1 clients. The harness's own calls are too slow for that."""

import contextlib
import select
from collections.abc import Callable, Iterator

from broker.harness import PATIENCE_S, Client, Packet, PacketType
from broker.harness.packets import prefixed

READ_BYTES = 1 << 20


def encode(numbers: range, topic: str | Callable[[int], str], size: int, qos: int = 1, retain: bool = False) -> bytes:
    """Each payload begins with its number."""
    packets, header, last_topic = [], b"", None
    padding = bytes(size - 4)
    for number in numbers:
        name = topic if isinstance(topic, str) else topic(number)
        if name != last_topic:
            tail = size + (2 if qos else 0)
            header = Packet(PacketType.PUBLISH, prefixed(name) + bytes(tail), qos << 1 | retain).encode()[:-tail]
            last_topic = name
        packets += [header, (number % 0xFFFF + 1).to_bytes(2) if qos else b"", number.to_bytes(4), padding]
    return b"".join(packets)


def publish(client: Client, numbers: range, topic: str | Callable[[int], str], size: int, retain: bool = False) -> None:
    """At QoS 1, returning when all are acknowledged."""
    step = max(1, min(1000, READ_BYTES // size))
    for start in range(0, len(numbers), step):
        part = numbers[start : start + step]
        client.stream.send(encode(part, topic, size, retain=retain))
        client.stream.fill(4 * len(part), PATIENCE_S)
        assert set(client.stream.take(4 * len(part))[::4]) == {PacketType.PUBACK << 4}


def offer(client: Client, data: bytes, quiet_s: float = 2) -> None:
    """Sends as much as the broker will take, and ignores its answers."""
    connection, left = client.stream.socket, memoryview(data)
    with contextlib.suppress(ConnectionError):
        while left:
            readable, writable, _ = select.select([connection], [connection], [], quiet_s)
            if not (connection.recv(READ_BYTES) if readable else writable):
                return
            if writable:
                left = left[connection.send(left[:65536]) :]


def numbers(client: Client) -> Iterator[int]:
    """The number in each message that comes, which it acknowledges at QoS 1 before it waits for more."""
    stream = client.stream
    stream.socket.settimeout(PATIENCE_S)
    while client.inbox:
        yield int.from_bytes(client.receive().payload[:4])
    while True:
        data, at, acks, found = bytes(stream.received), 0, [], []
        while at + 5 <= len(data):
            start, length, shift = at + 1, 0, 0
            while data[start] & 0x80:
                length, shift, start = length | (data[start] & 0x7F) << shift, shift + 7, start + 1
            length, start = length | data[start] << shift, start + 1
            if start + length > len(data):
                break
            body = start + 2 + (data[start] << 8 | data[start + 1])
            if data[at] & 6:
                acks.append(b"\x40\x02" + data[body : body + 2])
                body += 2
            found.append(int.from_bytes(data[body : body + 4]))
            at = start + length
        stream.take(at)
        stream.send(b"".join(acks))
        yield from found
        more = stream.socket.recv(READ_BYTES)
        assert more, "the broker closed the connection"
        stream.received += more


def expect(client: Client, wanted: range) -> None:
    for number, got in zip(wanted, numbers(client), strict=False):
        assert got == number
