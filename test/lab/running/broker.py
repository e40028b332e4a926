"""A running broker: its process, its log, and what the kernel says about it."""

import re
import statistics
import threading
import time
from contextlib import ExitStack
from pathlib import Path

from lab import LabError
from lab.network.system import Namespace, Process, Word, built
from lab.report.results import HoldEvent, Sample
from lab.running.broker_config import BRIDGE_PORTS, PORTS
from lab.running.cgroup import memory_cgroup

NICENESS = -5  # ahead of other work on the machine, and behind the wires
PATIENCE_S = 60
_RUNNING = re.compile(r"mosquitto version \S+ running")
_CONNECTED = re.compile(r"New (?:client|bridge) connected from \S+ as (\S+)")
_HOLD = re.compile(r"lanes: Client (\S+) is (no longer )?congested")
_SOCKET = re.compile(r"(\S+):\d+\s+skmem:\(r(\d+),[^)]*?,w(\d+),.*? rtt:([\d.]+)/")


class Broker:
    def __init__(self, role: str, where: Namespace, folder: Path, stack: ExitStack) -> None:
        self.role, self._where, self._stack = role, where, stack
        self._config_path, self._log_path = folder / f"{role}.conf", folder / f"{role}.log"
        self._news = threading.Condition()
        self._is_running = self._has_ended = False
        self._clients: set[str] = set()
        self._cpu_s = 0.0
        self.holds: list[HoldEvent] = []  # on the monotonic clock

    def start(self, prefix: Path, config: str, memory_limit_bytes: int | None) -> None:
        self._config_path.write_text(config, encoding="utf-8")
        command: tuple[Word, ...] = ("env", f"LD_LIBRARY_PATH={prefix / 'lib'}", built(prefix / "sbin/mosquitto"))
        if memory_limit_bytes:
            members = self._stack.enter_context(memory_cgroup(memory_limit_bytes))
            command = ("sh", "-c", 'echo $$ > "$0" && exec "$@"', members, *command)
        command = self._where.command(*command, "-c", self._config_path)
        self._process = self._stack.enter_context(Process(*command, niceness=NICENESS))
        reader = threading.Thread(target=self._read_log, daemon=True)
        reader.start()
        self._stack.callback(reader.join)
        self._stack.callback(self._process.kill)
        with self._news:
            self._news.wait_for(lambda: self._is_running or self._has_ended, PATIENCE_S)
        if not self._is_running:
            raise LabError(f"the {self.role} broker did not start. {self.log_tail()}")

    def kill(self) -> None:
        self._process.kill()

    def has_client(self, client_id: str) -> bool:
        return client_id in self._clients

    def log_tail(self) -> str:
        return f"The end of {self._log_path}:\n" + "\n".join(self._log_path.read_text("utf-8").splitlines()[-5:])

    @property
    def exit_status(self) -> int | None:
        return self._process.child.poll()

    def cpu_s(self) -> float:
        if self.exit_status is None:
            self._cpu_s = self._process.cpu_s()
        return self._cpu_s

    def _read_log(self) -> None:
        with self._log_path.open("w", buffering=1, encoding="utf-8") as log:
            for line in self._process.output:
                log.write(line)
                if hold := _HOLD.search(line):
                    self.holds.append(HoldEvent(time.monotonic(), self.role, hold[1], began=not hold[2]))
                elif connected := _CONNECTED.search(line):
                    self._clients.add(connected[1])
                elif _RUNNING.search(line):
                    with self._news:
                        self._is_running = True
                        self._news.notify()
        with self._news:
            self._has_ended = True
            self._news.notify()

    def sample(self, now_s: float) -> Sample | None:
        if self.exit_status is not None:
            return None
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        memory = {key: int(kib) * 1024 for key, kib in re.findall(r"^(\w+):\s+(\d+) kB", status, re.MULTILINE)}
        if "VmRSS" not in memory:
            return None
        sockets = _SOCKET.findall(self._where.run("ss", "-tnmiOH", self._socket_filter()))
        over_links = [entry for entry in sockets if not entry[0].startswith("127.")]
        round_trips_s = [float(rtt_ms) / 1000 for *_, rtt_ms in over_links or sockets]
        return Sample(
            time_s=now_s,
            broker=self.role,
            resident_bytes=memory["VmRSS"],
            peak_resident_bytes=memory["VmHWM"],
            anonymous_bytes=memory["RssAnon"],
            socket_bytes=sum(int(unread) + int(unacknowledged) for _, unread, unacknowledged, _ in sockets),
            round_trip_s=statistics.median(round_trips_s) if round_trips_s else None,
        )

    def _socket_filter(self) -> str:
        bridge_end = "dport" if self.role == "edge" else "sport"
        ends = [f"sport = :{port}" for port in PORTS.values()]
        return " or ".join(ends + [f"{bridge_end} = :{port}" for port in BRIDGE_PORTS.values()])
