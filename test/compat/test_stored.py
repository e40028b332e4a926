"""Files that the release wrote, opened by today's broker. The release opens them too, to prove the expectations."""

import contextlib
import os
import sqlite3
import time

import pytest

from broker.bridging import FarEnd
from broker.harness import Packet, PacketType, wait_until
from broker.raw_device import HISTORY, OPEN, RawDevice, Rec, numbered
from broker.watching import Watched
from compat import stored_files as stored

NO_MATCHING_SUBSCRIBERS = 0x10
RETAIN_AS_PUBLISHED = 0x08


@pytest.fixture(params=["today", "today-restarted", "released"])
def open_stored(request, make_broker):
    """A restart shows that what the first start made of the files is whole too."""
    build = request.getfixturevalue("release") if request.param == "released" else {}

    def start(name, config="", without=None, **keywords):
        broker = make_broker(config, **keywords, **build)
        stored.unpack(name, broker.data)
        if without:
            (broker.data / without).unlink()
        broker.options["spool_dir"] = broker.data
        watched = Watched(broker)
        if request.param == "today-restarted":
            broker.restart()
        return watched

    return start


@pytest.fixture
def cloud(make_broker):
    """Not yet listening, but it has a session that takes all that the edge sends."""
    cloud = make_broker(persistence="builtin", keep_order=stored.EDGE_OPTIONS["keep_order"])
    cloud.start()
    cloud.connect("kept", clean=False).subscribe("m/#", 2 | RETAIN_AS_PUBLISHED)
    cloud.stop()
    return cloud


@pytest.fixture
def edge(open_stored, make_broker, cloud):
    return open_stored("edge", stored.edge_config(cloud.port, make_broker().port), **stored.EDGE_OPTIONS)


def bridge_status(watched, name):
    return next(bridge for bridge in watched.status()["bridges"] if bridge["name"] == name)


def test_a_backlog_arrives_whole_and_ahead_of_newer_messages(edge, cloud):
    newer = [("m/data", b"new", 1, False), ("m/tied/other", b"new", 1, False)]
    publisher = edge.broker.connect()
    for message in newer:
        publisher.publish(*message)
    others = [("m/lasting", b"kept", 1, False), ("m/camera", stored.image(200_000), 1, False)]
    expected = [*stored.BACKLOG, *newer, *others, ("m/gone", b"camera", 1, False)]
    # Under live_first, only the newest value is still retained.
    expected[expected.index(("m/level", b"older", 1, True))] = ("m/level", b"older", 1, False)

    cloud.start()
    subscriber = cloud.connect("kept", clean=False)
    messages = subscriber.receive_many(len(expected))
    arrived = [(message.topic, message.payload, message.qos, message.retain) for message in messages]
    assert sorted(arrived) == sorted(expected)
    for in_order in ("m/data", "m/level", "m/tied/", ("m/camera", "m/gone")):
        assert [m for m in arrived if m[0].startswith(in_order)] == [m for m in expected if m[0].startswith(in_order)]

    properties = next(message.properties for message in messages if message.topic == "m/lasting")
    assert properties.pop("MessageExpiryInterval") + time.time() == pytest.approx(stored.facts()["expires"], abs=600)
    assert properties == stored.PROPERTIES
    wait_until(lambda: bridge_status(edge, "up")["backlogMessages"] == 0, "the far end to confirm everything")
    assert bridge_status(edge, "up")["sentMessages"] == len(expected)
    assert edge.status()["broker"]["discarded"] == {"expired": 1}


def test_a_bridge_to_an_ordinary_far_end_gains_the_journal(edge, request):
    assert bridge_status(edge, "up")["journaled"]
    assert bridge_status(edge, "plain")["journaled"] == (request.node.callspec.params["open_stored"] != "released")


def test_what_was_set_aside_can_still_be_read_as_the_manual_says(edge):
    edge.broker.stop()
    with contextlib.closing(sqlite3.connect(edge.broker.data / "lanes-journal.db")) as journal:
        query = "SELECT client_id, datetime(at, 'unixepoch') < datetime(), printf('%#x', reason), body FROM set_aside"
        assert journal.execute(query).fetchall() == [("local.up", 1, "0x95", b"\0\0\0\0m/refused\0too long")]


def test_marks_hold_so_nothing_is_published_twice(open_stored):
    broker = open_stored("cloud", persistence="builtin").broker
    subscriber, far = broker.connect(), FarEnd(broker)
    subscriber.subscribe("up/#")
    assert far.connect(username="site").known_stream == far.stream
    for flow, message_id in ((0, 5), (9, 2**62), (0, 6), (9, 2**62 + 1)):
        far.send_message(message_id, "up/value", b"%d" % message_id, flow=flow)
    assert [int(message.payload) for message in subscriber.receive_many(2)] == [6, 2**62 + 1]


def test_unconfirmed_messages_keep_the_names_by_which_the_far_end_knows_them(open_stored):
    broker = open_stored("cloud", persistence="builtin").broker
    far, facts = FarEnd(broker), stored.facts()
    assert far.connect(username="site").stream == facts["stream"]
    broker.connect().publish("down/a", "new")
    far.read_until(5)
    names = [[record.topic.decode(), record.flow, record.id] for record in far.delivered]
    assert all(name in names for name in facts["unconfirmed"])
    on_a = [record.payload for record in far.delivered if record.topic == b"down/a"]
    assert on_a == [b"unconfirmed", b"unconfirmed", b"unsent", b"new"]


def test_no_id_is_used_again_though_the_clock_is_behind_them(open_stored):
    broker = open_stored("cloud", persistence="builtin").broker
    done = FarEnd(broker, "done")
    done.connect()
    broker.connect().publish("done", "new")
    assert done.read_until(1) == [b"new"]
    assert done.seen_ids[0] > stored.facts()["highest_id"]


def test_a_retained_message_that_has_crossed_does_not_cross_again(open_stored):
    broker = open_stored("cloud", persistence="builtin").broker
    far = FarEnd(broker)
    far.connect(username="site")
    far.read_until(4)
    far.client.subscribe("down/#", 2)
    broker.connect().publish("down/state", "changed")
    assert far.read_until(5)[4] == b"changed"
    assert b"crossed" not in far.read_until(5)


def test_a_session_comes_back_under_its_user_and_listener(open_stored, tmp_path):
    (tmp_path / "acl").write_text(stored.SITE_ACL)
    # Each process has a loopback address to itself, for the sake of that fixed port.
    address = "127." + ".".join(map(str, (os.getpid() + 2**22).to_bytes(3)))
    config = f"per_listener_settings true\nlistener {stored.SITE_PORT} {address}\nacl_file {tmp_path}/acl"
    broker = open_stored("cloud", config, without="mosquitto.db").broker
    publisher, far = broker.connect(), FarEnd(broker)
    publisher.publish("down/secret", "denied")
    publisher.publish("down/a", "allowed")
    far.connect(username="site")
    publisher.publish("down/secret", "end")
    while b"end" not in (payloads := far.read_until(0)) or len(payloads) < 6:
        far.read_frame()
    assert sorted(payloads) == [b"allowed", b"end", *[b"unconfirmed"] * 3, b"unsent"]


def test_a_subscription_comes_back_with_its_options(open_stored):
    broker = open_stored("cloud", without="mosquitto.db").broker
    picky = broker.connect("picky", clean=False)
    assert picky.session_present
    picky.publish("picky/a", "its own")
    broker.connect().publish("picky/a", "another's", qos=2, retain=True)
    message = picky.receive()
    assert (message.payload, message.qos, message.retain) == (b"another's", 1, True)
    assert message.properties["SubscriptionIdentifier"] == [300]


def test_a_bridge_that_has_stayed_away_too_long_is_gone(open_stored):
    watched = open_stored("cloud", without="mosquitto.db")
    assert watched.broker.connect().publish("gone/a") == NO_MATCHING_SUBSCRIBERS
    assert {bridge["name"] for bridge in watched.status()["bridges"]} == {"far", "picky", "done"}


def test_a_queue_and_a_qos_2_message_that_was_routed_early_arrive_once(open_stored):
    broker = open_stored("cloud", persistence="builtin").broker
    sensor = broker.connect("sensor", clean=False)
    # As if the PUBREC had been lost.
    packet_id = sensor.send_publish("queue/a", "not released", qos=2)
    sensor.expect(PacketType.PUBREC, packet_id)
    sensor.send(Packet(PacketType.PUBREL, packet_id.to_bytes(2), flags=2))
    sensor.expect(PacketType.PUBCOMP, packet_id)
    sensor.publish("queue/a", "end")
    messages = broker.connect("away", clean=False).receive_many(4)
    assert [message.payload for message in messages] == [stored.image(50_000), b"small", b"not released", b"end"]


@pytest.mark.parametrize("name", ["edge", "cloud"])
def test_cursors_hold(open_stored, name):
    broker = open_stored(name).broker

    def asked(**identity):
        request = RawDevice(broker, newest=50, **identity).request
        return request["after"], request["until"], request["settled"], int(request["history"], 16)

    assert asked(name="whole") == (40, OPEN, 40, HISTORY)
    assert asked(name="shared", username="alice") == (3, OPEN, 3, 2**64 - 3)
    assert asked(name="shared", username="bob") == (7, OPEN, 7, 2**64 - 7)
    assert asked(name="shared") == (0, OPEN, 0, 0)

    subscriber = broker.connect()
    subscriber.subscribe("d/#")
    gaps = RawDevice(broker, newest=2**40, name="site/gäps")
    assert (gaps.request["after"], gaps.request["until"]) == (4, 9)
    gaps.reply(numbered(3, 10))
    gaps.end()
    gaps.hear("request", after=10, until=2**40 - 1)
    gaps.live(Rec(2**40))
    gaps.live(Rec(2**40 + 1))
    assert [int(message.payload) for message in subscriber.receive_many(6)] == [5, 6, 7, 8, 9, 2**40 + 1]
