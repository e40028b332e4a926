"""Probes that no client sees: small messages whose TLS record is padded."""

import socket
import subprocess
import time

import pytest

from broker.harness import PATIENCE_S, Client, large, wait_until
from broker.harness.transport import Stream, open_stream
from broker.tls_records import SEAL_BYTES, RecordWatcher

PROBE_BYTES = 10_000
IMAGE = large(size=20 * 3 * PROBE_BYTES)  # pays for three probes
# The broker times at most one small message in this long.
PAUSE_S = 0.11


@pytest.fixture
def watch(start_broker):
    """Gives a subscriber over TLS, a publisher, and the lengths of the records that the subscriber is sent."""
    watchers = []

    def start(transport="tls", qos=1, **options):
        broker = start_broker(
            transports=[transport], **{"probe_interval": "100ms", "probe_size": PROBE_BYTES} | options
        )
        watchers.append(RecordWatcher(broker.addresses[transport]))
        subscriber = Client(open_stream(transport, watchers[0].port, broker.cafile), "sub")
        watchers.append(subscriber.stream.socket)
        subscriber.subscribe("m/#", qos)
        return subscriber, broker.connect(), watchers[0].lengths

    yield start
    for each in reversed(watchers):
        each.__exit__()


def pass_small(subscriber, publisher, lengths, count=1):
    """Returns the lengths of their records, where that is far more than they need."""
    before = len(lengths)
    for number in range(count):
        time.sleep(PAUSE_S)
        publisher.publish("m/small", b"%d" % number)
        assert subscriber.receive().payload == b"%d" % number
    return [length for length in lengths[before:] if length > 100]


@pytest.mark.parametrize("transport", ["tls", "wss"])
def test_padding_follows_a_large_message_and_stays_within_its_share(watch, transport):
    subscriber, publisher, lengths = watch(transport)
    assert pass_small(subscriber, publisher, lengths, 3) == []
    publisher.publish("m/image", IMAGE)
    assert subscriber.receive().payload == IMAGE

    padded = []
    wait_until(lambda: padded.extend(pass_small(subscriber, publisher, lengths)) or len(padded) == 3, "three probes")
    assert padded == [PROBE_BYTES + SEAL_BYTES - 1] * 3
    assert pass_small(subscriber, publisher, lengths, 5) == []


@pytest.mark.parametrize(
    ("settings", "acks"),
    [({}, False), ({"qos": 0}, True), ({"probe_size": 0}, True), ({"policy": "none"}, True)],
    ids=["unacknowledged", "qos0", "probe_size 0", "policy none"],
)
def test_nothing_is_padded(watch, settings, acks):
    subscriber, publisher, lengths = watch(**settings)
    publisher.publish("m/image", IMAGE)
    assert subscriber.receive(ack=acks).payload == IMAGE
    assert pass_small(subscriber, publisher, lengths, 5) == []


def test_a_client_that_has_only_taken_short_records_is_sent_no_longer_one(watch):
    subscriber, publisher, lengths = watch(bulk="m/log")
    for _ in range(3 * 20 * PROBE_BYTES // 4000):
        publisher.publish("m/log", large(size=4000))
        subscriber.receive()
    assert pass_small(subscriber, publisher, lengths, 5) == []
    assert max(lengths) < 4100


def test_padding_keeps_to_the_record_length_that_a_client_asked_for(start_broker):
    broker = start_broker(transports=["tls"], probe_interval="100ms", probe_size=PROBE_BYTES)
    near, far = socket.socketpair()
    near.settimeout(PATIENCE_S)
    with near, far, RecordWatcher(broker.addresses["tls"]) as watcher:
        command = ["openssl", "s_client", "-quiet", "-maxfraglen", "2048", "-connect", f"127.0.0.1:{watcher.port}"]
        with subprocess.Popen(command, stdin=far, stdout=far, stderr=subprocess.DEVNULL) as tunnel:
            try:
                subscriber, publisher = Client(Stream(near), "sub"), broker.connect()
                subscriber.subscribe("m/#")
                publisher.publish("m/image", IMAGE)
                assert subscriber.receive().payload == IMAGE
                wait_until(lambda: pass_small(subscriber, publisher, watcher.lengths), "a padded record")
                assert max(watcher.lengths) <= 2048 + SEAL_BYTES
            finally:
                tunnel.kill()
