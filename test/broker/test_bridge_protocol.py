"""One real broker, and a far end that writes its frames by hand. The first seven are Fuchs's cases (section 4.1)."""

import pytest

from broker.bridging import ACK, BATCH, BULK, HELLO, OPEN, SLICE, TOPIC, FarEnd, figure, header, numbers
from broker.harness import wait_until
from broker.watching import Watched


@pytest.fixture
def broker(start_broker):
    return start_broker()


def far_end_with_unacknowledged_message(broker, **arguments):
    far = FarEnd(broker)
    far.connect(**arguments)
    far.client.subscribe("m/#")
    broker.connect().publish("m/a", "one")
    far.read_until(1, acknowledge=False)
    return far


def payloads(subscriber, broker):
    broker.connect().publish("m/end")
    return [message.payload for message in subscriber.receive_through("m/end")[:-1]]


def watcher(broker):
    subscriber = broker.connect()
    subscriber.subscribe("m/#")
    return subscriber


def test_connecting_agrees_on_a_version_and_names_the_clients_stream(broker):
    far = FarEnd(broker, stream=4711)
    assert far.connect().known_stream == 0
    assert far.client.connack_properties["UserProperty"] == [("lanes-bridge-accept", "1")]
    far.send_message(1, "m/a", b"")
    far.wait_settled()
    hello = far.connect()
    assert (hello.known_stream, hello.known_connection, hello.settled) == (4711, 1, 1)


def test_a_session_can_be_ended(make_broker):
    watched = Watched(make_broker())
    far = far_end_with_unacknowledged_message(watched.broker, clean=True)
    far.client.disconnect()
    wait_until(lambda: watched.metrics()["lanes_bridges"] == 0, "the bridge to be forgotten")
    watched.broker.wait_log(r"Discarded 1 message\(s\) for client far")


def test_an_aborted_session_resumes_with_no_higher_number(broker):
    far = far_end_with_unacknowledged_message(broker)
    far.client.reset()
    far.connect()
    far.read_frame()
    assert len(far.delivered) == 1 and far.seen_ids == [far.delivered[0].id] * 2


def test_a_clean_start_does_not_resume(broker):
    far = far_end_with_unacknowledged_message(broker)
    far.client.reset()
    far.connect(clean=True)
    far.client.subscribe("m/#")
    broker.connect().publish("m/a", "two")
    assert far.read_until(2) == [b"one", b"two"] and len(far.seen_ids) == 2


def test_resuming_an_unknown_session_is_a_reset(broker):
    far = FarEnd(broker)
    far.connect()
    far.send_open(5, "m/a", 100)
    far.send_slice(0, bytes(50))
    far.wait_settled()
    assert far.connect().partials[BULK] == (5, 0, 50)
    broker.restart()
    hello = far.connect()
    assert (hello.known_stream, hello.settled, hello.partials[BULK]) == (0, 0, (0, 0, 0))


def test_resuming_after_the_validity_period_is_a_reset(start_broker, tmp_path):
    broker = start_broker(bridge_expiry="1s", spool_dir=tmp_path)
    far = far_end_with_unacknowledged_message(broker)
    far.send_message(1, "n", b"")
    far.wait_settled()
    far.client.reset()
    broker.wait_log(r"Bridge far has been away .* its 1 message\(s\) have expired")
    broker.wait_log("Bridge far has been away .* is forgotten")
    broker.restart()
    assert far.connect().known_stream == 0


def test_acks_are_cumulative_and_never_pass_a_gap(broker):
    far, subscriber = FarEnd(broker), watcher(broker)
    far.connect()
    for number in (1, 2, 3):
        far.send_message(number, "m/a", b"%d" % number)
    far.wait_settled()
    assert far.ack == (3, 3)
    far.sent += 1
    far.send_message(5, "m/a", b"5")
    assert "out of sequence" in far.wait_disconnect()
    assert far.connect().settled == 3
    for number in (3, 4, 5):
        far.send_message(number, "m/a", b"%d" % number)
    far.wait_settled()
    assert payloads(subscriber, broker) == [b"1", b"2", b"3", b"4", b"5"]


def test_a_new_stream_starts_its_ids_again(broker):
    subscriber = watcher(broker)
    for stream in (1, 2):
        far = FarEnd(broker, stream=stream)
        far.connect()
        far.send_message(1, "m/a", b"%d" % stream)
        far.wait_settled()
    assert payloads(subscriber, broker) == [b"1", b"2"]
    broker.wait_log("far end of bridge far has lost its state")


OPENED = numbers(OPEN, 1, BULK, 0, 0) + header(1, b"m/a", 10)
BAD_FRAMES = {
    "from 1 byte": [b""],
    "unknown frame type": [b"\x09"],
    "second HELLO": [numbers(HELLO, 1, 1, 1, 1000, *[0] * 10)],
    "not sent": [numbers(ACK, 1, 0, 0)],
    "malformed ACK": [numbers(ACK, 0, 1, 0)],
    "malformed BATCH": [numbers(BATCH, 1) + header(1, b"m/a", 1) + b"x" + header(3, b"m/a", 5) + b"cut"],
    "too many messages": [numbers(BATCH, 1) + header(1, b"m/a", 0) + header(0, b"", 0) * 1024],
    "malformed OPEN": [numbers(OPEN, 1, BULK, 0, 0) + header(1, b"m/a", 2**28)],
    "not reached": [numbers(OPEN, 1, BULK, 0, 5) + header(1, b"m/a", 10)],
    "no OPEN": [numbers(SLICE, 1, BULK, 0) + b"x"],
    "does not start": [OPENED, numbers(SLICE, 2, BULK, 1) + b"x"],
    "past the end": [OPENED, numbers(SLICE, 2, BULK, 0) + bytes(11)],
}


def test_a_bad_frame_closes_its_connection_with_a_reason(make_broker):
    watched = Watched(make_broker())
    far, subscriber = FarEnd(watched.broker), watcher(watched.broker)
    for reason, frames in BAD_FRAMES.items():
        far.connect()
        for frame in frames:
            far.send(frame)
        assert reason in far.wait_disconnect()
        watched.broker.wait_log(f"Closing bridge far: .*{reason}")
    far.connect(greet=False)
    far.send_message(1, "m/a", b"")
    assert "before the HELLOs" in far.wait_disconnect()
    assert payloads(subscriber, watched.broker) == []
    assert figure(watched, "protocol_errors_total") == len(BAD_FRAMES) + 1


def test_each_message_is_checked_before_it_is_buffered(start_broker, tmp_path):
    (tmp_path / "acl").write_text("topic readwrite m/#\ntopic readwrite $CONTROL/#\n")
    config = f"acl_file {tmp_path}/acl\nmax_packet_size 200000000"
    broker = start_broker(config, memory_budget="16MB", spool_dir=tmp_path, spool_limit="16MB")
    far, subscriber = FarEnd(broker), watcher(broker)
    far.connect()
    far.send_open(1, "other", 1_000_000)
    far.send_open(2, "m/a", 250_000_000)
    far.send_open(3, "m/a", 150_000_000)
    far.send_slice(0, bytes(1000))
    for message_id, topic in enumerate(["other", "$SYS/x", "$CONTROL/lanes/v1", "m/+", "m/\0", "m/\x01"], 4):
        far.send_message(message_id, topic, b"no")
    far.send_message(10, "m/a", b"no", properties=b"\x03\x23\x00\x01")
    far.send_message(11, "m/a", b"yes")
    far.wait_settled()
    assert [*far.verdicts.items()] == [*enumerate([0x87, 0x95, 0x97, 0x87, 0x87, 0x87, 0x90, 0x90, 0x90, 0x81], 1)]
    assert payloads(subscriber, broker) == [b"yes"]


@pytest.mark.parametrize("offer", [[], [("lanes-bridge", "3")], [("lanes-bridge", "")]])
def test_a_client_that_has_not_agreed_is_an_ordinary_one(broker, offer):
    subscriber = watcher(broker)
    client = broker.connect(properties={"UserProperty": offer} if offer else None)
    assert "UserProperty" not in client.connack_properties
    client.subscribe("m/#")
    assert client.publish(TOPIC, numbers(BATCH, 1) + header(1, b"m/a", 0)) == 0x87
    assert payloads(subscriber, broker) == []
    assert client.receive().topic == "m/end"


def test_a_backlog_passes_the_acl_of_whoever_comes_for_it(start_broker, tmp_path):
    (tmp_path / "acl").write_text("topic readwrite m/#\nuser guest\ntopic read m/open\n")
    broker = start_broker(f"acl_file {tmp_path}/acl")
    far = FarEnd(broker)
    far.connect()
    far.client.subscribe("m/#")
    far.client.disconnect()
    for topic in ("m/closed", "m/open"):
        broker.connect().publish(topic, topic)
    far.connect(username="guest")
    assert far.read_until(1) == [b"m/open"]
    broker.wait_log(r"Discarded 1 message\(s\) for client far")
