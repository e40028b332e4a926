"""Messages that wait for a program, or whose outputs wait: what the operator sees of them, and whom they hold up."""

import json
import os
import signal
from pathlib import Path

import pytest

from broker.harness import wait_until
from broker.test_reload import reload
from broker.test_transform import Crossing
from broker.test_transform_journal import worker_stopped
from broker.transforming import add_program, figures, values
from broker.watching import Admin, Watched


def with_hub(make_broker, line, program, config="", **options):
    """An ordinary client that a line names is the far end."""
    broker = make_broker(config, **options)
    path = add_program(broker, f"hub {line}", program)
    return broker, Watched(broker), path


@pytest.mark.parametrize("direction", ["out", "in"])
def test_what_waits_is_counted_listed_and_purged(make_broker, direction):
    crossing = Crossing(make_broker, "if . == 0 then . else .[0] end", direction, persistence="builtin")
    admin = Admin(crossing.broker)

    def waiting():
        return crossing.watched.metrics()["lanes_transform_waiting_messages"]

    with worker_stopped(crossing):
        for number in range(1, 41):
            crossing.publisher.publish(f"t/{number % 2}", json.dumps([number, "x" * 100_000]))
        wait_until(lambda: waiting() == 40, "all to wait")
        assert 4_000_000 < crossing.watched.status()["broker"]["transformWaitingBytes"] < 4_010_000

        def listed():
            rows = admin.data("listBacklog", bridge="up", topic="t/#")["topics"]
            return {row["topic"]: (row["bridge"], row["count"], row["transformCount"]) for row in rows}

        wait_until(lambda: listed() == {"t/0": ("up", 20, 20), "t/1": ("up", 20, 20)}, "the list")
        assert admin.data("purgeBacklog", bridge="up", topic="t/1") == {"purged": 20}
    assert values(crossing.subscriber, 20) == list(range(2, 41, 2))
    wait_until(lambda: waiting() == 0, "none to wait")
    assert crossing.watched.metrics()['lanes_discarded_messages_total{reason="purged"}'] == 20
    crossing.broker.restart()
    assert Admin(crossing.broker).data("listBacklog", topic="t/1")["count"] == 0


def test_a_retried_message_has_the_rights_of_its_own_user(make_broker, tmp_path):
    acl = tmp_path / "acl"
    rights = "user {0}\ntopic write raw\ntopic write new/{0}\n"
    acl.write_text("topic read #\nuser admin\ntopic $CONTROL/#\n" + rights.format("ann") + rights.format("bob"))
    broker, watched, path = with_hub(make_broker, "raw in", "error", f"acl_file {acl}", persistence="builtin")
    for user in ("ann", "bob"):
        hub = broker.connect("hub", username=user)
        hub.publish("raw", json.dumps(user))
        hub.disconnect()
    wait_until(lambda: figures(watched)["failed"] == 2, "both to fail")
    path.write_text('to_topic("new/ann", "new/bob")')
    broker.restart()
    watcher = broker.connect()
    watcher.subscribe("new/#")
    assert Admin(broker).data("retrySetAside", bridge="hub") == {"retried": 2, "kept": 0}
    assert {each.topic: each.payload for each in watcher.receive_many(2)} == {"new/ann": b'"ann"', "new/bob": b'"bob"'}


def test_what_a_clean_session_set_aside_can_be_retried_after_a_restart(make_broker):
    broker, watched, path = with_hub(make_broker, "t out", "error", persistence="builtin")
    hub = broker.connect("hub")
    hub.subscribe("t")
    broker.connect().publish("t", "1")
    wait_until(lambda: figures(watched)["failed"] == 1, "it to fail")
    path.write_text(". + 1")
    broker.restart()
    hub = broker.connect("hub")
    assert Admin(broker).data("retrySetAside", bridge="hub") == {"retried": 1, "kept": 0}
    assert values(hub, 1) == [2]


@pytest.mark.parametrize("direction", ["out", "in"])
def test_more_outputs_than_a_queue_holds_all_arrive_in_order(make_broker, direction):
    broker, _, _ = with_hub(make_broker, f"t {direction}", "range(.[0]; .[1])")
    hub, local = broker.connect("hub"), broker.connect()
    publisher, subscriber = (hub, local) if direction == "in" else (local, hub)
    subscriber.subscribe("t")
    for span in ([0, 1], [1, 3000], [3000, 3001], [3001, 4500]):
        publisher.publish("t", json.dumps(span))
    assert values(subscriber, 1000) == list(range(1000))
    reload(broker)
    assert values(subscriber, 3500) == list(range(1000, 4500))


def test_outputs_that_wait_are_made_again_after_a_kill(make_broker):
    broker, watched, _ = with_hub(make_broker, "t in", 'range(3000), to_topic("last")', persistence="builtin")
    subscriber = broker.connect()
    subscriber.subscribe("t")
    broker.connect("hub").publish("t", "7", retain=True)
    subscriber.receive(ack=False)
    assert watched.metrics()["lanes_transform_waiting_messages"] == 1
    broker.restart(kill=True)
    subscriber = broker.connect()
    subscriber.subscribe("last")
    assert values(subscriber, 1) == [7]


def test_a_slow_subscriber_does_not_set_the_pace_of_live_messages(make_broker):
    broker, _, _ = with_hub(make_broker, "t in", ".", "max_queued_messages 400\nmax_inflight_messages 5")
    hub, slow, quick = broker.connect("hub"), broker.connect(), broker.connect()
    slow.subscribe("t")
    quick.subscribe("t")
    found, turns = [], 0
    for number in range(2000):
        hub.send_publish("t", str(number))
        if number % 50 == 49:
            found += quick.receive_for(0.02)
    # It never stalls, and would need 1,600 turns.
    while len(found) < 2000 and (turns := turns + 1) < 100:
        slow.receive()
        found += quick.receive_for(0.1)
    assert json.loads(found[-1].payload) > 1000


def test_a_camera_that_fills_the_bridge_holds_up_no_transform(make_broker):
    crossing = Crossing(make_broker, ". + 1", far="stock", persistence="builtin", spool_limit="4MB")
    camera, sent = crossing.source.connect(), []

    def publish_until_paused():
        if len(camera.controls) == len(sent):
            sent.append(camera.send_publish("camera", bytes(400_000)))
        camera.receive_for(0.01)
        return crossing.watched.metrics()["lanes_paused_publishers"]

    os.kill(crossing.target.pid, signal.SIGSTOP)
    try:
        wait_until(publish_until_paused, "the camera to be paused")
        for number in range(3):
            crossing.publisher.publish("t/1", str(number))
            wait_until(lambda count=number + 1: figures(crossing.watched)["in"] == count, "the program to run")
    finally:
        os.kill(crossing.target.pid, signal.SIGCONT)
    assert values(crossing.subscriber, 3) == [1, 2, 3]


def test_a_reload_compiles_a_program_only_if_it_has_changed(make_broker):
    program = " | ".join(f"[{', '.join(['.a.b'] * 100)}]" for _ in range(15))
    broker, _, path = with_hub(make_broker, "t in", program)
    faults = []

    def children_page_faults():
        return int(Path(f"/proc/{broker.pid}/stat").read_text().rpartition(")")[2].split()[8])

    for text in (program, program, program + " # changed"):
        path.write_text(text)
        before = children_page_faults()
        reload(broker)
        faults.append(children_page_faults() - before)
    # Compiling this one touches megabytes, and nothing else sets the last reload apart.
    assert faults[2] > faults[1] + 500
