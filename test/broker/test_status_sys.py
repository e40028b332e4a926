"""The topics under $SYS/broker/lanes/."""

from broker.bridging import connection
from broker.harness import HOLDING, relieve
from broker.watching import LARGE_BYTES, Watched

PREFIX = "$SYS/broker/lanes/"


def receive_until(client, expected):
    seen = {}
    while {topic: seen.get(topic) for topic in expected} != expected:
        message = client.receive()
        seen[message.topic.removeprefix(PREFIX)] = message.payload.decode()


def two_intervals(client):
    """All that arrives while Mosquitto's own uptime is published three times."""
    return [message for _ in range(3) for message in client.receive_through("$SYS/broker/uptime")]


def test_topics_follow_the_queues_and_are_retained(make_broker):
    watched = Watched(make_broker("sys_interval 1", **HOLDING, http="off"))
    reader = watched.broker.connect()
    reader.subscribe(PREFIX + "#", qos=0)
    slow = watched.hold("slow", ["a", "b"])

    held = {"held/messages": "2", "held/bytes": str(2 * LARGE_BYTES), "subscribers/congested": "1"}
    receive_until(reader, {**held, "large/waiting/messages": "2", "discarded/expired": "0"})
    late = watched.broker.connect()
    late.subscribe(PREFIX + "held/messages")
    message = late.receive()
    assert (message.payload, message.retain) == (b"2", True)

    relieve(slow)
    slow.receive_many(2)
    receive_until(reader, {"held/messages": "0", "large/sent/bytes": str(2 * LARGE_BYTES)})


def test_an_unchanged_figure_is_not_published_again(start_broker):
    reader = start_broker("sys_interval 1").connect()
    reader.subscribe(PREFIX + "held/messages")
    assert reader.receive().payload == b"0"
    reader.subscribe("$SYS/broker/uptime")
    assert {message.topic for message in two_intervals(reader)} == {"$SYS/broker/uptime"}


def test_sys_interval_0_means_no_topics_until_a_reload_changes_it(make_broker):
    watched = Watched(make_broker("sys_interval 0"))
    reader = watched.broker.connect()
    reader.subscribe(PREFIX + "#")
    assert watched.status()["broker"]["smallSentMessages"] == 0
    reader.ping()
    assert not reader.inbox

    watched.broker.config = "sys_interval 1"
    watched.broker.reload()
    receive_until(reader, {"subscribers/online": "1"})


def test_an_outgoing_bridge_has_topics_from_backlog_to_done(start_broker):
    cloud = start_broker()
    cloud.stop()
    edge = start_broker("sys_interval 1\n" + connection(cloud.port, "topic m/# out 1", "cleansession false", name="up"))
    reader = edge.connect()
    reader.subscribe(PREFIX + "#", qos=0)
    for _ in range(3):
        reader.publish("m/a")
    receive_until(reader, {"bridges/down": "1", "bridge/up/state": "down", "bridge/up/backlog/messages": "3"})

    cloud.start()
    receive_until(reader, {"bridges/down": "0", "bridge/up/sent/messages": "3", "bridges/backlog/messages": "0"})
