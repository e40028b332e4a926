"""Measures what a long backlog for one offline session costs this broker and stock Mosquitto."""

import argparse
import contextlib
import itertools
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from broker import bulk
from broker.harness import Broker

CONFIG = "max_queued_messages 0\nmax_inflight_messages 1000\n"
SETTLING_S = 3


def processor_s(broker: Broker) -> float:
    return sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{broker.pid}/task").glob("*/schedstat")) / 1e9


@contextlib.contextmanager
def running(stock: bool, budget: str, autosave_s: int) -> Iterator[Broker]:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        config = CONFIG + f"autosave_interval {autosave_s}"
        broker = Broker(Path(folder), config, stock=stock, persistence="builtin" if autosave_s else None)
        broker.options |= {} if stock else {"memory_budget": budget}
        try:
            broker.start()
            away = broker.connect("away", clean=False, version=4)
            away.subscribe("m", 1)
            away.disconnect()
            yield broker
        finally:
            broker.finish()


def worst_ping_ms(broker: Broker, seconds: float) -> float:
    client, end, worst_s = broker.connect(version=4), time.monotonic() + seconds, 0.0
    while (began := time.monotonic()) < end:
        client.ping()
        worst_s = max(worst_s, time.monotonic() - began)
        time.sleep(0.005)
    return worst_s * 1000


def measure(broker: Broker, numbers: range, size: int, autosave_s: int) -> dict[str, float]:
    began = time.monotonic()
    bulk.publish(broker.connect(version=4), numbers, "m", size)
    figures = {"Time to fill, s": time.monotonic() - began}
    if autosave_s:
        figures["Slowest ping over two saves, ms"] = worst_ping_ms(broker, 2.5 * autosave_s)
    began = time.monotonic()
    arriving = itertools.islice(bulk.numbers(broker.connect("away", clean=False, version=4)), len(numbers))
    if any(number != got for number, got in zip(numbers, arriving, strict=True)):
        raise SystemExit("backlog: a message was lost or out of order")
    figures["Time to drain, s"] = time.monotonic() - began
    figures["Processor time, s"] = processor_s(broker)
    time.sleep(SETTLING_S)
    figures["Peak resident, MB"] = broker.memory_bytes("VmHWM") / 2**20
    figures["Resident after, MB"] = broker.memory_bytes() / 2**20
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev backlog", description=__doc__)
    parser.add_argument("--messages", type=int, default=1_000_000, help="how many (default: %(default)s)")
    parser.add_argument("--size", type=int, default=200, help="bytes in each, at least 4 (default: %(default)s)")
    parser.add_argument("--budget", default="64MB", help="memory_budget (default: %(default)s)")
    parser.add_argument("--autosave", type=int, default=0, metavar="S", help="save mosquitto.db so often, and ping")
    given = parser.parse_args()
    if given.messages < 1 or given.size < 4 or given.autosave < 0:
        parser.error("--messages must be at least 1, --size at least 4, and --autosave at least 0")
    results = []
    for stock in (True, False):
        with running(stock, given.budget, given.autosave) as broker:
            results.append(measure(broker, range(given.messages), given.size, given.autosave))
    print(f"{'':32}{'stock':>10}{'lanes':>10}{'ratio':>10}")
    for name, theirs in results[0].items():
        print(f"{name:32}{theirs:10.2f}{results[1][name]:10.2f}{results[1][name] / theirs:10.3f}")


if __name__ == "__main__":
    main()
