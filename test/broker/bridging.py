"""For tests of bridges: a link that misbehaves, and a far end written from docs/internals/bridge-protocol.md alone."""

import contextlib
import io
import itertools
import math
import socket
import struct
import threading
from dataclasses import dataclass, field
from typing import Any

from broker.harness import Broker, PacketType, wait_until
from broker.watching import Watched

TOPIC = "$lanes/bridge"
HELLO, ACK, BATCH, OPEN, SLICE = range(1, 6)
BULK = 1
AGREED = "lanes: Bridge .* speaks version [12]"
NO_LOCAL_AS_PUBLISHED = 0x0C


def connection(port: int, *lines: str, name: str = "up") -> str:
    """A connection block. The bridge has the client id `name` at the far end."""
    fixed = f"connection {name}\naddress 127.0.0.1:{port}\nbridge_protocol_version mqttv50\nremote_clientid {name}"
    return "\n".join([fixed, "restart_timeout 1", "notifications false", *lines])


def figure(watched: Watched, name: str) -> float:
    """Of its only bridge: "resumes_total", or an outcome such as "refused"."""
    metrics = watched.metrics().items()
    (value,) = (
        value
        for series, value in metrics
        if series.startswith("lanes_bridge_") and (f"lanes_bridge_{name}{{" in series or f'outcome="{name}"' in series)
    )
    return value


def wait_settled(watched: Watched) -> None:
    wait_until(lambda: figure(watched, "backlog_messages") == 0, "the far end to confirm everything")


class Link:
    """Forwards connections to a port. `allowance` is how many more bytes may pass towards it."""

    def __init__(self, target_port: int) -> None:
        self.target_port = target_port
        self.allowance: float = math.inf
        self.passed = bytearray()
        self.up = True
        self._sockets: list[socket.socket] = []
        self._changed = threading.Condition()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def allow(self, count: float) -> None:
        with self._changed:
            self.allowance = count
            self._changed.notify_all()

    def wait_used_up(self) -> None:
        wait_until(lambda: self.allowance == 0, "the link's allowance to be used")

    def cut(self) -> None:
        with self._changed:
            for end in self._sockets:
                with contextlib.suppress(OSError):
                    end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    end.shutdown(socket.SHUT_RDWR)
            self._sockets = []
            self._changed.notify_all()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(near,), daemon=True).start()

    def _serve(self, near: socket.socket) -> None:
        with near, contextlib.suppress(OSError), socket.socket() as far:
            if not self.up:
                return
            far.connect(("127.0.0.1", self.target_port))
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets += [near, far]
            back = threading.Thread(target=self._pump, args=(far, near, False), daemon=True)
            back.start()
            self._pump(near, far, True)
            back.join()

    def _pump(self, source: socket.socket, sink: socket.socket, metered: bool) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                while data:
                    count = self._spend(source, data) if metered else len(data)
                    sink.sendall(data[:count])
                    data = data[count:]
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def _spend(self, source: socket.socket, data: bytes) -> int:
        with self._changed:
            self._changed.wait_for(lambda: self.allowance > 0 or source not in self._sockets)
            if source not in self._sockets:
                raise ConnectionResetError
            count = int(min(len(data), self.allowance))
            self.allowance -= count
            self.passed += data[:count]
            return count


def numbers(*values: int) -> bytes:
    encoded = bytearray()
    for value in values:
        while value >= 0x80:
            encoded.append(value & 0x7F | 0x80)
            value >>= 7
        encoded.append(value)
    return bytes(encoded)


def header(message_id: int, topic: bytes, size: int, flow: int = 0, flags: int = 1, properties: bytes = b"") -> bytes:
    """Of the first message in a frame."""
    return (
        numbers(flags, flow, message_id, 0, len(topic)) + topic + numbers(len(properties)) + properties + numbers(size)
    )


class Reader(io.BytesIO):
    def number(self) -> int:
        value = 0
        for shift in itertools.count(0, 7):
            (byte,) = self.read(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                break
        return value

    def more(self) -> bool:
        return self.tell() < len(self.getbuffer())


@dataclass
class Record:
    flow: int = 0
    id: int = 0
    topic: bytes = b""
    size: int = 0
    payload: bytes = field(default=b"", repr=False)

    def read_next(self, reader: Reader) -> "Record":
        _, flow, message_id, _, topic_bytes = (reader.number() for _ in range(5))
        topic = reader.read(topic_bytes) or self.topic
        reader.read(reader.number())
        return Record(flow, message_id ^ self.id, topic, reader.number())


@dataclass
class Hello:
    run: int
    stream: int
    connection: int
    packet_max: int
    room: int
    known_stream: int
    known_connection: int
    settled: int
    partials: list[tuple[int, int, int]]


class FarEnd:
    """Connects to a broker as a bridge would. Its state outlives its connections."""

    def __init__(self, broker: Broker, client_id: str = "far", stream: int = 77, extended: bool = False) -> None:
        self.extension = [0x4C, *[0] * 7] if extended else []
        self.broker, self.client_id, self.stream = broker, client_id, stream
        self.delivered: list[Record] = []
        self.seen_ids: list[int] = []
        self.connections = 0
        self._their_stream = 0
        self._marks: dict[int, int] = {}
        self._partials: dict[int, Record] = {}

    def connect(self, clean: bool = False, greet: bool = True, expiry_s: int = 0, **arguments: Any) -> Hello:
        properties = {"UserProperty": [("lanes-bridge", "9,1")], "SessionExpiryInterval": expiry_s}
        self.client = self.broker.connect(self.client_id, clean=clean, properties=properties, **arguments)
        self.connections += 1
        self.sent = self.received = 0
        self.verdicts: dict[int, int] = {}
        self.ack = (0, 0)
        if greet:
            held = [self._partials.get(lane, Record()) for lane in range(2)]
            positions = [value for record in held for value in (record.id, 0, len(record.payload))]
            self.send(
                numbers(
                    HELLO,
                    1,
                    self.stream,
                    self.connections,
                    2**20,
                    1000,
                    self._their_stream,
                    0,
                    0,
                    *positions,
                    *self.extension,
                )
            )
        reader = Reader(self.client.receive().payload)
        assert reader.number() == HELLO
        run, stream, number, packet_max, room, known_stream, known, settled = (reader.number() for _ in range(8))
        partials = [(reader.number(), reader.number(), reader.number()) for _ in range(2)]
        if stream != self._their_stream:
            self._their_stream, self._marks, self._partials = stream, {}, {}
        return Hello(run, stream, number, packet_max, room, known_stream, known, settled, partials)

    def send(self, frame: bytes) -> None:
        self.client.send_publish(TOPIC, frame, qos=0)

    def send_data(self, frame_type: int, rest: bytes) -> None:
        self.sent += 1
        self.send(numbers(frame_type, self.sent) + rest)

    def send_message(self, message_id: int, topic: str, payload: bytes, **arguments: Any) -> None:
        self.send_data(BATCH, header(message_id, topic.encode(), len(payload), **arguments) + payload)

    def send_open(self, message_id: int, topic: str, size: int, offset: int = 0) -> None:
        self.send_data(OPEN, numbers(BULK, 0, offset) + header(message_id, topic.encode(), size))

    def send_slice(self, offset: int, data: bytes) -> None:
        self.send_data(SLICE, numbers(BULK, offset) + data)

    def wait_settled(self) -> None:
        while self.ack[1] < self.sent:
            self.read_frame()

    def wait_disconnect(self) -> str:
        """Returns the reason that the broker gives for a protocol error."""
        body = self.client.expect(PacketType.DISCONNECT).body
        assert body[0] == 0x82
        self.client.wait_closed()
        return body[5:].decode()

    def read_frame(self, acknowledge: bool = True) -> None:
        message = self.client.receive()
        assert (message.topic, message.qos) == (TOPIC, 0)
        reader = Reader(message.payload)
        frame_type = reader.number()
        if frame_type == ACK:
            self.ack, _ = (reader.number(), reader.number()), reader.number()
            while reader.more():
                message_id = reader.number()
                self.verdicts[message_id] = reader.number()
            return
        self.received += 1
        assert reader.number() == self.received
        {BATCH: self._read_batch, OPEN: self._read_open, SLICE: self._read_slice}[frame_type](reader)
        if acknowledge:
            self.send(numbers(ACK, self.received, self.received, 1000))

    def read_until(self, count: int, acknowledge: bool = True) -> list[bytes]:
        while len(self.delivered) < count:
            self.read_frame(acknowledge)
        return [record.payload for record in self.delivered]

    def _deliver(self, record: Record) -> None:
        self.seen_ids.append(record.id)
        if record.id > self._marks.get(record.flow, 0):
            self._marks[record.flow] = record.id
            self.delivered.append(record)

    def _read_batch(self, reader: Reader) -> None:
        record = Record()
        while reader.more():
            record = record.read_next(reader)
            record.payload = reader.read(record.size)
            self._deliver(record)

    def _read_open(self, reader: Reader) -> None:
        lane, _, offset = (reader.number() for _ in range(3))
        record = Record().read_next(reader)
        if offset:
            assert (self._partials[lane].id, len(self._partials[lane].payload)) == (record.id, offset)
        else:
            self._partials[lane] = record

    def _read_slice(self, reader: Reader) -> None:
        lane = reader.number()
        record = self._partials[lane]
        assert reader.number() == len(record.payload)
        record.payload += reader.read()
        if len(record.payload) == record.size:
            self._deliver(self._partials.pop(lane))
