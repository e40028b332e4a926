"""Saving mosquitto.db where that is hard."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from broker import bulk
from broker.backlogs import KB, UNLIMITED
from broker.harness import large
from broker.sandbox import sandbox


@pytest.mark.parametrize("plugin", ["default", None])
@pytest.mark.parametrize("excess", ["messages", "subscriptions"])
def test_a_full_disk_leaves_the_broker_running_and_the_old_file_whole(make_broker, plugin, excess):
    broker = make_broker("autosave_interval 1", persistence="builtin", plugin=plugin)
    sandbox(broker, "--mount", f"mount -t tmpfs -o size=2m disk {broker.data}")
    broker.start()
    data = Path(f"/proc/{broker.pid}/root{broker.data}")
    subscriber, publisher = broker.connect("sub", clean=False), broker.connect()
    subscriber.subscribe("m")
    publisher.publish("kept", "the old file has this", retain=True)
    broker.wait_log("Saving in-memory", count=len(broker.log_lines("Saving in-memory")) + 1)

    payloads = [large(n, 250_000) for n in range(20)] if excess == "messages" else [b"small"]
    for n in range(60 if excess == "subscriptions" else 0):
        subscriber.subscribe(f"{n}/" + "x" * 50_000)
    subscriber.disconnect()
    for payload in payloads:
        publisher.publish("m", payload)
    failure = "Error (during )?saving in-memory"
    broker.wait_log(failure)
    publisher.ping()
    old = (data / "mosquitto.db").read_bytes()
    broker.wait_log(failure, count=len(broker.log_lines(failure)) + 1)
    publisher.ping()

    assert [path.name for path in data.glob("mosquitto.db*")] == ["mosquitto.db"]
    assert (data / "mosquitto.db").read_bytes() == old
    assert b"the old file has this" in old
    assert [m.payload for m in broker.connect("sub", clean=False).receive_many(len(payloads))] == payloads


def test_a_file_that_cannot_be_replaced_leaves_no_new_one_behind(start_broker):
    broker = start_broker(persistence="builtin", plugin=None)
    (broker.data / "mosquitto.db").mkdir()
    broker.stop()
    assert broker.log_lines("unable to replace")
    assert [path.name for path in broker.data.iterdir()] == ["mosquitto.db"]


@pytest.mark.parametrize(("count", "size"), [(180, 220 * KB), (38_000, KB)])
def test_the_spool_gives_the_last_save_the_room_that_it_needs(make_broker, tmp_path, count, size):
    broker = make_broker(UNLIMITED, persistence="builtin", memory_budget="16MB")
    broker.options["spool_dir"] = broker.data
    # The disk ends with its namespace, so one shell runs both brokers.
    twice = ("sh", "-c", f'"$@" & echo $! >{tmp_path}/pid; wait $! && exec "$@"', "sh")
    sandbox(broker, "--mount", f"mount -t tmpfs -o size=64m disk {broker.data}", twice)
    broker.start()
    away = broker.connect("away", clean=False, version=4)
    away.subscribe("m/a")
    away.disconnect()
    bulk.publish(broker.connect(version=4), range(count), "m/a", size)
    # Both copies of the backlog would not fit.
    assert shutil.disk_usage(f"/proc/{broker.pid}/root{broker.data}").free < count * size

    os.kill(int((tmp_path / "pid").read_text()), signal.SIGTERM)
    broker.wait_log(r"mosquitto version \S+ running", count=2)
    bulk.expect(broker.connect("away", clean=False, version=4), range(count))
