"""A relay on loopback that notes the length of each TLS record on its way from a broker to one client."""

import contextlib
import socket
import threading

from broker.harness import PATIENCE_S

HEADER_BYTES = 5
# What TLS 1.3 adds to a record's content: its type, and the cipher's tag.
SEAL_BYTES = 17


class RecordWatcher(contextlib.AbstractContextManager["RecordWatcher"]):
    def __init__(self, broker_port: int) -> None:
        self.lengths: list[int] = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(PATIENCE_S)
        self._ends = [self._listener]
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._relay, args=[broker_port], daemon=True).start()

    def __exit__(self, *_: object) -> None:
        for end in self._ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()

    def _relay(self, broker_port: int) -> None:
        with contextlib.suppress(OSError):
            client, _ = self._listener.accept()
            broker = socket.create_connection(("127.0.0.1", broker_port))
            self._ends += [client, broker]
            for end in (client, broker):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._copy, args=[client, broker], daemon=True).start()
            with broker.makefile("rb") as records:
                while header := records.read(HEADER_BYTES):
                    self.lengths.append(int.from_bytes(header[3:]))
                    client.sendall(header + records.read(self.lengths[-1]))

    @staticmethod
    def _copy(source: socket.socket, target: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
