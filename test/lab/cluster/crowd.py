"""Thousands of MQTT 3.1.1 clients on one thread. Each keeps its session, and comes back when it is cut off."""

import random
import selectors
import socket
import time
from collections import Counter, deque
from collections.abc import Callable

from broker.harness.packets import Message, Packet, PacketType, decode_publish, encode_publish, prefixed
from lab import LabError

VERSION = 4
WITH_USER_AND_PASSWORD = 0xC0
CONNECTING_AT_ONCE = 64  # Mosquitto listens with a backlog of 100
RETRY_S = (0.5, 1.5)
TURN_S = 0.01


class Member:
    def __init__(self, name: str, address: tuple[str, int], filters: list[str]) -> None:
        self.name, self.address, self.filters = name, address, filters
        self.socket: socket.socket | None = None
        self.unread = b""
        self.is_served = False
        self.cut_at_s = self.retry_at_s = 0.0
        self.arrivals: Counter[int] = Counter()  # by serial number
        self.acknowledged: set[int] = set()
        self.unacknowledged: dict[int, int] = {}  # serial numbers, by packet id


class Crowd:
    def __init__(self, password: str) -> None:
        self._password = password
        self._selector = selectors.DefaultSelector()
        self._waiting: deque[Member] = deque()
        self._dice = random.Random(0)
        self._connected = 0
        self.members: list[Member] = []
        self.served = self.first_arrivals = 0
        self.absences_s: list[float] = []
        self.last_arrival_s: dict[int, float] = {}  # of a first copy, by serial number

    def add(self, name: str, address: tuple[str, int], filters: list[str]) -> Member:
        self.members.append(Member(name, address, filters))
        self._waiting.append(self.members[-1])
        return self.members[-1]

    def publish(self, member: Member, topic: str, serial: int, size: int) -> None:
        if not member.socket:
            raise LabError(f"the publisher {member.name} was cut off")
        packet_id = serial % 0xFFFF + 1
        member.unacknowledged[packet_id] = serial
        message = Message(topic, serial.to_bytes(4).ljust(size), qos=1, packet_id=packet_id)
        member.socket.sendall(encode_publish(VERSION, message).encode())

    def serve_until(self, is_done: Callable[[], bool], patience_s: float) -> bool:
        deadline_s = time.monotonic() + patience_s
        while not is_done():
            if time.monotonic() > deadline_s:
                return False
            self.turn()
        return True

    def turn(self) -> None:
        now_s = time.monotonic()
        while (
            self._waiting
            and self._waiting[0].retry_at_s <= now_s
            and self._connected - self.served < CONNECTING_AT_ONCE
        ):
            self._connect(self._waiting.popleft())
        for key, _ in self._selector.select(TURN_S):
            try:
                self._read(key.data)
            except OSError:
                self._cut(key.data)

    def close(self) -> None:
        for member in self.members:
            if member.socket:
                member.socket.close()
        self._selector.close()

    def _connect(self, member: Member) -> None:
        header = prefixed("MQTT") + bytes([VERSION, WITH_USER_AND_PASSWORD, 0, 0])
        member.socket = socket.create_connection(member.address)
        member.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        member.socket.sendall(
            Packet(PacketType.CONNECT, header + 2 * prefixed(member.name) + prefixed(self._password)).encode()
        )
        self._selector.register(member.socket, selectors.EVENT_READ, member)
        self._connected += 1

    def _cut(self, member: Member) -> None:
        assert member.socket
        self._selector.unregister(member.socket)
        member.socket.close()
        self._connected -= 1
        if member.is_served:
            self.served -= 1
            member.cut_at_s = time.monotonic()
        member.socket, member.unread, member.is_served = None, b"", False
        member.retry_at_s = time.monotonic() + self._dice.uniform(*RETRY_S)
        self._waiting.append(member)

    def _read(self, member: Member) -> None:
        assert member.socket
        if not (news := member.socket.recv(1 << 16)):
            raise ConnectionResetError
        data, replies = member.unread + news, b""
        # No packet of the run is long enough to need a third byte for its length.
        while len(data) > 2:
            start, length = (3, data[1] & 0x7F | data[2] << 7) if data[1] & 0x80 else (2, data[1])
            if len(data) < start + length:
                break
            replies += self._answer(
                member, Packet(PacketType(data[0] >> 4), data[start : start + length], data[0] & 15)
            )
            data = data[start + length :]
        member.unread = data
        member.socket.sendall(replies)

    def _answer(self, member: Member, packet: Packet) -> bytes:
        if packet.type == PacketType.PUBLISH:
            message = decode_publish(VERSION, packet)
            serial = int.from_bytes(message.payload[:4])
            member.arrivals[serial] += 1
            if member.arrivals[serial] == 1:
                self.first_arrivals += 1
                self.last_arrival_s[serial] = time.monotonic()
            return Packet(PacketType.PUBACK, message.packet_id.to_bytes(2)).encode()
        if packet.type == PacketType.PUBACK:
            member.acknowledged.add(member.unacknowledged.pop(packet.packet_id))
        elif packet.type == PacketType.CONNACK and packet.body[1]:
            raise LabError(f"{member.name} was refused, with code {packet.body[1]}")
        elif packet.type == PacketType.CONNACK and member.filters and not packet.body[0] & 1:
            wishes = b"".join(prefixed(each) + b"\1" for each in member.filters)
            return Packet(PacketType.SUBSCRIBE, b"\0\1" + wishes, flags=2).encode()
        else:
            member.is_served = True
            self.served += 1
            self.absences_s += [time.monotonic() - member.cut_at_s] if member.cut_at_s else []
        return b""
