"""The operator's commands on bridges, through $CONTROL and mosquitto_ctrl."""

import json
import os
import subprocess

import pytest

from broker.bridging import AGREED, connection, figure, wait_settled
from broker.harness import PATIENCE_S, STAGE, large, wait_until
from broker.ordinary import bridge_to, numbered, publish_all
from broker.watching import ADMIN, Admin, Watched


def backlog(admin, **members):
    return {row["topic"]: (row["count"], row["bytes"]) for row in admin.data("listBacklog", **members)["topics"]}


@pytest.mark.parametrize("options", [{}, {"keep_order": "m/#"}], ids=["flow-per-topic", "one-flow"])
def test_a_backlog_is_listed_and_purged_by_topic(site, options):
    site = site(4, **options)
    publisher = site.edge.connect()
    for number in range(100):
        publish_all(publisher, f"m/{number % 50}/t", numbered(4, 1000, number))
    publisher.publish("m/big", large(size=400_000))
    site.edge.restart()
    admin = Admin(site.edge)
    listed = admin.data("listBacklog", bridge="up", count=2)
    assert (listed["count"], listed["totalCount"]) == (401, 51)
    assert [(row["bridge"], row["topic"]) for row in listed["topics"]] == [("up", "m/big"), ("up", "m/10/t")]
    assert 0 <= listed["topics"][0]["oldestSeconds"] < 600
    assert backlog(admin, bridge="local.up", topic="m/7/#") == {"m/7/t": (8, 8 * 1005)}

    assert admin.data("purgeBacklog", bridge="up", topic="m/+/t") == {"purged": 400}
    assert backlog(admin) == {"m/big": (1, 400_005)}
    assert site.watched.metrics()['lanes_discarded_messages_total{reason="purged"}'] == 400
    site.edge.restart()
    assert site.payloads() == [large(size=400_000)]


def test_what_was_in_flight_at_a_cut_is_listed_and_purged_too(site):
    site = site(4)
    site.drain()
    site.link.allow(0)
    publish_all(site.edge.connect(), "m/data", numbered(50, 10))
    site.link.up = False
    site.link.cut()
    site.link.allow(1e9)
    wait_until(lambda: figure(site.watched, "up") == 0, "the cut")
    admin = Admin(site.edge)
    assert backlog(admin) == {"m/data": (50, 50 * 16)}
    assert admin.data("purgeBacklog", bridge="*") == {"purged": 50}
    assert site.payloads() == []


@pytest.mark.parametrize("stock", [True, False], ids=["ordinary", "protocol"])
def test_a_pause_holds_back_its_topics_across_a_restart(make_broker, start_broker, stock):
    cloud = start_broker(stock=stock)
    subscriber = cloud.connect()
    subscriber.subscribe("m/#")
    watched = Watched(make_broker(connection(cloud.port, "topic m/# out 1"), persistence="builtin"))
    edge = watched.broker
    paused = Admin(edge).data("pauseBridge", bridge="up", topic="m/cam/#")
    assert paused == {"bridges": [{"bridge": "up", "paused": False, "pausedTopics": ["m/cam/#"]}]}
    for first in (0, 5):
        edge.wait_log("ordinary one" if stock else AGREED)
        publish_all(edge.connect(), "m/cam/1", numbered(5, first=first))
        edge.connect().publish("m/door", "open")
        assert subscriber.receive().topic == "m/door"
        wait_until(lambda first=first: figure(watched, "backlog_messages") == first + 5, "only the camera to wait")
        edge.restart()
    admin = Admin(edge)
    assert figure(watched, "paused") == 1
    admin.data("pauseBridge", bridge="up")
    admin.data("resumeBridge", bridge="up", topic="m/cam/#")
    edge.connect().publish("m/door", "shut")
    assert subscriber.receive_for(0.3) == []
    assert admin.data("resumeBridge", bridge="up")["bridges"][0]["paused"] is False
    assert [each.payload for each in subscriber.receive_many(11) if each.topic == "m/cam/1"] == numbered(10)


def test_set_aside_messages_survive_a_kill_and_are_sent_again_whole(scripted, make_broker):
    far_end = scripted()
    far_end.answer = lambda message: 0x87
    watched = Watched(make_broker(bridge_to(far_end.port, 5), persistence="builtin"))
    publisher = watched.broker.connect()
    publisher.publish("m/a", "ü" * 200, properties={"ContentType": "text/plain"})
    publisher.publish("m/b", b"\xff" + large(size=400_000))
    wait_until(lambda: Admin(watched.broker).data("listSetAside")["totalCount"] == 2, "both to be set aside")
    wait_settled(watched)
    watched.broker.restart()
    watched.broker.restart(kill=True)
    admin = Admin(watched.broker)
    rows = admin.data("listSetAside", bridge="up")["messages"]
    assert [(row["topic"], row["bytes"], row["payload"]) for row in rows] == [
        ("m/a", 400, "ü" * 128),
        ("m/b", 400_001, None),
    ]
    assert admin.data("listSetAside", offset=1)["messages"] == [rows[1] | {"ageSeconds": pytest.approx(0, abs=600)}]

    far_end.next(2)
    far_end.answer = lambda message: 0
    assert admin.data("retrySetAside", bridge="up", topic="m/b") == {"retried": 1, "kept": 0}
    assert far_end.next(1)[0].payload == b"\xff" + large(size=400_000)
    assert admin.data("retrySetAside", bridge="*") == {"retried": 1, "kept": 0}
    assert far_end.next(1)[0].properties == {"ContentType": "text/plain"}
    watched.broker.restart()
    assert Admin(watched.broker).data("listSetAside") == {"totalCount": 0, "messages": []}


def test_set_aside_messages_keep_to_their_room(scripted, make_broker):
    far_end = scripted()
    far_end.answer = lambda message: 0x99
    watched = Watched(make_broker(bridge_to(far_end.port, 5), persistence="builtin", spool_limit="8MB"))
    publish_all(watched.broker.connect(), "m/data", numbered(300, 8000))
    wait_settled(watched)
    wait_until(lambda: figure(watched, "set_aside_messages") <= 2**20 // 8000, "the oldest to go")
    listed = Admin(watched.broker).data("listSetAside", count=1000)
    kept = listed["totalCount"]
    assert [int(row["payload"]) for row in listed["messages"]] == list(range(300 - kept, 300))
    assert kept > 100
    wait_until(lambda: figure(watched, "set_aside_lost_total") == 300 - kept, "the others to be counted")


@pytest.mark.parametrize(
    ("command", "members", "error"),
    [
        ("purgeBacklog", {}, "bridge is missing"),
        ("purgeBacklog", {"bridge": "nowhere"}, "Bridge not found"),
        ("purgeBacklog", {"bridge": "up", "topic": "m/#/x"}, "topic must be a topic filter"),
        ("purgeBacklog", {"bridge": "up", "topic": ""}, "topic must be a topic filter"),
        ("purgeBacklog", {"bridge": "up", "topic": None}, "topic must be a string"),
        ("purgeBacklog", {"bridge": "up", "topics": "x"}, "does not take 'topics'"),
        ("resumeBridge", {"bridge": "up", "topic": "x"}, "is not paused"),
    ],
)
def test_a_bad_command_changes_nothing(make_broker, command, members, error):
    edge = make_broker()
    edge.config = bridge_to(edge.free_port(), 4)
    admin = Admin(Watched(edge).broker)
    edge.connect().publish("m/data")
    assert error in admin.ask(command, **members)["error"]
    assert backlog(admin) == {"m/data": (1, 6)}


def test_mosquitto_ctrl_has_all_six(scripted, make_broker):
    far_end = scripted()
    far_end.answer = lambda message: 0x87
    watched = Watched(make_broker(bridge_to(far_end.port, 5)))
    publisher = watched.broker.connect()

    def ctrl(*arguments):
        command = [
            STAGE / "bin/mosquitto_ctrl",
            "-h",
            "127.0.0.1",
            "-p",
            str(watched.broker.port),
            "-u",
            ADMIN,
            "-P",
            "x",
        ]
        environment = {**os.environ, "LD_LIBRARY_PATH": str(STAGE / "lib")}
        output = subprocess.check_output(
            [*command, "lanes", *arguments], env=environment, text=True, timeout=PATIENCE_S
        )
        return " ".join(output.split())

    publisher.publish("m/secret", "abc")
    wait_until(lambda: "up m/secret 3 B" in ctrl("aside"), "the refusal")
    assert ctrl("aside", "up", "m/#").endswith("Not authorized")
    assert ctrl("pause", "up", "m/#").endswith("Bridge up is paused for m/#.")
    assert ctrl("status").endswith(", paused, 1 set aside")
    assert ctrl("retry", "up").endswith("Retrying 1 message.")
    assert "up 1 11 B" in ctrl("backlog")
    assert json.loads("{" + ctrl("listBacklog", "--bridge", "up", "--json").partition("{")[2])["count"] == 1
    assert ctrl("purge", "up").endswith("Purged 1 message.")
    assert ctrl("resume", "up").endswith("Bridge up is not paused.")
    assert ctrl("aside").endswith("Nothing is set aside.")
