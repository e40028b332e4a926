"""What a QUIC listener does for strangers."""

import contextlib
import os
import random
import socket
import time

import pytest
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection

from broker.harness import PATIENCE_S, Client, wait_until
from broker.quic_clients import Authority, dial, listen_with, quic_port, stream_of  # noqa: F401

# ruff: noqa: F811

QUIC = {"transports": ["quic"]}
RETRY = 0xF0


def first_datagram(port):
    """Of a handshake that will never be continued."""
    connection = QuicConnection(configuration=QuicConfiguration(alpn_protocols=["mqtt"]))
    connection.connect(("127.0.0.1", port), time.monotonic())
    return connection.datagrams_to_send(time.monotonic())[0][0]


@contextlib.contextmanager
def udp(port):
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.settimeout(PATIENCE_S)
        sock.connect(("127.0.0.1", port))
        yield sock


def test_a_ticket_allows_no_early_data_and_another_protocol_is_refused(start_broker, dial):
    broker = start_broker(**QUIC)
    ticket = stream_of(broker.connect(transport="quic")).peer.tickets[0]
    assert ticket.max_early_data_size is None
    for protocols in (["h3"], None):
        with pytest.raises(ConnectionError):
            dial.client(quic_port(broker), broker.cafile, alpn_protocols=protocols)


def test_an_address_that_never_answers_gets_at_most_three_times_what_it_sent(make_broker, tmp_path):
    authority = Authority(tmp_path / "authority")
    broker, port = listen_with(make_broker, authority)
    # A chain that needs several datagrams.
    with (authority.folder / "localhost.crt").open("a") as chain:
        chain.write(authority.certificate.read_text() * 12)
    broker.reload()
    broker.connect().ping()
    received = 0
    with udp(port) as sock, contextlib.suppress(TimeoutError):
        sent = sock.send(first_datagram(port))
        while received := received + len(sock.recv(2048)):
            sock.settimeout(1.5)
    assert sent < received <= 3 * sent


def test_many_unanswered_handshakes_bring_retries_and_a_real_client_still_gets_in(start_broker):
    broker = start_broker("sys_interval 1", memory_budget="256MB", **QUIC)
    retried = []
    for _ in range(70):
        with udp(quic_port(broker)) as sock:
            sock.send(first_datagram(quic_port(broker)))
            # The fourth bit may be greased.
            retried.append((sock.recv(2048)[0] | 0x40) & 0xF0 == RETRY)
    assert retried == [False] * 64 + [True] * 6
    client = broker.connect(transport="quic")
    client.subscribe("$SYS/broker/lanes/quic/#", 0)
    figures = {}
    wanted = {"connections": 1, "handshakes/retried": 6, "memory/bytes": 1}
    while any(figures.get(name, 0) < least for name, least in wanted.items()):
        message = client.receive()
        figures[message.topic.removeprefix("$SYS/broker/lanes/quic/")] = int(message.payload)
    assert figures["connections"] == 1


def test_noise_is_never_answered_with_more_than_itself(start_broker):
    broker = start_broker(**QUIC)
    client, generator = broker.connect(transport="quic"), random.Random(1)
    unknown_version = b"\xc0\x1a\x2a\x3a\x4a\x08" + bytes(8) + b"\x00"
    with udp(quic_port(broker)) as sock:
        for size in (22, 30, 100, 1200):
            sock.send(b"\x40" + generator.randbytes(size - 1))
            assert len(sock.recv(2048)) < size
        sock.send(unknown_version)
        sock.send(unknown_version.ljust(1200, b"\0"))
        versions = sock.recv(2048)
        assert versions[1:5] == bytes(4) and b"\0\0\0\1" in versions[5:] and len(versions) < 100
        initial = first_datagram(quic_port(broker))
        for _ in range(300):
            cut = generator.randrange(60)
            sock.send((initial[:cut] + generator.randbytes(1500))[: generator.choice([cut, 1200, 1500])])
    client.ping()


def test_a_restarted_broker_resets_the_connections_of_its_last_run(start_broker):
    broker = start_broker(**QUIC)
    peer = stream_of(broker.connect(transport="quic")).peer
    known = peer.connection._peer_cid
    peer.mute = True
    broker.restart(kill=True)
    with udp(quic_port(broker)) as sock:
        sock.send(b"\x40" + known.cid + os.urandom(40))
        assert sock.recv(2048)[-16:] == known.stateless_reset_token


def test_connections_stop_at_their_share_of_the_budget_and_others_go_on(start_broker, dial):
    broker = start_broker(memory_budget="2MB", **QUIC)
    clients = []
    with pytest.raises(ConnectionError):
        for _ in range(100):
            clients.append(dial.client(quic_port(broker), broker.cafile))
    assert len(clients) >= 4
    broker.wait_log("memory_budget has no room for more QUIC connections")
    clients[0].subscribe("t")
    assert broker.connect().publish("t", bytes(100_000)) == 0
    assert len(clients[0].receive().payload) == 100_000
    for client in clients:
        client.close()

    def gets_in():
        with contextlib.suppress(ConnectionError):
            return isinstance(dial.client(quic_port(broker), broker.cafile), Client)

    wait_until(gets_in, "room for a connection")
