"""A backlog comes from Mosquitto's persistence into the journal, and goes back for stock Mosquitto."""

import contextlib
import sqlite3
import time

import pytest

from broker.harness import large, wait_until
from broker.ordinary import IGNORE, bridge_to, numbered, publish_all
from broker.sandbox import sandbox
from broker.watching import Watched

PERSISTENCES = pytest.mark.parametrize("persistence", ["builtin", "sqlite"])


@PERSISTENCES
@pytest.mark.parametrize("origin", ["stock", "released"])
def test_a_stored_backlog_is_taken_over_once(site, origin, persistence):
    site = site(4, persistence=persistence, **{origin: True})
    sent = [*numbered(100), large(size=300_000)]
    publish_all(site.edge.connect(), "m/data", sent)
    site.edge.stop()
    site.edge.stock = site.edge.released = False
    site.watched = Watched(site.edge)
    site.edge.wait_log("Bridge up has taken over 101 message")
    site.edge.restart(kill=True)
    assert site.payloads() == sent
    site.link.up = False
    time.sleep(1)  # The journal notes what has left within 200 ms
    site.edge.restart(kill=True)
    assert site.payloads() == []


@pytest.mark.parametrize(("version", "persistence"), [(4, "builtin"), (5, "builtin"), (4, "sqlite")])
def test_the_way_back_to_stock_loses_nothing(site, version, persistence):
    site = site(version, persistence=persistence)
    sent = [*numbered(1500), large(size=300_000)]
    publish_all(site.edge.connect(), "m/data", sent)
    site.edge.options["bridge_hand_back"] = "on"
    site.edge.restart()
    if persistence == "sqlite":
        site.edge.stop()
        assert site.edge.log_lines("would restore only a part") and site.edge.log_lines("could not hand")
        site.edge.config = f"max_queued_messages 0\n{site.edge.config}"
        site.edge.start()
    site.edge.stop()
    assert site.edge.log_lines("has handed 1501 message")
    options, site.edge.stock = site.edge.options, True
    site.edge.start()
    site.link.up = True
    assert [message.payload for message in site.subscriber.receive_many(len(sent))] == sent
    site.edge.stock, site.edge.options = False, options
    site.edge.restart()
    assert site.edge.log_lines("has a backlog") == []


def test_a_backlog_that_cannot_be_handed_back_stays(site, tmp_path):
    site = site(4, persistence=None, spool_dir=tmp_path, bridge_hand_back="on")
    publish_all(site.edge.connect(), "m/data", numbered(20))
    site.edge.stop()
    assert site.edge.log_lines("could not hand its 20 message")
    site.edge.start()
    assert site.payloads() == numbered(20)


@PERSISTENCES
@pytest.mark.parametrize("stock", [True, False], ids=["to-stock", "to-the-plugin"])
def test_what_is_in_flight_is_handed_back_too(scripted, make_broker, persistence, stock):
    far_end = scripted()
    far_end.answer = lambda message: IGNORE
    watched = Watched(make_broker(bridge_to(far_end.port, 4), persistence=persistence, bridge_hand_back="on"))
    edge = watched.broker
    publish_all(edge.connect(), "m/data", numbered(100))
    far_end.next(20)
    edge.stop()
    assert far_end.seen.empty(), "the window was passed"
    assert edge.log_lines("has handed 100 message")
    if not stock:
        edge.start()
        far_end.next(20)
        edge.kill()
    far_end.answer = lambda message: 0
    edge.stock = stock
    edge.start()
    wait_until(lambda: len(far_end.taken) >= 100, "all to be taken")
    assert far_end.taken == numbered(100)


def test_sqlite_gives_up_what_the_journal_has_taken_over(site):
    site = site(4, stock=True, persistence="sqlite")
    publish_all(site.edge.connect(), "m/data", numbered(100))
    site.edge.stop()
    site.edge.stock = False
    site.edge.start()
    site.edge.wait_log("has taken over 100 message")
    site.edge.stop()
    with contextlib.closing(sqlite3.connect(site.edge.data / "mosquitto.sqlite3")) as database:
        counts = "SELECT (SELECT count(*) FROM client_msgs), (SELECT count(*) FROM base_msgs WHERE topic = 'm/data')"
        assert database.execute(counts).fetchone() == (0, 0)


@PERSISTENCES
def test_a_database_with_no_room_leaves_the_backlog_in_the_journal(site, tmp_path, persistence):
    site = site(4, stock=True, persistence=persistence, spool_dir=tmp_path / "journal", bridge_hand_back="on")
    edge, sent = site.edge, numbered(300, 10_000)
    edge.stop()
    edge.stock = False
    sandbox(edge, "--mount", f"mount -t tmpfs -o size=2m disk {edge.data}")
    site.watched = Watched(edge)
    publish_all(edge.connect(), "m/data", sent)
    edge.stop()
    assert edge.log_lines("could not hand its 300 message")
    assert edge.log_lines("Error (during )?saving") == []
    edge.start()
    assert site.payloads() == sent
