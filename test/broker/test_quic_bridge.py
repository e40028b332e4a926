"""Bridges with `bridge_transport quic`."""

import asyncio
import contextlib
import random
import socket
import threading
import time

import pytest
from aioquic.asyncio import serve
from aioquic.quic.configuration import QuicConfiguration

from broker.bridging import AGREED, connection, figure, wait_settled
from broker.harness import Will, wait_until
from broker.harness.broker import make_certificate
from broker.quic_path import Path
from broker.shaped_link import inside, shaped_link
from broker.watching import Watched
from lab.network.hosts import CLOUD_ADDRESS

BY_QUIC = "Bridge up is connected by QUIC"
BY_TCP = "Bridge up uses TLS over TCP until QUIC works"
BIG = "max_packet_size 50000000\nmax_queued_messages 0"


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def listen(cloud, kinds=("mqtt", "quic"), host="127.0.0.1", lines=""):
    cloud.quic_port = cloud.free_port()
    cloud.cafile, key = make_certificate(cloud.folder)
    for kind in kinds:
        cloud.config += f"\nlistener {cloud.quic_port} {host}\nprotocol {kind}\nallow_anonymous true"
        cloud.config += f"\ncertfile {cloud.cafile}\nkeyfile {key}\n{lines}"
    cloud.start()
    return cloud


def quic_connection(cloud, port, *lines):
    lines = ("bridge_transport quic", f"bridge_cafile {cloud.cafile}", "cleansession false", *lines)
    return f"{BIG}\n{connection(port, *lines)}"


@pytest.fixture
def cloud(make_broker):
    return listen(make_broker(f"{BIG}\nlog_type subscribe\nlog_type notice\nlog_type warning\nlog_type information"))


@pytest.fixture
def path(cloud):
    with contextlib.closing(Path(cloud.quic_port)) as opened:
        yield opened


def subscriber_of(broker):
    subscriber = broker.connect()
    subscriber.subscribe("m/#", 2)
    return subscriber


def crosses(source, subscriber, payload=b"hello"):
    source.connect().publish("m/check", payload, 1)
    assert subscriber.receive().payload == payload


def lose(share, seed):
    chance = random.Random(seed)
    return lambda _: chance.random() < share


@pytest.mark.parametrize("outward", [True, False], ids=["out", "in"])
def test_each_message_arrives_once_and_in_order_through_loss_and_changes_of_address(start_broker, cloud, path, outward):
    edge = start_broker(quic_connection(cloud, path.port, "topic m/# both 2"), urgent="m/0")
    cloud.wait_log("up 2 m/#")
    source, sink = (edge, cloud) if outward else (cloud, edge)
    subscriber, publisher = subscriber_of(sink), source.connect(will=Will("m/will", b"gone", qos=1))
    path.drops, path.drops_back = lose(0.05, 1), lose(0.05, 2)
    chance, sent = random.Random(3), {f"m/{number}": [] for number in range(4)}
    for serial in range(300):
        topic = chance.choice(list(sent))
        sent[topic].append(noise(chance.choice([5, 5, 5, 900, 900, 70_000]), serial))
        publisher.publish(topic, sent[topic][-1], chance.choice([1, 2]))
        if serial % 100 == 50:
            path.change_address()
    publisher.reset()
    received = subscriber.receive_through("m/will")[:-1]
    assert {topic: [each.payload for each in received if each.topic == topic] for topic in sent} == sent
    assert len(edge.log_lines(BY_QUIC)) == len(edge.log_lines(AGREED)) == 1
    assert not path.tcp.passed


def test_a_small_message_passes_a_large_one_whose_packets_are_all_lost(start_broker, cloud, path):
    edge = start_broker(quic_connection(cloud, path.port, "topic m/# out 1"))
    subscriber, publisher = subscriber_of(cloud), edge.connect()
    crosses(edge, subscriber)
    # What is sent again fills its packets, so a lone short one can only be the small message's.
    path.drops = lambda datagram: len(datagram) > 1000
    publisher.publish("m/large", noise(11_000), 1)
    wait_until(lambda: path.ip_bytes > 14_000, "the large message to be sent")
    publisher.publish("m/small", b"first", 1)
    with contextlib.suppress(TimeoutError, AssertionError):
        subscriber.read_until(lambda: False, "", 0.2)
    path.block_udp(False)
    assert [each.topic for each in subscriber.receive_many(2)] == ["m/small", "m/large"]


def test_tls_is_resumed_after_a_cut(start_broker, cloud, path):
    edge = start_broker(quic_connection(cloud, path.port, "topic m/# out 1"))
    subscriber = subscriber_of(cloud)
    crosses(edge, subscriber)
    cloud.connect("up").disconnect()
    edge.wait_log(f"{BY_QUIC}, and has resumed its TLS session")
    crosses(edge, subscriber, noise(1_000_000))


def test_tcp_is_used_while_udp_does_not_pass_and_quic_returns(start_broker, cloud, path):
    path.block_udp()
    edge = start_broker(quic_connection(cloud, path.port, "topic m/# out 1"))
    subscriber, publisher = subscriber_of(cloud), edge.connect()
    sent = []

    def publish_until(pattern, count):
        def is_logged():
            sent.append(noise(random.Random(len(sent)).choice([10, 20_000]), len(sent)))
            publisher.publish("m/a", sent[-1], 1)
            time.sleep(0.05)
            return len(edge.log_lines(pattern)) == count

        wait_until(is_logged, pattern)

    publish_until(f"{BY_TCP}: UDP gets no answer", 1)
    assert path.tcp.passed.startswith(b"\x16\x03"), "not TLS"
    path.block_udp(False)
    publish_until(BY_QUIC, 1)
    # The terms of the TLS listener, such as its topic aliases, must not outlive that connection.
    edge.wait_log(AGREED, count=2)
    publisher.publish("m/a", b"by QUIC", 1)
    assert [each.payload for each in subscriber.receive_many(len(sent) + 1)] == [*sent, b"by QUIC"]
    sent.clear()
    path.block_udp()
    publish_until(BY_TCP, 2)
    publisher.publish("m/a", b"end", 1)
    assert [each.payload for each in subscriber.receive_many(len(sent) + 1)] == [*sent, b"end"]
    assert len(edge.log_lines(AGREED)) == 3 and not edge.log_lines("offer")


def test_a_bridge_that_is_reloaded_to_tcp_stops_trying_quic(make_broker, start_broker):
    cloud = listen(make_broker(), kinds=["mqtt"])
    edge = start_broker(quic_connection(cloud, cloud.quic_port, "topic m/# out 1", "bridge_reload_type immediate"))
    edge.wait_log(AGREED)
    edge.config = edge.config.replace("transport quic", "transport tcp")
    edge.reload()
    edge.wait_log(AGREED, count=2)
    with socket.socket(type=socket.SOCK_DGRAM) as far_end:
        far_end.bind(("127.0.0.1", cloud.quic_port))
        far_end.settimeout(4.5)  # Longer than the first two pauses between probes
        with pytest.raises(TimeoutError):
            far_end.recv(2000)


def test_a_far_end_with_no_quic_is_reached_by_tcp_without_a_pause(make_broker, start_broker):
    cloud = listen(make_broker(), kinds=["mqtt"])
    edge = start_broker(quic_connection(cloud, cloud.quic_port, "restart_timeout 600", "topic m/# out 1"))
    edge.wait_log(f"{BY_TCP}: nothing listens on that UDP port")
    edge.wait_log(AGREED)


def test_a_far_end_with_only_quic_is_found_again_after_it_is_killed(make_broker, start_broker):
    cloud = listen(make_broker(), kinds=["quic"])
    edge = start_broker(quic_connection(cloud, cloud.quic_port, "topic m/# out 1").replace("127.0.0.1", "localhost"))
    edge.wait_log(BY_QUIC)
    cloud.kill()
    edge.connect().publish("m/a", b"waited", 1, retain=True)
    edge.wait_log("Connecting bridge", count=len(edge.log_lines("Connecting bridge")) + 2)
    cloud.start()
    assert subscriber_of(cloud).receive().payload == b"waited"


def test_a_certificate_that_does_not_verify_is_named_and_nothing_is_sent(start_broker, cloud, tmp_path):
    cloud.cafile, _ = make_certificate(tmp_path)
    edge = start_broker(quic_connection(cloud, cloud.quic_port, "topic m/# out 1"))
    edge.wait_log("Bridge up cannot connect by QUIC: .*certificate")
    edge.wait_log("Connecting bridge", count=3)
    assert not cloud.log_lines(" as up ")


@pytest.mark.parametrize("lines", [[], ["bridge_identity a", "bridge_psk 00"]], ids=["no-ca", "psk"])
def test_without_a_certificate_to_trust_it_does_not_fall_back_to_plain_text(start_broker, path, lines):
    edge = start_broker(connection(path.port, "bridge_transport quic", "topic m/# out 1", *lines))
    edge.wait_log("QUIC.*(bridge_cafile|bridge_psk)", count=2)
    assert not path.tcp.passed and not path.ip_bytes


def test_a_client_certificate_names_the_bridge(make_broker, start_broker, tmp_path):
    certificate, key = make_certificate(tmp_path)
    lines = f"cafile {certificate}\nrequire_certificate true\nuse_identity_as_username true"
    cloud = listen(make_broker(), kinds=["quic"], lines=lines)
    own = (f"bridge_certfile {certificate}", f"bridge_keyfile {key}")
    start_broker(quic_connection(cloud, cloud.quic_port, *own, "topic m/# out 1"))
    cloud.wait_log(" as up .*u'localhost'")


def test_a_quota_counts_the_bytes_of_udp(make_broker, cloud, path):
    edge = make_broker(quic_connection(cloud, path.port, "topic m/# out 1"), bridge_quota="up 1GB/day")
    watched = Watched(edge)
    crosses(edge, subscriber_of(cloud), noise(500_000))
    wait_settled(watched)
    assert figure(watched, "quic") == 1
    wait_until(lambda: 0.98 < figure(watched, "quota_used_bytes") / path.ip_bytes < 1.02, "the count to match")


class PlainFarEnd:
    """MQTT 3.1.1 on the first stream of aioquic, which is all that EMQX's mapping asks for."""

    def __init__(self, folder):
        self.cafile, key = make_certificate(folder)
        self.packets, self.streams = [], set()
        configuration = QuicConfiguration(is_client=False, alpn_protocols=["mqtt"])
        configuration.load_cert_chain(self.cafile, key)
        with socket.socket(type=socket.SOCK_DGRAM) as free:
            free.bind(("127.0.0.1", 0))
            self.port = free.getsockname()[1]
        self._loop, self._tasks = asyncio.new_event_loop(), []
        self._server = self._loop.run_until_complete(
            serve("127.0.0.1", self.port, configuration=configuration, stream_handler=self._accept)
        )
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def _accept(self, reader, writer):
        self.streams.add(writer.get_extra_info("stream_id"))
        self._tasks.append(self._loop.create_task(self._serve(reader, writer)))

    async def _serve(self, reader, writer):
        with contextlib.suppress(asyncio.IncompleteReadError):
            while first := await reader.readexactly(1):
                length = 0
                for shift in range(0, 28, 7):
                    (byte,) = await reader.readexactly(1)
                    length |= (byte & 0x7F) << shift
                    if byte < 0x80:
                        break
                body = await reader.readexactly(length)
                if first[0] == 0x10:
                    writer.write(b"\x20\x02\0\0")
                elif first[0] == 0x82:
                    writer.write(b"\x90\x03" + body[:2] + b"\0" + b"\x30\x09\0\x03m/cdown")
                elif first[0] >> 4 == 3:
                    self.packets.append(body[7:])
                    writer.write(b"\x40\x02" + body[5:7])

    def close(self):
        async def finish():
            self._server.close()
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(finish(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


def test_a_far_end_that_speaks_plain_mqtt_over_quic(make_broker, tmp_path):
    with contextlib.closing(PlainFarEnd(tmp_path)) as far_end:
        lines = (
            "bridge_protocol_version mqttv311",
            "topic m/a out 1",
            "topic m/c in 0",
            "start_type lazy",
            "threshold 1",
        )
        edge = make_broker(quic_connection(far_end, far_end.port, *lines))
        watched, sent = Watched(edge), [noise(size) for size in (10, 300_000, 0, 2000)]
        publisher = edge.connect()
        for payload in sent:
            publisher.publish("m/a", payload, 1)
        wait_until(lambda: far_end.packets == sent, "all messages")
        wait_settled(watched)
        assert far_end.streams == {0}


@contextlib.contextmanager
def bridged_across(make_broker, transport, **settings):
    with shaped_link(**settings) as link:
        cloud = listen(make_broker(BIG), host=CLOUD_ADDRESS)
        subscriber = subscriber_of(cloud)
        lines = quic_connection(cloud, cloud.quic_port, "bridge_insecure true", "topic m/# out 1")
        with inside(link.wire.site.namespace.path):
            edge = make_broker(
                lines.replace("127.0.0.1", CLOUD_ADDRESS).replace("transport quic", f"transport {transport}")
            )
            edge.start()
            edge.wait_log(AGREED)
            publisher = edge.connect()
        yield link, edge, publisher, subscriber


def test_the_connection_outlives_its_address(make_broker):
    with bridged_across(make_broker, "quic", rate="20 Mbit/s", delay="5 ms") as (link, edge, publisher, subscriber):
        for count in (1, 2):
            publisher.publish("m/a", noise(500_000, count), 1)
            link.wire.move_site()
            edge.wait_log("Bridge up has a new address, and keeps its QUIC connection", count)
            assert subscriber.receive().payload == noise(500_000, count)
        assert len(edge.log_lines(AGREED)) == 1


@pytest.mark.parametrize("loss", ["0%", "4%"])
def test_tcp_changes_to_bbr_only_on_a_lossy_link(make_broker, loss):
    with open("/proc/sys/net/ipv4/tcp_available_congestion_control") as offered:
        if "bbr" not in offered.read():
            pytest.skip("this kernel has no BBR")
    with bridged_across(make_broker, "tcp", rate="10 Mbit/s", delay="15 ms") as (link, edge, publisher, subscriber):
        link.set_loss(float(loss[0]) / 100)
        publisher.publish("m/a", noise(1_500_000), 1)
        assert subscriber.receive().payload == noise(1_500_000)
        sockets = link.wire.site.namespace.run("ss", "-tniH", "dst", CLOUD_ADDRESS)
        assert ("bbr" in sockets) == bool(edge.log_lines("loses packets by chance")) == (loss != "0%")
