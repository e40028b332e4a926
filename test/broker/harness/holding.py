"""Forcing the broker to hold a subscriber's large messages, by leaving its probe unanswered."""

import random
import time
from typing import Any

from .broker import Broker
from .client import Client

LATENCY_TOPIC = "$lanes/latency"
MARKER_TOPIC = "m/marker"
THRESHOLD_L_S = 0.1

# Plugin options under which a congested subscriber's large messages wait for longer than any test.
HOLDING = {
    "policy": "conservative",
    "threshold_l": f"{THRESHOLD_L_S}s",
    "probe_interval": "50ms",
    "max_hold": "10m",
}


def large(seed: object = 0, size: int = 50_000) -> bytes:
    """A payload above the default threshold_s, different for each seed."""
    return random.Random(str(seed)).randbytes(size)


def worth_passing() -> list[bytes]:
    """Large payloads that together take long enough, even on loopback, for a small message to overtake them."""
    return [large(seed, 1_000_000) for seed in range(8)]


def take_probes(client: Client, answer: bool = True, topic: str = LATENCY_TOPIC) -> None:
    """Subscribes to probes and waits for the first."""
    seen = len(client.probes)
    client.probe_topic, client.answers_probes = topic, answer
    assert client.subscribe(topic, qos=1) == 1
    client.read_until(lambda: len(client.probes) > seen, "a probe")


def congest(client: Client) -> None:
    """Under HOLDING, large messages published to `client` from now on wait. The probe keeps one in-flight slot."""
    take_probes(client, answer=False)
    # The probe's age is the signal, and a loaded machine only makes it older.
    time.sleep(2 * THRESHOLD_L_S)


def congested_subscriber(broker: Broker, client_id: str = "sub", qos: int = 1, **arguments: Any) -> Client:
    """Connects a client, subscribes it to m/# and congests it."""
    client = broker.connect(client_id, **arguments)
    client.subscribe("m/#", qos)
    congest(client)
    return client


def relieve(client: Client) -> None:
    """Answers the probe, and each later one as it is read, so the hold ends while the client is receiving."""
    client.answers_probes = True
    while client.unanswered_probes:
        client.ack(client.unanswered_probes.pop())


def not_held(publisher: Client, subscriber: Client, ack: bool = True) -> list[str]:
    """Returns the topics of the messages so far that reach `subscriber`, who must be subscribed to m/#.

    Two small markers go through in turn. The first may overtake a large message, but not both unless it is held.
    """
    topics = []
    for _ in range(2):
        publisher.publish(MARKER_TOPIC, qos=0)
        topics += [message.topic for message in subscriber.receive_through(MARKER_TOPIC, ack)[:-1]]
    return topics
