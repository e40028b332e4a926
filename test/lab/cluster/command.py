"""HAProxy spreads subscribers and sites over three brokers. One is killed, and every message is accounted for."""

import argparse
import itertools
import math
import resource
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from lab import LabError
from lab.cluster import machines
from lab.cluster.crowd import Crowd, Member
from lab.devices.device_run import argument
from lab.network.system import Trees, enter_namespace, namespace, require_privileges
from lab.report import summary
from lab.running.broker import PATIENCE_S, Broker
from lab.settings import schema
from lab.settings.units import figure

PAYLOAD_BYTES = 100
TICK_S = 0.1
TICKS_PER_BROADCAST = 10
# Of commands to single subscribers, and of sites' readings.
MESSAGES_PER_TICK = 10
# Below `maxconn` in haproxy.cfg.
CLIENTS_PER_PROXY = 8000
VICTIM = "b"
LONGEST_MOVE_S = 60


@dataclass(frozen=True)
class Sent:
    kind: str
    publisher: Member
    audience: list[Member]
    at_s: float


@dataclass(frozen=True)
class Usage:
    resident_bytes: int
    cpu_s: float


def _usage(brokers: list[Broker]) -> Usage:
    samples = [broker.sample(0) for broker in brokers]
    return Usage(sum(each.resident_bytes for each in samples if each), sum(broker.cpu_s() for broker in brokers))


class Trial:
    def __init__(self, arguments: argparse.Namespace, stack: ExitStack) -> None:
        names = [f"device{number}" for number in range(arguments.subscribers)]
        self.sites = [f"site{number}" for number in range(arguments.sites)]
        proxy_count = math.ceil((len(names) + len(self.sites)) / CLIENTS_PER_PROXY)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lanes-cluster-", dir="/var/tmp")))
        where = stack.enter_context(namespace())
        enter_namespace(where.path)
        users = [*names, *self.sites, "application"]
        self.machines = machines.Machines(Trees.from_environment().prefix("lanes"), where, folder, stack, users)
        self.crowd = stack.enter_context(closing(Crowd(machines.PASSWORD)))
        self.sent: list[Sent] = []
        self.ticks = itertools.count()

        hub = self.machines.start_hub()
        self.fronts = {name: self.machines.start_front(name) for name in machines.FRONTS}
        proxies = [self.machines.start_proxy(number) for number in range(proxy_count)]
        empty, empty_proxies = self.usage(), sum(map(machines.resident_bytes, proxies))
        self.application = self.crowd.add("application", machines.HUB, ["up/#"])
        self.subscribers = [
            self.crowd.add(name, (machines.proxy_address(number % proxy_count), 1883), ["down/all/#", f"down/{name}/#"])
            for number, name in enumerate(names)
        ]
        self.await_all_served()
        self.subscriber_bytes = (self.usage().resident_bytes - empty.resident_bytes) / len(names)
        self.proxy_bytes = (sum(map(machines.resident_bytes, proxies)) - empty_proxies) / len(names)

        self.machines.start_sites(self.sites, proxy_count)
        self.sensor = self.crowd.add("sensor", machines.EDGE, [])
        self.await_all_served()
        if not self.crowd.serve_until(lambda: all(hub.has_client(f"front-{name}") for name in self.fronts), PATIENCE_S):
            raise LabError(f"not every broker reached the hub. {hub.log_tail()}")
        self.await_routes()

    def usage(self) -> Usage:
        return _usage(list(self.fronts.values()))

    def await_all_served(self) -> None:
        crowd = self.crowd
        if not crowd.serve_until(lambda: crowd.served == len(crowd.members), PATIENCE_S + len(crowd.members) / 50):
            raise LabError(f"only {crowd.served:,} of {len(crowd.members):,} clients could connect")

    def await_routes(self) -> None:
        """A message from each site and one to everybody show that all bridges stand."""
        for site in self.sites:
            self.publish("readings", self.sensor, f"up/{site}/reading", [self.application])
        self.publish("broadcasts", self.application, "down/all/news", self.subscribers)
        if not self.drain():
            raise LabError("messages did not arrive, before any broker was killed")

    def publish(self, kind: str, publisher: Member, topic: str, audience: list[Member]) -> None:
        self.crowd.publish(publisher, topic, len(self.sent), PAYLOAD_BYTES)
        self.sent.append(Sent(kind, publisher, audience, time.monotonic()))

    def load(self, duration_s: float) -> None:
        start_s = time.monotonic()
        for step in range(round(duration_s / TICK_S)):
            while time.monotonic() < start_s + step * TICK_S:
                self.crowd.turn()
            tick = next(self.ticks)
            if tick % TICKS_PER_BROADCAST == 0:
                self.publish("broadcasts", self.application, "down/all/news", self.subscribers)
            for number in range(tick * MESSAGES_PER_TICK, (tick + 1) * MESSAGES_PER_TICK):
                subscriber, site = (
                    self.subscribers[number % len(self.subscribers)],
                    self.sites[number % len(self.sites)],
                )
                self.publish("commands", self.application, f"down/{subscriber.name}/command", [subscriber])
                self.publish("readings", self.sensor, f"up/{site}/reading", [self.application])

    def drain(self) -> bool:
        """Returns whether everything arrived, rather than nothing more for a long time."""
        crowd, due, before = self.crowd, sum(len(each.audience) for each in self.sent), -1

        def is_drained() -> bool:
            return crowd.first_arrivals >= due and not (self.sensor.unacknowledged or self.application.unacknowledged)

        while not is_drained() and crowd.first_arrivals > before:
            before = crowd.first_arrivals
            crowd.serve_until(is_drained, PATIENCE_S)
        return is_drained()

    def account(self, kind: str) -> list[int]:
        """Acknowledged messages, and of their deliveries: those due, those that arrived, extra copies, those lost."""
        ours = [(n, each) for n, each in enumerate(self.sent) if each.kind == kind and n in each.publisher.acknowledged]
        copies = [member.arrivals[serial] for serial, each in ours for member in each.audience]
        arrived = len(copies) - copies.count(0)
        return [len(ours), len(copies), arrived, sum(copies) - arrived, copies.count(0)]

    def longest_delay_s(self, kind: str) -> float:
        arrivals = self.crowd.last_arrival_s.items()
        return max(at_s - self.sent[serial].at_s for serial, at_s in arrivals if self.sent[serial].kind == kind)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="./dev lab cluster", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--subscribers", type=argument(schema.whole(1, 25_000)), default=10_000, help="with sessions, at QoS 1")
    add("--sites", type=argument(schema.whole(1, 5000)), default=500, help="bridged over TLS")
    add("--seconds", type=argument(schema.whole(1, 600)), default=15, help="of load before, in and after the outage")
    return parser


def main(argv: list[str]) -> None:
    arguments = _parser().parse_args(argv)
    require_privileges()
    _, limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    with ExitStack() as stack:
        trial = Trial(arguments, stack)
        before, arrivals_before = trial.usage(), trial.crowd.first_arrivals
        trial.load(arguments.seconds)
        cpu_s = (trial.usage().cpu_s - before.cpu_s) / max(trial.crowd.first_arrivals - arrivals_before, 1)
        # The kill comes with a broadcast on its way.
        trial.load(TICK_S)
        trial.fronts[VICTIM].kill()
        trial.load(arguments.seconds)
        for _ in range(LONGEST_MOVE_S):
            if not all(member.is_served for member in trial.subscribers):
                trial.load(1)
        moved, longest_absence_s = len(trial.crowd.absences_s), max(trial.crowd.absences_s, default=0)
        trial.machines.start_front(VICTIM)
        trial.load(arguments.seconds)
        trial.drain()

    accounts = {kind: trial.account(kind) for kind in ("broadcasts", "commands", "readings")}
    rows = [["messages", "acknowledged", "deliveries due", "arrived", "doubled", "lost", "latest (s)"]]
    for kind, counts in accounts.items():
        rows.append([kind, *(f"{count:,}" for count in counts), figure(trial.longest_delay_s(kind))])
    costs = [
        ["measure", "value"],
        ["subscribers that moved", f"{moved:,} of {arguments.subscribers:,}"],
        ["their longest absence (s)", figure(longest_absence_s)],
        ["broker RSS for each subscriber (KB)", figure(trial.subscriber_bytes / 1000)],
        ["HAProxy RSS for each subscriber (KB)", figure(trial.proxy_bytes / 1000)],
        ["broker CPU per delivery (µs)", figure(cpu_s * 1e6)],
    ]
    print(summary.as_text(rows), summary.as_text(costs), sep="\n\n")
    if any(counts[-1] for counts in accounts.values()):
        raise LabError("acknowledged messages were lost")
