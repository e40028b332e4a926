"""For tests of bridges to brokers that do not run the plugin: stock behind a link, and one that does as a test says."""

import contextlib
import queue
import socket
import threading
from collections.abc import Callable
from typing import Any, BinaryIO

import pytest

from broker.bridging import Link, connection
from broker.harness import PATIENCE_S, Broker, Client, PacketType, wait_until
from broker.harness.packets import Message, Packet, decode_properties, decode_publish, encode_properties
from broker.watching import Watched

VERSIONS = {3: "mqttv31", 4: "mqttv311", 5: "mqttv50"}
CLOSE, IGNORE = -1, -2


def bridge_to(port: int, version: int, *lines: str, name: str = "up") -> str:
    return connection(port, *(lines or ["topic m/# out 1"]), name=name).replace("mqttv50", VERSIONS[version])


def publish_all(client: Client, topic: str, payloads: list[bytes], qos: int = 1) -> None:
    """Returns once all are acknowledged."""
    for first in range(0, len(payloads), 20):
        for packet_id in [client.send_publish(topic, payload, qos) for payload in payloads[first : first + 20]]:
            assert client.expect(PacketType.PUBACK, packet_id).reason < 0x80


def numbered(count: int, size: int = 0, first: int = 0) -> list[bytes]:
    return [str(number).encode().ljust(size) for number in range(first, first + count)]


class Site:
    """An edge, a link that is down, and stock Mosquitto with a subscriber to m/#."""

    def __init__(self, edge: Broker, link: Link, cloud: Broker) -> None:
        self.edge, self.link, self.cloud = edge, link, cloud
        self.watched = None if edge.stock or edge.released else Watched(edge)
        if not self.watched:
            edge.start()
        self.subscriber = cloud.connect()
        self.subscriber.subscribe("m/#", 2)

    def drain(self) -> list[Message]:
        """Brings the link up, and returns all that the bridge then sends."""
        self.link.up = True
        watched = self.watched
        assert watched
        wait_until(lambda: watched.status()["bridges"][0]["state"] != "down", "the bridge to connect")
        messages = []

        def settled() -> bool:
            messages.extend(self.subscriber.receive_for(0.05))
            return bool(watched.status()["bridges"][0]["backlogMessages"] == 0)

        wait_until(settled, "the backlog to drain")
        self.cloud.connect().publish("m/end", qos=2)
        return messages + self.subscriber.receive_through("m/end")[:-1]

    def payloads(self) -> list[bytes]:
        return [message.payload for message in self.drain()]


@pytest.fixture
def site(make_broker: Any, start_broker: Any) -> Any:
    with contextlib.ExitStack() as links:

        def make(version: int, *lines: str, config: str = "", cloud: str = "", **arguments: Any) -> Site:
            far_end = start_broker(f"max_queued_messages 0\n{cloud}", stock=True)
            link = links.enter_context(contextlib.closing(Link(far_end.port)))
            link.up = False
            arguments = {"persistence": "builtin", **arguments}
            return Site(make_broker(f"{config}\n{bridge_to(link.port, version, *lines)}", **arguments), link, far_end)

        yield make


class ScriptedBroker:
    """`greet`, `answer` and `release` return a reason code, or CLOSE. The last two may also return IGNORE.

    As MQTT allows, a QoS 2 PUBLISH under a packet id that is still held is taken for a resend, whatever it says."""

    def __init__(self, **connack_properties: object) -> None:
        self.greet: Callable[[dict[str, Any]], int] = lambda properties: 0
        self.answer: Callable[[Message], int] = lambda message: 0
        self.release: Callable[[int], int] = lambda packet_id: 0
        self.held_ids: set[int] = set()
        self.connack_properties = connack_properties
        self.connects: list[dict[str, Any]] = []
        self.seen: queue.Queue[Message] = queue.Queue()
        self.taken: list[bytes] = []
        self._peer: socket.socket | None = None
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def next(self, count: int) -> list[Message]:
        return [self.seen.get(timeout=PATIENCE_S) for _ in range(count)]

    def ack(self, message: Message, reason: int = 0) -> None:
        if reason == 0 and not (message.qos == 2 and message.packet_id in self.held_ids):
            self.taken.append(message.payload)
        if reason == 0 and message.qos == 2:
            self.held_ids.add(message.packet_id)
        kind = PacketType.PUBACK if message.qos == 1 else PacketType.PUBREC
        self._send(Packet(kind, message.packet_id.to_bytes(2) + (bytes([reason]) if reason else b"")))

    def cut(self) -> None:
        with contextlib.suppress(OSError):
            if self._peer:
                self._peer.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def _send(self, packet: Packet) -> None:
        assert self._peer
        self._peer.sendall(packet.encode())

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                self._peer, _ = self._listener.accept()
                with self._peer, self._peer.makefile("rb") as stream, contextlib.suppress(OSError, IndexError):
                    self._serve(stream)

    @staticmethod
    def _read(stream: BinaryIO) -> Packet:
        first, length, shift = stream.read(1)[0], 0, 0
        while (byte := stream.read(1)[0]) >= 0x80:
            length, shift = length | (byte & 0x7F) << shift, shift + 7
        return Packet(PacketType(first >> 4), stream.read(length | byte << shift), first & 0x0F)

    def _serve(self, stream: BinaryIO) -> None:
        rest = (body := self._read(stream).body)[2 + body[1] :]
        version = rest[0] & 0x7F
        self.connects.append(decode_properties(version, PacketType.CONNECT, rest[4:])[0])
        if (reason := self.greet(self.connects[-1])) != CLOSE:
            properties = encode_properties(version, PacketType.CONNACK, self.connack_properties)
            self._send(Packet(PacketType.CONNACK, bytes([bool(self.held_ids), reason]) + properties))
        while reason == 0:
            packet = self._read(stream)
            if packet.type == PacketType.PINGREQ:
                self._send(Packet(PacketType.PINGRESP))
            elif packet.type == PacketType.PUBREL:
                answer = self.release(int.from_bytes(packet.body[:2]))
                if answer == 0:
                    self.held_ids.discard(int.from_bytes(packet.body[:2]))
                    self._send(Packet(PacketType.PUBCOMP, packet.body[:2]))
                reason = CLOSE if answer == CLOSE else 0
            elif packet.type == PacketType.PUBLISH:
                message = decode_publish(version, packet)
                answer = self.answer(message)
                if answer >= 0 and message.qos:
                    self.ack(message, answer)
                self.seen.put(message)
                reason = CLOSE if answer == CLOSE else 0


@pytest.fixture
def scripted() -> Any:
    with contextlib.ExitStack() as brokers:
        yield lambda **properties: brokers.enter_context(contextlib.closing(ScriptedBroker(**properties)))
