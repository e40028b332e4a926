"""Without the plugin line, the patched broker does what stock does. Running on both also proves the harness."""

import pytest

from broker.harness import TRANSPORTS, Will, large


@pytest.fixture(params=["patched", "stock"])
def build(request):
    return {"stock": request.param == "stock", "plugin": None}


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_messages_arrive_in_publishing_order(start_broker, build, transport):
    broker = start_broker(transports=[transport], **build)
    for version, qos in [(3, 0), (4, 1), (5, 2)]:
        subscriber = broker.connect(transport=transport, version=version, rcvbuf=16384)
        subscriber.subscribe(f"{version}/#", qos)
        publisher = broker.connect(transport=transport, version=version)
        sent = [(f"{version}/{n}", large(n, size)) for n, size in enumerate([300_000, 10, 200, 70_000, 0])]
        for topic, payload in sent:
            publisher.publish(topic, payload, qos)
        assert [(m.topic, m.payload) for m in subscriber.receive_many(len(sent))] == sent


@pytest.mark.parametrize("transport", ["tcp", "tls", "ws", "wss", "unix"])
def test_paho_exchanges_a_large_message(start_broker, build, transport):
    client = start_broker(transports=[transport], **build).paho(transport=transport)
    client.subscribe("t", 2)
    client.publish("t", large(), 2)
    assert client.receive().payload == large()


@pytest.mark.parametrize("persistence", ["builtin", "sqlite"])
def test_a_will_waits_in_a_session_across_a_restart(start_broker, build, persistence):
    broker = start_broker(persistence=persistence, **build)
    subscriber = broker.connect("sub", clean=False)
    subscriber.subscribe("will")
    broker.connect(will=Will("will", b"gone", properties={"ContentType": "text"})).reset()
    first = subscriber.receive(ack=False)

    broker.restart()
    again = broker.connect("sub", clean=False).receive()
    assert (again.payload, again.packet_id, again.properties) == (b"gone", first.packet_id, {"ContentType": "text"})
