"""Byte streams to a broker, one for each kind of listener. Nothing is read until asked for, so a test can stall."""

import base64
import os
import socket
import ssl
import struct
from pathlib import Path

from .waiting import PATIENCE_S

TRANSPORTS = ("tcp", "tls", "ws", "wss", "unix", "proxy1", "proxy2")

WS_CONTINUATION, WS_BINARY, WS_CLOSE, WS_PING, WS_PONG = 0, 2, 8, 9, 10
PROXY2_TCP4 = b"\r\n\r\n\0\r\nQUIT\n\x21\x11"


class Stream:
    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        self.received = bytearray()

    def send(self, data: bytes) -> None:
        self.socket.settimeout(PATIENCE_S)
        self.socket.sendall(data)

    def fill(self, size: int, timeout_s: float) -> None:
        """Reads until `received` holds `size` bytes, and no further. A timeout loses nothing."""
        self.socket.settimeout(timeout_s)
        while len(self.received) < size:
            data = self.socket.recv(size - len(self.received))
            if not data:
                raise ConnectionResetError("the broker closed the connection")
            self.received += data

    def take(self, size: int) -> bytes:
        data = bytes(self.received[:size])
        del self.received[:size]
        return data

    def close(self) -> None:
        self.socket.close()


class WebSocketStream(Stream):
    def __init__(self, sock: socket.socket) -> None:
        super().__init__(sock)
        self._wire = Stream(sock)
        self._wire.send(
            b"GET /mqtt HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            b"Sec-WebSocket-Key: " + base64.b64encode(os.urandom(16)) + b"\r\n"
            b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Protocol: mqtt\r\n\r\n"
        )
        while not self._wire.received.endswith(b"\r\n\r\n"):
            self._wire.fill(len(self._wire.received) + 1, PATIENCE_S)
        response = self._wire.take(len(self._wire.received))
        assert response.startswith(b"HTTP/1.1 101"), response

    def send(self, data: bytes) -> None:
        self.send_frame(WS_BINARY, data)

    def send_frame(self, opcode: int, data: bytes) -> None:
        if len(data) < 126:
            length = struct.pack("!B", 0x80 | len(data))
        elif len(data) < 1 << 16:
            length = struct.pack("!BH", 0x80 | 126, len(data))
        else:
            length = struct.pack("!BQ", 0x80 | 127, len(data))
        # A mask of zeros leaves the data as it is.
        self._wire.send(bytes([0x80 | opcode]) + length + bytes(4) + data)

    def fill(self, size: int, timeout_s: float) -> None:
        while len(self.received) < size:
            opcode, data = self._read_frame(timeout_s)
            if opcode == WS_CLOSE:
                raise ConnectionResetError("the broker closed the WebSocket")
            if opcode == WS_PING:
                self.send_frame(WS_PONG, data)
            elif opcode != WS_PONG:
                assert opcode in (WS_BINARY, WS_CONTINUATION), f"a frame has opcode {opcode}"
                self.received += data

    def _read_frame(self, timeout_s: float) -> tuple[int, bytes]:
        wire = self._wire
        wire.fill(2, timeout_s)
        opcode, length = wire.received[0] & 0x7F, wire.received[1]
        assert length < 0x80, "the broker masked a frame"
        header_bytes = {126: 4, 127: 10}.get(length, 2)
        if header_bytes > 2:
            wire.fill(header_bytes, timeout_s)
            length = int.from_bytes(wire.received[2:header_bytes])
        wire.fill(header_bytes + length, timeout_s)
        wire.take(header_bytes)
        return opcode, wire.take(length)


def proxy_header(transport: str, source: str) -> bytes:
    if transport == "proxy1":
        return f"PROXY TCP4 {source} 127.0.0.1 40000 1883\r\n".encode()
    addresses = socket.inet_aton(source) + socket.inet_aton("127.0.0.1") + struct.pack("!HH", 40000, 1883)
    return PROXY2_TCP4 + len(addresses).to_bytes(2) + addresses


def open_stream(
    transport: str,
    address: int | Path,
    cafile: Path | None = None,
    rcvbuf: int | None = None,
    source: str | None = None,
) -> Stream:
    """Connects to a loopback port or a Unix socket. `source` is a 127.x address, or any that a PROXY header claims."""
    if transport == "quic":
        from .quic import QuicPeer  # aioquic is slow to import, and few tests need it

        assert isinstance(address, int)
        return QuicPeer(address, cafile).open_stream()
    sock = socket.socket(socket.AF_UNIX if transport == "unix" else socket.AF_INET)
    try:
        sock.settimeout(PATIENCE_S)
        if rcvbuf:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, rcvbuf)
        if transport == "unix":
            sock.connect(str(address))
            return Stream(sock)
        proxied = transport.startswith("proxy")
        if source and not proxied:
            sock.bind((source, 0))
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.connect(("127.0.0.1", address))
        if proxied:
            sock.sendall(proxy_header(transport, source or "192.0.2.1"))
        if transport in ("tls", "wss"):
            sock = ssl.create_default_context(cafile=cafile).wrap_socket(sock, server_hostname="localhost")
        return WebSocketStream(sock) if transport in ("ws", "wss") else Stream(sock)
    except BaseException:
        sock.close()
        raise
