"""Clients for the chaos run. None ever blocks once connected, so one thread drives them all."""

import random
import ssl
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from broker.backlogs import KB, payload
from broker.harness import Broker, Client, Message, Packet, PacketType
from broker.harness.packets import decode_publish, encode_publish, prefixed

NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
WINDOW = 20
# Mosquitto takes no more than its max_inflight_messages at QoS 2, and cannot tell an MQTT 3 client so.
QOS_2_WINDOW = 8
SIZES = [(50, 8, 300), (25, 300, 16 * KB), (22, 16 * KB, 140 * KB), (3, 140 * KB, 1500 * KB)]


@dataclass
class Record:
    size: int
    expires: bool
    accepted: bool = False


class Peer:
    """Any peer can publish and subscribe. It checks every payload, and the order on each topic."""

    def __init__(self, broker: Broker, records: list[Record], name: str, version: int, transport: str = "tcp") -> None:
        self.broker, self.records, self.name, self.version, self.transport = broker, records, name, version, transport
        self.kept = False
        self.reading = True
        self.retained_share = 0.03
        self.client: Client | None = None
        self.unsent = bytearray()
        self.unacked: dict[int, tuple[int, int]] = {}  # packet id: number, QoS
        self.last_packet_id = 0
        self.received: set[int] = set()
        self.latest: dict[str, int] = {}

    def connect(self) -> None:
        """Takes the session over, if the old connection is still open."""
        old = self.client
        self.client = self.broker.connect(
            self.name, version=self.version, transport=self.transport, clean=not self.kept, rcvbuf=64 * KB
        )
        assert self.version == 3 or self.client.session_present == self.kept, f"{self.name} lost its session"
        self.client.stream.socket.setblocking(False)
        if old:
            old.close()
        self.unsent.clear()
        self.unacked.clear()

    def keep_session(self, qos: int, filters: Iterable[str] = ("m/+/1", "m/+/2")) -> None:
        client = self.broker.connect(self.name, version=self.version, clean=False)
        for topic_filter in filters:
            client.subscribe(topic_filter, qos)
        client.disconnect()
        self.kept = True

    def reset(self) -> None:
        if self.client:
            self.client.reset()
        self.client = None

    def send(self, packet: Packet) -> None:
        self.unsent += packet.encode()

    def new_packet_id(self) -> bytes:
        self.last_packet_id = self.last_packet_id % 0xFFFF + 1
        return self.last_packet_id.to_bytes(2)

    def change_subscription(self, qos: int | None) -> None:
        body = self.new_packet_id() + bytes(self.version == 5) + prefixed("m/#")
        if qos is None:
            self.send(Packet(PacketType.UNSUBSCRIBE, body, flags=2))
        else:
            self.send(Packet(PacketType.SUBSCRIBE, body + bytes([qos]), flags=2))

    def publish(self, dice: random.Random, eager: bool) -> None:
        if not self.client or len(self.unsent) > 500 * KB or (len(self.unacked) >= WINDOW and not eager):
            return
        # A peer resends nothing, so a kept session would pile up QoS 2 messages that wait for their PUBREL for ever.
        qos = dice.choice([0, 1, 1, 1, 1 if self.kept else 2])
        if qos == 2 and sum(each == 2 for _, each in self.unacked.values()) >= QOS_2_WINDOW:
            qos = 1
        ((_, least, most),) = dice.choices(SIZES, [weight for weight, _, _ in SIZES])
        record = Record(dice.randint(least, most), expires=self.version == 5 and dice.random() < 0.2)
        self.send_record(record, qos, retain=dice.random() < self.retained_share)

    def send_record(self, record: Record, qos: int, retain: bool = False) -> None:
        number, packet_id = len(self.records), int.from_bytes(self.new_packet_id())
        self.records.append(record)
        message = Message(f"m/{self.name}/{qos}", payload(number, record.size), qos, retain)
        message.packet_id, message.properties = packet_id, {"MessageExpiryInterval": 1} if record.expires else {}
        self.send(encode_publish(self.version, message))
        if qos:
            self.unacked[packet_id] = number, qos

    def pump(self, most_bytes: int) -> None:
        """Writes and reads a bounded amount, so that it is usually in mid-packet in between."""
        if not self.client:
            return
        stream = self.client.stream
        try:
            if self.unsent:
                # OpenSSL must be offered no less after blocking.
                count = 16 * KB if self.transport == "tls" else most_bytes
                del self.unsent[: stream.socket.send(self.unsent[:count])]
        except NOT_NOW:
            pass
        except OSError:
            self.reset()
            return
        try:
            while self.reading and most_bytes > 0:
                data = stream.socket.recv(most_bytes)
                if not data:
                    raise ConnectionResetError
                stream.received += data
                most_bytes -= len(data)
                while packet := take_packet(stream.received):
                    self.handle(packet)
        except NOT_NOW:
            pass
        except OSError:
            self.reset()

    def handle(self, packet: Packet) -> None:
        if packet.type == PacketType.PUBLISH:
            self.check(decode_publish(self.version, packet))
        elif packet.type == PacketType.PUBREL:
            self.send(Packet(PacketType.PUBCOMP, packet.body[:2]))
        elif packet.type == PacketType.PUBREC and packet.reason < 0x80:
            self.send(Packet(PacketType.PUBREL, packet.body[:2], flags=2))
        elif packet.type in (PacketType.PUBACK, PacketType.PUBREC, PacketType.PUBCOMP):
            number, qos = self.unacked.pop(packet.packet_id)
            earlier = [other for other, its_qos in self.unacked.values() if its_qos == qos and other < number]
            assert packet.reason >= 0x80 or not earlier, f"{self.name} got the ack of {number} before {earlier}"
            self.records[number].accepted = packet.reason < 0x80

    def check(self, message: Message) -> None:
        if message.qos:
            answer = PacketType.PUBACK if message.qos == 1 else PacketType.PUBREC
            self.send(Packet(answer, message.packet_id.to_bytes(2)))
        if not message.payload:
            return
        number = int.from_bytes(message.payload[:4])
        intact = message.payload == payload(number, self.records[number].size)
        assert intact, f"{self.name} got {number} damaged"
        if message.retain:
            return
        if number in self.received:
            assert self.may_come_again(number, message), f"{self.name} got {number} twice, on {message.topic}"
            return
        assert number > self.latest.get(message.topic, -1), f"{self.name} got {number} out of order"
        self.latest[message.topic] = number
        self.received.add(number)

    def may_come_again(self, number: int, message: Message) -> bool:
        return message.dup


class Witness(Peer):
    """Subscribes beyond a bridge, which may repeat only what was on its way when its receiving end was killed.

    At QoS 0 a clean stop is enough, because the receiver does not store its marks for those.
    """

    def __init__(self, broker: Broker, records: list[Record]) -> None:
        super().__init__(broker, records, "witness", version=5)
        self.doubles: Counter[int] = Counter()  # by QoS
        self._repeatable_below: dict[tuple[str, int], int] = {}

    def receiver_ends(self, origin: str, is_killed: bool) -> None:
        for qos in range(3 if is_killed else 1):
            self._repeatable_below[origin, qos] = len(self.records)

    def may_come_again(self, number: int, message: Message) -> bool:
        _, origin, _, qos = message.topic.split("/")
        self.doubles[int(qos)] += 1
        return number < self._repeatable_below.get((origin, int(qos)), 0)


def take_packet(received: bytearray) -> Packet | None:
    length = 0
    for index, byte in enumerate(received[1:5]):
        length |= (byte & 0x7F) << 7 * index
        end = index + 2 + length
        if byte < 0x80:
            if len(received) < end:
                return None
            packet = Packet(PacketType(received[0] >> 4), bytes(received[index + 2 : end]), received[0] & 0x0F)
            del received[:end]
            return packet
    return None
