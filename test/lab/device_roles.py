"""The two programs of a device run: `fleet` is the reference devices, `watcher` the subscriber that checks them.

Each prints "ready", starts on a line of input, and prints its findings as one line of JSON.
"""

import hashlib
import itertools
import json
import random
import struct
import sys
import threading
import time
from collections import Counter
from pathlib import Path
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

from lab.broker_config import PORTS
from lab.network import CLOUD_ADDRESS, LOOPBACK_ADDRESS
from lab.system import ROOT

sys.path.append(str(ROOT / "examples"))
from sync_device import Device, Record

STAMP = struct.Struct("!Qd")  # a record's index, and when it was due
DIGEST_BYTES = 8
SMALLEST_PAYLOAD_BYTES = STAMP.size + DIGEST_BYTES
LIVE_BYTES = 100
KEEPALIVE_S = 3600  # a ping waits behind the largest batch of a sweep
QUIET_S = 3  # for doubles to show, and for the last live record to cross a slow link


def sealed(body: bytes | bytearray) -> bytes:
    return bytes(body) + hashlib.blake2b(body, digest_size=DIGEST_BYTES).digest()


def payload(index: int, due_s: float, size_bytes: int) -> bytes:
    return sealed(STAMP.pack(index, due_s) + random.randbytes(size_bytes - SMALLEST_PAYLOAD_BYTES))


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
    for _, client, _ in members:
        client.connect_async(CLOUD_ADDRESS, PORTS["tcp"], KEEPALIVE_S)
        client.loop_start()
    caught_up, lags_s = threading.Event(), [0.0]

    def record_live(place: int, name: str, device: Device) -> None:
        # One made earlier would be recovered with the rest, and not be live.
        device.wait_online()
        due_s = time.monotonic() + (place + 1) * live_every_s
        for index in itertools.count():
            if caught_up.wait(due_s - time.monotonic()):
                break
            device.record([Record(f"d/{name}/live", payload(index, due_s, LIVE_BYTES))])
            lags_s.append(time.monotonic() - due_s)
            due_s += count * live_every_s

    recorders = [
        threading.Thread(target=record_live, args=(place, name, device))
        for place, (name, _, device) in enumerate(members if live_every_s else [])
    ]
    for recorder in recorders:
        recorder.start()
    for *_, device in members:
        device.wait_caught_up()
    caught_up.set()
    for recorder in recorders:
        recorder.join()
    print(json.dumps({"start_s": start_s, "live_count": len(lags_s) - 1, "lag_s": max(lags_s)}), flush=True)
    sys.stdin.readline()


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
