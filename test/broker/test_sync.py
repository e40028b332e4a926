"""The protocol of device catch-up, message by message."""

import sqlite3

import pytest

from broker.harness import ROOT, StartFailed, Will, wait_until
from broker.raw_device import HISTORY, OPEN, RawDevice, Rec, now_ms, numbered

NOT_AUTHORIZED, PAYLOAD_FORMAT_INVALID = 0x87, 0x99


def watcher(broker, topic_filter="d/#", **arguments):
    client = broker.connect(**arguments)
    client.subscribe(topic_filter, 2)
    return client


def numbers(client, count):
    return [int(message.payload) for message in client.receive_many(count)]


def assert_nothing_else(broker, client):
    broker.connect().publish("d/last", "")
    assert client.receive().topic == "d/last"


def retained(broker, topic):
    message = watcher(broker, topic).receive()
    assert message.retain
    return message.payload


@pytest.mark.parametrize(("version", "qos", "transport"), [(3, 0, "tcp"), (4, 1, "ws"), (5, 2, "tls")])
def test_records_reach_ordinary_subscribers(start_broker, version, qos, transport):
    broker = start_broker(transports=[transport])
    old, new = watcher(broker, version=4), watcher(broker)
    device = RawDevice(broker, newest=2, name="site/7", version=version, transport=transport)
    assert (device.request["after"], device.request["until"]) == (0, OPEN)
    assert 0 < device.request["batch"] <= device.request["credit"]

    properties = b"\x01\x01\x03\0\4text\x08\0\1r\x09\0\2\0\xff\x26\0\4unit\0\0"
    device.reply([Rec(1, "d/a", properties=properties, qos=2), Rec(2, "", qos=0)], qos)
    device.end()
    device.hear("request", after=2, until=2, history=f"{HISTORY:016x}")

    assert [(m.topic, m.payload, m.qos) for m in old.receive_many(2)] == [("d/a", b"1", 2), ("d/a", b"2", 0)]
    assert new.receive().properties == {
        "UserProperty": [
            ("lanes-record", "0123456789abcdef:1"),
            ("lanes-time", "2023-11-14T22:13:20.123Z"),
            ("unit", ""),
        ],
        "PayloadFormatIndicator": 1,
        "ContentType": "text",
        "ResponseTopic": "r",
        "CorrelationData": b"\0\xff",
    }
    broker.wait_log("Device site/7 has caught up: 2 records")


def test_it_asks_from_the_last_record_it_has_and_around_live_ones(start_broker):
    broker = start_broker()
    subscriber = watcher(broker)
    half_open = RawDevice(broker, newest=0)
    half_open.end()
    half_open.live(Rec(1))

    device = RawDevice(broker, newest=9)
    assert (device.request["after"], device.request["until"]) == (1, OPEN)
    device.live(Rec(10))
    device.reply(numbered(2, 4))
    assert numbers(subscriber, 5) == [1, 10, 2, 3, 4]
    device.client.reset()

    device = RawDevice(broker, newest=12)
    assert (device.request["after"], device.request["until"]) == (4, 9)
    device.reply(numbered(3, 10))
    device.end()
    device.hear("request", after=10, until=OPEN)
    device.live(Rec(13))
    device.reply(numbered(11, 13))
    device.end()
    device.hear("request", after=13, until=13)
    device.live(Rec(13))
    assert numbers(subscriber, 8) == [5, 6, 7, 8, 9, 13, 11, 12]
    assert_nothing_else(broker, subscriber)


def test_a_resumed_session_is_asked_until_it_unsubscribes(start_broker):
    broker = start_broker()
    RawDevice(broker, newest=0, clean=False).client.disconnect()
    device = RawDevice(broker, newest=0, clean=False, subscribe=False)
    assert device.live(Rec(1)) == 0
    device.client.unsubscribe(device.prefix + "req")
    assert device.live(Rec(2)) == NOT_AUTHORIZED
    broker.wait_log("dev, which is not subscribed")


def test_a_mount_point_applies_to_records(make_broker):
    broker = make_broker()
    port = broker.free_port()
    broker.config = f"listener {port} 127.0.0.1\nmount_point site/"
    broker.start()
    subscriber = watcher(broker, "site/#")
    broker.addresses["tcp"] = port
    RawDevice(broker, newest=1).reply([Rec(1)])
    assert subscriber.receive().topic == "site/d/value"


@pytest.mark.parametrize("persistence", [None, "builtin", "sqlite"])
def test_a_recovered_record_never_replaces_a_newer_retained_value(start_broker, tmp_path, persistence):
    broker = start_broker(persistence=persistence, spool_dir=tmp_path)
    other = broker.connect()
    other.publish("d/older", "other", retain=True)
    other.publish("d/newer", "other", retain=True)
    device = RawDevice(broker, newest=6)
    # Its clock was stepped back, so only the numbers tell.
    device.live(Rec(7, "d/own", retain=True, time_ms=5))
    if persistence:
        broker.restart()
        device = RawDevice(broker, newest=7)

    as_published = broker.connect()
    as_published.subscribe("d/#", 1 | 0x08 | 0x20)
    device.clock_lead_ms = 3_600_000
    device_now_ms = now_ms() + device.clock_lead_ms
    device.reply(
        [
            Rec(1, "d/newer", retain=True, time_ms=device_now_ms - 600_000),
            Rec(2, "d/own", retain=True),
            Rec(3, "d/own", b"", retain=True),
            *numbered(4, 5, topic="d/fresh", retain=True),
            Rec(6, "d/older", retain=True, time_ms=device_now_ms + 1000),
        ]
    )
    assert [message.retain for message in as_published.receive_many(6)] == [False] * 3 + [True] * 3
    values = {name: retained(broker, f"d/{name}") for name in ("newer", "own", "fresh", "older")}
    assert values == {"newer": b"other", "own": b"7", "fresh": b"5", "older": b"6"}


def test_each_record_passes_the_devices_acl(start_broker, tmp_path):
    (tmp_path / "acl").write_text("topic readwrite #\nuser dev\ntopic write d/mine\ntopic write $lanes/#\n")
    broker = start_broker(f"acl_file {tmp_path}/acl")
    subscriber = watcher(broker)
    device = RawDevice(broker, newest=5, username="dev")
    topics = ["d/mine", "d/theirs", "$lanes/latency", "$CONTROL/lanes/v1", "d/mine"]
    device.reply([Rec(number, topic) for number, topic in enumerate(topics, 1)])
    device.hear("refused", reason="not_authorized", record=2)
    device.end()
    device.hear("request", after=5, until=5)
    device.live(Rec(6, "d/theirs"))
    device.hear("refused", reason="not_authorized", record=6)
    assert numbers(subscriber, 2) == [1, 5]
    assert_nothing_else(broker, subscriber)


def test_no_client_speaks_for_a_device_or_to_it(start_broker):
    broker = start_broker()
    subscriber = watcher(broker)
    device = RawDevice(broker, newest=1, username="owner")
    for name in ("de", "dev2"):
        other = RawDevice(broker, newest=1, name=name)
        for ending in ("live", "rep", "end", "req"):
            assert other.client.publish(device.prefix + ending, other.batch([Rec(1)])) == NOT_AUTHORIZED
            other.hear("refused", reason="wrong_topic")
    broker.connect("willing", will=Will(device.prefix + "req", b"not JSON", retain=True)).close()
    broker.wait_log("willing.*(closed|disconnected)")
    device.client.subscribe(device.prefix + "req")
    device.hear("request", after=0)
    assert_nothing_else(broker, subscriber)

    RawDevice(broker, newest=0, username="someone else").live(Rec(1, payload=b"0"))
    device = RawDevice(broker, newest=1, username="owner")
    device.reply([Rec(1)])
    assert numbers(subscriber, 2) == [0, 1]


def test_a_bad_batch_is_refused_whole_and_asked_for_again(start_broker):
    broker = start_broker("max_packet_size 10000")
    subscriber = watcher(broker)
    device = RawDevice(broker, newest=200)
    good = device.batch(numbered(1, 2))
    largest = device.batch([Rec(1), Rec(2, payload=b"2".zfill(device.request["max"] - len(good) + 1))])
    faults = [
        (b"", "malformed", 0),
        (good[:-1], "malformed", 2),
        (b'{"records": []}', "unsupported_version", 0),
        (device.batch([Rec(1), Rec(2, payload=bytes(device.request["max"] - len(good) + 2))]), "oversized", 0),
        *((device.batch([Rec(1), Rec(2, t)]), "malformed", 2) for t in ("d/+", "d/\0", b"d/\xff", "d/" * 300)),
        (device.batch([Rec(1), Rec(2, properties=b"\x08\0\1#")]), "malformed", 2),
    ]
    for message, reason, record in faults:
        assert device.client.publish(device.prefix + "rep", message) == PAYLOAD_FORMAT_INVALID
        refusal = device.hear("refused")
        assert (refusal["reason"], refusal["record"]) == (reason, record)
    device.client.publish(device.prefix + "live", device.batch(numbered(1, 101)))
    device.hear("refused", reason="oversized")
    assert_nothing_else(broker, subscriber)
    assert len(broker.log_lines("Refused data from device dev")) < len(faults)

    device.reply(numbered(3, 200))
    device.end()
    assert numbers(subscriber, 198) == list(range(3, 201))
    device.hear("request", after=0, until=2)
    device.client.publish(device.prefix + "rep", largest)
    assert [message.payload[-1:] for message in subscriber.receive_many(2)] == [b"1", b"2"]


def test_a_crash_repeats_only_what_a_subscriber_had_not_acknowledged(start_broker, tmp_path):
    broker = start_broker(spool_dir=tmp_path)
    subscriber = watcher(broker)
    RawDevice(broker, newest=10).reply(numbered(1, 10))
    for message in subscriber.receive_many(10, ack=False):
        if int(message.payload) not in (7, 8):
            subscriber.ack(message)

    def stored():
        try:
            with sqlite3.connect(f"file:{next(tmp_path.rglob('lanes-cursors.db'))}?mode=ro", uri=True) as db:
                return db.execute("SELECT bounds FROM cursors").fetchall()
        except (StopIteration, sqlite3.OperationalError):
            return None

    wait_until(lambda: stored() == [(b"".join(n.to_bytes(8) for n in (0, 6, 8, 10)),)], "the cursor to be saved")
    broker.restart(kill=True)
    request = RawDevice(broker, newest=10).request
    assert (request["after"], request["until"], request["settled"]) == (6, 8, 6)


@pytest.mark.parametrize(("clean", "sure"), [(True, 4), (False, 10)])
def test_a_clean_restart_asks_again_for_what_no_session_keeps(start_broker, clean, sure):
    broker = start_broker(persistence="builtin")
    subscriber = watcher(broker, clean=clean)
    RawDevice(broker, newest=10).reply(numbered(1, 10))
    for message in subscriber.receive_many(10, ack=False)[:4]:
        subscriber.ack(message)
    subscriber.ping()
    broker.restart()
    assert RawDevice(broker, newest=10).request["after"] == sure


def test_a_damaged_cursor_file_stops_the_start_and_is_left_alone(start_broker, tmp_path):
    broker = start_broker(spool_dir=tmp_path)
    RawDevice(broker, newest=0).live(Rec(1))
    broker.stop()
    path = next(tmp_path.rglob("lanes-cursors.db"))
    path.write_bytes(b"damaged " * 100)
    with pytest.raises(StartFailed, match=r"Cannot read \S+lanes-cursors.db: file is not a database"):
        broker.start()
    assert path.read_bytes() == b"damaged " * 100


def test_live_records_pass_while_a_subscriber_holds_the_catch_up(start_broker):
    broker = start_broker("max_queued_messages 10\nmax_inflight_messages 2", sync_patience="1h")
    slow, alarms = watcher(broker, "d/value"), watcher(broker, "d/alarm")
    device = RawDevice(broker, newest=500)
    device.reply(numbered(1, 500))
    device.live(Rec(501, "d/alarm"))
    assert numbers(alarms, 1) == [501]
    assert numbers(slow, 500) == list(range(1, 501))


@pytest.mark.parametrize("state", ["offline", "not keeping up"])
def test_a_stalled_subscriber_is_not_waited_for_for_ever(start_broker, state):
    broker = start_broker(sync_patience="0.3s")
    stalled = watcher(broker, client_id="stalled", clean=False)
    if state == "offline":
        stalled.disconnect()
    device = RawDevice(broker, newest=3000)
    device.reply(numbered(1, 3000))
    device.end()
    device.hear("request", after=3000, until=3000)
    broker.wait_log(f"Client stalled is {state}, so devices")


def test_the_manuals_example_is_accepted(start_broker):
    example = (ROOT / "docs/internals/catch-up-protocol.md").read_text().partition("```hex")[2].partition("```")[0]
    broker = start_broker()
    subscriber = watcher(broker, "a/b")
    device = RawDevice(broker, newest=5)
    device.client.publish(device.prefix + "live", bytes.fromhex(example))
    assert subscriber.receive().payload == b"72"
