"""What happens when neither RAM nor spool has room."""

import contextlib
import threading

import pytest

from broker.backlogs import (
    KB,
    MB,
    UNLIMITED,
    discarded,
    expect_all,
    payload,
    publish_all,
    publish_until_paused,
    subscriber,
    uses_at_most,
)
from broker.harness import PATIENCE_S, Message, Packet, PacketType
from broker.harness.packets import encode_publish

TIGHT = {"memory_budget": "2MB", "spool_limit": "2MB"}
SIZE = 100 * KB


def acks_of(client, count, packet_type=PacketType.PUBACK):
    return [client.expect(packet_type).packet_id for _ in range(count)]


@pytest.mark.parametrize("version", [4, 5])
def test_acks_are_withheld_in_order_while_pings_and_other_traffic_flow(start_broker, version):
    broker = start_broker(UNLIMITED, **TIGHT)
    slow, healthy = subscriber(broker, "slow"), subscriber(broker, "healthy", "other/#")
    publisher = broker.connect("camera", version=version)
    count = publish_until_paused(broker, publisher, SIZE)
    assert 30 < count < 45
    assert broker.log_lines("Client camera is paused until client slow catches up")

    for number in range(count, count + 10):
        publisher.send_publish("m/a", payload(number, SIZE))
    publisher.send_publish("nobody", "unrelated, but behind the others")
    publisher.ping()
    assert not publisher.controls
    other = broker.connect()
    for size in (100, SIZE):
        publish_all(other, [0], size, "other/a")
        expect_all(healthy, [0], size)

    expect_all(slow, range(count + 10), SIZE)
    assert acks_of(publisher, 12) == list(range(count, count + 12))
    broker.wait_log("Memory has room again")
    assert not broker.log_lines("Discarded")


def test_a_qos_2_publisher_is_paused_at_its_pubcomp(start_broker):
    broker = start_broker(UNLIMITED, **TIGHT)
    slow = subscriber(broker, "slow")
    count = publish_until_paused(broker, broker.connect(), SIZE)
    exact = broker.connect(version=4)
    # More than Mosquitto lets wait for a PUBREL.
    sizes = [SIZE] + [100] * 30
    for number, size in enumerate(sizes):
        packet_id = exact.send_publish("m/a", payload(number, size), qos=2)
        exact.expect(PacketType.PUBREC, packet_id)
        exact.send(Packet(PacketType.PUBREL, packet_id.to_bytes(2), flags=2))
    exact.ping()
    assert not exact.controls

    expect_all(slow, range(count), SIZE)
    for number, size in enumerate(sizes):
        expect_all(slow, [number], size)
    assert acks_of(exact, len(sizes), PacketType.PUBCOMP) == list(range(1, len(sizes) + 1))


def test_the_pause_ends_with_the_subscribers_connection(start_broker):
    broker = start_broker(UNLIMITED, **TIGHT)
    slow, publisher = subscriber(broker, "slow", clean=False), broker.connect()
    count = publish_until_paused(broker, publisher, SIZE)
    slow.reset()
    publisher.expect(PacketType.PUBACK)
    expect_all(broker.connect("slow", clean=False), range(count), SIZE)


def test_a_client_that_sends_regardless_is_not_read_and_not_timed_out(start_broker):
    broker = start_broker(UNLIMITED, **TIGHT)
    slow, publisher = subscriber(broker, "slow"), broker.connect("eager", version=4, keepalive_s=2)
    sender = threading.Thread(target=lambda: [publisher.send_publish("m/a", payload(n, SIZE)) for n in range(500)])
    sender.start()
    broker.wait_log("Client eager is paused")
    # Its keepalive has run out by the time that a later one has.
    broker.connect("silent", keepalive_s=2)
    broker.wait_log("Client silent .*exceeded timeout")
    assert sender.is_alive()
    assert uses_at_most(broker, 20 * MB)

    expect_all(slow, range(500), SIZE)
    sender.join()
    assert acks_of(publisher, 500) == list(range(1, 501))


def test_an_offline_session_stops_taking_messages_and_pauses_nobody(start_broker):
    broker = start_broker(UNLIMITED, **TIGHT)
    subscriber(broker, "away", clean=False).disconnect()
    healthy, publisher = subscriber(broker, "healthy"), broker.connect()
    for number in range(80):
        publish_all(publisher, [number], SIZE)
        expect_all(healthy, [number], SIZE)

    client = broker.connect("away", clean=False)
    expect_all(client, range(30), SIZE)
    publisher.publish("m/a", "end")
    rest = list(iter(lambda: client.receive().payload, b"end"))
    broker.stop()
    assert 30 + len(rest) + discarded(broker, "away", "memory") == 80
    assert len(rest) < 15


def test_qos_0_goes_first_and_from_the_largest_backlog(start_broker):
    broker = start_broker(UNLIMITED, **TIGHT)
    subscriber(broker, "hoarder", "hoard", qos=0)
    modest, reliable = subscriber(broker, "modest", "few", qos=0), subscriber(broker, "reliable")
    publisher = broker.connect()
    publish_all(publisher, range(6), SIZE, "few")
    publish_all(publisher, range(60), SIZE, "hoard")
    publish_all(publisher, range(15), SIZE)

    expect_all(reliable, range(15), SIZE)
    expect_all(modest, range(6), SIZE)
    broker.wait_log("Discarded .* for client hoarder: .*memory")


def test_overflow_drop_discards_instead_of_pausing(start_broker):
    broker = start_broker(UNLIMITED, overflow="Drop", **TIGHT)
    slow, publisher = subscriber(broker, "slow"), broker.connect()
    publish_all(publisher, range(100), SIZE)

    numbers = [int.from_bytes(slow.receive().payload[:4]) for _ in range(25)]
    publisher.publish("m/a", "end")
    numbers += [int.from_bytes(data[:4]) for data in iter(lambda: slow.receive().payload, b"end")]
    broker.stop()
    assert numbers == sorted(set(numbers))
    assert 50 < discarded(broker, "slow", "memory") == 100 - len(numbers)


def test_retained_messages_pause_who_adds_to_them_but_not_who_clears_them(start_broker):
    broker = start_broker(UNLIMITED, **TIGHT)
    publisher = broker.connect()
    count = publish_until_paused(broker, publisher, SIZE, retain=True)
    assert count < 45

    cleaner = broker.connect()
    for number in range(1, count):
        cleaner.publish(f"m/a/{number}", b"", retain=True)
    publisher.expect(PacketType.PUBACK)


def test_a_client_that_acks_only_after_its_own_publish_is_acked_keeps_moving(start_broker):
    broker = start_broker(UNLIMITED, **TIGHT)
    looper = subscriber(broker, "looper")
    count = publish_until_paused(broker, broker.connect(), SIZE)
    for number in range(count):
        message = looper.receive(ack=False)
        assert message.payload == payload(number, SIZE)
        looper.publish("m/a", message.payload)
        looper.ack(message)
    expect_all(looper, range(count), SIZE)


def test_a_client_that_sends_everything_before_it_reads_gets_it_all_back(start_broker):
    broker = start_broker(UNLIMITED, **TIGHT)
    looper = subscriber(broker, "looper", version=4)
    for number in range(250):
        looper.send_publish("m/a", payload(number, SIZE))
    expect_all(looper, range(250), SIZE)
    assert acks_of(looper, 250) == list(range(2, 252))


@pytest.mark.parametrize("version", [4, 5])
def test_past_all_room_such_a_client_is_refused_and_loses_nothing_acknowledged(start_broker, version):
    broker = start_broker(UNLIMITED, **TIGHT)
    looper = subscriber(broker, "looper", version=version)
    for number in range(80):
        looper.send_publish("m/a", payload(number, MB))
    broker.wait_log("Refusing messages from client looper")
    assert uses_at_most(broker, 70 * MB)

    received = 0
    with contextlib.suppress(ConnectionError):
        while len(looper.controls) < 80 or received < sum(ack.reason == 0 for ack in looper.controls):
            looper.read_until(lambda: looper.inbox or len(looper.controls) == 80, "a message or the last ack")
            received += len(looper.receive_many(len(looper.inbox))) if looper.inbox else 0
            if len(looper.controls) == 80 and received < sum(ack.reason == 0 for ack in looper.controls):
                looper.receive()
                received += 1
    assert 40 < received == sum(ack.reason == 0 for ack in looper.controls) < 80
    assert version == 5 or broker.log_lines("Disconnecting client looper, so that it sends again")


def test_an_upload_waits_until_there_is_room_for_all_of_it(start_broker):
    broker = start_broker(UNLIMITED, memory_budget="1MB", spool_limit="32MB")
    slow, publisher = subscriber(broker, "slow"), broker.connect("uploader")
    publish_all(publisher, [0], 28 * MB)
    sender = threading.Thread(target=publish_all, args=(publisher, [1], 28 * MB))
    sender.start()
    broker.wait_log("Client uploader is paused")

    expect_all(slow, range(2), 28 * MB)
    sender.join(PATIENCE_S)
    assert uses_at_most(broker, 20 * MB)


def test_a_packet_that_could_never_fit_ends_the_connection_with_the_reason(start_broker):
    broker = start_broker(UNLIMITED, **TIGHT)
    publisher = broker.connect("huge")
    publisher.stream.send(encode_publish(5, Message("m/a", bytes(40 * MB))).encode()[:100])
    publisher.wait_closed()
    assert broker.log_lines("Client huge .* fits neither memory_budget nor spool_limit")


def test_without_a_spool_the_budget_alone_applies(start_broker):
    broker = start_broker(UNLIMITED, memory_budget="2MB", spool_limit=0)
    assert broker.log_lines("there is no spool")
    slow = subscriber(broker, "slow")
    count = publish_until_paused(broker, broker.connect(), SIZE)
    assert count < 22
    expect_all(slow, range(count), SIZE)
