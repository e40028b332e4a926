"""How bridges share disk and memory, and what a full or damaged disk costs."""

import contextlib
import resource
import socket
import threading
from pathlib import Path

import pytest

from broker.backlogs import uses_at_most
from broker.bridging import FarEnd, Link, connection, figure, wait_settled
from broker.harness import BUILD, PacketType, large, wait_until
from broker.raw_device import RawDevice, Rec
from broker.sandbox import sandbox
from broker.watching import Admin, Watched

OUT = "topic m/# out 1"


def disk_bytes(folder):
    total = 0
    for file in folder.glob("lanes-*"):
        with contextlib.suppress(FileNotFoundError):
            total += file.stat().st_blocks * 512
    return total


def publish_all(publisher, payloads, topic="m/a"):
    payloads = list(payloads)
    for first in range(0, len(payloads), 20):
        for packet_id in [publisher.send_publish(topic, payload) for payload in payloads[first : first + 20]]:
            publisher.expect(PacketType.PUBACK, packet_id)


def numbers(count, size=100):
    return [b"<%06d>" % number + bytes(size - 8) for number in range(count)]


def payloads(subscriber, count):
    return [message.payload for message in subscriber.receive_many(count)]


@pytest.fixture
def outage(start_broker):
    """A cloud with a subscriber, behind a link that is down."""
    cloud = start_broker("max_packet_size 250000000")
    subscriber = cloud.connect()
    subscriber.subscribe("m/#", 1)
    with contextlib.closing(Link(cloud.port)) as link:
        link.up = False
        yield link, subscriber


def small_disk(broker, size):
    sandbox(broker, "--mount", f"mount -t tmpfs -o size={size} disk {broker.data}")
    broker.options["spool_dir"] = broker.data


def fill(broker):
    with contextlib.suppress(OSError), Path(f"/proc/{broker.pid}/root{broker.data}/filler").open("wb", 0) as filler:
        while filler.write(bytes(4096)):
            pass


def test_a_dead_sites_backlog_does_not_pause_a_connected_sites_publisher(make_broker, start_broker, tmp_path):
    hub = Watched(make_broker("log_type all", spool_dir=tmp_path, spool_limit="4MB"))
    dead = FarEnd(hub.broker, "dead")
    dead.connect()
    dead.client.subscribe("dead/#")
    dead.client.disconnect()
    publisher = hub.broker.connect()
    publish_all(publisher, [bytes(100_000)] * 60, "dead/a")
    publish_all(publisher, [bytes(1000)] * 500, "dead/a")
    subscriber = start_broker(connection(hub.broker.port, "topic m/# in 1")).connect()
    subscriber.subscribe("m/#", 1)
    hub.broker.wait_log("Sending SUBACK to up")
    publish_all(publisher, numbers(100, 100_000))
    assert payloads(subscriber, 100) == numbers(100, 100_000)


def test_one_offline_bridge_leaves_another_its_share(make_broker, tmp_path):
    port = make_broker().port
    config = f"{connection(port, OUT)}\n{connection(port, 'topic quiet/# out 1', name='quiet')}"
    edge = Watched(make_broker(config, spool_dir=tmp_path, spool_limit="4MB"))
    publish_all(edge.broker.connect(), [bytes(50_000)] * 100)
    publish_all(edge.broker.connect(), [bytes(50_000)] * 15, "quiet/a")
    backlogs = {bridge["name"]: bridge["backlogMessages"] for bridge in edge.status()["bridges"]}
    assert backlogs["quiet"] == 15 and 40 < backlogs["up"] < 70


def test_a_drain_keeps_pace_with_a_slow_subscriber_and_others_pass_it(start_broker, outage, tmp_path):
    """The slow one's queue is more than ten seconds long."""
    link, _ = outage
    cloud = start_broker()
    link.target_port = cloud.port
    slow, fast = cloud.connect(), cloud.connect()
    slow.subscribe("m/slow", 1)
    fast.subscribe("m/fast", 1)
    publisher = start_broker(connection(link.port, OUT), spool_dir=tmp_path).connect()
    for topic in ("m/slow", "m/fast"):
        publish_all(publisher, numbers(4000), topic)
    link.up = True
    taken, hurry = [], threading.Event()

    def take_slowly():
        while len(taken) < 4000:
            taken.append(slow.receive().payload)
            hurry.wait(0.02)

    reader = threading.Thread(target=take_slowly)
    reader.start()
    assert payloads(fast, 4000) == numbers(4000)
    assert len(taken) < 2000
    wait_until(lambda: len(taken) > 600, "the slow subscriber", timeout_s=60)
    hurry.set()
    reader.join()
    assert taken == numbers(4000)


def test_a_disk_that_another_file_fills_still_drains_and_takes_the_save(make_broker, outage):
    link, subscriber = outage
    broker = make_broker(connection(link.port, OUT), persistence="builtin")
    small_disk(broker, "8m")
    edge = Watched(broker)
    publisher = broker.connect()
    publish_all(publisher, numbers(1000))
    fill(broker)
    packet_ids = [publisher.send_publish("m/a", bytes(20_000)) for _ in range(10)]
    broker.wait_log("Cannot write the bridge journal")
    link.up = True
    assert payloads(subscriber, 1010) == numbers(1000) + [bytes(20_000)] * 10
    for packet_id in packet_ids:
        publisher.expect(PacketType.PUBACK, packet_id)
    wait_settled(edge)
    broker.stop()
    assert broker.log_lines("Saving in-memory database") and not broker.log_lines("Error")


def test_a_disk_that_has_just_filled_takes_the_last_save(make_broker):
    broker = make_broker(connection(make_broker().port, OUT), persistence="builtin")
    small_disk(broker, "8m")
    broker.start()
    broker.connect().publish("m/a", bytes(50_000), retain=True)
    fill(broker)
    broker.stop()
    assert broker.log_lines("Saving in-memory database") and not broker.log_lines("Error.*(space|sav)")


@pytest.mark.parametrize("far_end", ["stock", "ours"])
def test_a_streamed_message_reaches_plugins_and_ordinary_far_ends_whole(start_broker, outage, tmp_path, far_end):
    link, _ = outage
    cloud = start_broker(stock=far_end == "stock")
    link.target_port, subscriber = cloud.port, cloud.connect()
    subscriber.subscribe("m/#", 1)
    plugin = f"global_plugin {next(BUILD.glob('test/broker/*rewriting*.so'))}"
    edge = start_broker(f"{plugin}\n{connection(link.port, OUT, 'local_clientid me')}", spool_dir=tmp_path)
    edge.connect().publish("m/signed/image", large(size=700_000))
    link.up = True
    assert subscriber.receive().payload == large(size=700_000) + b"me"


@pytest.mark.parametrize("relayed", [False, True])
@pytest.mark.parametrize("stuck_bytes", [100_000, 600_000], ids=["little", "lagging"])
def test_what_a_full_disk_cannot_keep_for_a_dead_site_holds_only_its_own_publisher(
    make_broker, start_broker, stuck_bytes, relayed
):
    cloud = start_broker()
    subscriber = cloud.connect()
    subscriber.subscribe("m/#", 1)
    dead = connection(make_broker().port, "topic dead/# out 1", name="dead")
    hub = make_broker(f"{connection(cloud.port, OUT)}\n{dead}", memory_budget="8MB")
    small_disk(hub, "8m")
    hub.start()
    hub.wait_log("Bridge up speaks")
    with contextlib.suppress(OSError), Path(f"/proc/{hub.pid}/root{hub.data}/filler").open("wb", 0) as filler:
        while filler.write(bytes(4096)):
            pass
    held = hub.connect()
    packet_id = held.send_publish("dead/a", bytes(stuck_bytes * 2))
    hub.wait_log("Cannot write the bridge journal")
    if relayed:
        far = FarEnd(hub)
        far.connect()
    for number, payload in enumerate(numbers(3, 100_000), 1):
        if relayed:
            far.send_message(number, "m/a", payload)
            far.wait_settled()
        else:
            hub.connect("sensor").publish("m/a", payload)
    assert payloads(subscriber, 3) == numbers(3, 100_000)
    with pytest.raises(TimeoutError):
        held.expect(PacketType.PUBACK, packet_id, timeout_s=0.2)
    Path(f"/proc/{hub.pid}/root{hub.data}/filler").unlink()
    held.expect(PacketType.PUBACK, packet_id)


def test_a_journal_that_cannot_be_written_starts_and_drains(start_broker, outage, tmp_path):
    link, subscriber = outage
    edge = start_broker(connection(link.port, OUT), spool_dir=tmp_path)
    publish_all(edge.connect(), numbers(100))
    edge.restart(kill=True)
    resource.prlimit(edge.pid, resource.RLIMIT_FSIZE, (edge.log_path.stat().st_size + 5000, resource.RLIM_INFINITY))
    edge.connect().send_publish("m/a", bytes(100_000))
    edge.wait_log("Cannot write the bridge journal")
    link.up = True
    assert payloads(subscriber, 101) == [*numbers(100), bytes(100_000)]
    resource.prlimit(edge.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))


@pytest.mark.parametrize("victim", [0, 300, 1999])
@pytest.mark.parametrize("running", [True, False], ids=["running", "stopped"])
def test_damage_costs_only_the_damaged_messages(make_broker, outage, tmp_path, running, victim):
    link, subscriber = outage
    edge = Watched(make_broker(connection(link.port, OUT), spool_dir=tmp_path))
    publish_all(edge.broker.connect(), numbers(2000))
    if not running:
        edge.broker.stop()
    for path in tmp_path.glob("lanes-*"):
        if (at := path.read_bytes().find(numbers(2000)[victim])) >= 0:
            with path.open("r+b") as file:
                file.seek(at - at % 8192)
                file.write(bytes(8192))
    if not running:
        edge.broker.start()
    edge.broker.connect().publish("m/a", "new")
    link.up = True
    arrived = list(iter(lambda: subscriber.receive().payload, b"new"))
    assert 1900 <= len(arrived) < 2000 and arrived == sorted(set(arrived) & set(numbers(2000)))
    assert edge.status()["broker"]["discarded"] == {"damaged": 2000 - len(arrived)}


def test_what_is_acknowledged_after_the_files_were_removed_is_kept(start_broker, outage, tmp_path):
    link, subscriber = outage
    edge = start_broker(connection(link.port, OUT), spool_dir=tmp_path)
    edge.connect().publish("m/a", "removed")
    for path in tmp_path.glob("lanes-*"):
        path.unlink()
    edge.connect().publish("m/a", "kept")
    edge.restart(kill=True)
    link.up = True
    assert subscriber.receive().payload == b"kept"


def test_a_backup_that_does_not_fit_leaves_nothing_behind(make_broker, tmp_path):
    edge, folder = make_broker(connection(make_broker().port, OUT), spool_dir=tmp_path / "spool"), tmp_path / "stick"
    folder.mkdir()
    sandbox(edge, "--mount", f"mount -t tmpfs -o size=1m stick {folder}")
    Watched(edge)
    publish_all(edge.connect(), numbers(20, 100_000))
    assert "No space" in Admin(edge).ask("backup", path=str(folder))["error"]
    assert list(Path(f"/proc/{edge.pid}/root{folder}").iterdir()) == []


def test_qos_0_is_not_stored_for_a_far_end_that_never_answers(start_broker, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        edge = start_broker(connection(silent.getsockname()[1], OUT), spool_dir=tmp_path)
        publisher = edge.connect()
        for _ in range(2000):
            publisher.send_publish("m/a", bytes(10_000), qos=0)
        publisher.publish("m/a", "flushed")
        assert disk_bytes(tmp_path) < 2_000_000


def test_the_automatic_limit_does_not_shrink_by_what_waits(make_broker, outage, tmp_path):
    link, _ = outage
    edge = Watched(make_broker(connection(link.port, OUT), spool_dir=tmp_path))
    publish_all(edge.broker.connect(), [bytes(1_000_000)] * 24)
    edge.broker.stop()
    sandbox(
        edge.broker,
        "--mount",
        f"mount -t tmpfs -o size=64m disk {edge.broker.data} && cp {tmp_path}/lanes-* {edge.broker.data}",
    )
    edge.broker.options["spool_dir"] = edge.broker.data
    edge.broker.start()
    publish_all(edge.broker.connect(), [bytes(1_000_000)] * 2)
    assert figure(edge, "backlog_messages") == 26


@pytest.mark.parametrize("kept_by", ["no spool", "a named database"])
def test_whatever_persistence_would_have_kept_is_kept(make_broker, outage, kept_by):
    link, subscriber = outage
    edge = make_broker(
        connection(link.port, OUT), **({"persistence": "builtin", "spool_limit": 0} if kept_by == "no spool" else {})
    )
    if kept_by != "no spool":
        plugin = f"global_plugin {edge.tree}/lib/mosquitto_persist_sqlite.so\nplugin_opt_db_file {edge.data}/site.db"
        edge.config = f"{plugin}\n{edge.config}"
    edge.start()
    publish_all(edge.connect(), numbers(50))
    edge.restart()
    link.up = True
    assert payloads(subscriber, 50) == numbers(50)


def test_an_expired_backlog_gives_its_disk_back(make_broker, tmp_path):
    edge = Watched(make_broker(connection(make_broker().port, OUT), spool_dir=tmp_path))
    publisher = edge.broker.connect()
    for number in range(80):
        publisher.publish("m/a", bytes(100_000), properties={"MessageExpiryInterval": 1} if number % 20 else None)
    wait_until(lambda: disk_bytes(tmp_path) < 1_000_000, "the disk to be given back")
    assert (figure(edge, "backlog_messages"), figure(edge, "discarded")) == (4, 76)


def test_one_copy_serves_100_offline_bridges(start_broker, tmp_path):
    hub = start_broker(spool_dir=tmp_path)
    sites = [FarEnd(hub, f"site{number}") for number in range(100)]
    for site in sites:
        site.connect()
        site.client.subscribe("m/#")
        site.client.disconnect()
    hub.connect().publish("m/a", large(size=1_900_000))
    assert disk_bytes(tmp_path) < 2_300_000
    assert uses_at_most(hub, 40_000_000)
    hub.restart(kill=True)
    for site in sites[::33]:
        site.connect()
        assert site.read_until(1) == [large(size=1_900_000)]


def test_a_message_far_above_both_budgets_crosses(start_broker, tmp_path):
    limits = "max_packet_size 250000000"
    cloud = start_broker(limits, spool_dir=tmp_path / "cloud", memory_budget="8MB")
    edge = start_broker(f"{limits}\n{connection(cloud.port, OUT)}", spool_dir=tmp_path / "edge", memory_budget="8MB")
    subscriber, payload = cloud.connect(), large(size=60_000_000)
    subscriber.subscribe("m/#", 1)
    edge.connect().publish("m/a", payload)
    assert subscriber.receive().payload == payload
    assert uses_at_most(edge, 55_000_000) and uses_at_most(cloud, 55_000_000)


def test_clients_that_say_they_are_bridges_stay_within_the_budget(make_broker, tmp_path):
    hub = Watched(make_broker(spool_dir=tmp_path, memory_budget="8MB"))
    for number in range(80):
        far = FarEnd(hub.broker, f"site{number}")
        far.connect()
        far.send_message(1, "m/a", b"", flow=65535)
        far.wait_settled()
    assert 1_000_000 < hub.metrics()["lanes_memory_used_bytes"] < 8_000_000
    assert uses_at_most(hub.broker, 30_000_000)


def test_live_records_are_refused_while_their_device_is_paused(make_broker):
    watched = Watched(make_broker("max_queued_messages 0", memory_budget="2MB", spool_limit=0))
    watched.broker.connect("stalled", clean=False).subscribe("d/#", 1)
    device = RawDevice(watched.broker, newest=0)
    for number in range(1, 800):
        device.newest = number
        record = Rec(number, payload=bytes(100_000))
        device.client.send_publish(device.prefix + "live", device.encode([record], number - 1, number, 0), qos=0)
    device.hear("refused", reason="busy")
    assert uses_at_most(watched.broker, 40_000_000)


def test_a_record_that_the_journal_lacks_is_asked_for_again(start_broker, make_broker, tmp_path):
    edge = start_broker(connection(make_broker().port, "topic d/# out 1"), spool_dir=tmp_path)
    edge.connect().publish("d/a", bytes(200_000))
    resource.prlimit(edge.pid, resource.RLIMIT_FSIZE, (150_000, resource.RLIM_INFINITY))
    device = RawDevice(edge, newest=1)
    device.reply([Rec(1, payload=bytes(200_000))], qos=0)
    edge.wait_log("Cannot write the bridge journal")
    edge.restart()
    assert RawDevice(edge, newest=1).request["after"] == 0
