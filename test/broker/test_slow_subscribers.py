"""Faults that users of other brokers have reported about subscribers that read slowly, or not at all."""

import time

import pytest

from broker.backlogs import KB, MB, UNLIMITED, discarded, expect_all, payload, publish_all, subscriber
from broker.harness import Packet, PacketType
from broker.harness.packets import prefixed


def test_replies_survive_a_qos_0_flood_at_the_queue_limit(start_broker):
    broker = start_broker("max_queued_messages 10")
    slow, publisher = subscriber(broker, "slow", qos=0, version=4), broker.connect()
    while not broker.log_lines("Discarded .* for client slow"):
        publish_all(publisher, range(20), 100 * KB, qos=0)

    slow.send(Packet(PacketType.PINGREQ))
    slow.send(Packet(PacketType.UNSUBSCRIBE, (7).to_bytes(2) + prefixed("m/#"), flags=2))
    publish_all(publisher, range(20), 100 * KB, qos=0)
    slow.expect(PacketType.PINGRESP)
    slow.expect(PacketType.UNSUBACK, 7)


def test_a_new_subscriber_gets_every_retained_message(start_broker):
    broker = start_broker()
    publisher = broker.connect()
    for number in range(2000):
        publisher.send_publish(f"m/{number}", payload(number, 100), retain=True)
    publisher.ping()

    slow = subscriber(broker, "slow")
    assert {message.topic for message in slow.receive_many(2000)} == {f"m/{number}" for number in range(2000)}


def test_the_log_says_who_lost_how_many_acknowledged_messages_and_why(start_broker):
    broker = start_broker("max_queued_messages 5")
    subscriber(broker, "away", clean=False).disconnect()
    healthy = subscriber(broker, "healthy")
    publish_all(broker.connect(), range(12), 100)
    expect_all(healthy, range(12), 100)
    broker.stop()
    assert discarded(broker, "away", "queue") == 7
    assert not broker.log_lines("Discarded .* client healthy")


def read_slowly(client, until):
    """At 256 kbit/s, leaving what it reads for `receive`."""
    while not until():
        client.stream.fill(len(client.stream.received) + 4 * KB, 60)
        time.sleep(1 / 8)


def test_a_download_that_advances_outlasts_the_keepalive_and_a_dead_client_does_not(start_broker):
    broker = start_broker(UNLIMITED)
    alive, dead = (broker.connect(name, keepalive_s=3, rcvbuf=8 * KB) for name in ("alive", "dead"))
    hung = broker.connect("hung", keepalive_s=3)
    alive.subscribe("m/a")
    dead.subscribe("m/a")
    hung.subscribe("m/tick", qos=0)
    publisher = broker.connect()
    publish_all(publisher, [0], MB)

    def both_timed_out():
        # The kernel of a hung client goes on acknowledging a trickle.
        publisher.publish("m/tick", "tick", qos=0)
        return len(broker.log_lines("Client (dead|hung) .*exceeded timeout")) == 2

    read_slowly(alive, until=both_timed_out)
    expect_all(alive, [0], MB)
    alive.ping()


@pytest.mark.parametrize("qos", [0, 1])
def test_a_subscriber_that_makes_no_progress_is_reported_as_stalled(start_broker, qos):
    broker = start_broker(UNLIMITED)
    stuck, healthy = subscriber(broker, "stuck", qos=qos), subscriber(broker, "healthy", qos=qos)
    size = 100 if qos else MB
    publish_all(broker.connect(), [0], size)
    expect_all(healthy, [0], size)
    broker.wait_log("Client stuck is stalled")

    expect_all(stuck, [0], size)
    broker.wait_log("Client stuck is no longer stalled")
    assert not broker.log_lines("Client healthy is stalled")
