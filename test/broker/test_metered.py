"""Compression, bridge_rate and bridge_quota."""

import contextlib
import json
import time

import pytest

from broker.bridging import AGREED, Link, connection, figure, wait_settled
from broker.harness import StartFailed, large, wait_until
from broker.shaped_link import LISTENER, shaped_link
from broker.test_reload import reload
from broker.watching import Watched

BOOK = "lanes-quota"
NOTICES = "log_type subscribe\nlog_type information\nlog_type notice\nlog_type warning"
MQTT_311 = "bridge_protocol_version mqttv311"
FAR_ENDS = pytest.mark.parametrize(
    ("stock", "lines"), [(False, []), (True, []), (True, [MQTT_311])], ids=["ours", "stock-5", "stock-311"]
)


def subscriber_of(broker):
    subscriber = broker.connect()
    subscriber.subscribe("m/#", 1)
    return subscriber


def wait_crossing(publisher, subscriber):
    publisher.publish("m/alarm", "first")
    assert subscriber.receive().payload == b"first"


def topics_through_an_alarm(publisher, subscriber):
    """What may go would have had the time of two alarms to do so."""
    topics = []
    for _ in range(3):
        publisher.publish("m/alarm", "now")
        topics += [message.topic for message in subscriber.receive_through("m/alarm")[:-1]]
    return topics


def stored(broker):
    path = broker.data / BOOK
    return (
        {line.split(" ", 6)[6]: int(line.split()[2]) for line in path.read_text().splitlines()[1:]}
        if path.exists()
        else {}
    )


@pytest.mark.parametrize(
    ("edge", "cloud", "shrinks"), [("auto", "auto", True), ("off", "auto", False), ("AUTO", "off", False)]
)
def test_readings_and_large_text_shrink(start_broker, edge, cloud, shrinks):
    far = start_broker(bridge_compression=cloud)
    subscriber = subscriber_of(far)
    with contextlib.closing(Link(far.port)) as link:
        near = start_broker(connection(link.port, "topic m/# out 1"), bridge_compression=edge)
        near.wait_log("Bridge up speaks version 2")
        publisher = near.connect()
        readings = [
            {"device": "boiler-room-north", "state": "running", "firmware": "4.11.2", "n": n} for n in range(9000)
        ]
        for payloads in ([json.dumps(readings[n : n + 3]) for n in range(100)], [json.dumps(readings)]):
            before = len(link.passed)
            for payload in payloads:
                publisher.publish("m/a", payload)
                assert subscriber.receive().payload == payload.encode()
            ratio = (len(link.passed) - before) / sum(map(len, payloads))
            assert ratio < 0.35 if shrinks else ratio > 1


def use_up(publisher, subscriber, broker, logged):
    for seed in range(200):
        if broker.log_lines(logged):
            return
        publisher.publish("m/alarm", large(seed, 5000))
        subscriber.receive_through("m/alarm")
    raise AssertionError(f"never logged: {logged}")


def check_stages(sender, receiver, metered):
    publisher, subscriber = sender.connect(), subscriber_of(receiver)
    wait_crossing(publisher, subscriber)
    use_up(publisher, subscriber, metered, "Bridge up has used 80% of its quota of 200KB/month")
    assert topics_through_an_alarm(publisher, subscriber) == []
    publisher.publish("m/image", large())
    publisher.publish("m/first", "1")
    assert topics_through_an_alarm(publisher, subscriber) == ["m/first"]
    use_up(publisher, subscriber, metered, "Bridge up has used all of its quota")
    assert topics_through_an_alarm(publisher, subscriber) == []
    publisher.publish("m/second", "2")
    assert topics_through_an_alarm(publisher, subscriber) == []
    reload(metered, bridge_quota="up 1GB/month")
    assert {message.topic for message in subscriber.receive_many(2)} == {"m/image", "m/second"}


@FAR_ENDS
def test_a_quota_holds_bulk_and_then_all_but_urgent(start_broker, stock, lines):
    cloud = start_broker(stock=stock)
    edge = start_broker(
        connection(cloud.port, "topic m/# out 1", *lines), bridge_quota="up 200KB/month", urgent="m/alarm"
    )
    cloud.wait_log("connected .* as up ")
    check_stages(edge, cloud, edge)


@pytest.mark.parametrize(("stock", "name"), [(False, "*"), (True, "up")], ids=["ours", "stock"])
def test_a_quota_at_the_listening_end(start_broker, stock, name):
    cloud = start_broker(NOTICES, bridge_quota=f"{name} 200KB/month", urgent="m/alarm")
    edge = start_broker(connection(cloud.port, "topic m/# in 1"), stock=stock)
    cloud.wait_log("up 1 m/#")
    check_stages(cloud, edge, cloud)


def test_a_quota_holds_what_the_far_end_sends_too(start_broker):
    cloud = start_broker(NOTICES, urgent="m/alarm")
    edge = start_broker(connection(cloud.port, "topic m/# in 1"), bridge_quota="up 200KB/month")
    cloud.wait_log("up 1 m/#")
    check_stages(cloud, edge, edge)


def test_a_bridge_that_its_quota_has_filled_pauses_nobody(start_broker, tmp_path):
    cloud = start_broker()
    config = connection(cloud.port, "topic m/# out 1")
    edge = start_broker(config, bridge_quota="up 20KB/month", urgent="m/alarm", spool_dir=tmp_path, spool_limit="1MB")
    publisher, subscriber = edge.connect(), subscriber_of(cloud)
    use_up(publisher, subscriber, edge, "has used all of its quota")
    for seed in range(40):
        publisher.publish("m/image", large(seed, 100_000))
    edge.wait_log("Discarded")
    assert topics_through_an_alarm(publisher, subscriber) == []


@FAR_ENDS
def test_a_cap_is_not_exceeded(start_broker, stock, lines):
    cloud = start_broker(stock=stock)
    edge = start_broker(connection(cloud.port, "topic m/# out 1", *lines), bridge_rate="up 200KB/s")
    publisher, subscriber = edge.connect(), subscriber_of(cloud)
    wait_crossing(publisher, subscriber)
    payloads = [large(seed, 30_000 if seed % 10 == 0 else 1000) for seed in range(60)]
    began_s = time.monotonic()
    for payload in payloads:
        publisher.publish("m/a", payload)
    assert [message.payload for message in subscriber.receive_many(60)] == payloads
    assert sum(map(len, payloads)) / (time.monotonic() - began_s) < 1.1 * 200 * 1024


def test_what_was_used_outlasts_a_stop_and_a_kill(start_broker, make_broker):
    cloud = start_broker()
    edge = Watched(
        make_broker(connection(cloud.port, "topic m/# out 1"), bridge_quota="* 10MB/month", persistence="builtin")
    )
    edge.broker.connect().publish("m/a", large(1, 500_000))
    wait_settled(edge)
    used = figure(edge, "quota_used_bytes")
    assert 500_000 < used < 550_000 and figure(edge, "quota_bytes") == 10 << 20
    wait_until(lambda: stored(edge.broker).get("up", 0) > used - (10 << 20) / 200, "the quota to be written")
    edge.broker.kill()
    edge.broker.start()
    edge.broker.wait_log(AGREED)
    before_stop = figure(edge, "quota_used_bytes")
    assert used - (10 << 20) / 200 < before_stop < used + 5000
    cloud.stop()
    edge.broker.restart()
    assert before_stop <= figure(edge, "quota_used_bytes") < before_stop + 5000


@pytest.mark.parametrize(("months_ago", "kept"), [(1, False), (0, True), (-500, True)])
def test_a_stored_quota_is_of_its_period(make_broker, months_ago, kept):
    broker = make_broker(
        connection(make_broker().port, "topic m/# out 1"), bridge_quota="up 1MB/month", persistence="builtin"
    )
    month = (time.gmtime().tm_year - 1970) * 12 + time.gmtime().tm_mon - 1 - months_ago
    (broker.data / BOOK).write_text(f"lanes-quota 1\nnonsense\nout month 900000 {month} {month} 5 up\n")
    assert (figure(Watched(broker), "quota_used_bytes") >= 900_000) == kept
    broker.wait_log("Cannot read all of .*lanes-quota")
    broker.stop()
    (broker.data / BOOK).write_text("lanes-quota 2\n")
    with pytest.raises(StartFailed, match="lanes-quota is of a later version"):
        broker.start()


def test_connections_that_are_refused_count(start_broker, make_broker):
    cloud = start_broker(anonymous=False, transports=["tls"])
    lines = ["topic m/# out 1", f"bridge_cafile {cloud.cafile}"]
    edge = Watched(make_broker(connection(cloud.addresses["tls"], *lines), bridge_quota="up 1MB/month"))
    wait_until(lambda: figure(edge, "quota_used_bytes") > 3000, "two handshakes to be counted")
    assert figure(edge, "connections_total") == 0


def test_the_count_is_what_the_link_carried(make_broker):
    with shaped_link(rate="20 Mbit/s", delay="2 ms", loss="2%") as link:
        broker = make_broker(LISTENER, bridge_quota="site 1GB/month")
        watched = Watched(broker)
        before = link.carried_bytes()
        site, publisher = link.connect("site"), broker.connect()
        site.subscribe("m/#", 1)
        for seed in range(100):
            publisher.publish("m/a", large(seed, 100 if seed % 10 else 9000))
            site.receive()
            site.publish("up", large(seed, 300))
        assert figure(watched, "quota_used_bytes") == pytest.approx(link.carried_bytes() - before, rel=0.03)


def test_quic_counts_both_ways_and_each_connection(make_broker):
    watched = Watched(make_broker(transports=["quic"], bridge_quota="site 1GB/month"))
    for count in (1, 2):
        site = watched.broker.connect("site", transport="quic")
        site.subscribe("m/#", 1)
        site.publish("m/a", large(count, 100_000))
        site.receive()
        assert count * 205_000 < figure(watched, "quota_used_bytes") < count * 400_000
