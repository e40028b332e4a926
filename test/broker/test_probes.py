"""Probes go only to clients that ask, one at a time, and are no part of a session."""

import pytest

from broker.harness import HOLDING, LATENCY_TOPIC, congested_subscriber, large, not_held, relieve, take_probes


def let_probes_pass(broker, count=3):
    """Returns once another client has been sent several probes, which shows that there was time for them."""
    witness = broker.connect(source="127.0.0.9")
    witness.subscribe("witness")
    take_probes(witness)
    witness.publish("witness", large())
    witness.read_until(lambda: len(witness.probes) >= count, "more probes")


def test_the_first_probe_goes_out_on_subscribing(start_broker):
    client = start_broker(probe_interval="10m", probe_size=1234, latency_topic="Latency").connect()
    take_probes(client, topic="Latency")
    (probe,) = client.probes
    assert (len(probe.payload), probe.qos, probe.retain, probe.dup) == (1234, 1, False, False)


@pytest.mark.parametrize("properties", [{"SubscriptionIdentifier": 300}, {}])
def test_a_probe_carries_the_identifier_of_its_subscription(start_broker, properties):
    client = start_broker().connect()
    client.subscribe("#", 1, {"SubscriptionIdentifier": 5})
    client.subscribe(LATENCY_TOPIC, 1, properties)
    probe = client.receive()
    assert (probe.topic, probe.properties) == (LATENCY_TOPIC, {name: [value] for name, value in properties.items()})


@pytest.mark.parametrize(
    ("topic_filter", "qos"),
    [("#", 1), ("$lanes/#", 1), ("$lanes/+", 1), (LATENCY_TOPIC, 0), (f"$share/group/{LATENCY_TOPIC}", 1)],
)
def test_a_client_that_did_not_ask_never_sees_a_probe(start_broker, topic_filter, qos):
    broker = start_broker(**HOLDING)
    client = broker.connect()
    client.subscribe(topic_filter, qos)
    client.subscribe("m/#")
    publisher = broker.connect()
    publisher.publish("m/image", large())
    topics = [message.topic for message in client.receive_through("m/image")]
    let_probes_pass(broker)
    assert LATENCY_TOPIC not in topics + not_held(publisher, client)


def test_an_unanswered_probe_is_the_only_one_and_costs_no_connection(start_broker):
    broker = start_broker(**HOLDING | {"max_hold": "100ms"})
    subscriber = congested_subscriber(broker)
    broker.connect().publish("m/image", large())
    subscriber.receive()
    let_probes_pass(broker, count=5)
    subscriber.ping()
    assert len(subscriber.probes) == 1


def test_unsubscribing_ends_the_probes(start_broker):
    broker = start_broker(**HOLDING)
    subscriber = congested_subscriber(broker)
    subscriber.unsubscribe(LATENCY_TOPIC)
    relieve(subscriber)
    broker.connect().publish("m/image", large())
    assert subscriber.receive().payload == large()
    let_probes_pass(broker)
    subscriber.ping()
    assert len(subscriber.probes) == 1


def test_a_window_of_one_gets_no_probes(start_broker):
    broker = start_broker(**HOLDING)
    subscriber = broker.connect(properties={"ReceiveMaximum": 1})
    subscriber.subscribe(LATENCY_TOPIC)
    subscriber.subscribe("m/#")
    let_probes_pass(broker)
    broker.connect().publish("m/image", large())
    assert subscriber.receive().topic == "m/image"


def test_a_resumed_session_is_probed_afresh(start_broker):
    broker = start_broker(**HOLDING)
    congested_subscriber(broker, clean=False).reset()
    probe = broker.connect("sub", clean=False).receive()
    assert (probe.topic, probe.dup) == (LATENCY_TOPIC, False)


@pytest.mark.parametrize("persistence", ["builtin", "sqlite"])
def test_a_probe_is_never_stored(start_broker, persistence):
    broker = start_broker(persistence=persistence, **HOLDING)
    congested_subscriber(broker, clean=False)
    broker.stock = True
    broker.restart()
    subscriber = broker.connect("sub", clean=False)
    subscriber.subscribe(LATENCY_TOPIC)
    assert not_held(broker.connect(), subscriber) == []
