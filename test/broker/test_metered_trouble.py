"""Quotas and caps beside a full spool, a link that keeps breaking, and an operator's slips."""

import contextlib
import time
from pathlib import Path

import pytest

from broker.backlogs import KB, UNLIMITED
from broker.bridging import Link, connection, figure
from broker.harness import large, wait_until
from broker.test_bridge_room import fill, small_disk
from broker.test_metered import BOOK, MQTT_311, NOTICES, subscriber_of, topics_through_an_alarm, use_up, wait_crossing
from broker.test_reload import reload
from broker.watching import Watched

OUT = "topic m/# out 1"


def test_a_stock_site_that_its_quota_holds_back_pauses_nobody(start_broker, tmp_path):
    """It is a session at this end, and has no outbox."""
    limits = {"memory_budget": "1MB", "spool_dir": tmp_path, "spool_limit": "1MB"}
    cloud = start_broker(UNLIMITED + NOTICES, bridge_quota="up 20KB/month", urgent="m/alarm", **limits)
    edge = start_broker(connection(cloud.port, "topic m/# in 1"), stock=True)
    cloud.wait_log("up 1 m/#")
    publisher, subscriber = cloud.connect(), subscriber_of(edge)
    use_up(publisher, subscriber, cloud, "has used all of its quota")
    for seed in range(60):
        publisher.publish("m/image", large(seed, 100 * KB))
    cloud.wait_log("Discarded")
    assert topics_through_an_alarm(publisher, subscriber) == []


@pytest.mark.parametrize("lines", [[], [MQTT_311]], ids=["5", "311"])
def test_what_was_in_flight_is_not_resent_past_the_quota(start_broker, lines):
    cloud = start_broker(stock=True)
    subscriber = subscriber_of(cloud)
    with contextlib.closing(Link(cloud.port)) as link:
        edge = start_broker(connection(link.port, OUT, *lines), bridge_quota="up 40KB/month", urgent="m/alarm")
        publisher = edge.connect()
        wait_crossing(publisher, subscriber)
        link.allow(50_000)
        publisher.publish("m/image", large(1, 200 * KB))
        link.wait_used_up()
        link.cut()
        link.allow(float("inf"))
        assert topics_through_an_alarm(publisher, subscriber) == []
        reload(edge, bridge_quota="up 1GB/month")
        # An alarm whose ack the cut took comes twice.
        assert subscriber.receive_through("m/image")[-1].payload == large(1, 200 * KB)
        assert topics_through_an_alarm(publisher, subscriber) == []


def test_a_misspelt_name_is_pointed_out(make_broker):
    config = connection(make_broker().port, OUT) + "\n" + connection(make_broker().port, OUT, name="lan")
    broker = make_broker(config, bridge_quota="Up 1GB/month", bridge_rate="up 1Mbit")
    broker.start()
    broker.wait_log('Bridge (up|lan) has no bridge_quota. "Up" names no connection')
    assert "names no connection" not in reload(broker, bridge_quota="up 1GB/month")
    reload(broker, bridge_rate="up 1 500kbit")
    broker.wait_log('has no bridge_rate. "up 1" names no connection')
    assert len(broker.log_lines("names no connection")) == 2


@pytest.mark.parametrize("ending", ["\r\n", "", "\n\n"], ids=["crlf", "none", "blank"])
def test_a_quota_that_was_edited_by_hand_is_kept(make_broker, ending):
    broker = make_broker(connection(make_broker().port, OUT), bridge_quota="up 1MB/month", persistence="builtin")
    month = (time.gmtime().tm_year - 1970) * 12 + time.gmtime().tm_mon - 1
    (broker.data / BOOK).write_text(f"lanes-quota 1\r\nout month 900000 {month} {month} 5 up{ending}")
    assert figure(Watched(broker), "quota_used_bytes") >= 900_000
    assert not broker.log_lines("Cannot read")


def test_a_full_disk_does_not_stop_the_count_from_being_kept(start_broker, make_broker):
    cloud = start_broker(stock=True)
    edge = make_broker(connection(cloud.port, OUT), bridge_quota="up 1MB/month")
    small_disk(edge, "8m")
    watched, book = Watched(edge), Path(f"/proc/{edge.pid}/root{edge.data}/{BOOK}")
    publisher, subscriber = edge.connect(), subscriber_of(cloud)
    wait_crossing(publisher, subscriber)
    wait_until(book.exists, "the first count to be written")
    fill(edge)
    publisher.publish("m/image", large(1, 300 * KB))
    assert subscriber.receive().payload == large(1, 300 * KB)
    wait_until(lambda: int(book.read_text().split()[4]) > 300 * KB, "the count to be written")
    assert figure(watched, "quota_used_bytes") > 300 * KB
