"""A far end that does not run the plugin, while a backlog drains: live messages, a second address, and commands."""

from broker.backlogs import KB
from broker.bridging import figure, wait_settled
from broker.harness import wait_until
from broker.ordinary import CLOSE, IGNORE, bridge_to, numbered, publish_all
from broker.watching import Admin, Watched


def holding(scripted):
    far_end = scripted()
    far_end.answer = lambda message: IGNORE
    return far_end


def test_a_live_first_value_passes_its_backlog_and_stays_the_retained_one(site):
    site = site(4, live_first="m/level")
    publisher = site.edge.connect()
    for payload in numbered(600, 1000):
        publisher.publish("m/level", payload, retain=True)
    site.link.allow(30_000)
    site.link.up = True
    site.link.wait_used_up()
    publisher.publish("m/level", "now", retain=True)
    site.link.allow(1e9)
    payloads = site.payloads()
    assert payloads.index(b"now") < 100
    assert [payload for payload in payloads if payload != b"now"] == numbered(600, 1000)
    latecomer = site.cloud.connect()
    latecomer.subscribe("m/level")
    assert latecomer.receive().payload == b"now"


def test_a_backlog_follows_the_bridge_to_its_second_address_and_back(scripted, make_broker):
    first, second = holding(scripted), holding(scripted)
    address = f"127.0.0.1:{first.port}"
    watched = Watched(make_broker(bridge_to(first.port, 4).replace(address, f"{address} 127.0.0.1:{second.port}")))
    publish_all(watched.broker.connect(), "m/data", numbered(60))
    first.next(20)
    first.greet = lambda properties: CLOSE
    first.cut()
    for message in second.next(20)[:10]:
        second.ack(message)
    second.next(10)
    first.answer = first.greet = lambda anything: 0
    wait_settled(watched)
    assert (second.taken, first.taken) == (numbered(10), numbered(50, first=10))


def test_a_purge_spares_what_is_in_flight_and_nothing_else(scripted, make_broker):
    far_end = holding(scripted)
    watched = Watched(make_broker(bridge_to(far_end.port, 4), persistence="builtin"))
    publisher = watched.broker.connect()
    publish_all(publisher, "m/data", numbered(100))
    far_end.next(20)
    assert Admin(watched.broker).data("purgeBacklog", bridge="up") == {"purged": 80}
    publish_all(publisher, "m/data", [b"later"])
    watched.broker.kill()
    far_end.answer = lambda message: 0
    watched.broker.start()
    wait_settled(watched)
    assert far_end.taken == [*numbered(20), b"later"]


def test_a_pause_holds_back_what_would_be_resent(scripted, make_broker):
    far_end = holding(scripted)
    watched = Watched(make_broker(bridge_to(far_end.port, 4), persistence="builtin"))
    edge = watched.broker
    publish_all(edge.connect(), "m/data", numbered(30))
    far_end.next(20)
    Admin(edge).data("pauseBridge", bridge="up", topic="m/data")
    far_end.answer = lambda message: 0
    for event in (far_end.cut, edge.restart):
        event()
        edge.connect().publish("m/door", "open")
        assert far_end.next(1)[0].topic == "m/door"
        wait_until(lambda: figure(watched, "backlog_messages") == 30, "only the paused ones to wait")
    Admin(edge).data("resumeBridge", bridge="up")
    wait_settled(watched)
    assert far_end.taken == [b"open", b"open", *numbered(30)]


def test_an_alarm_crosses_though_its_own_publisher_is_paused(scripted, make_broker, tmp_path):
    far_end = holding(scripted)
    options = {"spool_dir": tmp_path, "spool_limit": "2MB", "urgent": "m/alarm"}
    watched = Watched(make_broker(bridge_to(far_end.port, 4), **options))
    watched.broker.wait_log("ordinary one")
    camera, count = watched.broker.connect(), 0

    def is_paused():
        nonlocal count
        camera.ping()
        while count - len(camera.controls) < 5:
            camera.send_publish("m/frame", bytes(50 * KB))
            count += 1
        return watched.metrics()["lanes_paused_publishers"] > 0

    wait_until(is_paused, "the camera to be paused")
    camera.send_publish("m/alarm", b"fire")
    while far_end.next(1)[0].topic != "m/alarm":
        pass
    assert watched.metrics()["lanes_paused_publishers"] == 1
