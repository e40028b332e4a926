"""Someone else's traffic on a link: TCP flows that take all they can get, or UDP at a fixed rate.

It runs as a process of its own, which enters both ends' namespaces, and waits for a line with its start and end.
At the end it prints how many bytes its TCP flows delivered.
"""

import os
import socket
import sys
import threading
import time
from contextlib import suppress

from lab.network.hosts import Host
from lab.network.system import ROOT, Process, enter_namespace
from lab.settings.scenario import CrossTraffic

PACKET_BYTES = 1500
UDP_PAYLOAD = bytes(PACKET_BYTES - 28)
CHUNK = bytes(65536)
# On a busy machine it would otherwise start late, or fail to fill the link.
NICENESS = -10


def start(traffic: CrossTraffic, cloud: Host, site: Host) -> Process:
    source, sink = (cloud, site) if traffic.direction == "down" else (site, cloud)
    ends = (source.namespace.path, sink.namespace.path, sink.address)
    command = ("env", f"PYTHONPATH={ROOT / 'test'}", sys.executable, "-m", __name__)
    return Process(*command, *ends, traffic.flows, traffic.rate_bit_s or 0, niceness=NICENESS)


def _socket_in(namespace_path: str, kind: int) -> socket.socket:
    enter_namespace(namespace_path)
    return socket.socket(socket.AF_INET, kind)


def _sleep_until(moment_s: float) -> None:
    time.sleep(max(0, moment_s - time.monotonic()))


def _sink(listener: socket.socket, counts: list[int], flow: int) -> None:
    with suppress(ConnectionError), listener.accept()[0] as connection:
        while received := connection.recv(len(CHUNK)):
            counts[flow] += len(received)


def _send_tcp(sender: socket.socket, address: tuple[str, int]) -> None:
    with suppress(ConnectionError):
        # Or megabytes would still be on their way when the traffic should end.
        sender.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, len(CHUNK))
        sender.connect(address)
        while True:
            sender.sendall(CHUNK)


def _send_udp(sender: socket.socket, address: tuple[str, int], rate_bit_s: float) -> None:
    due_s = time.monotonic()
    while True:
        sender.sendto(UDP_PAYLOAD, address)
        due_s += PACKET_BYTES * 8 / rate_bit_s
        _sleep_until(due_s)


def _main(source_path: str, sink_path: str, sink_address: str, flows_text: str, rate_text: str) -> None:
    flows, rate_bit_s = int(flows_text), float(rate_text)
    kind = socket.SOCK_DGRAM if rate_bit_s else socket.SOCK_STREAM
    listener = _socket_in(sink_path, kind)
    listener.bind((sink_address, 0))
    address = listener.getsockname()
    threads, counts = [], [0] * flows
    for flow in range(flows):
        sender = _socket_in(source_path, kind)
        if rate_bit_s:
            threads.append(threading.Thread(target=_send_udp, args=(sender, address, rate_bit_s / flows)))
        else:
            listener.listen(flows)
            threads.append(threading.Thread(target=_sink, args=(listener, counts, flow)))
            threads.append(threading.Thread(target=_send_tcp, args=(sender, address)))
    print("ready", flush=True)
    start_s, end_s = map(float, input().split())
    _sleep_until(start_s)
    for thread in threads:
        thread.start()
    _sleep_until(end_s)
    print(sum(counts), flush=True)
    os._exit(0)


if __name__ == "__main__":
    _main(*sys.argv[1:])
