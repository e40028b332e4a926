"""Transforms on real bridges."""

import json
import re
import shutil
import signal

import pytest

from broker.bridging import AGREED, connection
from broker.harness import ROOT, StartFailed, Will, wait_until
from broker.test_configs import start_with  # noqa: F401
from broker.test_reload import REFUSED, reload
from broker.transforming import ENDLESS, add_program, figures, values, workers
from broker.watching import Admin, Watched


def wait_bridged(source, target, topic="t-ready"):
    """Until the bridge's subscriptions are in place."""
    listener, publisher = target.connect(), source.connect()
    listener.subscribe(topic, 0)
    wait_until(lambda: publisher.publish(topic, "0", qos=0) == 0 and listener.receive_for(0.05), "the bridge")
    listener.close()


class Crossing:
    """A bridge that carries everything from `publisher` to `subscriber`, with a program for t/# at one end."""

    def __init__(self, make_broker, program, direction="out", far="lanes", listens=False, config="", **options):
        ours = make_broker(config, **options)
        other = make_broker(config, stock=far == "stock")
        caller, called = (other, ours) if listens else (ours, other)
        self.source, self.target = (ours, other) if direction == "out" else (other, ours)
        caller.config += "\n" + connection(called.port, f"topic # {'out' if caller is self.source else 'in'} 2")
        self.broker, self.path = ours, add_program(ours, f"up t/# {direction}", program)
        for broker in (called, caller):
            if broker is ours:
                self.watched = Watched(ours)
            else:
                broker.start()
        wait_bridged(self.source, self.target)
        self.publisher, self.subscriber = self.source.connect("publisher"), self.target.connect("subscriber")
        for topic_filter in ("t/#", "new/#", "other/#"):
            self.subscriber.subscribe(topic_filter, 2 | 0x08)


@pytest.mark.parametrize("listens", [False, True], ids=["calls", "listens"])
@pytest.mark.parametrize("far", ["lanes", "stock"])
@pytest.mark.parametrize("direction", ["out", "in"])
def test_outputs_cross_as_their_message_would(make_broker, direction, far, listens):
    program = '.[] | if .to then to_topic("new/\\(.to)") else {ns, $topic} end'
    crossing = Crossing(make_broker, program, direction, far, listens)
    publisher, subscriber = crossing.publisher, crossing.subscriber
    properties = {"UserProperty": [("a", "b")], "ContentType": "application/json"}
    stamp = 2**64 - 1
    for qos in (0, 1, 2):
        batch = json.dumps([{"ns": stamp}, {"ns": qos}])
        publisher.publish("t/1", batch, qos, retain=qos == 1, properties={**properties, "MessageExpiryInterval": 1000})
        for message, value in zip(subscriber.receive_many(2), (stamp, qos), strict=True):
            assert (message.topic, message.payload) == ("t/1", b'{"ns":%d,"topic":"t/1"}' % value)
            assert message.retain == (qos == 1)
            assert message.qos == qos or (qos, message.qos, far) == (2, 1, "stock")
            assert 900 < message.properties.pop("MessageExpiryInterval") <= 1000
            assert message.properties == properties

    publisher.publish("t/1", "[]")
    publisher.publish("t/1", '[{"to": "x"}]')
    publisher.publish("t/1", b"", retain=True)
    publisher.publish("other/1", b"not \xff JSON")
    found = {message.topic: message.payload for message in subscriber.receive_many(3)}
    assert found == {"new/x": b'{"to":"x"}', "t/1": b"", "other/1": b"not \xff JSON"}
    assert figures(crossing.watched) == {"in": 5, "out": 7, "dropped": 1, "failed": 0}

    late = crossing.target.connect()
    late.subscribe("t/#")
    assert late.receive_for(0.1) == []


def test_local_subscribers_get_the_original_of_what_goes_out(make_broker):
    crossing = Crossing(make_broker, ".a")
    local = crossing.source.connect()
    local.subscribe("t/#")
    crossing.publisher.publish("t/1", '{"a": 1}')
    assert (local.receive().payload, crossing.subscriber.receive().payload) == (b'{"a": 1}', b"1")


@pytest.mark.parametrize("direction", ["out", "in"])
def test_a_topic_keeps_its_order_through_sizes_splits_and_clearing(make_broker, direction):
    crossing = Crossing(make_broker, ".n * 2 + (0, 1)", direction, persistence="builtin")
    expected = {f"t/{topic}": [] for topic in range(3)}
    for number in range(300):
        topic = f"t/{number % 3}"
        if number % 50 == 7:
            crossing.publisher.send_publish(topic, b"", retain=True)
            expected[topic].append(b"")
        padding = "x" * (600_000 if number % 100 == 1 else 20_000 if number % 10 == 2 else 0)
        crossing.publisher.send_publish(topic, json.dumps({"n": number, "padding": padding}))
        expected[topic] += [b"%d" % (2 * number), b"%d" % (2 * number + 1)]
    messages = crossing.subscriber.receive_many(606)
    assert {topic: [each.payload for each in messages if each.topic == topic] for topic in expected} == expected


def test_a_will_and_kept_order_follow_what_is_being_transformed(make_broker):
    slow = "last(range(200000)) | 1"
    crossing = Crossing(make_broker, slow, keep_order=["t/kept", "other/kept"])
    crossing.publisher.send_publish("t/kept", "0")
    crossing.publisher.send_publish("other/kept", "0")
    assert [message.topic for message in crossing.subscriber.receive_many(2)] == ["t/kept", "other/kept"]
    device = crossing.source.connect(will=Will("other/gone", b"gone"))
    device.publish("t/last", "0")
    device.close()
    assert [message.topic for message in crossing.subscriber.receive_many(2)] == ["t/last", "other/gone"]


def test_lanes_go_by_the_size_that_crosses(make_broker):
    crossing = Crossing(make_broker, 'if type == "number" then "x" * . else length end')
    crossing.publisher.publish("t/1", "100000")
    crossing.subscriber.receive()
    for _ in range(2):
        crossing.publisher.publish("t/1", json.dumps("x" * 100_000))
    assert values(crossing.subscriber, 2) == [100_000] * 2

    def sent_large():
        (bridge,) = (each for each in crossing.watched.status()["subscribers"] if each["clientid"] == "local.up")
        return bridge["smallSentMessages"] >= 3 and (bridge["largeSentMessages"], bridge["largeSentBytes"])

    assert wait_until(sent_large, "the far end's acks") == (1, 100_002)


def test_a_split_waits_for_a_subscriber_with_a_short_window(make_broker):
    crossing = Crossing(make_broker, ". * 100 + range(100)", "in")
    for number in range(40):
        crossing.publisher.send_publish("t/1", str(number))
    assert values(crossing.subscriber, 4000) == list(range(4000))


@pytest.mark.parametrize("direction", ["out", "in"])
def test_failures_are_set_aside_and_run_again_by_the_mended_program(make_broker, direction):
    crossing = Crossing(make_broker, ".a + 1", direction, persistence="builtin")
    padding = "x" * 400_000
    for payload in ("{oops", json.dumps({"a": "2", "padding": padding}), '{"a": 5}'):
        crossing.publisher.publish("t/1", payload)
    assert values(crossing.subscriber, 1) == [6]
    crossing.broker.wait_log(r"Transform .*program.jq has set aside 1 message.* on t/1: the payload is not JSON")

    crossing.path.write_text(".a | tonumber + 1 |")
    assert re.search(r"program.jq: line 1, column \d+: syntax error", reload(crossing.broker, REFUSED))
    crossing.publisher.publish("t/1", '{"a": 7}')
    assert values(crossing.subscriber, 1) == [8]

    admin = Admin(crossing.broker)
    listed = json.dumps(admin.data("listSetAside", bridge="up"))
    assert "the payload is not JSON" in listed and "cannot be added" in listed
    crossing.path.write_text(".a | tonumber + 10")
    reload(crossing.broker)
    admin.data("retrySetAside", bridge="up")
    assert values(crossing.subscriber, 1) == [12]
    assert figures(crossing.watched) == {"in": 6, "out": 3, "dropped": 0, "failed": 3}


def test_an_endless_program_holds_up_only_its_own_topic(make_broker):
    crossing = Crossing(make_broker, f"if . == 0 then {ENDLESS} else . end")
    for topic, payload in [("t/bad", "0"), ("t/bad", "1"), ("t/good", "2"), ("t/good", "3")]:
        crossing.publisher.send_publish(topic, payload)
    assert values(crossing.subscriber, 3) == [2, 3, 1]
    crossing.broker.wait_log("on t/bad: the program ran for more than 1 s")
    wait_until(lambda: len(workers(crossing.broker)) <= 1, "the spent worker to end")


def test_more_slow_messages_than_workers_hold_up_only_their_own_topics(make_broker):
    crossing = Crossing(make_broker, f"if . == 0 then {ENDLESS} else . end")
    for topic in range(4):
        crossing.publisher.send_publish(f"t/{topic}", "0")
    crossing.publisher.send_publish("t/good", "1")
    assert values(crossing.subscriber, 1) == [1]
    # It would otherwise have waited for three of them to run out of time.
    assert figures(crossing.watched)["failed"] < 3
    crossing.path.write_text("2")
    reload(crossing.broker)
    wait_until(lambda: figures(crossing.watched)["in"] == 5, "those that were put off")


def test_a_worker_holds_nothing_of_the_brokers_and_is_replaced_if_killed(make_broker):
    crossing = Crossing(make_broker, ". + 1", env={"SECRET": "1"})
    crossing.publisher.publish("t/1", "1")
    assert values(crossing.subscriber, 1) == [2]
    (worker,) = workers(crossing.broker)
    assert worker.num_fds() == 1 and "SECRET" not in worker.environ()
    worker.send_signal(signal.SIGSTOP)
    crossing.publisher.publish("t/1", "2")
    worker.kill()
    assert values(crossing.subscriber, 1) == [3]
    (worker,) = workers(crossing.broker)
    crossing.broker.kill()
    wait_until(lambda: not worker.is_running() or worker.status() == "zombie", "the worker to follow its broker")


def test_acls_apply_to_the_new_topic_even_once_the_client_has_left(make_broker, tmp_path):
    acl = tmp_path / "acl"
    acl.write_text("topic readwrite #\nuser hub\ntopic write raw\ntopic read down\ntopic readwrite new/allowed\n")
    broker = make_broker(f"acl_file {acl}")
    program = 'last(range(100000)) | to_topic("new/denied", "new/allowed")'
    add_program(broker, "hub raw in", program)
    add_program(broker, "hub down out", program)
    watched = Watched(broker)
    watcher, hub = broker.connect(), broker.connect("hub", username="hub")
    watcher.subscribe("new/#")
    watcher.subscribe("raw")
    hub.subscribe("down")
    watcher.publish("down", "0")
    assert hub.receive().topic == "new/allowed"
    hub.publish("raw", "0")
    hub.disconnect()
    assert watcher.receive().topic == "new/allowed"
    assert watched.metrics()['lanes_discarded_messages_total{reason="denied"}'] == 2


def test_a_star_is_every_bridge_and_no_other_client(make_broker, start_broker):
    broker = make_broker()
    add_program(broker, "* t/special in", '"first"', "first.jq")
    add_program(broker, "* t/# IN", '"second"', "second with a space.jq")
    broker.start()
    subscriber = broker.connect()
    subscriber.subscribe("t/#")
    broker.connect().publish("t/1", "0")
    assert values(subscriber, 1) == [0]
    old = connection(broker.port, "topic # out 1", name="old").replace("mqttv50", "mqttv311")
    for far in (start_broker(connection(broker.port, "topic # out 1")), start_broker(old, stock=True)):
        wait_bridged(far, broker)
        for topic, expected in [("t/special", "first"), ("t/1", "second")]:
            far.connect().publish(topic, "0")
            assert values(subscriber, 1) == [expected]


@pytest.mark.parametrize(
    ("line", "program", "error"),
    [
        ("up t/# out", ".a\n| nosuch", r"program.jq: line 2, column 3: nosuch/0 is not defined"),
        ("up t/# out", "", r"program.jq: it is empty"),
        ("up t/# out", None, r"program.jq: No such file"),
        ("up t/# both", ".", r"option transform: it must be a bridge, a topic filter, in or out"),
        ("up t/#/x out", ".", r"option transform: it must be"),
    ],
)
def test_a_bad_line_or_program_stops_the_start(make_broker, line, program, error):
    broker = make_broker()
    path = add_program(broker, line, program or "")
    if program is None:
        path.unlink()
    tested = broker.test_config()
    assert tested.returncode != 0 and re.search(error, tested.stdout), tested.stdout
    with pytest.raises(StartFailed, match=error):
        broker.start()


def test_figures_are_in_the_metrics_and_under_sys(make_broker):
    crossing = Crossing(make_broker, "last(range(10000)) | 1, 2", config="sys_interval 1")
    crossing.publisher.publish("t/1", "0")
    crossing.subscriber.receive_many(2)
    labels, metrics = 'bridge="up",filter="t/#",direction="out"', crossing.watched.metrics()
    assert metrics[f"lanes_transform_in_messages_total{{{labels}}}"] == 1
    assert metrics[f"lanes_transform_out_messages_total{{{labels}}}"] == 2
    assert metrics[f"lanes_transform_seconds_total{{{labels}}}"] > 0
    watcher = crossing.broker.connect()
    watcher.subscribe("$SYS/broker/lanes/transform/1/out/messages")
    wait_until(lambda: watcher.receive().payload == b"2", "the figure")


def test_a_retained_message_is_not_run_again_at_each_connection(make_broker):
    crossing = Crossing(make_broker, 'to_topic("new/x")', persistence="builtin")
    crossing.publisher.publish("t/1", "1", retain=True)
    assert values(crossing.subscriber, 1) == [1]
    crossing.broker.restart()
    crossing.broker.wait_log(AGREED)
    crossing.broker.connect().publish("t/1", "2")
    assert values(crossing.subscriber, 1) == [2]


def test_the_example_turns_two_providers_into_one_model(start_broker, start_with):  # noqa: F811
    brokers = {name: start_broker(stock=True) for name in ("north", "south", "platform")}
    samples = ROOT / "config/transforms"
    for name, topic in [("north", "stations/buoy7"), ("south", "iot/v2/hub1")]:
        brokers[name].connect().publish(topic, (samples / f"{name}.json").read_bytes(), retain=True)
    consumer = brokers["platform"].connect()
    consumer.subscribe("#")
    addresses = {f"{name}.example.com:1883": f"127.0.0.1:{broker.port}" for name, broker in brokers.items()}
    start_with("providers.conf", lambda etc: shutil.copytree(samples, etc / "transforms"), addresses)
    found = {}
    while len(found) < 2:
        message = consumer.receive()
        found[message.topic] = json.loads(message.payload)
    temperature, time = {"name": "sea_temperature", "unit": "degC"}, "2026-03-01T12:00:00Z"
    north = [{**temperature, "value": 7}, {"name": "current", "unit": "m/s", "value": 0.62}]
    assert found == {
        "model/north/buoy7": {"provider": "north", "hub": "buoy7", "time": time, "values": north},
        "model/south/hub1": {
            "provider": "south",
            "hub": "hub1",
            "time": time,
            "values": [{**temperature, "value": 7.1}],
        },
    }


def test_a_misspelt_connection_is_warned_of(make_broker, start_broker):
    broker = make_broker(connection(start_broker().port, "topic # out 1"))
    add_program(broker, "upp t/# out", ".")
    broker.start()
    broker.wait_log('Bridge up does not get the transform .*program.jq. "upp" names no connection')
    add_program(broker, "up t/# out", ".")
    reload(broker)
    broker.connect().ping()
    assert len(broker.log_lines("names no connection")) == 1
