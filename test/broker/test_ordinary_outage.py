"""What waits for a far end that does not run the plugin survives whatever befalls the edge."""

import re
import time

import pytest

from broker import kills
from broker.bridging import figure
from broker.harness import large, wait_until
from broker.ordinary import bridge_to, numbered, publish_all
from broker.watching import Watched


@pytest.mark.parametrize(("version", "persistence"), [(3, "builtin"), (4, "builtin"), (5, "builtin"), (4, "sqlite")])
def test_a_kill_loses_nothing(site, version, persistence):
    site = site(version, persistence=persistence)
    publish_all(site.edge.connect(), "m/data", numbered(200))
    site.edge.restart(kill=True)
    assert site.payloads() == numbered(200)


@pytest.mark.parametrize("event", ["restart", "reload"])
def test_a_spool_dir_is_enough_for_a_stop_and_a_reload(site, tmp_path, event):
    site = site(4, persistence=None, spool_dir=tmp_path)
    publish_all(site.edge.connect(), "m/data", numbered(200))
    getattr(site.edge, event)()
    publish_all(site.edge.connect(), "m/data", numbered(10, first=200))
    assert site.payloads() == numbered(210)


def test_a_reload_loses_nothing_that_is_in_flight(site):
    site = site(4, "topic m/# out 1", "bridge_reload_type immediate")
    assert site.drain() == []
    site.link.allow(0)
    publish_all(site.edge.connect(), "m/data", numbered(50))
    site.edge.reload()
    site.link.cut()
    site.link.allow(1e9)
    assert site.payloads() == numbered(50)


def test_max_queued_messages_does_not_cut_it_off(site):
    site = site(4, persistence=None)
    publish_all(site.edge.connect(), "m/data", numbered(3000, 100))
    assert site.payloads() == numbered(3000, 100)


def test_it_outlasts_persistent_client_expiration(site):
    site = site(4, config="persistent_client_expiration 2s")
    publish_all(site.edge.connect(), "m/data", numbered(50))
    site.edge.restart()
    time.sleep(4)
    site.edge.restart()
    assert site.payloads() == numbered(50)


@pytest.mark.parametrize("restart", [False, True])
def test_a_lazy_bridge_drains_by_itself(site, restart):
    site = site(4, "topic m/# out 1", "start_type lazy", "threshold 1")
    publish_all(site.edge.connect(), "m/data", numbered(50))
    if restart:
        site.edge.restart()
    site.edge.wait_log("Connecting bridge up", 2)
    assert site.payloads() == numbered(50)


def test_a_once_bridge_does_not_come_back(site):
    site = site(4, "topic m/# out 1", "start_type once")
    publish_all(site.edge.connect(), "m/data", numbered(50))
    time.sleep(2.5)
    assert len(site.edge.log_lines("Connecting bridge up")) == 1


def test_the_backlog_follows_the_rules_for_its_topics(site):
    site = site(5, latest_only="m/state", keep_order="m/cam/#")
    publisher = site.edge.connect()
    publisher.publish("m/brief", properties={"MessageExpiryInterval": 1})
    publisher.publish("m/cam/image", large(size=400_000))
    publisher.publish("m/cam/ready")
    publish_all(publisher, "m/state", numbered(5))
    time.sleep(2.1)
    messages = site.drain()
    assert [message.topic for message in messages] == ["m/state", "m/cam/image", "m/cam/ready"]
    assert [message.payload for message in messages[:2]] == [b"4", large(size=400_000)]


def test_remapping_qos_retain_and_notifications_are_as_in_stock(site):
    site = site(
        4,
        "topic a/# out 2 here/ m/",
        "topic a/b out 2 here/ m/",
        "notifications true",
        "notification_topic m/up",
        config="allow_duplicate_messages false",
    )
    publisher = site.edge.connect()
    publisher.publish("here/a/kept", "old", retain=True)
    assert [(message.topic, message.payload) for message in site.drain()] == [("m/up", b"1"), ("m/a/kept", b"old")]
    for qos in range(3):
        publisher.publish("here/a/b", str(qos), qos)
    assert [(each.topic, each.qos) for each in site.drain()] == [("m/a/b", qos) for qos in range(3)]

    site.cloud.connect().publish("m/a/kept", b"", retain=True)
    site.link.cut()
    assert site.subscriber.receive_through("m/a/kept")[-1].payload == b""
    assert site.subscriber.receive_through("m/a/kept")[-1].payload == b"old", "each connection restores it"


def test_on_an_idle_link_the_order_is_stocks(site):
    site = site(4)
    site.drain()
    publisher, topics = site.edge.connect(), ["m/a", "m/a", "m/big", "m/b", "m/a"] * 2
    for topic in topics:
        publisher.send_publish(topic, bytes(20_000 if topic == "m/big" else 5))
    assert [message.topic for message in site.subscriber.receive_many(len(topics))] == topics


def test_an_alias_does_not_outlive_a_silent_cut(site):
    site = site(5, "topic m/# out 1", "keepalive_interval 5")
    publisher = site.edge.connect()
    publish_all(publisher, "m/data", numbered(2))
    assert site.payloads() == numbered(2)
    site.link.allow(0)
    publish_all(publisher, "m/data", numbered(2, first=2))
    site.edge.wait_log("Connecting bridge up", len(site.edge.log_lines("Connecting bridge up")) + 1)
    site.link.cut()
    site.link.allow(1e9)
    assert site.payloads() == numbered(2, first=2)
    assert site.cloud.log_lines("alias invalid|protocol error") == []


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["topic m/# out", "topic n/# out 0"], "has QoS 0"),
        (["topic m/# out 1", "cleansession true"], "clean session"),
        (["topic m/# in 0"], "The far end of bridge up keeps no messages on m/#"),
        (["topic m/# both 1"], None),
    ],
)
def test_settings_that_cannot_buffer_get_one_warning(site, lines, cause):
    site = site(4, *lines)
    site.drain()
    warnings = site.edge.log_lines("through an outage")
    assert [cause in line for line in warnings] == ([True] if cause else [])


def test_a_bridge_that_is_down_shows_its_backlog_and_its_age(site):
    site = site(4)
    publish_all(site.edge.connect(), "m/data", numbered(200))
    time.sleep(1)
    for _ in range(2):
        wait_until(lambda: figure(site.watched, "backlog_messages") == 200, "the backlog to show")
        wait_until(lambda: 1 <= figure(site.watched, "oldest_message_seconds") < 600, "its age to show")
        assert figure(site.watched, "up") == 0
        site.edge.restart()
    site.drain()
    assert (figure(site.watched, "oldest_message_seconds"), figure(site.watched, "sent")) == (0, 200)


def test_every_one_of_sixty_bridges_is_shown(make_broker, start_broker):
    cloud, edge = start_broker(stock=True), make_broker()
    nobody = edge.free_port()
    edge.config = "\n".join(
        bridge_to(nobody if number >= 55 else cloud.port, 4, name=f"b{number}") for number in range(60)
    )
    watched = Watched(edge)

    def up():
        series = [(re.search(r'name="b(\d+)"', name), value) for name, value in watched.metrics().items()]
        return {int(match[1]): value for match, value in series if match}

    wait_until(lambda: up() == {number: number < 55 for number in range(60)}, "five to be down, and 55 up")
    down = {bridge["name"] for bridge in watched.status()["bridges"] if bridge["state"] == "down"}
    assert down == {f"b{number}" for number in range(55, 60)}


@pytest.mark.parametrize("version", [4, 5])
def test_kills_while_messages_come_and_go_lose_none_that_was_acknowledged(tmp_path, version):
    outcome = kills.run(tmp_path, version, kills=6, seed=version)
    assert (outcome.lost, outcome.acknowledged > 100) == (0, True)
