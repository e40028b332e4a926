"""Has the release write the files in stored/. They are committed, so this is only needed to add to them.

    ./dev build released && apt-get install libfaketime
    PYTHONPATH=test ~/.cache/mosquitto-lanes/venv-*/bin/python -m compat.make_stored

The brokers' clock is set back, so that what should have expired has, on any machine.
"""

import contextlib
import json
import shutil
import sqlite3
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from broker.bridging import AGREED, FarEnd
from broker.harness import Broker, PacketType, Will
from broker.raw_device import RawDevice, Rec, numbered
from compat import stored_files as stored

NO_LOCAL, RETAIN_AS_PUBLISHED = 0x04, 0x08
# Several times the longest that the journal and the cursors put off a write.
LAZY_WRITES_S = 2
BEHIND_S, AHEAD_S = 5 * 365 * 86400, 70 * 365 * 86400

MakeBroker = Callable[..., Broker]


def clock(offset_s: int) -> dict[str, str]:
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None) or sys.exit("Install libfaketime.")
    return {"LD_PRELOAD": str(library), "FAKETIME": f"{offset_s:+}", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}


def write_cursors(broker: Broker) -> None:
    whole = RawDevice(broker, newest=40, name="whole")
    whole.reply(numbered(1, 40))
    whole.end()
    whole.hear("request", after=40)

    gaps = RawDevice(broker, newest=9, name="site/gäps")
    gaps.reply(numbered(1, 4))
    gaps.live(Rec(10))
    gaps.live(Rec(2**40))

    for username, newest in (("alice", 3), ("bob", 7)):
        shared = RawDevice(broker, newest=newest, name="shared", username=username)
        shared.history = 2**64 - newest
        shared.reply(numbered(1, newest))
        shared.end()
        shared.hear("request", after=newest)


def write_edge(make_broker: MakeBroker) -> dict[str, Any]:
    cloud, plain = make_broker("message_size_limit 3"), make_broker(plugin=None)
    edge = make_broker(stored.edge_config(cloud.port, plain.port), env=clock(-BEHIND_S), **stored.EDGE_OPTIONS)
    edge.options["spool_dir"] = edge.data
    for broker in (cloud, plain, edge):
        broker.start()
    edge.wait_log("Bridge plain is an ordinary one")
    edge.wait_log(AGREED)
    publisher = edge.connect()
    publisher.publish("m/refused", "too long")
    edge.wait_log("has set aside 1 message")
    cloud.stop()
    plain.stop()
    # So that the file itself holds something, as well as its log.
    edge.restart()

    publisher = edge.connect()
    for message in stored.BACKLOG:
        publisher.publish(*message)
    publisher.publish("m/stale", "expired", properties={"MessageExpiryInterval": 3600})
    publisher.publish("m/lasting", "kept", properties={**stored.PROPERTIES, "MessageExpiryInterval": stored.LONG_S})
    camera = edge.connect("camera", will=Will("m/gone", b"camera"))
    camera.publish("m/camera", stored.image(200_000))
    camera.reset()
    write_cursors(edge)
    time.sleep(LAZY_WRITES_S)
    edge.kill()
    stored.pack(edge.data, "edge")
    return {"expires": int(time.time()) - BEHIND_S + stored.LONG_S}


def write_cloud(make_broker: MakeBroker) -> dict[str, Any]:
    # A first run, with its clock far ahead, reserves ids that no later clock will reach. And it crashes.
    cloud = make_broker(persistence="builtin", env=clock(AHEAD_S))
    cloud.addresses["tcp"] = stored.SITE_PORT
    cloud.start()
    FarEnd(cloud).connect()
    cloud.kill()
    cloud.env = clock(-BEHIND_S)
    cloud.start()
    publisher = cloud.connect()

    far = FarEnd(cloud)
    hello = far.connect(expiry_s=stored.LONG_S, username="site")
    far.client.subscribe("down/#", 2 | NO_LOCAL | RETAIN_AS_PUBLISHED)
    publisher.publish("down/state", "crossed", retain=True)
    far.read_until(1)
    for flow, message_id in ((0, 5), (9, 2**62)):
        far.send_message(message_id, "up/value", b"before", flow=flow)
    far.wait_settled()
    for topic in ("down/a", "down/b", "down/a"):
        publisher.publish(topic, "unconfirmed")
    far.read_until(4, acknowledge=False)
    far.client.disconnect()
    publisher.publish("down/a", "unsent")

    for name, expiry_s in (("picky", stored.LONG_S), ("gone", 86400)):
        other = FarEnd(cloud, name)
        other.connect(expiry_s=expiry_s)
        other.client.subscribe(f"{name}/#", 1 | NO_LOCAL | RETAIN_AS_PUBLISHED, {"SubscriptionIdentifier": 300})
        other.client.disconnect()
    publisher.publish("gone/a", "too late")

    # The highest ids go to messages that are confirmed, and so leave no row.
    done = FarEnd(cloud, "done")
    done.connect(expiry_s=stored.LONG_S)
    done.client.subscribe("done")
    for _ in range(10):
        publisher.publish("done")
    done.read_until(10)
    done.client.disconnect()

    away = cloud.connect("away", clean=False)
    away.subscribe("queue/#", 2)
    away.disconnect()
    for payload in (stored.image(50_000), b"small"):
        publisher.publish("queue/a", payload)
    sensor = cloud.connect("sensor", clean=False)
    sensor.expect(PacketType.PUBREC, sensor.send_publish("queue/a", "not released", qos=2))

    write_cursors(cloud)
    time.sleep(LAZY_WRITES_S)
    cloud.stop()
    stored.pack(cloud.data, "cloud")
    unconfirmed = [[record.topic.decode(), record.flow, record.id] for record in far.delivered[1:]]
    return {"stream": hello.stream, "unconfirmed": unconfirmed, "highest_id": max(done.seen_ids)}


def empty_tables(scratch: Path) -> set[str]:
    tables, filled = set(), set()
    for name in ("edge", "cloud"):
        (scratch / name).mkdir()
        stored.unpack(name, scratch / name)
        for file in (scratch / name).glob("lanes-*.db"):
            with contextlib.closing(sqlite3.connect(file)) as database:
                for (table,) in database.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall():
                    tables.add(table)
                    if database.execute(f"SELECT 1 FROM {table}").fetchone():
                        filled.add(table)
    return tables - filled


def main() -> None:
    shutil.rmtree(stored.STORED, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as cleanup:

        def make_broker(config: str = "", **keywords: Any) -> Broker:
            broker = Broker(Path(tempfile.mkdtemp(dir=scratch)), config, released=True, **keywords)
            cleanup.callback(broker.finish)
            return broker

        stored.FACTS.write_text(json.dumps(write_edge(make_broker) | write_cloud(make_broker)) + "\n")
        if empty := empty_tables(Path(scratch)):
            sys.exit(f"No stored file has a row in: {', '.join(sorted(empty))}")


if __name__ == "__main__":
    main()
