"""QoS 2 to a far end that does not run the plugin, when that end still holds packet ids or has lost them."""

import pytest

from broker.bridging import figure, wait_settled
from broker.harness import wait_until
from broker.ordinary import CLOSE, IGNORE, bridge_to, numbered, publish_all
from broker.watching import Admin, Watched

OUT = "topic m/# out 2"
WINDOW = 20
PUBLISH_BYTES = {4: 14, 5: 12}  # Of two bytes on m/data, which has an alias in MQTT 5


def publish_at_2(edge, payloads):
    publisher = edge.connect()
    for payload in payloads:
        publisher.publish("m/data", payload, 2)


def leave_ids_held(far_end, edge, payloads):
    far_end.release = lambda packet_id: IGNORE if packet_id in far_end.held_ids else 0
    publish_at_2(edge, payloads)
    wait_until(lambda: len(far_end.held_ids) == len(payloads), "the far end to hold them")


def cut_before_the_pubrels(site, version):
    """Stock Mosquitto is left with a window of messages, which it passes on only at their PUBRELs."""
    publish_at_2(site.edge, [b"first"])
    assert site.payloads() == [b"first"]
    site.link.allow(0)
    publish_at_2(site.edge, numbered(WINDOW, 2))
    site.link.allow(WINDOW * PUBLISH_BYTES[version])
    wait_until(lambda: len(site.cloud.log_lines("Sending PUBREC to up")) == 1 + WINDOW, "the far end to hold them")
    site.edge.wait_log("Received PUBREC from local.up", 1 + WINDOW)
    site.link.up = False
    site.link.cut()
    site.link.allow(1e9)
    wait_until(lambda: figure(site.watched, "up") == 0, "the cut")


@pytest.fixture
def holding_site(site):
    def make(version):
        config = f"log_type all\nmax_inflight_messages {WINDOW}"
        made = site(version, OUT, config=config, cloud=config)
        cut_before_the_pubrels(made, version)
        return made

    return make


@pytest.mark.parametrize(
    ("event", "persistence"), [("kill", "builtin"), ("kill", "sqlite"), ("reload", "builtin"), ("restart", None)]
)
def test_an_id_that_the_far_end_holds_costs_no_new_message(scripted, make_broker, tmp_path, event, persistence):
    far_end = scripted()
    config = bridge_to(far_end.port, 4, OUT, "bridge_reload_type immediate")
    watched = Watched(make_broker(config, persistence=persistence, spool_dir=tmp_path))
    edge = watched.broker
    leave_ids_held(far_end, edge, numbered(5))
    Admin(edge).data("pauseBridge", bridge="up", topic="m/data")
    edge.reload() if event == "reload" else edge.restart(kill=event == "kill")
    wait_until(lambda: len(far_end.connects) == 2, "another connection")
    far_end.release = lambda packet_id: 0
    far_end.cut()
    publisher = edge.connect()
    for payload in numbered(30, first=5):
        publisher.publish("m/other", payload, 2)
    Admin(edge).data("resumeBridge", bridge="up")
    wait_settled(watched)
    assert (set(far_end.taken), far_end.held_ids) == (set(numbered(35)), set())


@pytest.mark.parametrize("kill", [False, True])
def test_purged_messages_do_not_keep_the_far_ends_window_full(holding_site, kill):
    site = holding_site(4)
    assert Admin(site.edge).data("purgeBacklog", bridge="up") == {"purged": WINDOW}
    publish_all(site.edge.connect(), "m/data", numbered(3, first=100))
    if kill:
        site.edge.restart(kill=True)
    assert site.payloads()[-3:] == numbered(3, first=100)
    assert figure(site.watched, "set_aside_messages") == 0


def test_a_kill_with_the_far_ends_window_full_loses_nothing(holding_site):
    site = holding_site(4)
    site.edge.options["urgent"] = "m/alarm"
    site.edge.restart(kill=True)
    site.edge.connect().publish("m/alarm", "fire")
    payloads = site.payloads()
    assert [payload for payload in payloads if payload != b"fire"][-WINDOW:] == numbered(WINDOW, 2)
    assert (payloads.count(b"fire"), figure(site.watched, "connections_total")) == (1, 1)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("version", [4, 5], ids=["session-kept", "session-lost"])
def test_a_cut_between_pubrec_and_pubrel_delivers_each_once(holding_site, version, restart):
    site = holding_site(version)
    if restart:
        site.edge.restart()
    assert site.payloads() == numbered(WINDOW, 2)


def test_a_hand_back_between_pubrec_and_pubrel_loses_nothing(holding_site):
    site = holding_site(5)
    site.edge.options["bridge_hand_back"] = "on"
    site.edge.reload()
    site.edge.stop()
    site.edge.stock = True
    site.edge.start()
    site.link.up = True
    assert [message.payload for message in site.subscriber.receive_many(WINDOW)] == numbered(WINDOW, 2)


def test_a_far_end_that_hangs_up_on_an_unknown_pubrel_still_gets_all(scripted, make_broker):
    far_end = scripted()
    far_end.release = lambda packet_id: 0 if packet_id in far_end.held_ids else CLOSE
    watched = Watched(make_broker(bridge_to(far_end.port, 4, OUT)))
    publish_at_2(watched.broker, numbered(30))
    wait_settled(watched)
    assert far_end.taken == numbered(30)


def test_a_far_end_that_hangs_up_on_qos_2_gets_all_at_qos_1(scripted, make_broker):
    far_end = scripted()
    far_end.release = lambda packet_id: CLOSE
    far_end.answer = lambda message: CLOSE if message.qos == 2 else 0
    watched = Watched(make_broker(bridge_to(far_end.port, 4, OUT)))
    publish_at_2(watched.broker, numbered(30))
    wait_settled(watched)
    assert (far_end.taken, len(watched.broker.log_lines("refuses QoS 2"))) == (numbered(30), 1)


def test_a_bridge_that_carries_only_qos_1_sends_no_pubrel(scripted, make_broker):
    far_end = scripted()
    far_end.release = lambda packet_id: CLOSE
    watched = Watched(make_broker(bridge_to(far_end.port, 4, OUT)))
    publish_all(watched.broker.connect(), "m/data", numbered(30))
    wait_settled(watched)
    assert (far_end.taken, len(far_end.connects)) == (numbered(30), 1)


def with_two_addresses(first, second):
    address = f"127.0.0.1:{first.port}"
    return bridge_to(first.port, 4, OUT, "round_robin true").replace(address, f"{address} 127.0.0.1:{second.port}")


def test_the_next_address_gets_all_that_the_last_had_not_completed(scripted, make_broker):
    first, second = scripted(), scripted()
    watched = Watched(make_broker(with_two_addresses(first, second)))
    leave_ids_held(first, watched.broker, numbered(5))
    second.held_ids |= first.held_ids
    first.greet = lambda properties: CLOSE
    first.cut()
    publish_at_2(watched.broker, numbered(25, first=5))
    wait_settled(watched)
    assert (second.taken, second.held_ids) == (numbered(30), set())


def test_a_second_address_that_is_not_used_doubles_nothing_at_a_restart(scripted, make_broker):
    first, second = scripted(), scripted()
    watched = Watched(make_broker(with_two_addresses(first, second), persistence="builtin"))
    leave_ids_held(first, watched.broker, numbered(5))
    watched.broker.stop()
    first.release = lambda packet_id: 0
    watched.broker.start()
    publish_at_2(watched.broker, numbered(5, first=5))
    wait_settled(watched)
    assert first.taken == numbered(10)
