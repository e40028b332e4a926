"""MQTT clients on QUIC with several streams, and certificates for them."""

import copy
import subprocess
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from broker.harness import Broker, Client
from broker.harness.packets import Message, encode_publish
from broker.harness.quic import QuicPeer, QuicStream

NEW_KEY = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"


def stream_of(client: Client) -> QuicStream:
    assert isinstance(client.stream, QuicStream)
    return client.stream


def data_stream(client: Client) -> Client:
    """The same client on a new stream, with packet ids of its own. It sees only what comes on that stream."""
    other = copy.copy(client)
    other.stream = stream = stream_of(client).peer.open_stream()
    other.inbox, other.controls, other.arrivals = deque(), deque(), []
    other._last_packet_id = stream.number * 250 % 0xFFFF
    return other


def publish_bytes(topic: str, payload: bytes = b"", packet_id: int = 1, qos: int = 1) -> bytes:
    return encode_publish(5, Message(topic, payload, qos, False, False, packet_id if qos else 0, {})).encode()


class Dialler:
    """For connections that need more than Broker.connect() offers."""

    def __init__(self) -> None:
        self.peers: list[QuicPeer] = []

    def peer(self, port: int, cafile: Path | None, **settings: Any) -> QuicPeer:
        self.peers.append(QuicPeer(port, cafile, **settings))
        return self.peers[-1]

    def client(self, port: int, cafile: Path | None, **settings: Any) -> Client:
        return Client(self.peer(port, cafile, **settings).open_stream(), f"dialled{len(self.peers)}")


@pytest.fixture
def dial() -> Iterator[Dialler]:
    dialler = Dialler()
    yield dialler
    for peer in dialler.peers:
        peer.close()


def quic_port(broker: Broker) -> int:
    port = broker.addresses["quic"]
    assert isinstance(port, int)
    return port


def listen_with(make_broker: Callable[[], Broker], authority: "Authority", more: str = "") -> tuple[Broker, int]:
    """Starts a broker with a QUIC listener and a TLS listener that have the same port number and settings."""
    broker = make_broker()
    port, (certificate, key) = broker.free_port(), authority.issue("localhost")
    listener = f"listener {port} 127.0.0.1\ncertfile {certificate}\nkeyfile {key}\n{more}\n"
    broker.config = f"{listener}protocol quic\n{listener}"
    broker.start()
    return broker, port


class Authority:
    def __init__(self, folder: Path, parent: "Authority | None" = None) -> None:
        folder.mkdir()
        self.folder, self.certificate, self.crl = folder, folder / "ca.crt", folder / "ca.crl"
        (folder / "index").touch()
        (folder / "ca.cnf").write_text("[ca]\ndefault_ca=own\n[own]\ndatabase=index\ndefault_md=sha256\n")
        signer = f"-CA {parent.certificate} -CAkey {parent.folder}/ca.key" if parent else ""
        self._openssl(f"req -x509 {NEW_KEY} -days 2 -subj /CN={folder.name} {signer} -out ca.crt -keyout ca.key")
        self.write_crl()

    def issue(self, name: str) -> tuple[Path, Path]:
        """Returns a certificate, and its key."""
        extensions = f"-addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:{name}"
        self._openssl(
            f"req -x509 {NEW_KEY} -days 1 -subj /CN={name} {extensions} -CA ca.crt -CAkey ca.key "
            f"-out {name}.crt -keyout {name}.key"
        )
        return self.folder / f"{name}.crt", self.folder / f"{name}.key"

    def revoke(self, name: str) -> None:
        self._openssl(f"ca -config ca.cnf -cert ca.crt -keyfile ca.key -revoke {name}.crt")
        self.write_crl()

    def write_crl(self, dates: str = "-crldays 1") -> None:
        self._openssl(f"ca -config ca.cnf -cert ca.crt -keyfile ca.key -gencrl {dates} -out ca.crl")

    def _openssl(self, arguments: str) -> None:
        subprocess.run(["openssl", *arguments.split()], cwd=self.folder, check=True, capture_output=True)
