"""Backlogs beyond the memory budget go to the spool and come back."""

import os
import resource
import stat

import pytest

from broker.backlogs import (
    KB,
    MB,
    UNLIMITED,
    discarded,
    expect_all,
    link_of,
    payload,
    publish_all,
    publish_until_paused,
    spool_bytes,
    spool_file,
    subscriber,
    uses_at_most,
)
from broker.harness import BUILD, PATIENCE_S, Message, PacketType, StartFailed, wait_until
from broker.harness.packets import encode_publish

# The broker itself, with OpenSSL and SQLite.
BASE = 16 * MB


def test_a_backlog_is_spooled_once_and_memory_and_disk_come_back(start_broker):
    broker = start_broker(UNLIMITED, memory_budget="16MB")
    stalled = [subscriber(broker, f"stalled{i}") for i in range(3)]
    idle_bytes = broker.memory_bytes("RssAnon")
    publish_all(broker.connect(), range(60), MB)

    assert 40 * MB < spool_bytes(broker) < 66 * MB
    for client in stalled:
        expect_all(client, range(60), MB)
    assert uses_at_most(broker, BASE + 16 * MB)
    broker.wait_log("The spool is empty again")
    assert spool_bytes(broker) < MB
    wait_until(lambda: uses_at_most(broker, idle_bytes + 5 * MB, "RssAnon"), "memory to be given back")


@pytest.mark.parametrize(("transport", "qos"), [("tls", 1), ("ws", 2), ("wss", 0), ("unix", 1)])
def test_every_size_comes_back_over_every_transport(start_broker, transport, qos):
    broker = start_broker(UNLIMITED, transports=[transport], memory_budget="2MB")
    client = subscriber(broker, "slow", qos=qos, transport=transport)
    publisher = broker.connect(transport=transport)
    sizes = [4, 127, 128, 255, 256, 4096, 65535, 65536, 65537, 131071, 131072, 300_000, 3_000_000] * 3
    for number, size in enumerate(sizes):
        publisher.publish("m/a", payload(number, size), qos)
    broker.wait_log("moving to the spool")
    for number, size in enumerate(sizes):
        expect_all(client, [number], size)


def test_many_readers_at_different_places_share_a_small_cache(start_broker):
    broker = start_broker(UNLIMITED, transports=["tls"], memory_budget="2MB")
    clients = [subscriber(broker, f"slow{i}", f"m/{i}", transport="tls" if i % 2 else "tcp") for i in range(40)]
    publisher = broker.connect()
    for number in range(160):
        publisher.publish(f"m/{number % 40}", payload(number, 200 * KB))
    for number in range(160):
        expect_all(clients[number % 40], [number], 200 * KB)


def test_fifty_offline_sessions_each_gather_a_backlog(start_broker):
    broker = start_broker(UNLIMITED, memory_budget="8MB")
    for i in range(50):
        subscriber(broker, f"away{i}", clean=False).disconnect()
    publish_all(broker.connect(), range(100), MB)

    assert spool_bytes(broker) < 110 * MB
    for i in (0, 49):
        expect_all(broker.connect(f"away{i}", clean=False), range(100), MB)
    assert uses_at_most(broker, BASE + 8 * MB)
    assert not broker.log_lines("Discarded")


def test_unacknowledged_messages_are_resent_from_the_spool(start_broker):
    broker = start_broker(UNLIMITED, memory_budget="2MB")
    client = subscriber(broker, "flaky", clean=False)
    publisher = broker.connect()
    publish_all(publisher, range(5), 100 * KB)
    first = client.receive_many(5, ack=False)
    client.reset()
    publish_all(publisher, range(5, 60), 100 * KB)

    client = broker.connect("flaky", clean=False)
    again = client.receive_many(5)
    assert [(m.packet_id, m.payload, True) for m in first] == [(m.packet_id, m.payload, m.dup) for m in again]
    expect_all(client, range(5, 60), 100 * KB)


def test_retained_messages_count_and_are_spooled(start_broker):
    broker = start_broker(memory_budget="4MB")
    publisher = broker.connect()
    for number in range(200):
        publisher.publish(f"m/{number}", payload(number, 120 * KB), retain=True)

    for message in subscriber(broker, "late").receive_many(200):
        assert message.retain and message.payload == payload(int(message.topic[2:]), 120 * KB)
    assert uses_at_most(broker, BASE + 4 * MB)


def test_large_uploads_that_arrive_side_by_side_stay_within_the_budget(start_broker):
    broker = start_broker(UNLIMITED, memory_budget="8MB")
    client = subscriber(broker, "slow")
    size = 9 * MB
    uploaders = [broker.connect() for _ in range(10)]
    packets = [encode_publish(5, Message("m/a", payload(i, size), 1, packet_id=1)).encode() for i in range(10)]
    for offset in range(0, size, 500 * KB):
        for uploader, packet in zip(uploaders, packets, strict=True):
            uploader.stream.send(packet[offset : min(offset + 500 * KB, size)])
    client.ping()
    for uploader, packet in zip(uploaders, packets, strict=True):
        uploader.stream.send(packet[size:])
        uploader.expect(PacketType.PUBACK)

    expect_all(client, range(10), size)
    assert uses_at_most(broker, BASE + 12 * MB)


def test_half_a_packet_ends_with_its_connection(start_broker):
    broker = start_broker(UNLIMITED, memory_budget="2MB")
    uploader = broker.connect("kept", clean=False)
    uploader.stream.send(encode_publish(5, Message("m/a", payload(0, 9 * MB))).encode()[: 8 * MB])
    wait_until(lambda: spool_bytes(broker) > 4 * MB, "the upload to be spooled")
    uploader.reset()
    broker.wait_log("The spool is empty again")


@pytest.mark.parametrize("persistence", ["builtin", "sqlite"])
def test_a_stored_backlog_larger_than_the_budget_is_restored_within_it(start_broker, persistence):
    broker = start_broker(UNLIMITED, persistence=persistence, memory_budget="4MB")
    subscriber(broker, "away", clean=False).disconnect()
    publisher = broker.connect()
    publish_all(publisher, range(200), 100 * KB)
    publish_all(publisher, range(40), MB)
    broker.restart()

    assert link_of(spool_file(broker)).startswith(str(broker.data))
    assert uses_at_most(broker, BASE + 12 * MB)
    client = broker.connect("away", clean=False)
    expect_all(client, range(200), 100 * KB)
    expect_all(client, range(40), MB)


def test_the_spool_is_private_and_a_crash_leaves_nothing(start_broker, tmp_path):
    folder = tmp_path / "spool"
    broker = start_broker(UNLIMITED, memory_budget="1MB", spool_dir=folder, spool_limit="64 MB")
    assert broker.log_lines(f"budget is 1 ?MB. The spool is in {folder}, and its limit is 64 ?MB")
    subscriber(broker, "slow")
    publish_all(broker.connect(), range(30), 100 * KB)

    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert stat.S_IMODE(spool_file(broker).stat().st_mode) == 0o600
    broker.kill()
    assert [path for path in folder.iterdir() if "journal" not in path.name] == []


def test_the_temporary_spool_is_never_in_ram(start_broker):
    broker = start_broker(env={"TMPDIR": "/dev/shm"})
    assert not broker.log_lines("spool is in /dev/shm")
    assert broker.log_lines("The memory budget is")


@pytest.mark.parametrize(
    ("option", "value", "allowed"),
    [
        ("memory_budget", "12", "auto, or a size from 512"),
        ("spool_limit", "lots", "auto, or a size from 0"),
        ("spool_dir", "/no/such/folder", "a folder"),
        ("spool_dir", "/dev/null", "a folder"),
        ("overflow", "block", "pause or drop"),
    ],
)
def test_a_bad_option_stops_the_start(start_broker, option, value, allowed):
    with pytest.raises(StartFailed, match=f'"{value}" for option {option}: it must be {allowed}'):
        start_broker(**{option: value})


def test_a_spool_dir_that_cannot_be_written_stops_the_start(start_broker):
    with pytest.raises(StartFailed, match="Cannot create the spool in spool_dir /proc"):
        start_broker(spool_dir="/proc")


@pytest.mark.parametrize("folder", ["/proc", "/proc/sys/new"])
def test_the_check_of_a_configuration_tries_spool_dir(make_broker, folder):
    result = make_broker(spool_dir=folder).test_config()
    assert result.returncode != 0 and f"Cannot create the spool in spool_dir {folder}" in result.stdout


def test_a_full_disk_is_logged_pauses_the_publisher_and_loses_nothing(start_broker):
    broker = start_broker(UNLIMITED, memory_budget="2MB")
    limits = resource.prlimit(broker.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(broker.pid, resource.RLIMIT_FSIZE, (2 * MB, limits[1]))
    client, publisher = subscriber(broker, "slow"), broker.connect()
    count = publish_until_paused(broker, publisher, 100 * KB)
    broker.wait_log("Cannot write to the spool in .*: File too large")

    resource.prlimit(broker.pid, resource.RLIMIT_FSIZE, limits)
    broker.wait_log("can be written to again")
    publisher.expect(PacketType.PUBACK)
    expect_all(client, range(count), 100 * KB)


def damage(broker, how):
    with spool_file(broker).open("r+b") as file:
        if how == "flip":
            file.seek(MB + 1000)
            byte = file.read(1)
            file.seek(-1, os.SEEK_CUR)
            file.write(bytes([byte[0] ^ 1]))
        else:
            file.truncate(MB)


def receive_what_is_left(broker, size):
    client = broker.connect("away", clean=False)
    broker.connect().publish("m/a", "end")
    numbers = []
    while (received := client.receive().payload) != b"end":
        numbers.append(int.from_bytes(received[:4]))
        assert received == payload(numbers[-1], size)
    assert numbers == sorted(set(numbers))
    return client, numbers


@pytest.mark.parametrize("how", ["flip", "cut"])
@pytest.mark.parametrize("size", [100 * KB, 400 * KB])
def test_a_damaged_payload_is_counted_and_never_delivered(start_broker, how, size):
    broker = start_broker(UNLIMITED, memory_budget="2MB")
    subscriber(broker, "away", clean=False).disconnect()
    publish_all(broker.connect(), range(50), size)
    damage(broker, how)

    client, numbers = receive_what_is_left(broker, size)
    broker.wait_log("Cannot read from the spool in .*: the data is damaged")
    client.disconnect()
    broker.stop()
    assert 0 < discarded(broker, "away", "damaged") == 50 - len(numbers)
    assert how == "cut" or len(numbers) >= 48


@pytest.mark.parametrize("how", ["flip", "cut"])
def test_a_damaged_payload_is_not_saved(start_broker, how):
    broker = start_broker(UNLIMITED, persistence="builtin", memory_budget="2MB")
    subscriber(broker, "away", clean=False).disconnect()
    publish_all(broker.connect(), range(50), 100 * KB)
    damage(broker, how)
    broker.restart()

    _, numbers = receive_what_is_left(broker, 100 * KB)
    assert 10 < len(numbers) < 50


@pytest.mark.parametrize("version", [4, 5])
def test_a_takeover_in_the_middle_of_a_spooled_payload_resends_it(start_broker, version):
    broker = start_broker(UNLIMITED, memory_budget="2MB")
    old = subscriber(broker, "twice", clean=False, version=version)
    publish_all(broker.connect(), range(3), 6 * MB)
    old.stream.fill(MB, PATIENCE_S)
    expect_all(broker.connect("twice", clean=False, version=version), range(3), 6 * MB)


def test_another_plugin_can_rewrite_a_spooled_payload(start_broker):
    broker = start_broker(f"{UNLIMITED}plugin {BUILD}/test/broker/rewriting_plugin.so", memory_budget="2MB")
    subscriber(broker, "away", clean=False).disconnect()
    publish_all(broker.connect(), range(40), 100 * KB, "m/signed/a")
    broker.wait_log("moving to the spool")
    received = broker.connect("away", clean=False).receive_many(40)
    assert [message.payload == payload(n, 100 * KB) + b"away" for n, message in enumerate(received)] == [True] * 40


@pytest.mark.parametrize("event", ["in", "out"])
def test_another_plugin_can_edit_a_payload_in_place(start_broker, event):
    broker = start_broker(f"{UNLIMITED}plugin {BUILD}/test/broker/rewriting_plugin.so", memory_budget="16MB")
    subscriber(broker, "away", clean=False).disconnect()
    publisher = broker.connect()
    sizes = [200, 200, 20 * KB, 100 * KB, 2 * MB] * 4 + [20 * MB, 20 * MB]
    topics = [f"m/edited/{event}", "m/plain", f"m/edited/{event}"] * 8
    for number, size in enumerate(sizes):
        publisher.publish(topics[number], payload(number, size))

    received = {message.payload for message in broker.connect("away", clean=False).receive_many(len(sizes))}
    inverse = bytes(range(255, -1, -1))
    for number, size in enumerate(sizes):
        arrived = payload(number, size).translate(None if topics[number] == "m/plain" else inverse) in received
        assert arrived, f"message {number} is not as it should be"
    assert not broker.log_lines("damaged")
