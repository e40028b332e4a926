"""The two programs of a device run: `fleet` is the reference devices, `watcher` the subscriber that checks them.

Each prints "ready", starts on a line of input, and prints its findings as one line of JSON.
"""

import hashlib
import json
import math
import random
import select
import struct
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

from lab.network.hosts import CLOUD_ADDRESS, LOOPBACK_ADDRESS
from lab.network.system import ROOT
from lab.running.broker_config import PORTS

sys.path.append(str(ROOT / "examples"))
from sync_device import Device, Record

STAMP = struct.Struct("!Qd")  # a record's index, and when it was due
DIGEST_BYTES = 8
SMALLEST_PAYLOAD_BYTES = STAMP.size + DIGEST_BYTES
LIVE_BYTES = 100
KEEPALIVE_S = 3600  # a ping waits behind the largest batch of a sweep
POLL_S = 0.1
QUIET_S = 3  # for doubles to show, and for the last live record to cross a slow link


def sealed(body: bytes | bytearray) -> bytes:
    return bytes(body) + hashlib.blake2b(body, digest_size=DIGEST_BYTES).digest()


def payload(index: int, due_s: float, size_bytes: int) -> bytes:
    return sealed(STAMP.pack(index, due_s) + random.randbytes(size_bytes - SMALLEST_PAYLOAD_BYTES))


def serve(clients: list[Client], timeout_s: float) -> None:
    """One thread serves them all: with a thread each, Python's global lock would be what is measured."""
    by_socket = {end: client for client in clients if (end := client.socket())}
    if len(by_socket) < len(clients):
        sys.exit("a device lost its connection")
    writing = [end for end, client in by_socket.items() if client.want_write()]
    readable, writable, _ = select.select(by_socket, writing, [], timeout_s)
    for end in readable:
        by_socket[end].loop_read()
    for end in writable:
        by_socket[end].loop_write()


def fleet(folder: Path, count: int, records: int, record_bytes: int, batch_bytes: int, live_every_s: float) -> None:
    members = []
    for name in map("device{}".format, range(count)):
        client = Client(CallbackAPIVersion.VERSION2, name)
        device = Device(client, name, folder / f"{name}.db", batch_bytes or None)
        device.record(Record(f"d/{name}/old", payload(index, 0, record_bytes)) for index in range(records))
        members.append((name, client, device))
    print("ready", flush=True)
    sys.stdin.readline()

    start_s = time.monotonic()
    clients = [client for _, client, _ in members]
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(lambda client: client.connect(CLOUD_ADDRESS, PORTS["tcp"], KEEPALIVE_S), clients))
    # A record made earlier would be recovered with the rest, and not be live.
    while not all(device.wait_online(0) for *_, device in members):
        serve(clients, POLL_S)

    live_count, lag_s, due_s = 0, 0.0, time.monotonic() if live_every_s else math.inf
    while not all(device.wait_caught_up(0) for *_, device in members):
        serve(clients, min(POLL_S, max(0, due_s - time.monotonic())))
        while due_s <= time.monotonic():
            name, _, device = members[live_count % count]
            device.record([Record(f"d/{name}/live", payload(live_count, due_s, LIVE_BYTES))])
            live_count, lag_s, due_s = live_count + 1, max(lag_s, time.monotonic() - due_s), due_s + live_every_s
    print(json.dumps({"start_s": start_s, "live_count": live_count, "lag_s": lag_s}), flush=True)
    while True:
        serve(clients, POLL_S)


class Watcher:
    def __init__(self) -> None:
        self.seen: Counter[tuple[str, int]] = Counter()
        self.damaged = self.misordered = 0
        self.last_index: dict[str, int] = {}
        self.finished_s: dict[str, float] = {}
        self.live_latencies_s: list[float] = []

    def on_message(self, _: Client, __: Any, message: MQTTMessage) -> None:
        now_s, topic = time.monotonic(), message.topic
        if sealed(message.payload[:-DIGEST_BYTES]) != message.payload:
            self.damaged += 1
            return
        index, due_s = STAMP.unpack_from(message.payload)
        self.seen[topic, index] += 1
        if topic.endswith("/old"):
            self.misordered += index < self.last_index.get(topic, 0)
            self.last_index[topic], self.finished_s[topic] = index, now_s
        else:
            self.live_latencies_s.append(now_s - due_s)

    def findings(self) -> dict[str, Any]:
        return {
            "distinct": len(self.seen),
            "doubled": self.seen.total() - len(self.seen),
            "damaged": self.damaged,
            "misordered": self.misordered,
            "finished_s": list(self.finished_s.values()),
            "live_latencies_s": self.live_latencies_s,
        }


def watcher() -> None:
    watch, subscribed = Watcher(), threading.Event()
    client = Client(CallbackAPIVersion.VERSION2, "watcher")
    client.on_message = watch.on_message
    client.on_subscribe = lambda *_: subscribed.set()
    client.connect(LOOPBACK_ADDRESS, PORTS["tcp"])
    client.subscribe("d/#", 1)
    client.loop_start()
    subscribed.wait()
    print("ready", flush=True)
    sys.stdin.readline()
    count = -1
    while count != (count := len(watch.seen)):
        time.sleep(QUIET_S)
    client.disconnect()
    client.loop_stop()
    print(json.dumps(watch.findings()), flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "fleet":
        fleet(Path(sys.argv[2]), **json.loads(sys.argv[3]))
    else:
        watcher()
