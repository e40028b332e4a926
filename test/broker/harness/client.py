"""An MQTT client that does nothing by itself: it reads only inside a call, and acks only when told to."""

import contextlib
import socket
import ssl
import struct
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from .packets import (
    Message,
    Packet,
    PacketType,
    PropertyValues,
    decode_properties,
    decode_publish,
    encode_properties,
    encode_publish,
    prefixed,
)
from .transport import Stream
from .waiting import PATIENCE_S

WILL_PROPERTIES = 99  # Paho's stand-in for a packet type
SESSION_NEVER_EXPIRES = 0xFFFFFFFF


class ConnectionRefused(Exception):
    def __init__(self, reason: int) -> None:
        super().__init__(f"CONNACK gave reason {reason}")
        self.reason = reason


@dataclass
class Will:
    topic: str
    payload: bytes
    qos: int = 1
    retain: bool = False
    properties: PropertyValues | None = None


class Client:
    """`version` is 3 (MQTT 3.1), 4 (3.1.1) or 5. With `clean=False` the session is kept, in MQTT 5 too."""

    def __init__(
        self,
        stream: Stream,
        client_id: str,
        *,
        version: int = 5,
        clean: bool = True,
        keepalive_s: int = 0,
        username: str | None = None,
        password: str | None = None,
        will: Will | None = None,
        properties: PropertyValues | None = None,
    ) -> None:
        self.stream = stream
        self.id = client_id
        self.version = version
        self.inbox: deque[Message] = deque()
        self.controls: deque[Packet] = deque()
        self.arrivals: list[PacketType] = []  # every packet's type, in wire order
        self.probe_topic: str | None = None  # messages on it go to `probes`, not to `inbox`
        self.probes: list[Message] = []
        self.unanswered_probes: list[Message] = []
        self.answers_probes = True
        self.answers_pubrel = True
        self._last_packet_id = 0
        self._aliases: dict[int, str] = {}

        if version == 5 and not clean:
            properties = {"SessionExpiryInterval": SESSION_NEVER_EXPIRES, **(properties or {})}
        flags = clean << 1 | (username is not None) << 7 | (password is not None) << 6
        payload = prefixed(client_id)
        if will:
            flags |= 1 << 2 | will.qos << 3 | will.retain << 5
            payload += encode_properties(version, WILL_PROPERTIES, will.properties)
            payload += prefixed(will.topic) + prefixed(will.payload)
        payload += b"".join(prefixed(text) for text in (username, password) if text is not None)
        header = prefixed("MQIsdp" if version == 3 else "MQTT") + struct.pack("!BBH", version, flags, keepalive_s)
        header += encode_properties(version, PacketType.CONNECT, properties)
        self.send(Packet(PacketType.CONNECT, header + payload))

        connack = self.expect(PacketType.CONNACK)
        if connack.body[1]:
            self.close()
            raise ConnectionRefused(connack.body[1])
        self.session_present = bool(connack.body[0] & 1)
        self.connack_properties, _ = decode_properties(version, PacketType.CONNACK, connack.body[2:])

    # Sending

    def send(self, packet: Packet) -> None:
        self.stream.send(packet.encode())

    def subscribe(self, topic_filter: str, qos: int = 1, properties: PropertyValues | None = None) -> int:
        """Returns the granted QoS or the refusal. `qos` is the whole options byte."""
        packet_id = self._new_packet_id()
        body = packet_id.to_bytes(2) + encode_properties(self.version, PacketType.SUBSCRIBE, properties)
        self.send(Packet(PacketType.SUBSCRIBE, body + prefixed(topic_filter) + bytes([qos]), flags=2))
        return self.expect(PacketType.SUBACK, packet_id).body[-1]

    def unsubscribe(self, topic_filter: str) -> None:
        packet_id = self._new_packet_id()
        body = packet_id.to_bytes(2) + encode_properties(self.version, PacketType.UNSUBSCRIBE, None)
        self.send(Packet(PacketType.UNSUBSCRIBE, body + prefixed(topic_filter), flags=2))
        self.expect(PacketType.UNSUBACK, packet_id)

    def send_publish(
        self,
        topic: str,
        payload: bytes | str = b"",
        qos: int = 1,
        retain: bool = False,
        properties: PropertyValues | None = None,
    ) -> int:
        """Returns the packet id, without waiting for any ack."""
        data = payload.encode() if isinstance(payload, str) else payload
        packet_id = self._new_packet_id() if qos else 0
        self.send(encode_publish(self.version, Message(topic, data, qos, retain, False, packet_id, properties or {})))
        return packet_id

    def publish(
        self,
        topic: str,
        payload: bytes | str = b"",
        qos: int = 1,
        retain: bool = False,
        properties: PropertyValues | None = None,
    ) -> int:
        """Returns the reason code once the broker has routed the message, at QoS 0 too."""
        packet_id = self.send_publish(topic, payload, qos, retain, properties)
        if qos == 0:
            self.ping()
            return 0
        reason = self.expect(PacketType.PUBACK if qos == 1 else PacketType.PUBREC, packet_id).reason
        if qos == 2 and reason < 0x80:
            self.send(Packet(PacketType.PUBREL, packet_id.to_bytes(2), flags=2))
            self.expect(PacketType.PUBCOMP, packet_id)
        return reason

    def ack(self, message: Message) -> None:
        if message.qos:
            self.send(
                Packet(PacketType.PUBACK if message.qos == 1 else PacketType.PUBREC, message.packet_id.to_bytes(2))
            )

    def ping(self) -> None:
        """Returns once the broker has handled all that this client sent before."""
        self.send(Packet(PacketType.PINGREQ))
        self.expect(PacketType.PINGRESP)

    def disconnect(self) -> None:
        """Leaves politely, and returns once the broker has closed the connection."""
        self.answers_probes = self.answers_pubrel = False
        self.send(Packet(PacketType.DISCONNECT))
        self.wait_closed()

    def close(self) -> None:
        """Vanishes without a DISCONNECT."""
        self.stream.close()

    def reset(self) -> None:
        """Vanishes with a TCP reset."""
        self.stream.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()

    # Receiving

    def receive(self, ack: bool = True, timeout_s: float = PATIENCE_S) -> Message:
        self.read_until(lambda: self.inbox, "a message", timeout_s)
        message = self.inbox.popleft()
        if ack:
            self.ack(message)
        return message

    def receive_many(self, count: int, ack: bool = True) -> list[Message]:
        return [self.receive(ack) for _ in range(count)]

    def receive_through(self, topic: str, ack: bool = True) -> list[Message]:
        """Returns every message up to and including the first on `topic`."""
        messages = [self.receive(ack)]
        while messages[-1].topic != topic:
            messages.append(self.receive(ack))
        return messages

    def receive_for(self, duration_s: float, ack: bool = True) -> list[Message]:
        """Returns what comes within a time. For showing that something does not come; else wait for it."""
        messages: list[Message] = []
        deadline = time.monotonic() + duration_s
        with contextlib.suppress(TimeoutError):
            while True:
                messages.append(self.receive(ack, deadline - time.monotonic()))
        return messages

    def expect(self, packet_type: PacketType, packet_id: int | None = None, timeout_s: float = PATIENCE_S) -> Packet:
        """Waits for a packet other than PUBLISH. Messages that come first stay in `inbox`."""

        def find() -> Packet | None:
            return next((p for p in self.controls if p.type == packet_type and packet_id in (None, p.packet_id)), None)

        self.read_until(find, packet_type.name, timeout_s)
        packet = find()
        assert packet
        self.controls.remove(packet)
        return packet

    def wait_closed(self) -> None:
        # Mosquitto writes its WebSocket close frame past TLS, which reads as an SSLError.
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            self.read_until(lambda: False, "the connection to close")
        self.close()

    def read_until(self, done: Callable[[], object], what: str, timeout_s: float = PATIENCE_S) -> None:
        deadline = time.monotonic() + timeout_s
        try:
            while not done():
                if (left_s := deadline - time.monotonic()) <= 0:
                    raise TimeoutError
                self._sort(self.read_packet(left_s))
        except TimeoutError:
            raise TimeoutError(f"client {self.id} waited {timeout_s:g} s for {what}") from None

    def read_packet(self, timeout_s: float = PATIENCE_S) -> Packet:
        """The next packet on the wire, bypassing `inbox` and `controls`."""
        stream = self.stream
        header_bytes, length = 1, 0
        while header_bytes == 1 or stream.received[header_bytes - 1] & 0x80:
            stream.fill(header_bytes + 1, timeout_s)
            length |= (stream.received[header_bytes] & 0x7F) << 7 * (header_bytes - 1)
            header_bytes += 1
        stream.fill(header_bytes + length, timeout_s)
        first = stream.take(header_bytes)[0]
        self.arrivals.append(PacketType(first >> 4))
        return Packet(PacketType(first >> 4), stream.take(length), first & 0x0F)

    def _sort(self, packet: Packet) -> None:
        if packet.type == PacketType.PUBLISH:
            self._sort_message(decode_publish(self.version, packet))
        elif packet.type == PacketType.PUBREL and self.answers_pubrel:
            self.send(Packet(PacketType.PUBCOMP, packet.body[:2]))
        else:
            self.controls.append(packet)

    def _sort_message(self, message: Message) -> None:
        if alias := message.properties.get("TopicAlias"):
            assert message.topic or alias in self._aliases, f"topic alias {alias} was used before it was set"
            message.topic = self._aliases[alias] = message.topic or self._aliases[alias]
        if message.topic != self.probe_topic:
            self.inbox.append(message)
            return
        self.probes.append(message)
        if self.answers_probes:
            self.ack(message)
        else:
            self.unanswered_probes.append(message)

    def _new_packet_id(self) -> int:
        self._last_packet_id = self._last_packet_id % 0xFFFF + 1
        return self._last_packet_id
