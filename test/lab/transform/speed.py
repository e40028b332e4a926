"""Measures a transform of 1.5 KB payloads beside a Python client, and pings beside an endless program."""

import argparse
import json
import os
import select
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from broker.harness import Broker, Client, Message, wait_until
from broker.harness.packets import encode_publish
from lab import LabError
from lab.network.system import enter_namespace, namespace, require_privileges
from lab.report import summary
from lab.transform import payloads

TOPIC = "south/hub1"
PAYLOAD = payloads.south(1500)
PROGRAM = payloads.PROGRAMS / "south.jq"
# So many messages are on their way at once, which keeps every stage busy and fills no queue.
WINDOW = 600
ROOMY = "set_tcp_nodelay true\nmax_inflight_messages 1000\nlog_type error\nlog_type warning\nlog_type information"
PATIENCE_S = 10
PATHS = {
    "python": "stock, a Python client, stock",
    "between": "stock, Lanes, stock",
    "journal": "stock, Lanes with a journal, stock",
    "edge": "Lanes, stock",
}


class Brokers(ExitStack):
    def start(self, config: str = "", **arguments: Any) -> Broker:
        broker = Broker(Path(self.enter_context(tempfile.TemporaryDirectory())), f"{ROOMY}\n{config}", **arguments)
        self.callback(broker.finish)
        broker.start()
        return broker


def _connection(name: str, broker: Broker, *topics: str) -> str:
    lines = [f"connection {name}", f"address 127.0.0.1:{broker.port}", "bridge_protocol_version mqttv50"]
    return "\n".join(
        [*lines, "notifications false", "bridge_receive_maximum 1000", *(f"topic {t}" for t in topics), ""]
    )


@contextmanager
def _path(name: str, qos: int, transformed: bool = True) -> Iterator[tuple[Client, Client]]:
    """A publisher at one end, and a subscriber at the other."""
    with Brokers() as brokers:
        destination = brokers.start(stock=True)
        out = _connection("destination", destination, "model/# out 1", "south/# out 1")
        line = f"{'destination south/# out' if name == 'edge' else 'source south/# in'} {PROGRAM}"
        options: dict[str, Any] = {"transform": line} if transformed else {}
        source = brokers.start(out, **options) if name == "edge" else brokers.start(stock=True)
        if name == "python":
            arguments = ["-m", "lab.transform.python_bridge", str(source.port), str(destination.port), str(qos)]
            brokers.callback(brokers.enter_context(subprocess.Popen([sys.executable, *arguments])).kill)
        elif name != "edge":
            both = out + _connection("source", source, "south/# in 1")
            brokers.start(both, persistence="builtin" if name == "journal" else None, **options)
        publisher, subscriber = source.connect(version=4), destination.connect(version=4)
        subscriber.subscribe("#", qos)

        def crosses() -> list[Message]:
            publisher.publish(TOPIC, PAYLOAD, qos=0)
            return subscriber.receive_for(0.2)

        result = json.loads(wait_until(crosses, "the bridges", PATIENCE_S)[0].payload)
        if result.get("values" if transformed else "sensors") != json.loads(PAYLOAD)["sensors"]:
            raise LabError(f"{PATHS[name]}: the output is wrong")
        yield publisher, subscriber


def _messages_per_second(publisher: Client, subscriber: Client, qos: int, seconds: float) -> float:
    """Works on whole buffers, since all packets are alike, so that the load costs next to nothing."""
    publisher.publish(TOPIC, PAYLOAD, qos)
    sample = subscriber.receive()
    size = len(encode_publish(4, sample).encode())
    id_at = size - len(sample.payload) - 2
    packets = [encode_publish(4, Message(TOPIC, PAYLOAD, qos, packet_id=n + 1)).encode() for n in range(8 * WINDOW)]
    out, into = publisher.stream.socket, subscriber.stream.socket
    sent, received, rest, began = 0, 0, b"", time.monotonic()
    while (elapsed_s := time.monotonic() - began) < seconds or received < sent:
        if elapsed_s < seconds and (room := WINDOW - (sent - received)) >= WINDOW // 8:
            out.sendall(b"".join(packets[n % len(packets)] for n in range(sent, sent + room)))
            sent += room
        readable, _, _ = select.select([out, into], [], [], PATIENCE_S)
        if not readable:
            raise LabError(f"{sent - received} of {sent} messages were lost")
        if out in readable:
            out.recv(1 << 16)
        if into in readable:
            data = rest + into.recv(1 << 18)
            whole = len(data) // size * size
            if qos:
                into.sendall(b"".join(b"\x40\x02" + data[at : at + 2] for at in range(id_at, whole, size)))
            received, rest = received + whole // size, data[whole:]
        time.sleep(0.001)
    return received / elapsed_s


def _times_ms(action: Callable[[], object], seconds: float) -> list[float]:
    times, end = [], time.monotonic() + seconds
    while (began := time.monotonic()) < end:
        action()
        times.append((time.monotonic() - began) * 1000)
        time.sleep(0.005)
    return times


def _median_ms(publisher: Client, subscriber: Client, qos: int, seconds: float) -> float:
    def cross() -> None:
        publisher.send_publish(TOPIC, PAYLOAD, qos)
        subscriber.receive(timeout_s=PATIENCE_S)

    return statistics.median(_times_ms(cross, seconds))


def _compare(paths: list[str], qos: int, seconds: float) -> Iterator[list[str]]:
    python_rate = None
    for name in paths:
        with _path(name, qos) as clients:
            median_ms, rate = _median_ms(*clients, qos, seconds / 3), _messages_per_second(*clients, qos, seconds)
        added = ""
        if name == "python":
            python_rate = rate
        else:
            with _path(name, qos, transformed=False) as clients:
                added = f"{median_ms - _median_ms(*clients, qos, seconds / 3):.2f}"
        times = f"{rate / python_rate:.1f}" if python_rate else ""
        yield [PATHS[name], str(qos), f"{rate:,.0f}", times, f"{median_ms:.2f}", added]


def _pings(seconds: float) -> str:
    with Brokers() as brokers:
        program = Path(brokers.enter_context(tempfile.TemporaryDirectory())) / "endless.jq"
        program.write_text("def forever: forever; forever")
        out = _connection("destination", brokers.start(stock=True), "# out 1")
        broker = brokers.start(out, transform=f"destination # out {program}")
        client = broker.connect()
        for number in range(int(4 * seconds) + 8):
            client.publish(f"south/hub{number}", PAYLOAD)
        times = sorted(_times_ms(client.ping, seconds))
        broker.wait_log("the program ran for more than")
    median, worst = statistics.median(times), times[-1]
    return f"While programs loop without end, {len(times)} pings: median {median:.2f} ms, worst {worst:.2f} ms"


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="./dev lab transform-speed", description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="of each run")
    parser.add_argument("--qos", type=int, nargs="+", choices=[0, 1], default=[0, 1])
    parser.add_argument("--paths", nargs="+", choices=list(PATHS), default=list(PATHS))
    arguments = parser.parse_args(argv)
    require_privileges()
    rows = [["path", "QoS", "messages a second", "times Python", "median (ms)", "added by the transform (ms)"]]
    with namespace() as host:
        enter_namespace(host.path)
        for qos in arguments.qos:
            rows += _compare(arguments.paths, qos, arguments.seconds)
        print(
            summary.as_text(rows), f"\nOn {os.cpu_count()} cores, all on loopback", _pings(arguments.seconds), sep="\n"
        )
