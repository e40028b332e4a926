"""`protocol quic` does for a client on one stream what a TCP listener does."""

import random
import subprocess

import pytest

from broker.harness import STAGE, ConnectionRefused, Packet, PacketType, StartFailed, Will, wait_until
from broker.harness.broker import make_certificate
from broker.harness.packets import Message, encode_publish
from broker.quic_clients import dial, quic_port, stream_of  # noqa: F401

QUIC = {"transports": ["quic"]}


@pytest.mark.parametrize("version", [4, 5])
def test_every_qos_and_size_crosses_both_ways(start_broker, version):
    broker = start_broker(**QUIC)
    over_quic, over_tcp = broker.connect(transport="quic", version=version), broker.connect()
    over_quic.subscribe("down/#", 2)
    over_tcp.subscribe("up/#", 2)
    for qos in range(3):
        for size in (0, 100, 5000, 150_000):
            payload = random.Random(size).randbytes(size)
            for sender, receiver, topic in ((over_quic, over_tcp, "up/x"), (over_tcp, over_quic, "down/x")):
                assert sender.publish(topic, payload, qos) == 0
                message = receiver.receive()
                assert (message.topic, message.qos, message.payload) == (topic, qos, payload)
    assert "TopicAliasMaximum" not in over_quic.connack_properties
    assert broker.log_lines(rf"New connection from 127\.0\.0\.1:\d+ on port {quic_port(broker)}")


def test_a_burst_arrives_whole_and_in_order(start_broker):
    broker = start_broker("max_queued_messages 0", **QUIC)
    subscriber = broker.connect(transport="quic", properties={"TopicAliasMaximum": 5})
    publisher = broker.connect(transport="quic")
    subscriber.subscribe("t", 0)
    payloads = [b"%d" % number * 20 for number in range(2000)]
    publisher.stream.send(
        b"".join(encode_publish(5, Message("t", p, 0, False, False, 0, {})).encode() for p in payloads)
    )
    messages = subscriber.receive_many(len(payloads))
    assert [message.payload for message in messages] == payloads
    assert not any("TopicAlias" in message.properties for message in messages)


def test_passwords_and_acls_apply(start_broker, tmp_path):
    passwords, acl = tmp_path / "passwords", tmp_path / "acl"
    subprocess.run([STAGE / "bin/mosquitto_passwd", "-b", "-c", passwords, "ann", "secret"], check=True)
    acl.write_text("user ann\ntopic mine/#\n")
    broker = start_broker(f"password_file {passwords}\nacl_file {acl}", anonymous=False, **QUIC)
    with pytest.raises(ConnectionRefused):
        broker.connect(transport="quic", username="ann", password="wrong")
    client = broker.connect(transport="quic", username="ann", password="secret")
    assert (client.publish("mine/x"), client.publish("other")) == (0x10, 0x87)


@pytest.mark.parametrize("ending", ["close", "finish", "silence"])
def test_a_will_follows_every_ending_but_a_disconnect(start_broker, ending):
    broker = start_broker(**QUIC)
    watcher = broker.connect()
    watcher.subscribe("#")
    polite = broker.connect(transport="quic", will=Will("will/polite", b""))
    # All three are here before the broker has read the first.
    polite.send_publish("last", bytes(8000), qos=0)
    polite.send(Packet(PacketType.DISCONNECT))
    polite.wait_closed()
    rude = broker.connect(transport="quic", will=Will("will/rude", b""), keepalive_s=2 if ending == "silence" else 0)
    if ending == "close":
        rude.close()
    elif ending == "finish":
        stream_of(rude).send(b"", finish=True)
    else:
        stream_of(rude).peer.mute = True
    assert [message.topic for message in watcher.receive_through("will/rude")] == ["last", "will/rude"]


def test_a_session_survives_a_restart_and_a_change_of_transport(start_broker):
    broker = start_broker(persistence="builtin", **QUIC)
    first = broker.connect("keeper", transport="quic", clean=False)
    first.subscribe("t")
    broker.connect().publish("t", "unacknowledged")
    sent = first.receive(ack=False)
    second = broker.connect("keeper", clean=False)
    first.wait_closed()
    assert second.receive(ack=False).packet_id == sent.packet_id
    third = broker.connect("keeper", transport="quic", clean=False)
    assert third.receive(ack=False).packet_id == sent.packet_id
    broker.restart()
    third.wait_closed()
    again = broker.connect("keeper", transport="quic", clean=False).receive()
    assert (again.payload, again.packet_id) == (b"unacknowledged", sent.packet_id)


def test_limits_on_connections_and_packets_apply(start_broker):
    broker = start_broker("global_max_connections 1\nmax_packet_size 1000", **QUIC)
    client = broker.connect(transport="quic")
    with pytest.raises(ConnectionError, match="no more connections"):
        broker.connect(transport="quic")
    client.send_publish("t", bytes(2000))
    assert client.expect(PacketType.DISCONNECT).body[0] == 0x95
    client.wait_closed()
    broker.connect(transport="quic").ping()


def test_a_client_goes_on_from_another_address(start_broker):
    broker = start_broker(**QUIC)
    client = broker.connect(transport="quic")
    client.subscribe("t")
    stream_of(client).peer.rebind()
    client.publish("t", bytes(50_000))
    assert len(client.receive().payload) == 50_000
    assert len(broker.log_lines("New connection")) == 1


def test_only_mqtts_keepalive_ends_a_quiet_connection(start_broker, dial):  # noqa: F811
    broker = start_broker(**QUIC)
    client = dial.client(quic_port(broker), broker.cafile, idle_timeout=3)
    assert client.receive_for(4) == []
    client.ping()


@pytest.mark.parametrize("host", ["127.0.0.2", "::1"])
def test_a_listener_for_all_addresses_answers_from_the_one_that_was_asked(make_broker, dial, host):  # noqa: F811
    broker = make_broker()
    port, (certificate, key) = broker.free_port(), make_certificate(broker.folder)
    interface = "bind_interface lo" if ":" in host else ""
    broker.config = f"listener {port}\nprotocol quic\n{interface}\ncertfile {certificate}\nkeyfile {key}"
    broker.start()
    dial.client(port, certificate, host=host).ping()


def test_tcp_and_quic_share_a_port_number_across_a_reload(make_broker):
    broker = make_broker(transports=["tls", "quic"])
    broker.addresses["quic"] = broker.addresses["tls"]
    assert broker.test_config().returncode == 0
    broker.start()
    broker.reload()
    for transport in ("tls", "quic"):
        broker.connect(transport=transport).ping()
    assert broker.log_lines("Error") == []


def test_a_reload_cannot_change_a_listener_to_or_from_quic(start_broker):
    broker = start_broker(transports=["tls", "quic"])
    ports = broker.addresses
    broker.addresses = ports | {"tls": ports["quic"], "quic": ports["tls"]}
    broker.reload()
    broker.wait_log("Only a restart can change the protocol", count=2)
    broker.addresses = ports
    broker.connect(transport="tls").ping()
    assert "TopicAliasMaximum" not in broker.connect(transport="quic").connack_properties


def test_a_listener_that_cannot_work_is_refused_with_its_cause(make_broker, start_broker):
    without_plugin, without_certificate = make_broker(plugin=None, **QUIC), make_broker()
    without_certificate.config = f"listener {without_certificate.free_port()} 127.0.0.1\nprotocol quic"
    for broker in (without_plugin, without_certificate):
        assert "QUIC needs" in broker.test_config().stdout
        with pytest.raises(StartFailed, match=r"QUIC needs .* plugin.* certfile"):
            broker.start()
    running, second = start_broker(**QUIC), make_broker(**QUIC)
    second.addresses["quic"] = quic_port(running)
    with pytest.raises(StartFailed, match="Address already in use"):
        second.start()


def test_a_backlog_in_the_spool_reaches_a_client(start_broker):
    broker = start_broker(memory_budget="2MB", **QUIC)
    away = broker.connect("away", transport="quic", clean=False)
    away.subscribe("t")
    away.disconnect()
    payloads = [random.Random(number).randbytes(300_000) for number in range(8)]
    publisher = broker.connect()
    for payload in payloads:
        publisher.publish("t", payload)
    wait_until(lambda: broker.log_lines("spool"), "the spool to be used")
    back = broker.connect("away", transport="quic", clean=False)
    assert [message.payload for message in back.receive_many(len(payloads))] == payloads
