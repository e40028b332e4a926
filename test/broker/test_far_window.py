"""On a long path, a client that allows it gets a wider in-flight window than Mosquitto's default."""

from functools import partial

import pytest

from broker.harness import Client
from broker.shaped_link import LISTENER, shaped_link

MESSAGES = 40


@pytest.mark.parametrize(
    ("config", "arguments", "window"),
    [
        ("", {}, MESSAGES),
        ("", {"properties": {"ReceiveMaximum": 5}}, 5),
        ("", {"version": 4}, 20),
        ("max_inflight_messages 20\n", {}, 20),
    ],
    ids=["unset", "receive maximum", "mqtt 3", "the operator's"],
)
def test_the_window_on_a_long_path(start_broker, monkeypatch, config, arguments, window):
    monkeypatch.setattr("broker.shaped_link.Client", partial(Client, **arguments))
    with shaped_link(delay="125 ms") as link:
        broker = start_broker(config + LISTENER)
        subscriber = link.connect("far")
        subscriber.subscribe("m/#")
        publisher = broker.connect()
        for _ in range(MESSAGES):
            publisher.publish("m/reading")
        publisher.publish("m/end", qos=0)
        # QoS 0 passes whatever waits for the window.
        assert len(subscriber.receive_through("m/end", ack=False)) == window + 1
