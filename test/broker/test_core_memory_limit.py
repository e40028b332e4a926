"""At Mosquitto's own memory_limit, or when the system has no more, the broker refuses publishers, and lives."""

import contextlib
import itertools

import pytest

from broker.faults import attach_faults

LIMIT_BYTES = 2_000_000


def options_for(plugin):
    """An automatic budget would keep the broker from ever reaching the limit."""
    return {"plugin": plugin} | ({"memory_budget": "64MB"} if plugin else {})


def fill(broker, topic_of, retain=False):
    """Publishes ever smaller messages until even the smallest is refused. Returns the accepted ones' topics."""
    accepted, numbers = [], itertools.count()
    publishers = {size: broker.connect(version=4) for size in (5000, 200, 1)}
    for size, publisher in publishers.items():
        with contextlib.suppress(ConnectionError):
            for number in itertools.islice(numbers, LIMIT_BYTES // size):
                publisher.publish(topic_of(number), bytes(size), retain=retain)
                accepted.append(topic_of(number))
    assert broker.log_lines("out of memory")
    return accepted


@pytest.mark.parametrize("plugin", ["default", None])
def test_subscribers_can_come_back_and_drain_a_full_broker(start_broker, plugin):
    broker = start_broker(f"memory_limit {LIMIT_BYTES}\nmax_queued_messages 0", **options_for(plugin))
    for name in range(5):
        away = broker.connect(f"away{name}", clean=False)
        away.subscribe("m/#")
        away.disconnect()
    accepted = fill(broker, lambda number: f"m/{number}")
    broker.reload()

    back = [broker.connect(f"away{name}", clean=False) for name in range(5)]
    for subscriber in back:
        missing = set(accepted)
        while missing:
            missing.discard(subscriber.receive().topic)
        subscriber.ping()
    broker.connect().publish("m/again", bytes(100_000))
    back[0].receive_through("m/again")


@pytest.mark.parametrize("plugin", ["default", None])
@pytest.mark.parametrize("levels", [1, 6, 150])
def test_retained_messages_that_fill_the_broker_can_be_cleared(start_broker, plugin, levels):
    broker = start_broker(f"memory_limit {LIMIT_BYTES}", **options_for(plugin))
    accepted = fill(broker, lambda number: f"r/{number}" + "/x" * levels, retain=True)
    client = broker.connect()
    for topic in accepted:
        client.publish(topic, retain=True)
    client.subscribe("again")
    client.publish("again", bytes(100_000))
    assert client.receive().topic == "again"


@pytest.mark.parametrize("plugin", ["default", None])
def test_subscriptions_that_reach_the_limit_cost_only_their_client(start_broker, plugin):
    broker = start_broker(f"memory_limit {LIMIT_BYTES}", **options_for(plugin))
    bystander = broker.connect()
    bystander.subscribe("t")
    for attempt in range(5):
        greedy = broker.connect()
        with pytest.raises(ConnectionError):
            for number in range(LIMIT_BYTES // 1000):
                greedy.subscribe(f"{attempt}/{number}" + "/x" * (20 + attempt))
    bystander.publish("t", "alive")
    assert bystander.receive().payload == b"alive"


@pytest.mark.parametrize("plugin", ["default", None])
def test_hash_tables_that_cannot_be_made_or_grown_cost_only_their_client(make_broker, plugin):
    broker = make_broker(plugin=plugin)
    faults = attach_faults(broker)
    broker.start()
    bystander = broker.connect()
    bystander.subscribe("t")
    for attempt in range(150):
        client = broker.connect()
        faults.fail_allocation_one_in = 40
        with pytest.raises(ConnectionError):
            for number in itertools.count():
                client.publish(f"r/{attempt}-{number}/a/b/c", "kept", retain=True)
                client.subscribe(f"s/{attempt}-{number}/a/b/c")
        faults.fail_allocation_one_in = 0
    bystander.publish("t", "alive")
    assert bystander.receive().payload == b"alive"
