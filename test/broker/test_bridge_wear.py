"""What the journal writes, and what becomes of one of version 1 whose conversion is cut short."""

import contextlib
import re
import sqlite3
import subprocess
import time
from pathlib import Path

import pytest

from broker.bridging import connection, wait_settled
from broker.test_bridge_room import OUT, publish_all
from broker.watching import Watched
from compat import stored_files as stored


def written_bytes(broker):
    return int(re.search(r"^write_bytes: (\d+)", Path(f"/proc/{broker.pid}/io").read_text(), re.MULTILINE)[1])


def test_a_small_message_costs_little_more_than_a_page_alone_and_far_less_in_a_burst(
    make_broker, start_broker, tmp_path
):
    edge = Watched(make_broker(connection(start_broker().port, OUT), spool_dir=tmp_path))
    publisher = edge.broker.connect()
    publisher.publish("m/a", "first")
    wait_settled(edge)
    # Other writers on this file system can add its own blocks to the count, so a round may be repeated.
    for _ in range(4):
        before = written_bytes(edge.broker)
        for _ in range(50):
            publisher.publish("m/a", bytes(200))
            time.sleep(0.1)
        if (alone := (written_bytes(edge.broker) - before) / 50) < 5000:
            break
    before = written_bytes(edge.broker)
    publish_all(publisher, [bytes(200)] * 2000)
    wait_settled(edge)
    burst = (written_bytes(edge.broker) - before) / 2000
    print(f"{alone:.0f} B alone, {burst:.0f} B in a burst")
    if not alone:
        pytest.skip("this file system does not count what is written")
    assert alone < 5000 and burst < 1000


@pytest.fixture
def old_edge(make_broker):
    """The release's journal, with 5,000 more messages in the flow of its first."""
    edge = make_broker(stored.edge_config(make_broker().port, make_broker().port))
    stored.unpack("edge", edge.data)
    edge.options["spool_dir"] = edge.data
    with contextlib.closing(sqlite3.connect(edge.data / "lanes-journal.db")) as journal, journal:
        first = journal.execute("SELECT * FROM messages ORDER BY id").fetchone()
        bodies = [b"\0\0\0\0m/data\0<%04d>" % number + bytes(2000) for number in range(5000)]
        rows = [(first[0] + 1000 + n, *first[1:7], len(body), body) for n, body in enumerate(bodies)]
        journal.executemany("INSERT INTO messages VALUES(?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
        (count,) = journal.execute("SELECT count(*) FROM messages").fetchone()
    return edge, count


def test_a_conversion_can_be_killed_again_and_again(old_edge):
    edge, count = old_edge
    edge.write_config()
    for size in (0, 1, 100_000, 3_000_000, 9_000_000):
        left = set(edge.data.glob("lanes-journal-*"))
        with subprocess.Popen(
            [edge.tree / "sbin/mosquitto", "-c", edge.config_path], stderr=subprocess.PIPE
        ) as process:
            deadline = time.monotonic() + 2
            with contextlib.suppress(FileNotFoundError):
                while time.monotonic() < deadline and not any(
                    path.stat().st_size >= size for path in set(edge.data.glob("lanes-journal-*")) - left
                ):
                    time.sleep(0.001)
            process.kill()
    assert Watched(edge).status()["broker"]["bridgesBacklogMessages"] == count


def test_a_damaged_journal_of_version_1_loses_only_what_is_damaged(old_edge):
    edge, count = old_edge
    path = edge.data / "lanes-journal.db"
    at = path.read_bytes().index(b"<0300>")
    with path.open("r+b") as file:
        file.seek(at - at % 8192)
        file.write(bytes(8192))
    broker = Watched(edge).status()["broker"]
    assert 0 < broker["discarded"]["damaged"] == count - broker["bridgesBacklogMessages"] < 10
