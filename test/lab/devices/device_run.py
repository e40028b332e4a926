"""One run of devices catching up: they stand behind one shaped link, and a subscriber stands beside the broker."""

import argparse
import json
import os
import pwd
import select
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from lab import LabError
from lab.devices.device_roles import SMALLEST_PAYLOAD_BYTES
from lab.network.hosts import Network
from lab.network.system import Process, Trees, built
from lab.running.broker import NICENESS, Broker
from lab.running.broker_config import LARGEST_PACKET_BYTES, PORTS
from lab.settings import schema, units
from lab.settings.scenario import Scenario

T = TypeVar("T")
MOST_DEVICES = 150  # Paho waits with select(), and each device takes six of the 1024 descriptors that it can see
# A run is given up after this many times what the link needs, and a minute.
PATIENCE_FACTOR = 20
DATABASE_OVERHEAD = 3  # SQLite's pages, and a second copy in its log
MOST_RAM_BYTES = 10**9


@dataclass(frozen=True)
class Outcome:
    drain_s: float  # from connecting until the subscriber has the last recovered record
    first_done_s: float  # the same for the quickest device
    live_p99_s: float | None
    lost: int
    doubled: int
    misordered: int
    peak_resident_bytes: int
    cpu_s: float
    fleet_cpu_s: float
    fleet_lag_s: float  # the most that the devices' own process was late in making a live record


def argument(parse: Callable[[object], T]) -> Callable[[str], T]:
    def parse_argument(text: str) -> T:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(f'"{text}" is not {error}') from None

    return parse_argument


def new_parser(name: str, description: str | None, count: int, backlog: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"./dev lab {name}", description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    size = argument(schema.within(units.size_bytes, f"{SMALLEST_PAYLOAD_BYTES} B", "10 GB"))
    add("--devices", type=argument(schema.whole(1, MOST_DEVICES)), default=count, help="how many catch up at once")
    add("--backlog", type=size, default=backlog, help="what each device recorded in the outage")
    add("--record", type=size, default="1 KB", help="the payload of one record")
    add("--rate", default="20 Mbit/s", help="of the link that they share")
    add("--delay", default="25 ms", help="one way")
    add("--loss", default="0%", help="of packets")
    return parser


def record_count(arguments: argparse.Namespace) -> int:
    return max(1, int(arguments.backlog // arguments.record))


def scenario_of(arguments: argparse.Namespace) -> Scenario:
    link = {"rate": arguments.rate, "delay": arguments.delay, "loss": arguments.loss}
    return schema.build(Scenario, {"duration": 1, "links": {"wan": link}})


def link_limit_s(arguments: argparse.Namespace) -> float:
    """The time that the payloads alone take, in full TCP segments with timestamps, on Ethernet."""
    payload_bits: int = 8 * arguments.devices * record_count(arguments) * arguments.record
    return payload_bits * 1514 / 1448 / units.rate_bit_s(arguments.rate)


def _findings(process: Process, patience_s: float, broker: Broker) -> dict[str, Any]:
    if not select.select([process.output], [], [], patience_s)[0]:
        raise LabError(f"the devices did not catch up within {patience_s:.0f} s. {broker.log_tail()}")
    line = process.output.readline()
    if not line.startswith("{"):
        raise LabError(f"a program of the run said: {line.strip()}")
    findings: dict[str, Any] = json.loads(line)
    return findings


def _config(prefix: Path, folder: Path) -> str:
    return f"""user {pwd.getpwuid(os.geteuid()).pw_name}
allow_anonymous true
log_dest stderr
max_packet_size {LARGEST_PACKET_BYTES}
plugin {built(prefix / "lib/mosquitto_lanes.so")}
persistence true
persistence_location {folder}
listener {PORTS["tcp"]} 0.0.0.0
"""


def _history_folder(arguments: argparse.Namespace) -> str:
    """In RAM if it fits: real devices have a disk each, and do not wait for each other's flushes."""
    needed_bytes = DATABASE_OVERHEAD * arguments.devices * record_count(arguments) * (arguments.record + 50)
    return "/dev/shm" if needed_bytes < min(shutil.disk_usage("/dev/shm").free, MOST_RAM_BYTES) else "/var/tmp"


def run(arguments: argparse.Namespace, batch_bytes: int = 0, live_every_s: float = 0) -> Outcome:
    """With no `batch_bytes` the devices use the size that the broker suggests."""
    trees, scenario, records = Trees.from_environment(), scenario_of(arguments), record_count(arguments)
    patience_s = 60 + PATIENCE_FACTOR * max(link_limit_s(arguments), arguments.devices * records / 10_000)
    load = {"count": arguments.devices, "records": records, "record_bytes": arguments.record}
    load |= {"batch_bytes": batch_bytes, "live_every_s": live_every_s}
    role = (sys.executable, "-m", "lab.devices.device_roles")

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lanes-devices-", dir="/var/tmp")))
        histories = stack.enter_context(tempfile.TemporaryDirectory(dir=_history_folder(arguments)))
        network = Network(scenario, trees, stack)
        wire = network.wires["wan"][0]
        broker = Broker("cloud", network.cloud.namespace, folder, stack)
        broker.start(trees.prefix("lanes"), _config(trees.prefix("lanes"), folder), None)
        watcher = stack.enter_context(Process(*network.cloud.namespace.command(*role, "watcher"), niceness=NICENESS))
        fleet = stack.enter_context(
            Process(*wire.site.namespace.command(*role, "fleet", histories, json.dumps(load)), niceness=NICENESS)
        )
        watcher.await_ready()
        fleet.await_ready()
        wire.apply(scenario.links["wan"].shape)

        fleet.tell("go")
        sent = _findings(fleet, patience_s, broker)
        fleet_cpu_s = fleet.cpu_s()
        watcher.tell("finish")
        seen = _findings(watcher, patience_s, broker)
        sample, cpu_s = broker.sample(time.monotonic()), broker.cpu_s()
        if not sample or not seen["finished_s"]:
            raise LabError(f"the broker ended, or published nothing. {broker.log_tail()}")

    latencies_s = sorted(seen["live_latencies_s"])
    return Outcome(
        drain_s=max(seen["finished_s"]) - sent["start_s"],
        first_done_s=min(seen["finished_s"]) - sent["start_s"],
        live_p99_s=latencies_s[len(latencies_s) * 99 // 100] if latencies_s else None,
        lost=arguments.devices * records + sent["live_count"] - seen["distinct"],
        doubled=seen["doubled"],
        misordered=seen["misordered"],
        peak_resident_bytes=sample.peak_resident_bytes,
        cpu_s=cpu_s,
        fleet_cpu_s=fleet_cpu_s,
        fleet_lag_s=sent["lag_s"],
    )


def require_whole(outcomes: list[Outcome]) -> None:
    if any(outcome.lost or outcome.doubled or outcome.misordered for outcome in outcomes):
        raise LabError("records were lost, doubled or out of order")
