"""What a kill, a stop and a lack of room do to messages that are being transformed. LANES_KILLS sets how many kills."""

import contextlib
import json
import os
import random
import signal
import time
from pathlib import Path

import pytest

from broker.bridging import AGREED, connection
from broker.harness import PacketType, wait_until
from broker.test_bridge_room import small_disk
from broker.test_transform import Crossing, wait_bridged
from broker.transforming import add_program, figures, values, workers
from broker.watching import Admin, Watched

KILLS = int(os.environ.get("LANES_KILLS", 5))
ROOMY = "max_queued_messages 0\nmax_inflight_messages 100"
SPLIT = "last(range(500)) as $_ | range(3) as $part | [., $part]"


@pytest.mark.parametrize("path", ["to lanes", "to stock", "stock to stock", "lanes to stock"])
def test_kills_lose_nothing_and_leave_no_half(make_broker, start_broker, path):
    chance = random.Random(path)
    origin, _, far = (word.strip() for word in path.partition("to"))
    target = start_broker(ROOMY, stock=far == "stock")
    ours = source = make_broker(connection(target.port, "topic # out 1"), persistence="builtin")
    if origin:
        source = start_broker(ROOMY, stock=origin == "stock")
        ours.config += "\n" + connection(source.port, "topic # in 1", name="down")
        add_program(ours, "down t/# in", SPLIT, "in.jq")
    add_program(ours, "up t/# out", "." if origin else SPLIT)
    ours.start()
    wait_bridged(source, target)
    subscriber = target.connect()
    subscriber.subscribe("t/#")

    acknowledged, number = set(), 0
    for _ in range(KILLS):
        publisher = source.connect()
        sent = {publisher.send_publish(f"t/{each % 3}", str(each)): each for each in range(number, number + 100)}
        number += 100
        for _ in range(100 if origin else chance.randrange(1, 100)):
            acknowledged.add(sent[publisher.expect(PacketType.PUBACK).packet_id])
        time.sleep(chance.uniform(0, 0.03))
        ours.restart(kill=True)
    for topic in range(3):
        source.connect().publish(f"t/{topic}", str(number + (topic - number) % 3))

    firsts = {}
    while sum((last, 2) in firsts for last in range(number, number + 3)) < 3:
        firsts.setdefault(tuple(json.loads(subscriber.receive().payload)))
    arrived = {message for message, _ in firsts}
    assert acknowledged <= arrived
    for topic in range(3):
        expected = [(message, part) for message in sorted(arrived) if message % 3 == topic for part in range(3)]
        assert [each for each in firsts if each[0] % 3 == topic] == expected


@contextlib.contextmanager
def worker_stopped(crossing):
    crossing.publisher.publish("t/1", "0")
    crossing.subscriber.receive()
    (worker,) = workers(crossing.broker)
    worker.suspend()
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(worker.pid, signal.SIGCONT)


@pytest.mark.parametrize("kill", [False, True], ids=["stop", "kill"])
def test_what_waits_is_run_by_the_next_starts_program(make_broker, kill):
    crossing = Crossing(make_broker, ".", persistence="builtin")
    with worker_stopped(crossing):
        for number in range(1, 6):
            crossing.publisher.publish("t/1", str(number), qos=1 + number % 2)
        crossing.path.write_text(". * 10")
        crossing.broker.restart(kill=kill)
    found = values(crossing.subscriber, 5)
    assert found == [10, 20, 30, 40, 50]


def test_what_waits_passes_untouched_once_its_line_is_gone(make_broker):
    crossing = Crossing(make_broker, ". * 10", persistence="builtin")
    with worker_stopped(crossing):
        crossing.publisher.publish("t/1", "1")
        del crossing.broker.options["transform"]
        crossing.broker.restart()
    crossing.broker.connect().publish("t/1", "2")
    assert values(crossing.subscriber, 2) == [1, 2]


def test_a_program_that_lags_pauses_its_publishers_and_loses_nothing(make_broker):
    crossing = Crossing(make_broker, "length", persistence="builtin", spool_limit="8MB")
    payload, sent = json.dumps("x" * 100_000), 0
    with worker_stopped(crossing):
        while not crossing.watched.metrics()["lanes_paused_publishers"]:
            crossing.publisher.send_publish("t/1", payload)
            sent += 1
            assert sent < 200
        assert sent > 15
    assert values(crossing.subscriber, sent) == [100_000] * sent
    for _ in range(sent):
        crossing.publisher.expect(PacketType.PUBACK)
    wait_until(lambda: figures(crossing.watched)["in"] == sent + 1, "the figures")


def test_on_a_full_disk_a_message_is_acknowledged_once_its_outputs_have_crossed(make_broker, start_broker):
    far = start_broker()
    subscriber = far.connect()
    subscriber.subscribe("t/#")
    broker = make_broker(connection(far.port, "topic # out 1"))
    add_program(broker, "up t/# out", "length, .")
    small_disk(broker, "8m")
    broker.start()
    broker.wait_log(AGREED)
    with contextlib.suppress(OSError), Path(f"/proc/{broker.pid}/root{broker.data}/filler").open("wb", 0) as filler:
        while filler.write(bytes(4096)):
            pass
    publisher = broker.connect()
    for size in (100_000, 10, 400_000):
        publisher.publish("t/1", json.dumps("x" * size))
        assert values(subscriber, 2) == [size, "x" * size]
    broker.wait_log("Cannot write the bridge journal")


@pytest.mark.parametrize("persistence", [None, "builtin"])
@pytest.mark.parametrize("direction", ["out", "in"])
def test_payloads_larger_than_the_budget_are_run_up_to_the_limit(make_broker, direction, persistence):
    options = {"config": "max_packet_size 20000000", "persistence": persistence, "memory_budget": "4MB"}
    crossing = Crossing(make_broker, "length, .", direction, **options)
    for size in (17 << 20, 6 << 20):
        crossing.publisher.send_publish("t/1", json.dumps("x" * size))
    assert values(crossing.subscriber, 2) == [6 << 20, "x" * (6 << 20)]
    crossing.broker.wait_log("the payload is larger than 16 MB")


@pytest.mark.parametrize("persistence", ["builtin", "sqlite"])
def test_a_line_does_no_harm_before_its_first_message_has_made_a_journal(make_broker, persistence):
    broker = make_broker(persistence=persistence)
    add_program(broker, "hub t in", ". + 1")
    Watched(broker)
    admin, subscriber = Admin(broker), broker.connect()
    subscriber.subscribe("t", 2)
    for command in ("listBacklog", "purgeBacklog", "listSetAside", "retrySetAside"):
        admin.ask(command, bridge="*")
    broker.connect().publish("t", "1", qos=2)
    broker.connect("hub").publish("t", "1", qos=2)
    assert values(subscriber, 2) == [1, 2]
