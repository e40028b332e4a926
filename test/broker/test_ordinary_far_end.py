"""A far end that does not run the plugin: its window, its refusals, and its answer to the offer."""

import time

import pytest

from broker.bridging import AGREED, Link, figure, wait_settled
from broker.harness import PATIENCE_S, StartFailed, wait_until
from broker.ordinary import CLOSE, IGNORE, bridge_to, numbered, publish_all
from broker.watching import Admin, Watched


@pytest.fixture
def edge_of(make_broker):
    def start(far_end, version, *lines, **options):
        return Watched(make_broker(bridge_to(far_end.port, version, *lines), persistence="builtin", **options))

    return start


def set_aside(watched):
    return [(row["topic"], row["reason"]) for row in Admin(watched.broker).data("listSetAside")["messages"]]


def test_an_alarm_has_a_place_in_a_window_that_a_backlog_fills(scripted, edge_of):
    far_end = scripted(ReceiveMaximum=5)
    far_end.answer = lambda message: IGNORE
    watched = edge_of(far_end, 5, urgent="m/alarm")
    publisher = watched.broker.connect()
    publish_all(publisher, "m/data", numbered(450))
    readings = far_end.next(4)
    publish_all(publisher, "m/alarm", [b"fire", b"flood"])
    assert far_end.next(1)[0].payload == b"fire"
    time.sleep(0.2)
    assert far_end.seen.empty(), "Receive Maximum was passed"
    far_end.ack(readings[0])
    assert far_end.next(1)[0].payload == b"flood"


@pytest.mark.parametrize("qos", [1, 2])
@pytest.mark.parametrize("event", ["cut", "restart"])
def test_what_is_in_flight_is_resent_once_under_its_packet_id(scripted, edge_of, qos, event):
    far_end = scripted()
    far_end.answer = lambda message: IGNORE
    watched = edge_of(far_end, 4, "topic m/# out 2")
    publisher = watched.broker.connect()
    for payload in numbered(30):
        publisher.publish("m/data", payload, qos)
    first = far_end.next(20)
    far_end.answer = lambda message: 0
    far_end.cut() if event == "cut" else watched.broker.restart()
    assert [(each.packet_id, each.dup) for each in far_end.next(20)] == [(each.packet_id, True) for each in first]
    wait_settled(watched)
    assert far_end.taken == numbered(30)


@pytest.mark.parametrize("qos", [1, 2])
def test_a_refused_message_is_set_aside_with_its_reason(scripted, edge_of, qos):
    far_end = scripted(MaximumPacketSize=1000)
    far_end.answer = lambda message: 0x87 if message.payload == b"secret" else 0
    watched = edge_of(far_end, 5, "topic m/# out 2")
    publisher = watched.broker.connect()
    for topic, payload in [("m/a", b"secret"), ("m/b", bytes(2000)), ("m/b", bytes(400_000)), ("m/a", b"fine")]:
        publisher.publish(topic, payload, qos)
    wait_until(lambda: figure(watched, "set_aside_messages") == 3 and far_end.taken, "all four to be dealt with")
    assert sorted(set_aside(watched)) == [("m/a", "Not authorized"), *[("m/b", "Packet too large")] * 2]
    assert (far_end.taken, len(far_end.connects)) == ([b"fine"], 1)


def test_a_far_end_that_is_over_its_quota_gets_all_in_the_end(scripted, edge_of):
    far_end, refusals = scripted(), iter([0x97] * 25)
    far_end.answer = lambda message: next(refusals, 0)
    watched = edge_of(far_end, 5)
    publish_all(watched.broker.connect(), "m/data", numbered(100))
    wait_until(lambda: len(far_end.taken) == 100, "all to be taken")
    assert (sorted(far_end.taken), set_aside(watched)) == (sorted(numbered(100)), [])


def test_a_message_that_is_always_over_quota_blocks_nothing(scripted, edge_of):
    far_end = scripted()
    far_end.answer = lambda message: 0x97 if message.payload == b"0" else 0
    watched = edge_of(far_end, 5)
    publish_all(watched.broker.connect(), "m/data", numbered(100))
    wait_until(lambda: len(far_end.taken) == 99, "the others to be taken")
    assert set_aside(watched) == [("m/data", "Quota exceeded")]


def test_a_message_that_closes_the_connection_blocks_nothing(site):
    site = site(4, cloud="max_packet_size 2048")
    publisher = site.edge.connect()
    publisher.publish("m/data", bytes(25_000), retain=True)
    publish_all(publisher, "m/data", numbered(10))
    assert site.payloads() == numbered(10)
    assert set_aside(site.watched) == [("m/data", "It closes the connection again and again")]
    connections = figure(site.watched, "connections_total")
    site.link.cut()
    wait_until(lambda: figure(site.watched, "connections_total") > connections, "another connection")
    publish_all(publisher, "m/data", [b"later"])
    assert site.payloads() == [b"later"]
    assert figure(site.watched, "connections_total") == connections + 1, "the retained message was tried again"


def test_a_topic_that_closes_the_connection_costs_a_few_connections(scripted, edge_of):
    far_end = scripted()
    far_end.answer = lambda message: CLOSE if message.topic == "m/denied" else 0
    watched = edge_of(far_end, 4)
    publisher = watched.broker.connect()
    publisher.publish("m/denied", "x" * 4)
    wait_until(lambda: figure(watched, "set_aside_messages") == 1, "the first to be set aside")
    publish_all(publisher, "m/fine", [b"first"])
    publish_all(publisher, "m/denied", numbered(200, 4))
    publish_all(publisher, "m/fine", [b"last"])
    wait_until(lambda: figure(watched, "set_aside_messages") == 201, "all to be set aside")
    wait_settled(watched)
    assert far_end.taken == [b"first", b"last"]
    assert len(far_end.connects) <= 8


def test_cuts_that_meet_different_messages_set_nothing_aside(scripted, edge_of):
    far_end, answers = scripted(), iter([0, 0, 0, CLOSE] * 4)
    far_end.answer = lambda message: next(answers, 0)
    watched = edge_of(far_end, 4)
    publish_all(watched.broker.connect(), "m/data", numbered(40))
    wait_until(lambda: set(far_end.taken) == set(numbered(40)), "all to be taken")
    assert set_aside(watched) == []


@pytest.mark.parametrize("refusal", [0x83, CLOSE], ids=["reason-code", "hangs-up"])
def test_a_refused_offer_is_left_out(scripted, edge_of, refusal):
    far_end = scripted()
    far_end.greet = lambda properties: refusal if "UserProperty" in properties else 0
    watched = edge_of(far_end, 5)
    watched.broker.connect().publish("m/data", "one")
    watched.broker.wait_log("refuses the offer")
    wait_until(lambda: far_end.taken == [b"one"], "the message")
    attempts = len(far_end.connects)
    far_end.cut()
    wait_until(lambda: len(far_end.connects) > attempts, "another connection")
    assert "UserProperty" not in far_end.connects[attempts]


@pytest.mark.parametrize(
    ("lines", "offered"), [("up off", False), ("* OFF", False), (["up on", "* off"], True), ("other off", True)]
)
def test_bridge_offer(scripted, edge_of, lines, offered):
    far_end = scripted()
    edge_of(far_end, 5, bridge_offer=lines)
    assert ("UserProperty" in wait_until(lambda: far_end.connects, "a CONNECT")[0]) == offered


def test_a_listening_end_can_decline_the_offer(start_broker):
    cloud = start_broker(bridge_offer="up off")
    edge = start_broker(bridge_to(cloud.port, 5))
    edge.wait_log("Bridge up is an ordinary one")
    assert edge.log_lines(AGREED) == []


@pytest.mark.parametrize("line", ["off", "up", "up no"])
def test_a_bad_bridge_offer_stops_the_start(start_broker, line):
    with pytest.raises(StartFailed, match="a bridge's name or \\*, and then on or off"):
        start_broker(bridge_offer=line)


def test_a_message_that_is_dropped_without_an_answer_is_sent_again(scripted, edge_of):
    far_end, answers = scripted(), iter([0, IGNORE])
    far_end.answer = lambda message: next(answers, 0)
    watched = edge_of(far_end, 4)
    publish_all(watched.broker.connect(), "m/data", numbered(3))
    wait_until(lambda: far_end.taken == [b"0", b"2", b"1"], "the resend", timeout_s=35 + PATIENCE_S)
    assert figure(watched, "timeouts_total") == 1


def test_a_test_of_the_offer_costs_a_far_end_of_ours_nothing(start_broker, request):
    cloud = start_broker("log_type all", persistence="builtin")
    link = Link(cloud.port)
    request.addfinalizer(link.close)
    edge = start_broker(bridge_to(link.port, 5, "topic m/# in 1"))
    cloud.wait_log("Sending SUBACK to up")
    link.up = False
    edge.restart()
    device = edge.connect()
    device.subscribe("m/#")
    publish_all(cloud.connect(), "m/command", numbered(500))
    edge.wait_log("disconnected", 2)
    link.up = True
    edge.wait_log(AGREED)
    arrived = set()
    while len(arrived) < 500:
        arrived.add(device.receive().payload)
    assert arrived == set(numbered(500))
