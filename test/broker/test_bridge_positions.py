"""Whose positions are whose: restores, copies, failover and namesakes."""

import contextlib
import math
import shutil
import socket
import time

import pytest

from broker.bridging import AGREED, BULK, FarEnd, Link, connection, figure, wait_settled
from broker.harness import Packet, PacketType, Will, large
from broker.watching import Admin, Watched


def subscriber_of(broker, topic_filter="m/#"):
    subscriber = broker.connect()
    subscriber.subscribe(topic_filter, 1)
    return subscriber


def through_the_end(subscriber, broker):
    broker.connect().publish("m/a", "end")
    return list(iter(lambda: subscriber.receive().payload, b"end"))


def put_back(copy, folder):
    shutil.rmtree(folder)
    shutil.copytree(copy, folder)


@pytest.mark.parametrize("cloud_restarts", [False, True])
def test_an_edge_that_is_put_back_is_not_taken_for_its_own_future(start_broker, make_broker, tmp_path, cloud_restarts):
    """The future has the higher ids, as it has when the clock is set back."""
    cloud = start_broker(persistence="builtin")
    link = Link(cloud.port)
    with contextlib.closing(link):
        edge = Watched(make_broker(connection(link.port, "topic m/# out 1"), persistence="builtin"))
        assert through_the_end(subscriber_of(cloud), edge.broker) == []
        wait_settled(edge)
        edge.broker.stop()
        shutil.copytree(edge.broker.data, tmp_path / "copy")
        for _ in range(4):
            edge.broker.start()
            assert through_the_end(subscriber_of(cloud), edge.broker) == []
            edge.broker.kill()
        put_back(tmp_path / "copy", edge.broker.data)
        if cloud_restarts:
            cloud.restart(kill=True)
        subscriber = subscriber_of(cloud)
        edge.broker.start()
        edge.broker.connect().publish("m/a", "new")
        assert through_the_end(subscriber, edge.broker) == [b"new"]
        assert figure(edge, "rewinds_total") == 1
        edge.broker.wait_log("it was restored or copied")


def test_a_backup_of_a_running_broker_can_be_started_from(make_broker, start_broker, tmp_path):
    cloud = make_broker()
    edge = Watched(make_broker(connection(cloud.port, "topic m/# out 1"), spool_dir=tmp_path / "spool"))
    publisher, admin = edge.broker.connect(), Admin(edge.broker)
    sent = [large(number, 1_500_000 if number == 7 else 300) for number in range(50)]
    for payload in sent:
        publisher.publish("m/a", payload)
    assert admin.ask("backup", path=str(tmp_path / "copy"), correlationData="c") == {
        "command": "backup",
        "correlationData": "c",
        "data": {"path": str(tmp_path / "copy")},
    }
    assert "already" in admin.ask("backup", path=str(tmp_path / "copy"))["error"]
    assert "No such file" in admin.ask("backup", path=str(tmp_path / "no/such"))["error"]
    assert "must name a folder" in admin.ask("backup")["error"]
    edge.broker.kill()
    put_back(tmp_path / "copy", tmp_path / "spool")
    cloud.start()
    subscriber = subscriber_of(cloud)
    edge.broker.start()
    assert through_the_end(subscriber, edge.broker) == sent


class Failover:
    def __init__(self, start_broker, tmp_path):
        log = "log_type subscribe\nlog_type information\nlog_type notice"
        self.clouds = [start_broker(log, spool_dir=tmp_path / name) for name in ("primary", "standby")]
        self.clouds[0].stop()
        config = connection(self.clouds[0].port, "topic m/# in 1")
        config = config.replace("\nbridge_protocol", f" 127.0.0.1:{self.clouds[1].port}\nbridge_protocol")
        self.site = start_broker(config, spool_dir=tmp_path / "site")
        self.subscriber = subscriber_of(self.site)
        self.clouds[1].wait_log("up 1 m/#")
        self.clouds[0].start()
        self.clouds[0].wait_log("up 1 m/#", timeout_s=15)


def test_a_site_fails_back_and_does_not_get_again_what_both_clouds_were_given(start_broker, tmp_path):
    pair = Failover(start_broker, tmp_path)
    primary, standby = pair.clouds
    commands = [b"%d" % (number % 10) for number in range(20)]
    for cloud in pair.clouds:
        publisher = cloud.connect()
        for command in commands:
            publisher.publish("m/a", command)
    standby.connect().publish("m/a", "only here")
    assert [message.payload for message in pair.subscriber.receive_many(20)] == commands
    assert len(standby.log_lines("up 1 m/#")) == 1, "it has not stayed with the primary"
    primary.stop()
    standby.wait_log("up 1 m/#", count=2)
    standby.connect().publish("m/a", commands[0])
    assert through_the_end(pair.subscriber, standby) == [b"only here", commands[0]]


def test_a_command_that_is_given_again_at_the_standby_arrives(start_broker, tmp_path):
    pair = Failover(start_broker, tmp_path)
    primary, standby = pair.clouds
    for command in (b"on", b"off"):
        primary.connect().publish("m/a", command)
        assert pair.subscriber.receive().payload == command
    lost = len(pair.site.log_lines("Client local.up .*(disconnected|closed)"))
    primary.stop()
    pair.site.wait_log("Client local.up .*(disconnected|closed)", count=lost + 1)
    time.sleep(0.2)
    standby.connect().publish("m/a", "on")
    standby.wait_log("up 1 m/#", count=2)
    assert through_the_end(pair.subscriber, standby) == [b"on"]


def test_marks_are_kept_for_each_far_end(start_broker, tmp_path):
    broker = start_broker(spool_dir=tmp_path)
    for restarts in (False, True):
        subscriber = subscriber_of(broker)
        for stream in (1, 2, 1, 2):
            far = FarEnd(broker, stream=stream, extended=True)
            far.connect()
            far.send_message(5, "m/a", b"%d" % stream)
            far.wait_settled()
        assert through_the_end(subscriber, broker) == ([] if restarts else [b"1", b"2"])
        broker.restart(kill=True)


@pytest.mark.parametrize("clean", [False, True])
@pytest.mark.parametrize("username", ["other", None])
def test_another_user_with_a_sites_client_id_moves_nothing(start_broker, tmp_path, username, clean):
    broker = start_broker(spool_dir=tmp_path)
    site, namesake, subscriber = FarEnd(broker), FarEnd(broker), subscriber_of(broker)
    site.connect(username="site")
    site.client.subscribe("down/#")
    site.client.disconnect()
    broker.connect().publish("down/a", "waits")
    namesake.connect(username=username, clean=clean)
    namesake.send_message(1000, "elsewhere", b"")
    namesake.wait_settled()
    namesake.client.disconnect()
    site.connect(username="site")
    site.send_message(1, "m/a", b"first")
    assert site.read_until(1) == [b"waits"]
    assert subscriber.receive().payload == b"first"
    assert namesake.delivered == []


def test_a_local_client_with_the_bridges_id_wipes_nothing(make_broker, start_broker, tmp_path):
    cloud = start_broker(persistence="builtin")
    cloud.connect("kept", clean=False).subscribe("m/#", 1)
    cloud.stop()
    edge = start_broker(connection(cloud.port, "topic m/# out 1"), spool_dir=tmp_path)
    edge.connect().publish("m/a", "waits")
    edge.connect("local.up", clean=True).disconnect()
    edge.restart()
    cloud.start()
    assert through_the_end(cloud.connect("kept", clean=False), edge) == [b"waits"]


@pytest.mark.parametrize("kill", [True, False], ids=["killed", "stopped"])
def test_a_sliced_message_resumes_after_the_receiver_restarts(start_broker, tmp_path, kill):
    broker = start_broker(spool_dir=tmp_path)
    far, payload = FarEnd(broker), large(size=900_000)
    far.connect()
    far.send_open(1, "m/a", len(payload))
    far.send_slice(0, payload[:500_000])
    far.wait_settled()
    broker.restart(kill=kill)
    subscriber = subscriber_of(broker)
    assert far.connect().partials[BULK] == (1, 0, 500_000)
    far.send_open(1, "m/a", len(payload), offset=500_000)
    far.send_slice(500_000, payload[500_000:])
    assert subscriber.receive().payload == payload


@pytest.mark.parametrize("origin", ["edge", "cloud"])
def test_retained_values_are_restored_at_a_far_end_that_lost_them(start_broker, tmp_path, origin):
    cloud = start_broker(spool_dir=tmp_path / "cloud")
    edge = start_broker(connection(cloud.port, "topic m/# both 1"), spool_dir=tmp_path / "edge")
    source, sink = (edge, cloud) if origin == "edge" else (cloud, edge)
    source.connect().publish("m/state", "on", retain=True)
    assert subscriber_of(sink).receive().payload == b"on"
    cloud.restart(kill=True)
    assert subscriber_of(cloud).receive().payload == b"on"


def test_a_retained_value_whose_mark_outlasted_it_is_published_again(start_broker, tmp_path):
    broker = start_broker(spool_dir=tmp_path)
    far = FarEnd(broker)
    for _ in range(2):
        broker.restart(kill=True)
        far.connect()
        for number in (1, 2):
            far.send_message(number, "m/state", b"%d" % number, flags=5)
        far.wait_settled()
    assert subscriber_of(broker).receive().payload == b"2"


def test_a_will_waits_only_for_its_own_client(start_broker):
    cloud = start_broker()
    with contextlib.closing(Link(cloud.port)) as link:
        edge, subscriber = start_broker(connection(link.port, "topic m/# out 1")), subscriber_of(cloud)
        edge.wait_log(AGREED)
        link.allow(0)
        sensor = edge.connect("sensor", will=Will("m/gone", b""))
        edge.connect("camera").publish("m/image", large(size=1_900_000))
        sensor.publish("m/reading", "1")
        sensor.reset()
        edge.wait_log("Client sensor .* disconnected")
        link.allow(1_000_000)
        assert [message.topic for message in subscriber.receive_many(2)] == ["m/reading", "m/gone"]
        link.allow(math.inf)


def test_a_clean_bridge_sends_nothing_from_an_attempt_that_failed(start_broker, make_broker):
    cloud = make_broker()
    with socket.create_server(("127.0.0.1", cloud.port)) as silent:
        edge = start_broker(connection(cloud.port, "topic m/# out 1", "cleansession true"))
        attempt, _ = silent.accept()
        edge.connect().publish("m/a", "stale")
    with attempt:
        cloud.start()
        subscriber = subscriber_of(cloud)
    edge.wait_log(AGREED)
    assert through_the_end(subscriber, edge) == []


def test_a_qos_2_resend_under_an_acl_is_one_copy(start_broker, make_broker, tmp_path):
    (tmp_path / "acl").write_text("topic readwrite m/#\n")
    broker = start_broker(
        f"acl_file {tmp_path}/acl\n{connection(make_broker().port, 'topic m/# out 1')}", spool_dir=tmp_path
    )
    subscriber = subscriber_of(broker)
    for _ in range(2):
        publisher = broker.connect("sensor", clean=False, version=4)
        packet_id = publisher.send_publish("m/a", "once", qos=2)
        publisher.expect(PacketType.PUBREC, packet_id)
    publisher.send(Packet(PacketType.PUBREL, packet_id.to_bytes(2), flags=2))
    assert through_the_end(subscriber, broker) == [b"once"]


def test_an_mqtt_3_publisher_may_have_100_in_flight_at_qos_2(make_broker, tmp_path):
    edge = Watched(make_broker(connection(make_broker().port, "topic m/# out 1"), spool_dir=tmp_path))
    publisher = edge.broker.connect(version=4)
    for _ in range(10):
        packet_ids = [publisher.send_publish("m/a", "x", qos=2) for _ in range(100)]
        for packet_id in packet_ids:
            publisher.expect(PacketType.PUBREC, packet_id)
            publisher.send(Packet(PacketType.PUBREL, packet_id.to_bytes(2), flags=2))
        for packet_id in packet_ids:
            publisher.expect(PacketType.PUBCOMP, packet_id)
    assert figure(edge, "backlog_messages") == 1000
