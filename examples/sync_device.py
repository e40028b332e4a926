#!/usr/bin/env python3
"""A device that keeps its own history and catches up after an outage, by docs/internals/catch-up-protocol.md.

As a program, it records each line of standard input, "TOPIC PAYLOAD", whether or not the broker can be reached.
At the end of the input it waits until subscribers have every record. If it is stopped first, the next run goes on.

    echo 'ward/bed1/pulse 72' | python3 sync_device.py --id bed1 --database bed1.db
"""

import argparse
import json
import logging
import os
import re
import secrets
import sqlite3
import struct
import sys
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paho.mqtt.client import Client, ConnectFlags, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

log = logging.getLogger("sync_device")

VERSION = 1
HEADER = struct.Struct("!BxHIQQQQQ")  # version, count, request, history, after, through, newest, clock
RECORD = struct.Struct("!QQBHHI")  # number, time, flags, and the lengths of topic, properties and payload
MAX_COUNT = 0xFFFF
RETAIN = 0x04
TOO_LARGE, REFUSED = 1, 2  # why a record stays in the database: the values of its column too_large
DELETE_AT_ONCE = 1000  # records, while catching up: a transaction for each request would be the bottleneck
FORBIDDEN_IN_TOPIC = re.compile(r"[+#\x00-\x1f\x7f-\x9f\ufdd0-\ufdef]")

SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS history (id TEXT NOT NULL, newest INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS records (
    number INTEGER PRIMARY KEY, time_ms INTEGER NOT NULL, flags INTEGER NOT NULL,
    topic TEXT NOT NULL, payload BLOB NOT NULL, too_large INTEGER NOT NULL DEFAULT 0);
-- A cleared retained value leaves no trace at the broker, so older records must not bring one back. 4 is RETAIN.
CREATE TRIGGER IF NOT EXISTS cleared AFTER INSERT ON records WHEN NEW.flags & 4 AND length(NEW.payload) = 0 BEGIN
    UPDATE records SET flags = flags & ~4 WHERE topic = NEW.topic AND length(payload) > 0;
END;
"""


@dataclass(frozen=True)
class Record:
    topic: str
    payload: bytes
    qos: int = 1
    retain: bool = False
    time_ms: int | None = None  # since 1970; None is now

    def __post_init__(self) -> None:
        # The broker refuses a whole batch for one bad record, so none may enter the history.
        forbidden = FORBIDDEN_IN_TOPIC.search(self.topic) or any(ord(c) & 0xFFFE == 0xFFFE for c in self.topic)
        if forbidden or not 0 < len(self.topic.encode()) <= 0xFFFF or self.topic.count("/") > 200:
            raise ValueError(f"{self.topic!r} is not a topic name that can be published to")
        if self.qos not in (0, 1, 2):
            raise ValueError(f"QoS must be 0, 1 or 2, not {self.qos}")
        if not 0 <= (self.time_ms or 0) < 2**63:
            raise ValueError(f"{self.time_ms} is not a time in milliseconds since 1970")


@dataclass
class Answer:
    """How far the answer to one request has come."""

    request: int
    after: int
    until: int
    sent_bytes: int = 0
    ended: bool = False


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class Device:
    """Takes over the `on_connect` and `on_disconnect` of a Paho client, which the caller connects and runs.

    `batch_bytes` overrides the size that the broker suggests. Any thread may record.
    """

    def __init__(self, client: Client, client_id: str, database: Path, batch_bytes: int | None = None) -> None:
        self._client = client
        self._topic = f"$lanes/sync/{client_id}/"
        self._batch_bytes = batch_bytes
        self._changed = threading.Condition()
        self._answer: Answer | None = None  # None until the broker has spoken on this connection
        self._max_bytes = 0
        self._caught_up = False
        self._settled = 0

        self._db = sqlite3.connect(database, check_same_thread=False)
        self._db.executescript(SCHEMA)
        history, newest = self._db.execute("SELECT id, newest FROM history").fetchone() or ("", 0)
        self._history: str = history
        self._newest: int = newest
        if not self._history:
            self._start_history()

        client.on_connect = self._on_connect
        client.on_disconnect = self._on_disconnect
        client.message_callback_add(self._topic + "req", self._on_message)

    def record(self, records: Iterable[Record]) -> None:
        """Stores the records in one transaction, and then sends them live if the broker is there."""
        with self._changed:
            after = self._newest
            rows = (
                (number, now_ms() if r.time_ms is None else r.time_ms, r.qos | RETAIN * r.retain, r.topic, r.payload)
                for number, r in enumerate(records, after + 1)
            )
            with self._db:
                count = self._db.executemany("INSERT INTO records VALUES (?, ?, ?, ?, ?, 0)", rows).rowcount
                self._db.execute("UPDATE history SET newest = ?", (after + count,))
            self._newest = after + count
            while self._answer and after < self._newest:
                message, after = self._pack(0, after, self._newest, self._max_bytes, max_count=100)
                self._client.publish(self._topic + "live", message)

    def wait_online(self, timeout_s: float | None = None) -> bool:
        """Waits until new records go out live."""
        with self._changed:
            return self._changed.wait_for(lambda: self._answer is not None, timeout_s)

    def wait_caught_up(self, timeout_s: float | None = None) -> bool:
        """Waits until the broker has published all that was recorded while it could not be reached."""
        with self._changed:
            return self._changed.wait_for(lambda: self._caught_up, timeout_s)

    def wait_settled(self, timeout_s: float | None = None) -> bool:
        """Waits until subscribers have taken every record. The broker says so at most every ten seconds."""
        with self._changed:
            return self._changed.wait_for(lambda: self._settled >= self._newest, timeout_s)

    def close(self) -> None:
        self._db.close()

    def _start_history(self) -> None:
        self._history = f"{secrets.randbelow(2**64 - 1) + 1:016x}"
        self._settled = 0
        with self._db:
            self._db.execute("DELETE FROM history")
            self._db.execute("INSERT INTO history VALUES (?, ?)", (self._history, self._newest))

    def _on_connect(self, client: Client, _: Any, __: ConnectFlags, reason: ReasonCode, ___: Any) -> None:
        if reason.is_failure:
            log.error("The broker refused the connection: %s", reason)
        else:
            client.subscribe(self._topic + "req")

    def _on_disconnect(self, *_: Any) -> None:
        with self._changed:
            self._answer = None
            self._caught_up = False

    def _on_message(self, _: Client, __: Any, message: MQTTMessage) -> None:
        notice = json.loads(message.payload)
        with self._changed:
            if notice["type"] == "request":
                self._on_request(notice)
            elif notice["type"] == "refused":
                log.warning("Refused, %(reason)s, at record %(record)d: %(detail)s", notice)
                if notice["reason"] == "history_rewound" and notice["history"] == self._history:
                    self._start_history()
                elif notice["reason"] == "malformed" and notice["record"] and notice["history"] == self._history:
                    # Its batch is asked for again, and would be refused for ever.
                    with self._db:
                        self._db.execute(
                            "UPDATE records SET too_large = ? WHERE number = ?", (REFUSED, notice["record"])
                        )
            self._changed.notify_all()

    def _on_request(self, request: dict[str, Any]) -> None:
        if request["history"] == self._history and max(request["after"], request["settled"]) > self._newest:
            log.warning("The broker knows records that this database does not. Starting a new history.")
            self._start_history()
        is_ours = request["history"] == self._history
        wants_nothing = request["after"] == request["until"]
        if is_ours and request["settled"] >= self._settled + (1 if wants_nothing else DELETE_AT_ONCE):
            self._delete_through(request["settled"])

        self._max_bytes = request["max"]
        self._caught_up = is_ours and wants_nothing
        if not self._answer or self._answer.request != request["request"]:
            until = min(request["until"], self._newest)
            self._answer = Answer(request["request"], min(request["after"], until), until, ended=wants_nothing)
        self._continue(self._answer, request["credit"], min(self._batch_bytes or request["batch"], self._max_bytes))

    def _delete_through(self, number: int) -> None:
        # A new record must be on disk before it is sent, but a deletion need not wait for the disk.
        self._db.execute("PRAGMA synchronous = NORMAL")
        with self._db:
            self._db.execute(
                "DELETE FROM records WHERE number > ? AND number <= ? AND NOT too_large", (self._settled, number)
            )
        self._db.execute("PRAGMA synchronous = FULL")
        self._settled = number

    def _continue(self, answer: Answer, credit_bytes: int, batch_bytes: int) -> None:
        # QoS 0 will do: the broker asks again for whatever did not arrive.
        while answer.after < answer.until and answer.sent_bytes < credit_bytes:
            message, answer.after = self._pack(answer.request, answer.after, answer.until, batch_bytes)
            answer.sent_bytes += len(message)
            self._client.publish(self._topic + "rep", message)
        if answer.after == answer.until and not answer.ended:
            answer.ended = True
            self._client.publish(self._topic + "end", self._header(0, answer.request, answer.after, answer.until))

    def _pack(
        self, request: int, after: int, until: int, target_bytes: int, max_count: int = MAX_COUNT
    ) -> tuple[bytes, int]:
        """Returns a message of the first records in (after, until], and the number that it goes through."""
        parts: list[bytes] = []
        too_large: list[tuple[int, int]] = []
        size, through, last_topic = HEADER.size, until, ""
        rows = self._db.execute(
            "SELECT number, time_ms, flags, topic, payload FROM records"
            " WHERE number > ? AND number <= ? AND too_large != ? ORDER BY 1",
            (after, until, REFUSED),
        )
        for number, time_ms, flags, topic, payload in rows:
            name = b"" if topic == last_topic else topic.encode()
            part = RECORD.pack(number, time_ms, flags, len(name), 0, len(payload)) + name + payload
            if parts and (size + len(part) > target_bytes or len(parts) == max_count):
                through = number - 1
                break
            if size + len(part) > self._max_bytes:
                log.error(
                    "Record %d is above the broker's %d bytes. It stays in the database.", number, self._max_bytes
                )
                too_large.append((TOO_LARGE, number))
                continue
            parts.append(part)
            size += len(part)
            last_topic = topic
        rows.close()
        if too_large:
            with self._db:
                self._db.executemany("UPDATE records SET too_large = ? WHERE number = ?", too_large)
        return b"".join([self._header(len(parts), request, after, through), *parts]), through

    def _header(self, count: int, request: int, after: int, through: int) -> bytes:
        return HEADER.pack(VERSION, count, request, int(self._history, 16), after, through, self._newest, now_ms())


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--id", required=True, help="the MQTT client id")
    parser.add_argument("--database", required=True, type=Path, help="the SQLite file that holds the history")
    parser.add_argument("--host", default="localhost")
    parser.add_argument("--port", type=int, default=1883)
    parser.add_argument("--username", help="its password is read from MQTT_PASSWORD")
    parser.add_argument("--cafile", help="use TLS, and trust these certificates")
    parser.add_argument("--qos", type=int, choices=(0, 1, 2), default=1)
    parser.add_argument("--retain", action="store_true")
    arguments = parser.parse_args()
    if not arguments.id or set(arguments.id) & set("+#"):
        parser.error("--id is part of a topic, so it cannot be empty or hold + or #")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    client = Client(CallbackAPIVersion.VERSION2, arguments.id)
    client.username_pw_set(arguments.username, os.environ.get("MQTT_PASSWORD"))
    client.reconnect_delay_set(max_delay=10)
    client.on_connect_fail = lambda *_: log.warning("Cannot reach %s. Still recording.", arguments.host)
    try:
        if arguments.cafile:
            client.tls_set(arguments.cafile)
        device = Device(client, arguments.id, arguments.database)
    except (OSError, sqlite3.Error) as error:
        log.error("Cannot use %s: %s", arguments.cafile if isinstance(error, OSError) else arguments.database, error)
        return 2
    client.connect_async(arguments.host, arguments.port)
    client.loop_start()

    status = 0
    try:
        for line_number, line in enumerate(sys.stdin.buffer, 1):
            if not line.strip():
                continue
            topic, *payload = line.rstrip(b"\r\n").split(maxsplit=1)
            try:
                device.record([Record(topic.decode("utf-8-sig"), b"".join(payload), arguments.qos, arguments.retain)])
            except ValueError as error:
                log.error("Line %d is not recorded: %s", line_number, error)
                status = 1
        device.wait_settled()
    except KeyboardInterrupt:
        status = 130
    client.disconnect()
    client.loop_stop()
    device.close()
    return status


if __name__ == "__main__":
    sys.exit(main())
