import pytest

from broker.bridging import connection
from broker.harness import large
from broker.watching import Watched

PAYLOADS = [large(number, 1_500_000 if number % 20 == 7 else 300) for number in range(60)]


def test_the_unit_tests_pass(arm):
    arm.dev("unit")


def test_a_bridge_to_this_machine_carries_messages_both_ways(arm, make_broker, start_broker):
    cloud = start_broker(persistence="builtin")
    edge = make_broker(connection(cloud.port, "topic up/# out 1", "topic down/# in 1"), persistence="builtin")
    arm.move_here(edge)
    edge.start()
    edge.wait_log("speaks version 2")
    for source, sink, topic in [(edge, cloud, "up/a"), (cloud, edge, "down/a")]:
        subscriber, publisher = sink.connect(), source.connect()
        subscriber.subscribe(topic)
        for payload in PAYLOADS:
            publisher.publish(topic, payload)
        assert [message.payload for message in subscriber.receive_many(len(PAYLOADS))] == PAYLOADS


@pytest.mark.parametrize("kill", [False, True])
def test_a_journal_moves_there_and_back(arm, make_broker, kill):
    cloud = make_broker(persistence="builtin")
    cloud.start()
    subscriber = cloud.connect("reader", clean=False)
    subscriber.subscribe("up/#")
    subscriber.disconnect()
    cloud.stop()

    edge = make_broker(connection(cloud.port, "topic up/# out 1"), persistence="builtin")
    for start, move in zip((0, 20, 40), (arm.move_here, arm.move_back, arm.move_here), strict=True):
        edge.start()
        publisher = edge.connect()
        for payload in PAYLOADS[start : start + 20]:
            publisher.publish("up/a", payload, properties={"MessageExpiryInterval": 3600})
        edge.kill() if kill else edge.stop()
        move(edge)
    cloud.start()
    edge.start()
    assert [each.payload for each in cloud.connect("reader", clean=False).receive_many(len(PAYLOADS))] == PAYLOADS


def test_a_backlog_beyond_the_budget_is_spooled_and_saved_for_this_machine(arm, make_broker):
    broker = make_broker("max_queued_messages 0", persistence="builtin", memory_budget="2MB")
    arm.move_here(broker)
    broker.start()
    away = broker.connect("away", clean=False)
    away.subscribe("m")
    away.disconnect()
    payloads, publisher = [*PAYLOADS, *(large(number, 200) for number in range(5000))], broker.connect()
    for payload in payloads:
        publisher.publish("m", payload)
    broker.stop()
    arm.move_back(broker)
    broker.start()
    assert [each.payload for each in broker.connect("away", clean=False).receive_many(len(payloads))] == payloads


def test_the_budget_fits_the_address_space(arm, make_broker):
    broker = make_broker()
    arm.move_here(broker)
    budget_bytes = Watched(broker).metrics()["lanes_memory_budget_bytes"]
    assert budget_bytes >= 64 << 20
    assert arm.name == "arm64" or budget_bytes <= 1 << 30
