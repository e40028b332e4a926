"""One client id, over all its connections. It notes what it reads, and answers only when told to."""

import contextlib
import functools
import random
import re
import socket
import zlib
from collections.abc import Callable
from typing import Any

from broker.harness import Client, ConnectionRefused, Message, Packet, PacketType, Will
from broker.harness.packets import (
    PropertyValues,
    decode_properties,
    decode_publish,
    encode_properties,
    encode_publish,
    prefixed,
)
from broker.harness.transport import WS_BINARY, Stream, WebSocketStream

from .script import Step
from .seen import UNKNOWN_ALIAS, Content, Seen
from .stage import Stage

DEFAULT_SIZE = 8
ANSWER_PATIENCE_S = 20


@functools.lru_cache(256)
def payload(serial: int, size: int) -> bytes:
    """Begins with its serial number, if there is room."""
    return (b"%d:" % serial + random.Random(serial).randbytes(size))[:size]


def _properties(version: int, written: dict[str, Any] | None) -> PropertyValues:
    """From JSON, which has neither bytes nor tuples."""
    values = dict(written or {}) if version == 5 else {}
    if "CorrelationData" in values:
        values["CorrelationData"] = values["CorrelationData"].encode()
    if "UserProperty" in values:
        values["UserProperty"] = [tuple(pair) for pair in values["UserProperty"]]
    return values


class _Connection(Client):
    """Hands over each packet, in place of sorting and answering it."""

    def __init__(self, stream: Stream, name: str, take: Callable[[Packet], None], **arguments: Any) -> None:
        self._take = take
        super().__init__(stream, name, **arguments)

    def _sort(self, packet: Packet) -> None:
        if packet.type in (PacketType.CONNACK, PacketType.PINGRESP):
            self.controls.append(packet)
        if packet.type != PacketType.PINGRESP:
            self._take(packet)


class Actor:
    def __init__(self, name: str, stage: Stage) -> None:
        self.name, self._stage = name, stage
        self.seen: list[Seen] = []
        self.step = 0
        self.holds: set[PacketType] = set()
        self._connection: _Connection | None = None
        self._version = 5
        self.last_id = 0
        self._aliases: dict[int, str] = {}
        self._most_aliases = 0
        self._owed: list[Packet] = []
        self._incoming: dict[int, Content] = {}  # by packet id, until our last ack for it is sent
        self._unreleased: dict[int, Message] = {}  # our own QoS 2, until its PUBCOMP
        self._received: set[int] = set()  # those of them that have had a PUBREC and no PUBREL

    @property
    def online(self) -> bool:
        return self._connection is not None

    # Coming and going

    def connect(self, step: Step, will_serial: int) -> None:
        version, will = step.get("version", 5), None
        if wish := step.get("will"):
            text = payload(will_serial, wish.get("size", DEFAULT_SIZE))
            properties = _properties(version, wish.get("properties"))
            will = Will(wish["topic"], text, wish.get("qos", 0), wish.get("retain", False), properties)
        properties = _properties(version, step.get("properties"))
        answers: list[Packet] = []
        try:
            connection = _Connection(
                self._stage.open(step.get("via", "tcp")),
                self.name,
                answers.append,
                version=version,
                clean=not step.get("keep"),
                username=step.get("user"),
                will=will,
                properties=properties,
            )
        except (ConnectionRefused, ConnectionError):
            self._note("REFUSED", " ".join(packet.body.hex() for packet in answers))
            return
        self.await_close()
        connection._take = self._take
        self._connection, self._version = connection, version
        self._most_aliases = properties.get("TopicAliasMaximum", 0)
        self.hold({} if step.get("hold") else None)
        for packet in answers:
            self._take(packet)
        # MQTT 3.1 does not say whether there was a session.
        if not (connection.session_present or (version == 3 and step.get("keep"))):
            self._incoming.clear()
            self._unreleased.clear()
            self._received.clear()

    def disconnect(self, step: Step) -> None:
        properties = encode_properties(5, PacketType.DISCONNECT, _properties(5, step.get("properties")))
        body = bytes([step.get("reason", 0)]) + properties if self._version == 5 else b""
        self._send(Packet(PacketType.DISCONNECT, body))
        self.await_close()

    def cut(self) -> None:
        """Closes only our half, so that the broker's close shows when it has noticed."""
        assert self._connection
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self._connection.stream.socket, socket.SHUT_WR)
        self.await_close()

    def await_close(self) -> None:
        self._read(lambda connection: connection.read_until(lambda: False, "the close", ANSWER_PATIENCE_S))

    def abandon(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
        self._owed.clear()
        self._aliases.clear()

    # Asking

    def subscribe(self, step: Step) -> None:
        properties = _properties(self._version, {"SubscriptionIdentifier": step["id"]} if "id" in step else None)
        body = self._new_id().to_bytes(2) + encode_properties(self._version, PacketType.SUBSCRIBE, properties)
        for wish in step["filters"]:
            options = wish.get("qos", 0)
            if self._version == 5:
                options |= wish.get("no_local", 0) << 2 | wish.get("retain_as_published", 0) << 3
                options |= wish.get("retain_handling", 0) << 4
            body += prefixed(wish["filter"]) + bytes([options])
        self._send(Packet(PacketType.SUBSCRIBE, body, flags=2))

    def unsubscribe(self, step: Step) -> None:
        body = self._new_id().to_bytes(2) + encode_properties(self._version, PacketType.UNSUBSCRIBE, None)
        self._send(Packet(PacketType.UNSUBSCRIBE, body + prefixed(step["filter"]), flags=2))

    def publish(self, messages: list[tuple[int, dict[str, Any]]]) -> None:
        """Takes each message with its serial number."""
        packets = []
        for serial, wish in messages:
            qos, properties = wish.get("qos", 0), _properties(self._version, wish.get("properties"))
            topic = "" if wish.get("by_alias") and "TopicAlias" in properties else wish["topic"]
            text = payload(serial, wish.get("size", DEFAULT_SIZE))
            message = Message(topic, text, qos, wish.get("retain", False), False, qos and self._new_id(), properties)
            packets.append(encode_publish(self._version, message))
            if qos == 2:
                self._unreleased[message.packet_id] = message
        self._send(*packets)

    def publish_again(self) -> None:
        for message in self._unreleased.values():
            message.dup = True
            if self._version < 5:
                message.properties = {}
        self._send(*(encode_publish(self._version, message) for message in self._unreleased.values()))

    def release(self, after_id: int = 0) -> None:
        ids = sorted(packet_id for packet_id in self._received if packet_id > after_id)
        self._received.difference_update(ids)
        self._send(*(Packet(PacketType.PUBREL, packet_id.to_bytes(2), flags=2) for packet_id in ids))

    def send_empty_frame(self) -> None:
        if self._connection and isinstance(self._connection.stream, WebSocketStream):
            self._connection.stream.send_frame(WS_BINARY, b"")

    # Answering

    def hold(self, step: Step | None) -> None:
        """None resumes."""
        self.holds = set() if step is None else {PacketType.PUBCOMP}
        if step is not None and not step.get("pubcomp"):
            self.holds |= {PacketType.PUBACK, PacketType.PUBREC}

    def answer(self) -> bool:
        """Sends the acks that are not held, and returns whether there were any."""
        return self._pay([packet for packet in self._owed if packet.type not in self.holds])

    def answer_oldest(self) -> None:
        self._pay(self._owed[:1])

    def _pay(self, packets: list[Packet]) -> bool:
        for packet in packets:
            self._owed.remove(packet)
            if packet.type != PacketType.PUBREC:
                self._incoming.pop(packet.packet_id, None)
        self._send(*packets)
        return bool(packets)

    # The barrier

    def ping(self) -> None:
        self._send(Packet(PacketType.PINGREQ))

    def await_pong(self) -> None:
        self._read(lambda connection: connection.expect(PacketType.PINGRESP, timeout_s=ANSWER_PATIENCE_S))

    # The wire

    def _send(self, *packets: Packet) -> None:
        # A failure shows at the next read.
        if self._connection and packets:
            with contextlib.suppress(OSError):
                self._connection.stream.send(b"".join(packet.encode() for packet in packets))

    def _read(self, reading: Callable[[_Connection], object]) -> None:
        if not self._connection:
            return
        try:
            reading(self._connection)
        except OSError as error:
            self._note("SILENCE" if isinstance(error, TimeoutError) else "CLOSED")
            self.abandon()

    def _take(self, packet: Packet) -> None:
        kind, packet_id = packet.type, packet.packet_id
        if kind == PacketType.PUBLISH:
            self._take_message(decode_publish(self._version, packet))
        elif kind == PacketType.PUBREL:
            self._note(kind.name, packet.body[2:].hex(), self._incoming.get(packet_id))
            self._owed.append(Packet(PacketType.PUBCOMP, packet.body[:2]))
        elif kind == PacketType.CONNACK:
            properties, _ = decode_properties(self._version, kind, packet.body[2:])
            self._note(kind.name, f"{packet.body[:2].hex()} {properties or ''}".rstrip())
        else:
            self._note(kind.name, packet.body.hex())
            if kind == PacketType.PUBREC and packet.reason < 0x80:
                self._received.add(packet_id)
            elif kind in (PacketType.PUBREC, PacketType.PUBCOMP):
                self._unreleased.pop(packet_id, None)

    def _take_message(self, message: Message) -> None:
        properties, remarks = message.properties, ["DUP"] * message.dup
        if (alias := properties.pop("TopicAlias", None)) is not None:
            remarks += ["alias out of range"] * (not 0 < alias <= self._most_aliases)
            message.topic = self._aliases[alias] = message.topic or self._aliases.get(alias, UNKNOWN_ALIAS)
        if "MessageExpiryInterval" in properties:
            properties["expires at"] = self._stage.elapsed_s + properties.pop("MessageExpiryInterval")
        serial = re.match(rb"-?\d+(?=:)", message.payload)
        content = Content(
            message.topic,
            int(serial[0]) if serial else 0,
            len(message.payload),
            zlib.crc32(message.payload),
            message.qos,
            message.retain,
            str(properties or ""),
        )
        before = self._incoming.get(message.packet_id)
        if any(packet.packet_id == message.packet_id for packet in self._owed):
            remarks.append("packet id in use")
        resent = before is not None and before.serial == content.serial
        self._note("PUBLISH", ", ".join(remarks), content, resent)
        if message.qos:
            self._incoming[message.packet_id] = content
            answer = PacketType.PUBACK if message.qos == 1 else PacketType.PUBREC
            self._owed.append(Packet(answer, message.packet_id.to_bytes(2)))

    def _note(self, kind: str, detail: str = "", content: Content | None = None, resent: bool = False) -> None:
        self.seen.append(Seen(self.step, kind, detail, content, resent, len(self._incoming)))

    def _new_id(self) -> int:
        self.last_id += 1
        return self.last_id
