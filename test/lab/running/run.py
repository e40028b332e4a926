"""One run: one setting of a scenario, on one variant, in a network of its own."""

import csv
import json
import queue
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from lab import LabError
from lab.network import changes, cross_traffic
from lab.network.hosts import Network
from lab.network.system import Process, Trees, set_niceness
from lab.report.results import Delivery, PublisherCounts, Result, SubscriberCounts
from lab.running.broker import NICENESS, PATIENCE_S, Broker
from lab.running.broker_config import Certificate, bridge_client_id, build_of, config_lines
from lab.running.plan import make_plan
from lab.running.scraper import scrape
from lab.settings.clients import expand
from lab.settings.experiment import Setting

POLL_S = 0.05
# Beyond this the load generator's own lateness would show in the latency of small messages.
NOTABLE_LAG_S = 0.1
NOTABLE_CHANGE_LAG_S = 0.25
# Beyond this, late packets could decide a p99.
NOTABLE_LATE_SHARE = 0.01


class Cancelled(Exception):
    pass


class Run:
    def __init__(self, setting: Setting, variant: str, trees: Trees, folder: Path) -> None:
        self.result = Result(setting, variant, *expand(setting.scenario))
        self.folder = folder
        self.status = ""  # for the progress line; empty unless it is running
        self._scenario, self._trees = setting.scenario, trees
        self._cancelled = threading.Event()
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._brokers: list[Broker] = []
        self._zero_s = 0.0
        self._carried_before: list[tuple[int, int, int]] = []
        self._cpu_before_s: list[float] = []

    def cancel(self) -> None:
        self._cancelled.set()

    def execute(self) -> Result:
        self._stop_if_cancelled()
        self.status = "setting up"
        set_niceness(threading.get_native_id(), NICENESS)
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            with ExitStack() as stack:
                self._execute(stack)
        finally:
            self.status = ""
            set_niceness(threading.get_native_id(), 0)
        return self.result

    def _execute(self, stack: ExitStack) -> None:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="scratch-", dir=self.folder)))
        certificate = Certificate(scratch / "certificate.pem", scratch / "key.pem")
        if self._scenario.uses_tls:
            certificate.create()
        network = Network(self._scenario, self._trees, stack)
        self._start_brokers(network, certificate, scratch, stack)
        others = [
            (name, traffic, stack.enter_context(cross_traffic.start(traffic, network.cloud, wire.site)))
            for name, traffic in self._scenario.cross_traffic.items()
            for wire in network.wires[traffic.link]
        ]
        for _, _, process in others:
            process.await_ready()

        records = scratch / "records.csv"
        (scratch / "plan.json").write_text(json.dumps(make_plan(self.result, network, certificate, records)))
        self._start_load(scratch / "plan.json", network, stack)
        for _, traffic, process in others:
            until_s = traffic.until_s or self._scenario.duration_s
            process.tell(f"{self._zero_s + traffic.at_s} {self._zero_s + until_s}")
        self._measure(network)
        for name, traffic, process in others:
            until_s = traffic.until_s or self._scenario.duration_s
            if not traffic.rate_bit_s and until_s <= self._now_s() + 1:
                bit_s = 8 * int(process.output.readline() or 0) / (until_s - traffic.at_s)
                self.result.cross_bit_s[name] = self.result.cross_bit_s.get(name, 0) + bit_s
        with records.open() as rows:
            self.result.deliveries = [
                Delivery(int(subscriber), int(publisher), int(sequence), int(due_ns) / 1e9, int(arrived_ns) / 1e9)
                for subscriber, publisher, sequence, due_ns, arrived_ns in csv.reader(rows)
            ]

    def _stop_if_cancelled(self) -> None:
        if self._cancelled.is_set():
            raise Cancelled

    def _now_s(self) -> float:
        return time.monotonic() - self._zero_s

    def _start_brokers(self, network: Network, certificate: Certificate, scratch: Path, stack: ExitStack) -> None:
        variant = self._scenario.all_variants[self.result.variant]
        hosts = {"cloud": network.cloud} | ({"edge": network.edge} if self._scenario.bridges else {})
        for role, host in hosts.items():
            (scratch / role).mkdir()
            lines = config_lines(self._scenario, variant, role, self._trees, certificate)
            config = "".join(line.replace("{dir}", str(scratch / role)) + "\n" for line in lines)
            broker = Broker(role, host.namespace, self.folder, stack)
            broker.start(self._trees.prefix(build_of(variant, role)), config, self._scenario.broker.memory_limit_bytes)
            self._brokers.append(broker)
        deadline_s = time.monotonic() + PATIENCE_S
        while not all(self._brokers[0].has_client(bridge_client_id(name)) for name in self._scenario.bridges):
            self._cancelled.wait(POLL_S)
            self._stop_if_cancelled()
            if time.monotonic() > deadline_s or self._brokers[1].exit_status is not None:
                raise LabError(f"the bridge did not connect. {self._brokers[1].log_tail()}")

    def _start_load(self, plan: Path, network: Network, stack: ExitStack) -> None:
        self.status = "connecting"
        load = stack.enter_context(Process(self._trees.tool("lanes-load"), plan, niceness=NICENESS))

        def forward_lines() -> None:
            for line in load.output:
                self._lines.put(line)
            self._lines.put(None)

        reader = threading.Thread(target=forward_lines, daemon=True)
        reader.start()
        stack.callback(reader.join)
        stack.callback(load.kill)

        def set_links_and_go() -> None:
            changes.apply(self._scenario, network, 0)
            self._carried_before = [wire.carried() for wire in network.all_wires]
            self._cpu_before_s = [broker.cpu_s() for broker in self._brokers]
            load.tell("")

        while not self._zero_s:
            self._take_line(POLL_S, connected=set_links_and_go, start=self._note_start)

    def _take_line(self, wait_s: float, **handlers: Callable[..., None]) -> None:
        self._stop_if_cancelled()
        with suppress(queue.Empty):
            line = self._lines.get(timeout=max(0, wait_s)) or "it ended without a word"
            kind, *numbers = line.split()
            if kind not in handlers:
                raise LabError(f"the load generator stopped: {line.strip()}. {self._brokers[-1].log_tail()}")
            handlers[kind](*map(int, numbers))

    def _note_start(self, zero_ns: int) -> None:
        self._zero_s = zero_ns / 1e9

    def _note_progress(self, delivered: int, expected: int) -> None:
        self.result.peak_backlog = max(self.result.peak_backlog, expected - delivered)
        self.status = f"{self._now_s():.0f}/{self._scenario.duration_s:g} s, {delivered:,} of {expected:,} delivered"

    def _note_end(self, complete: int, worst_lag_ns: int) -> None:
        self.result.elapsed_s = self._now_s()
        if not complete:
            self.result.notes.append(f"stopped after {self._now_s():.0f} s; what had not arrived counts as lost")
        if worst_lag_ns / 1e9 > NOTABLE_LAG_S:
            self.result.notes.append(f"the machine was busy: the load ran up to {worst_lag_ns / 1e6:.0f} ms late")

    def _sample(self) -> None:
        self.result.samples += filter(None, (broker.sample(self._now_s()) for broker in self._brokers))
        for broker in self._brokers:
            broker.cpu_s()

    def _follow_load(self, tasks: list[Future[Any]]) -> None:
        sample_s = self._now_s()
        while not self.result.elapsed_s:
            for task in filter(Future.done, tasks):
                task.result()  # raises what made it fail
            if self._now_s() >= sample_s and self._lines.empty():
                self._sample()
                sample_s = self._now_s() + self._scenario.sample_every_s
            self._take_line(
                min(POLL_S, sample_s - self._now_s()),
                progress=self._note_progress,
                publisher=lambda *counts: self.result.published.append(PublisherCounts(*counts)),
                subscriber=lambda *counts: self.result.received.append(SubscriberCounts(*counts)),
                end=self._note_end,
            )
        self._sample()

    def _measure(self, network: Network) -> None:
        result = self.result
        ended = threading.Event()
        with ThreadPoolExecutor() as pool:
            playing = pool.submit(changes.play, self._scenario, network, self._zero_s, ended)
            tasks: list[Future[Any]] = [playing]
            if every_s := self._scenario.all_variants[result.variant].scrape_every_s:
                tasks.append(pool.submit(scrape, network.cloud.namespace, every_s, ended))
            try:
                self._follow_load(tasks)
            finally:
                ended.set()
        if (lag_s := playing.result()) > NOTABLE_CHANGE_LAG_S:
            result.notes.append(f"the machine was busy: a link changed {lag_s:.1f} s late")

        for wire, before in zip(network.all_wires, self._carried_before, strict=True):
            packets, both_bytes, up_bytes = (now - then for now, then in zip(wire.carried(), before, strict=True))
            result.link_packets += packets
            result.link_bytes += both_bytes
            result.uplink_bytes += up_bytes
        result.overflow = max((wire.overflow() for wire in network.all_wires), default=0)
        late = max((wire.delay_line.late_share() for wire in network.all_wires if wire.delay_line), default=0)
        if late > NOTABLE_LATE_SHARE:
            result.notes.append(f"the machine was busy: a link delivered {late:.0%} of its packets over 5 ms late")
        for broker, before_s in zip(self._brokers, self._cpu_before_s, strict=True):
            result.broker_cpu_s[broker.role] = broker.cpu_s() - before_s
            result.holds += [hold._replace(time_s=hold.time_s - self._zero_s) for hold in broker.holds]
            if (status := broker.exit_status) is not None:
                how = f"by signal {-status}" if status < 0 else f"with status {status}"
                result.notes.append(f"the {broker.role} broker ended during the run, {how}")
