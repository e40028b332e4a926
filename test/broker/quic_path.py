"""For tests of QUIC bridges: a way to a far end by UDP and TCP on one port number, which misbehaves on request."""

import contextlib
import select
import socket
import threading
from collections.abc import Callable

from broker.bridging import Link


class Path:
    """`drops(datagram)` decides for each datagram towards the far end, and `drops_back` for the others."""

    def __init__(self, target_port: int) -> None:
        self.drops: Callable[[bytes], bool] = lambda _: False
        self.drops_back: Callable[[bytes], bool] = lambda _: False
        self.ip_bytes = 0
        self._target = ("127.0.0.1", target_port)
        self._near = socket.socket(type=socket.SOCK_DGRAM)
        while True:
            self.tcp = Link(target_port)
            with contextlib.suppress(OSError):
                self._near.bind(("127.0.0.1", self.tcp.port))
                break
            self.tcp.close()
        self._near.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
        self.port = self.tcp.port
        self._source = 1
        self._mappings: dict[tuple[int, tuple[str, int]], socket.socket] = {}
        self._closed = False
        self._thread = threading.Thread(target=self._forward, daemon=True)
        self._thread.start()

    def block_udp(self, blocked: bool = True) -> None:
        self.drops = self.drops_back = lambda _: blocked

    def change_address(self) -> None:
        """As a NAT would: the far end sees another address, and the old one is dead."""
        self._source += 1

    def close(self) -> None:
        self._closed = True
        self._thread.join()
        for end in (self._near, *self._mappings.values()):
            end.close()
        self.tcp.close()

    def _outer_end(self, sender: tuple[str, int]) -> socket.socket:
        if (self._source, sender) not in self._mappings:
            end = self._mappings[self._source, sender] = socket.socket(type=socket.SOCK_DGRAM)
            end.bind((f"127.0.0.{self._source}", 0))
        return self._mappings[self._source, sender]

    def _forward(self) -> None:
        while not self._closed:
            senders = {end: sender for (source, sender), end in self._mappings.items() if source == self._source}
            for end in select.select([self._near, *senders], [], [], 0.05)[0]:
                datagram, sender = end.recvfrom(2000)
                self.ip_bytes += len(datagram) + 28
                if end is self._near and not self.drops(datagram):
                    self._outer_end(sender).sendto(datagram, self._target)
                elif end is not self._near and not self.drops_back(datagram):
                    self._near.sendto(datagram, senders[end])
