"""What the broker takes for congestion, and what it must not."""

import os
import signal
import time

import pytest

from broker.harness import large
from broker.harness.holding import take_probes

CONGESTED = "Client sub is congested"
RELIEVED = "Client sub is no longer congested"
# Far above anything that a loaded machine does to a test's own acks.
THRESHOLD_S = 2


def test_a_stall_in_the_broker_is_not_congestion(start_broker):
    broker = start_broker(policy="conservative", threshold_l=f"{THRESHOLD_S}s", probe_interval="1h", max_hold="10m")
    subscriber, publisher = broker.connect("sub"), broker.connect("pub")
    subscriber.subscribe("m/#")
    take_probes(subscriber, answer=False)

    os.kill(broker.pid, signal.SIGSTOP)
    try:
        subscriber.ack(subscriber.unanswered_probes.pop())
        time.sleep(1.25 * THRESHOLD_S)
    finally:
        os.kill(broker.pid, signal.SIGCONT)

    publisher.publish("m/large", large())
    assert subscriber.receive().payload == large()
    assert not broker.log_lines(CONGESTED)


@pytest.mark.parametrize("transport", ["tcp", "unix"])
def test_an_ack_that_lay_unread_in_a_stall_shows_neither_congestion_nor_a_stalled_client(start_broker, transport):
    broker = start_broker(transports=[transport])
    subscriber, publisher = broker.connect("sub", transport=transport), broker.connect("pub")
    busy = broker.connect("busy", transport=transport)
    subscriber.subscribe("m/#")
    busy.subscribe("tick")
    for _ in range(5):
        publisher.publish("m/large", large())
        subscriber.receive()
        subscriber.ping()
    publisher.publish("tick")
    publisher.publish("m/large", large())
    image, tick = subscriber.receive(ack=False), busy.receive(ack=False)

    os.kill(broker.pid, signal.SIGSTOP)
    try:
        subscriber.ack(image)
        busy.ack(tick)
        time.sleep(7)
    finally:
        os.kill(broker.pid, signal.SIGCONT)

    subscriber.ping()
    subscriber.ping()
    assert not broker.log_lines("is (congested|stalled)")


def test_late_acks_show_congestion_without_probes(start_broker):
    broker = start_broker(threshold_l="200ms")
    subscriber, publisher = broker.connect("sub"), broker.connect("pub")
    subscriber.subscribe("m/#")

    def exchange_until(pattern, ack_after_s):
        for _ in range(100):
            publisher.publish("m/small", b"1")
            message = subscriber.receive(ack=False)
            time.sleep(ack_after_s)
            subscriber.ack(message)
            subscriber.ping()
            if broker.log_lines(pattern):
                return True
        return False

    assert exchange_until(CONGESTED, ack_after_s=0.6)
    assert exchange_until(RELIEVED, ack_after_s=0)
    assert not subscriber.probes


def test_a_reader_that_paused_gets_its_backlog_unheld(start_broker):
    broker = start_broker(policy="conservative", threshold_l="100ms", max_hold="10m")
    subscriber, publisher = broker.connect("sub", rcvbuf=65536), broker.connect("pub")
    subscriber.subscribe("m/#")
    payloads = [large(seed, 1_000_000) for seed in range(4)]
    publisher.publish("m/large", payloads[0])
    assert subscriber.receive().payload == payloads[0]

    for payload in payloads[1:]:
        publisher.publish("m/large", payload)
    time.sleep(2)
    assert [message.payload for message in subscriber.receive_many(3)] == payloads[1:]
    assert not broker.log_lines(CONGESTED)
