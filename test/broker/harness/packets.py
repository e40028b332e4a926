"""The MQTT wire format. Properties are dictionaries keyed by Paho's names, such as MessageExpiryInterval."""

import struct
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from paho.mqtt.properties import Properties, VariableByteIntegers

PropertyValues = dict[str, Any]


class PacketType(IntEnum):
    CONNECT = 1
    CONNACK = 2
    PUBLISH = 3
    PUBACK = 4
    PUBREC = 5
    PUBREL = 6
    PUBCOMP = 7
    SUBSCRIBE = 8
    SUBACK = 9
    UNSUBSCRIBE = 10
    UNSUBACK = 11
    PINGREQ = 12
    PINGRESP = 13
    DISCONNECT = 14
    AUTH = 15


@dataclass
class Packet:
    type: PacketType
    body: bytes = b""
    flags: int = 0

    def encode(self) -> bytes:
        return bytes([self.type << 4 | self.flags]) + bytes(VariableByteIntegers.encode(len(self.body))) + self.body

    @property
    def packet_id(self) -> int:
        """Of any packet whose body begins with one."""
        return int.from_bytes(self.body[:2])

    @property
    def reason(self) -> int:
        """Of a PUBACK, PUBREC, PUBREL or PUBCOMP."""
        return self.body[2] if len(self.body) > 2 else 0


@dataclass
class Message:
    topic: str
    payload: bytes = field(repr=False)
    qos: int = 0
    retain: bool = False
    dup: bool = False
    packet_id: int = 0
    properties: PropertyValues = field(default_factory=dict)


def prefixed(value: str | bytes) -> bytes:
    data = value.encode() if isinstance(value, str) else value
    return struct.pack("!H", len(data)) + data


def encode_properties(version: int, packet_type: int, values: PropertyValues | None) -> bytes:
    if version < 5:
        assert not values, "properties need MQTT 5"
        return b""
    if not values:
        return b"\0"
    properties = Properties(packet_type)
    for name, value in values.items():
        setattr(properties, name, value)
    return bytes(properties.pack())


def decode_properties(version: int, packet_type: int, data: bytes) -> tuple[PropertyValues, bytes]:
    """Returns the properties that `data` begins with, and what follows them."""
    if version < 5:
        return {}, data
    length, length_bytes = VariableByteIntegers.decode(data[:4])
    end = length_bytes + length
    if length == 0:
        return {}, data[end:]
    properties, _ = Properties(packet_type).unpack(data[:end])
    names = (name.replace(" ", "") for name in properties.names)
    return {name: getattr(properties, name) for name in names if hasattr(properties, name)}, data[end:]


def encode_publish(version: int, message: Message) -> Packet:
    body = prefixed(message.topic)
    if message.qos:
        body += message.packet_id.to_bytes(2)
    body += encode_properties(version, PacketType.PUBLISH, message.properties)
    return Packet(PacketType.PUBLISH, body + message.payload, message.dup << 3 | message.qos << 1 | message.retain)


def decode_publish(version: int, packet: Packet) -> Message:
    qos = packet.flags >> 1 & 3
    topic_end = 2 + int.from_bytes(packet.body[:2])
    id_end = topic_end + (2 if qos else 0)
    properties, payload = decode_properties(version, PacketType.PUBLISH, packet.body[id_end:])
    return Message(
        topic=packet.body[2:topic_end].decode(),
        payload=payload,
        qos=qos,
        retain=bool(packet.flags & 1),
        dup=bool(packet.flags & 8),
        packet_id=int.from_bytes(packet.body[topic_end:id_end]),
        properties=properties,
    )
