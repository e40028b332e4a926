"""A QUIC connection to a broker, by aioquic. A thread does what the kernel does for TCP."""

import contextlib
import select
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from aioquic.quic import events
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection

from .transport import Stream
from .waiting import PATIENCE_S

HELD_WINDOW_BYTES = 32768


class Connection(QuicConnection):
    """aioquic opens a stream's window whether or not anyone reads, so this can keep it shut."""

    held: frozenset[int] = frozenset()

    def _write_stream_limits(self, builder: Any, space: Any, stream: Any) -> None:
        if stream.stream_id not in self.held:
            super()._write_stream_limits(builder, space, stream)


class QuicPeer:
    """`settings` are those of QuicConfiguration. Raises ConnectionError if the handshake fails."""

    def __init__(
        self,
        port: int,
        cafile: Path | None,
        identity: tuple[Path, Path] | None = None,
        host: str = "127.0.0.1",
        **settings: Any,
    ) -> None:
        usual: dict[str, Any] = {"alpn_protocols": ["mqtt"], "server_name": "localhost"}
        usual["max_stream_data"] = HELD_WINDOW_BYTES
        configuration = QuicConfiguration(**usual | settings, cafile=str(cafile))
        if identity:
            configuration.load_cert_chain(*identity)
        self.tickets: list[Any] = []
        self.connection = Connection(configuration=configuration, session_ticket_handler=self.tickets.append)
        self.address = (host, port)
        self.socket = self._open_socket()
        self.received: dict[int, bytearray] = defaultdict(bytearray)
        self.finished: set[int] = set()
        self.handshake: events.HandshakeCompleted | None = None
        self.end: events.ConnectionTerminated | None = None
        self.mute = False  # as if the link were cut
        self._changed = threading.Condition()
        self._stopping = False
        self.do(lambda connection: connection.connect(self.address, time.monotonic()))
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        try:
            self.wait(lambda: self.handshake)
        except BaseException:
            self.close()
            raise

    def _open_socket(self) -> socket.socket:
        sock = socket.socket(socket.AF_INET6 if ":" in self.address[0] else socket.AF_INET, socket.SOCK_DGRAM)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 21)
        sock.setblocking(False)
        sock.connect(self.address)
        return sock

    def do(self, action: Callable[[Connection], object]) -> None:
        with self._changed:
            action(self.connection)
            self._transmit()

    def wait(self, done: Callable[[], object], timeout_s: float = PATIENCE_S) -> None:
        with self._changed:
            if not self._changed.wait_for(lambda: done() or self.end, timeout_s):
                raise TimeoutError
            if not done():
                raise ConnectionResetError(f"the connection ended: {self.end}")

    def open_stream(self) -> "QuicStream":
        with self._changed:
            number = self.connection.get_next_available_stream_id()
            self.connection.send_stream_data(number, b"")
        return QuicStream(self, number)

    def rebind(self) -> None:
        """Goes on from another port, as after a NAT has forgotten it."""
        with self._changed:
            old, self.socket = self.socket, self._open_socket()
            old.close()

    def close(self) -> None:
        self.do(lambda connection: connection.close())
        self._stopping = True
        self._thread.join()
        self.socket.close()

    def _transmit(self) -> None:
        for datagram, _ in self.connection.datagrams_to_send(time.monotonic()):
            with contextlib.suppress(OSError):
                if not self.mute:
                    self.socket.send(datagram)

    def _run(self) -> None:
        while not self._stopping:
            with self._changed:
                wait_s = min((self.connection.get_timer() or float("inf")) - time.monotonic(), 0.02)
            with contextlib.suppress(OSError, ValueError):
                select.select([self.socket], [], [], max(wait_s, 0))
            with self._changed:
                self._turn()
                self._changed.notify_all()

    def _turn(self) -> None:
        with contextlib.suppress(OSError):
            while datagram := self.socket.recv(2048):
                if not self.mute:
                    self.connection.receive_datagram(datagram, self.address, time.monotonic())
        if (self.connection.get_timer() or float("inf")) <= time.monotonic():
            self.connection.handle_timer(time.monotonic())
        while event := self.connection.next_event():
            if isinstance(event, events.StreamDataReceived):
                self.received[event.stream_id] += event.data
                if event.end_stream:
                    self.finished.add(event.stream_id)
            elif isinstance(event, events.HandshakeCompleted):
                self.handshake = event
            elif isinstance(event, events.ConnectionTerminated):
                self.end = event
        self._transmit()


class QuicStream(Stream):
    def __init__(self, peer: QuicPeer, number: int) -> None:
        self.peer, self.number, self.received = peer, number, bytearray()

    def send(self, data: bytes, finish: bool = False) -> None:
        self.peer.do(lambda connection: connection.send_stream_data(self.number, data, finish))

    def fill(self, size: int, timeout_s: float) -> None:
        def enough() -> bool:
            self.received += self.peer.received.pop(self.number, b"")
            return len(self.received) >= size

        self.peer.wait(enough, timeout_s)

    def hold(self, held: bool = True) -> None:
        """While it is held, the broker can send no more than the window that it has."""
        connection = self.peer.connection
        connection.held = connection.held | {self.number} if held else connection.held - {self.number}

    def close(self) -> None:
        self.peer.close()
