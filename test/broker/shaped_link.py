"""Puts a test's broker and its subscribers on either side of one of the lab's links."""

import os
import re
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import NamedTuple

import pytest

from broker.harness import PATIENCE_S, Client
from broker.harness.transport import Stream
from lab import LabError
from lab.network.hosts import CLOUD_ADDRESS, Network, Wire
from lab.network.system import Trees, enter_namespace, require_privileges
from lab.settings import schema
from lab.settings.scenario import Scenario

PORT = 1883
LISTENER = f"listener {PORT} {CLOUD_ADDRESS}\nallow_anonymous true"
SO_RCVBUFFORCE = 33
# The kernel then takes all that a test sends, so the link's traffic does not depend on when the test gets to read.
ROOMY_BUFFER_BYTES = 4_000_000


class Connection(NamedTuple):
    """What the kernel says of the broker's end."""

    written_bytes: int
    acked_bytes: int
    limit_bit_s: int | None
    is_bbr: bool


class ShapedLink:
    def __init__(self, stack: ExitStack, settings: dict[str, str]) -> None:
        scenario = schema.build(Scenario, {"duration": "1 h", "links": {"wan": settings}})
        network = Network(scenario, Trees.from_environment(), stack)
        self.cloud = network.cloud.namespace
        (self._wire,) = network.wires["wan"]
        self._shape = scenario.links["wan"].shape
        self._stack = stack

    @property
    def wire(self) -> Wire:
        return self._wire

    def set_loss(self, loss: float) -> None:
        self._wire.apply(replace(self._shape, loss=loss))

    def set_rate(self, rate_bit_s: float) -> None:
        self._wire.apply(replace(self._shape, rate_bit_s=rate_bit_s))

    def carried_bytes(self) -> int:
        return self._wire.carried()[1]

    def connect(self, client_id: str, buffer_bytes: int = ROOMY_BUFFER_BYTES) -> Client:
        """From behind the link, to a broker that has LISTENER."""
        with inside(self._wire.site.namespace.path):
            end = self._stack.enter_context(socket.socket())
        end.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, buffer_bytes)
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        end.settimeout(PATIENCE_S)
        end.connect((CLOUD_ADDRESS, PORT))
        return Client(Stream(end), client_id)

    def connections(self) -> list[Connection]:
        found = []
        for line in self.cloud.run("ss", "-tniOH", "state", "established", f"sport = :{PORT}").splitlines():
            acked = re.search(r" bytes_acked:(\d+)", line)
            # TCP's own rate comes first. The socket's limit follows it, if there is one.
            limit = re.search(r" pacing_rate \d+bps/(\d+)bps", line)
            acked_bytes, queued_bytes = int(acked[1]) if acked else 0, int(line.split()[1])
            limit_bit_s = int(limit[1]) if limit else None
            found.append(Connection(acked_bytes + queued_bytes, acked_bytes, limit_bit_s, "bbr" in line.split()))
        return found


@contextmanager
def inside(namespace_path: str) -> Iterator[None]:
    with open("/proc/thread-self/ns/net") as home:
        enter_namespace(namespace_path)
        try:
            yield
        finally:
            enter_namespace(f"/proc/{os.getpid()}/fd/{home.fileno()}")


@contextmanager
def shaped_link(**settings: str) -> Iterator[ShapedLink]:
    """Takes the keys of a scenario's link. Meanwhile the caller, and any broker that it starts, is on the near side."""
    try:
        require_privileges()
    except LabError as error:
        pytest.skip(str(error))
    with ExitStack() as stack:
        link = ShapedLink(stack, settings)
        stack.enter_context(inside(link.cloud.path))
        yield link
