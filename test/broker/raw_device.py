"""A device that sends only what a test tells it to, written from docs/internals/catch-up-protocol.md alone."""

import json
import struct
import time
from dataclasses import dataclass
from typing import Any

from broker.harness import Broker

HISTORY = 0x0123456789ABCDEF
OPEN = 2**53 - 1


def now_ms() -> int:
    return time.time_ns() // 1_000_000


@dataclass
class Rec:
    number: int
    topic: str | bytes = "d/value"
    payload: bytes | None = None  # None is the number in digits
    qos: int = 1
    retain: bool = False
    time_ms: int = 1_700_000_000_123
    properties: bytes = b""

    def encode(self) -> bytes:
        topic = self.topic.encode() if isinstance(self.topic, str) else self.topic
        payload = str(self.number).encode() if self.payload is None else self.payload
        lengths = len(topic), len(self.properties), len(payload)
        fixed = struct.pack("!QQBHHI", self.number, self.time_ms, self.qos | self.retain << 2, *lengths)
        return fixed + topic + self.properties + payload


def numbered(first: int, last: int, **fields: Any) -> list[Rec]:
    return [Rec(number, **fields) for number in range(first, last + 1)]


class RawDevice:
    def __init__(self, broker: Broker, newest: int, name: str = "dev", subscribe: bool = True, **arguments: Any):
        self.client = broker.connect(name, **arguments)
        self.prefix = f"$lanes/sync/{name}/"
        self.newest = newest
        self.history = HISTORY
        self.clock_lead_ms = 0
        if subscribe:
            self.client.subscribe(self.prefix + "req")
        self.request = self.hear("request")

    def hear(self, kind: str, **fields: object) -> dict[str, Any]:
        """Waits for a message from the broker that has this type and these fields."""
        while True:
            message = self.client.receive()
            assert message.topic == self.prefix + "req"
            notice: dict[str, Any] = json.loads(message.payload)
            if notice["type"] == "request":
                self.request = notice
            if notice["type"] == kind and fields.items() <= notice.items():
                return notice

    def encode(self, records: list[Rec], after: int, through: int, request: int) -> bytes:
        numbers = self.history, after, through, self.newest, now_ms() + self.clock_lead_ms
        return struct.pack("!BBHI5Q", 1, 0, len(records), request, *numbers) + b"".join(r.encode() for r in records)

    def batch(self, records: list[Rec]) -> bytes:
        return self.encode(records, records[0].number - 1, records[-1].number, self.request["request"])

    def reply(self, records: list[Rec], qos: int = 1) -> int:
        return self.client.publish(self.prefix + "rep", self.batch(records), qos)

    def live(self, record: Rec) -> int:
        self.newest = max(self.newest, record.number)
        return self.client.publish(self.prefix + "live", self.encode([record], record.number - 1, record.number, 0))

    def end(self) -> None:
        through = min(self.request["until"], self.newest)
        self.client.publish(self.prefix + "end", self.encode([], through, through, self.request["request"]))
