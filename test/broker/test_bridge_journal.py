"""What survives when a broker is killed, and when its disk fails it."""

import contextlib
import math
import random
import resource
import shutil
import sqlite3

import pytest

from broker.bridging import AGREED, FarEnd, Link, connection, figure, wait_settled
from broker.harness import Packet, PacketType, StartFailed, large, wait_until
from broker.watching import Watched

JOURNAL = "lanes-journal.db"


def through_the_end(subscriber, publisher):
    publisher.publish("m/a", "end")
    payloads = []
    while (payload := subscriber.receive().payload) != b"end":
        payloads.append(payload)
    return payloads


def lasting_subscriber(cloud):
    subscriber = cloud.connect("kept", clean=False)
    subscriber.subscribe("m/#", 1)
    return subscriber


@pytest.mark.parametrize("persistence", [None, "builtin", "sqlite"])
def test_the_journal_alone_brings_messages_back(start_broker, tmp_path, persistence):
    cloud = start_broker(persistence="builtin")
    lasting_subscriber(cloud)
    cloud.stop()
    config = f"autosave_interval 1\nautosave_on_changes true\n{connection(cloud.port, 'topic m/# out 2')}"
    edge = start_broker(config, persistence=persistence, **({} if persistence else {"spool_dir": tmp_path}))
    sent = []
    for kill in (True, False, True):
        publisher = edge.connect("sensor", clean=False)
        for qos, size in ((1, 10), (2, 10), (1, 400_000)):
            sent.append(random.Random(len(sent)).randbytes(size))
            publisher.publish("m/a", sent[-1], qos, retain=True)
        edge.restart(kill=kill)
    cloud.start()
    assert through_the_end(cloud.connect("kept", clean=False), edge.connect()) == sent


@pytest.mark.parametrize("kill", [True, False], ids=["killed", "stopped"])
@pytest.mark.parametrize("persistence", ["builtin", "sqlite"])
def test_a_qos_2_message_is_safe_from_its_pubrec_on(start_broker, tmp_path, persistence, kill):
    cloud = start_broker()
    subscriber = lasting_subscriber(cloud)
    edge = start_broker(connection(cloud.port, "topic m/# out 2"), persistence=persistence, spool_dir=tmp_path)
    publisher = edge.connect("sensor", clean=False)
    packet_id = publisher.send_publish("m/a", "once", qos=2)
    publisher.expect(PacketType.PUBREC, packet_id)
    edge.restart(kill=kill)
    publisher = edge.connect("sensor", clean=False)
    if not kill:
        # As if the PUBREC had been lost.
        assert publisher.send_publish("m/a", "once", qos=2) == packet_id
        publisher.expect(PacketType.PUBREC, packet_id)
    publisher.send(Packet(PacketType.PUBREL, packet_id.to_bytes(2), flags=2))
    publisher.expect(PacketType.PUBCOMP, packet_id)
    assert through_the_end(subscriber, publisher) == [b"once"]


def test_a_killed_receiver_does_not_publish_again_what_it_had_settled(start_broker, tmp_path):
    broker = start_broker(spool_dir=tmp_path)
    far = FarEnd(broker)
    far.connect()
    far.send_message(1, "m/a", b"settled")
    far.send_open(2, "m/a", 10)
    far.send_slice(0, b"half ")
    far.wait_settled()
    broker.restart(kill=True)
    subscriber = lasting_subscriber(broker)
    hello = far.connect()
    assert (hello.known_stream, hello.partials) == (far.stream, [(0, 0, 0)] * 2)
    far.send_message(1, "m/a", b"settled")
    far.send_message(2, "m/a", b"half whole")
    far.wait_settled()
    assert through_the_end(subscriber, broker.connect()) == [b"half whole"]


def test_a_broker_in_the_middle_settles_only_what_its_own_journal_has(start_broker, tmp_path):
    cloud = start_broker(persistence="builtin")
    lasting_subscriber(cloud)
    cloud.stop()
    middle = start_broker(connection(cloud.port, "topic m/# out 1"), spool_dir=tmp_path)
    far = FarEnd(middle)
    for number in range(1, 11):
        far.connect()
        if number > 1:
            far.send_message(number - 1, "m/a", b"%d" % (number - 1))
        far.wait_settled()
        far.send_message(number, "m/a", b"%d" % number)
        if number % 2 == 0:
            far.wait_settled()
        middle.restart(kill=True)
    cloud.start()
    assert through_the_end(cloud.connect("kept", clean=False), middle.connect()) == [b"%d" % n for n in range(1, 11)]


def test_an_older_copy_of_the_journal_loses_no_new_message(start_broker, tmp_path):
    """As after a power loss on a disk that does not honour flushes."""
    cloud = start_broker()
    subscriber = lasting_subscriber(cloud)
    (tmp_path / "spool").mkdir()
    edge = start_broker(connection(cloud.port, "topic m/# out 1"), spool_dir=tmp_path / "spool")
    assert through_the_end(subscriber, edge.connect()) == []
    edge.stop()
    shutil.copytree(tmp_path / "spool", tmp_path / "copy")
    for _ in range(3):
        edge.start()
        assert through_the_end(subscriber, edge.connect()) == []
        edge.stop()
    shutil.rmtree(tmp_path / "spool")
    shutil.copytree(tmp_path / "copy", tmp_path / "spool")
    edge.start()
    assert through_the_end(subscriber, edge.connect()) == []


def test_publishers_wait_while_the_journal_cannot_be_written(make_broker, start_broker, tmp_path):
    edge = start_broker(connection(make_broker().port, "topic m/# out 1"), spool_dir=tmp_path)
    publisher = edge.connect()
    publisher.publish("m/a", "fits")
    unlimited = resource.prlimit(edge.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(edge.pid, resource.RLIMIT_FSIZE, (500_000, unlimited[1]))
    packet_id = publisher.send_publish("m/a", bytes(1_000_000))
    edge.wait_log("Cannot write the bridge journal")
    publisher.ping()
    assert not publisher.controls
    assert edge.connect().publish("elsewhere") < 0x80
    resource.prlimit(edge.pid, resource.RLIMIT_FSIZE, unlimited)
    publisher.expect(PacketType.PUBACK, packet_id)


def test_the_journal_counts_against_the_spool_limit_and_shrinks_again(make_broker, tmp_path):
    cloud = make_broker()
    edge = Watched(make_broker(connection(cloud.port, "topic m/# out 1"), spool_dir=tmp_path, spool_limit="24MB"))
    publisher = edge.broker.connect()
    for _ in range(30):
        publisher.publish("m/a", bytes(1_000_000))
    assert 20 < figure(edge, "backlog_messages") == 30 - figure(edge, "discarded") < 27
    edge.broker.wait_log(r"Discarded \d+ message\(s\) for client local.up")
    cloud.start()
    wait_settled(edge)
    edge.broker.stop()
    assert sum(file.stat().st_size for file in tmp_path.glob("lanes-*")) < 1_000_000


def test_a_refused_message_can_be_read_from_the_journal(start_broker, tmp_path):
    cloud = start_broker("message_size_limit 3")
    edge = start_broker(connection(cloud.port, "topic m/# out 1"), spool_dir=tmp_path)
    edge.connect().publish("m/a", "too long")
    edge.wait_log("has set aside 1 message")
    edge.stop()
    with contextlib.closing(sqlite3.connect(tmp_path / JOURNAL)) as journal:
        rows = journal.execute("SELECT client_id, reason, body FROM set_aside").fetchall()
    assert rows == [("local.up", 0x95, b"\0\0\0\0m/a\0too long")]


def test_a_journal_that_cannot_be_used_stops_the_start_and_is_left_alone(make_broker, start_broker, tmp_path):
    edge = start_broker(connection(make_broker().port, "topic m/# out 1"), spool_dir=tmp_path)
    edge.connect().publish("m/a", "kept")
    with pytest.raises(StartFailed, match="another program is using it"):
        start_broker(spool_dir=tmp_path)
    edge.stop()
    with contextlib.closing(sqlite3.connect(tmp_path / JOURNAL)) as journal:
        journal.execute("PRAGMA user_version = 3")
    for content, cause in (((tmp_path / JOURNAL).read_bytes(), "not version 1 or 2"), (b"x" * 9000, "not a database")):
        (tmp_path / JOURNAL).write_bytes(content)
        with pytest.raises(StartFailed, match=cause):
            edge.start()
        assert (tmp_path / JOURNAL).read_bytes() == content
        for segment in tmp_path.glob("lanes-journal-*.log"):
            segment.unlink()


class Ledger:
    """Publishes numbered messages on a few topics, and knows which were acknowledged."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.sent, self.acknowledged = {}, set()

    def publish(self, publisher, count, leave_unacknowledged=0):
        for index in range(count + leave_unacknowledged):
            number = len(self.sent)
            size = self.random.choice([0, 100, 100, 100, 1000, 3000, 30_000])
            topic, qos = f"m/{self.random.randrange(4)}", self.random.choice([1, 1, 2])
            self.sent[number] = (topic, b"%08d" % number + self.random.randbytes(size))
            packet_id = publisher.send_publish(*self.sent[number], qos)
            if index < count:
                publisher.expect(PacketType.PUBACK if qos == 1 else PacketType.PUBREC, packet_id)
                self.acknowledged.add(number)
            if index < count and qos == 2:
                publisher.send(Packet(PacketType.PUBREL, packet_id.to_bytes(2), flags=2))

    def check(self, received):
        numbers = [int(payload[:8]) for _, payload in received]
        assert len(set(numbers)) == len(numbers), "doubled"
        assert self.acknowledged <= set(numbers), "lost"
        assert received == [self.sent[number] for number in numbers], "changed"
        for topic in {topic for topic, _ in received}:
            on_topic = [number for number in numbers if self.sent[number][0] == topic]
            assert on_topic == sorted(on_topic), "out of order"


def test_every_message_is_accounted_for_after_1000_cuts_and_100_kills(start_broker, tmp_path):
    """Mosquitto's own bridge reconnects at most once a second, so the far end here is the tests' own."""
    broker = start_broker(spool_dir=tmp_path)
    far, ledger = FarEnd(broker), Ledger(seed=7)
    for _ in range(100):
        publisher = broker.connect()
        for cut in range(10):
            far.connect()
            if cut == 0:
                far.client.subscribe("m/#", 2)
            ledger.publish(publisher, 1)
            with contextlib.suppress(TimeoutError):
                for _ in range(ledger.random.randrange(30)):
                    far.client.read_until(lambda: far.client.inbox, "a frame", 0.002)
                    far.read_frame(acknowledge=ledger.random.random() < 0.7)
            far.client.reset()
        ledger.publish(publisher, 1, leave_unacknowledged=2)
        broker.restart(kill=True)
        publisher.close()
    far.connect()
    far.client.subscribe("m/#", 2)
    for topic in range(4):
        broker.connect().publish(f"m/{topic}", "end")
    while sum(record.payload == b"end" for record in far.delivered) < 4:
        far.read_frame()
    ledger.check([(record.topic.decode(), record.payload) for record in far.delivered if record.payload != b"end"])
    assert len(far.seen_ids) > len(far.delivered)


def test_an_edge_that_is_killed_again_and_again_delivers_exactly_once(start_broker, make_broker, tmp_path):
    cloud = start_broker()
    subscriber, ledger = lasting_subscriber(cloud), Ledger(seed=8)
    edge = Watched(make_broker(connection(cloud.port, "topic m/# out 2"), spool_dir=tmp_path))
    for _ in range(20):
        edge.broker.wait_log(AGREED)
        ledger.publish(edge.broker.connect(), ledger.random.randrange(8), leave_unacknowledged=3)
        edge.broker.restart(kill=True)
    wait_until(lambda: figure(edge, "up"), "the bridge")
    wait_settled(edge)
    # Topics may overtake each other, so each gets an end.
    for topic in range(4):
        cloud.connect().publish(f"m/{topic}", "end")
    received = []
    for _ in range(4):
        while (message := subscriber.receive()).payload != b"end":
            received.append((message.topic, message.payload))
    ledger.check(received)


@pytest.mark.parametrize("limits", [{"spool_limit": "2MB"}, {"spool_limit": "0", "memory_budget": "4MB"}], ids=str)
def test_a_connected_bridge_with_no_room_pauses_its_publisher(start_broker, make_broker, limits):
    cloud = start_broker()
    subscriber = lasting_subscriber(cloud)
    with contextlib.closing(Link(cloud.port)) as link:
        edge = Watched(make_broker(connection(link.port, "topic m/# out 1"), persistence="builtin", **limits))
        publisher = edge.broker.connect()
        assert through_the_end(subscriber, publisher) == []
        link.allow(0)
        sent = []

        def publish_until_paused():
            if len(publisher.controls) == len(sent):
                sent.append(large(len(sent), 400_000))
                publisher.send_publish("m/a", sent[-1])
            publisher.receive_for(0.01)
            return len(sent) > 4 and edge.metrics()["lanes_paused_publishers"] and len(publisher.controls) < len(sent)

        wait_until(publish_until_paused, "the publisher to be paused")
        assert len(sent) < 15
        link.allow(math.inf)
        assert through_the_end(subscriber, publisher) == sent


def test_a_reload_during_an_outage_loses_nothing(make_broker, tmp_path):
    config = connection(make_broker().port, "topic m/# out 1", "restart_timeout 600", "bridge_reload_type immediate")
    edge = Watched(make_broker(config, spool_dir=tmp_path))
    publisher = edge.broker.connect()
    publisher.publish("m/a", "before")
    edge.broker.reload()
    publisher.publish("m/a", "after")
    assert figure(edge, "backlog_messages") == 2
