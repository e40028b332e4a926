"""One real broker process with its own folder, ports and log."""

import contextlib
import math
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from .client import Client
from .paho import PahoClient
from .transport import open_stream
from .waiting import PATIENCE_S, wait_until

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("LANES_BUILD", ROOT / "build"))
STAGE = BUILD / "stage"
STOCK = Path(os.environ.get("LANES_STOCK", ROOT / "build/stock"))
RELEASED = Path(os.environ.get("LANES_RELEASED", ROOT / "build/released"))
PLUGIN = STAGE / "lib/mosquitto_lanes.so"
RELEASED_PLUGIN = RELEASED / "lib/mosquitto_lanes.so"

RUNNING = r"mosquitto version \S+ running"
SANITIZER_REPORT = r"(ERROR|WARNING|FATAL): \w+Sanitizer|runtime error: "


class StartFailed(Exception):
    """The broker exited before it was running. The text is its log."""


def make_certificate(folder: Path) -> tuple[Path, Path]:
    """Returns a self-signed certificate for localhost, and its key."""
    certificate, key = folder / "server.crt", folder / "server.key"
    if not certificate.exists():
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=localhost"
        names = "subjectAltName=DNS:localhost,IP:127.0.0.1"
        command = [*request.split(), "-addext", names, "-out", str(certificate), "-keyout", str(key)]
        subprocess.run(command, check=True, capture_output=True)
    return certificate, key


def reserve_port() -> socket.socket:
    """While it is open, the kernel gives this socket's port to nobody who does not ask for it by number."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    return reservation


class Broker:
    """Any further keyword is a plugin option; a list repeats it. Change an attribute, then `restart` to apply it.

    config       lines for mosquitto.conf, placed after the plugin's and before the listeners
    transports   the listeners besides tcp
    stock        run unpatched Mosquitto
    released     run the last release: its broker and its plugin
    plugin_file  the plugin to load, in place of the one that was built with the broker
    plugin       the directive that loads the plugin, or None; stock loads it only if this is given
    persistence  "builtin" for mosquitto.db or "sqlite", kept in `data`
    """

    def __init__(
        self,
        folder: Path,
        config: str = "",
        *,
        transports: Iterable[str] = (),
        stock: bool = False,
        released: bool = False,
        plugin_file: Path | None = None,
        plugin: Literal["plugin", "global_plugin", "default"] | None = "default",
        persistence: Literal["builtin", "sqlite"] | None = None,
        anonymous: bool = True,
        env: dict[str, str] | None = None,
        **options: object,
    ) -> None:
        self.folder, self.config, self.stock, self.plugin = folder, config, stock, plugin
        self.persistence, self.anonymous, self.env, self.options = persistence, anonymous, env or {}, options
        self.released, self.plugin_file = released, plugin_file
        self.data = folder / "data"
        self.data.mkdir(parents=True)
        self.config_path = folder / "mosquitto.conf"
        self.log_path = folder / "broker.log"
        self.log_path.touch()
        self.cafile: Path | None = None
        self.process: subprocess.Popen[bytes] | None = None
        self._log_start = 0
        self._reservations: list[socket.socket] = []
        self._clients: list[Client | PahoClient] = []
        # A socket's path may not be as long as a test's folder.
        self._socket_folder = Path(tempfile.mkdtemp(prefix="lanes-"))
        self.addresses: dict[str, int | Path] = {
            name: self._socket_folder / "mqtt" if name == "unix" else self.free_port()
            for name in dict.fromkeys(["tcp", *transports])
        }

    @property
    def tree(self) -> Path:
        return STOCK if self.stock else RELEASED if self.released else STAGE

    @property
    def port(self) -> int:
        port = self.addresses["tcp"]
        assert isinstance(port, int)
        return port

    @property
    def pid(self) -> int:
        assert self.process
        return self.process.pid

    def free_port(self) -> int:
        """A port that stays reserved for this test. Whoever binds it must set SO_REUSEADDR."""
        self._reservations.append(reserve_port())
        return int(self._reservations[-1].getsockname()[1])

    # Configuration

    def write_config(self) -> None:
        lines = [line.strip() for line in self.config.splitlines()]
        # Mosquitto wants this ahead of every security setting, and plugins count as such.
        first = [line for line in lines if line.startswith("per_listener_settings")]
        rest = [line for line in lines if line not in first]
        lines = [*first, "log_dest stderr", "log_timestamp false"]
        if os.geteuid() == 0:
            lines.append("user root")
        if first:
            lines += self._listener_lines() + self._plugin_lines() + self._persistence_lines() + rest
        else:
            lines += self._plugin_lines() + self._persistence_lines() + rest + self._listener_lines()
        self.config_path.write_text("\n".join(lines) + "\n")

    def _plugin_lines(self) -> list[str]:
        if self.plugin is None or (self.plugin == "default" and self.stock):
            return []
        file = self.plugin_file or (RELEASED_PLUGIN if self.released else PLUGIN)
        lines = [f"{'plugin' if self.plugin == 'default' else self.plugin} {file}"]
        for name, values in self.options.items():
            lines += [f"plugin_opt_{name} {value}" for value in (values if isinstance(values, list) else [values])]
        return lines

    def _persistence_lines(self) -> list[str]:
        if self.persistence == "builtin":
            return ["persistence true", f"persistence_location {self.data}"]
        if self.persistence == "sqlite":
            return [f"persistence_location {self.data}", f"global_plugin {self.tree}/lib/mosquitto_persist_sqlite.so"]
        return []

    def _listener_lines(self) -> list[str]:
        lines = []
        for transport, address in self.addresses.items():
            lines.append(f"listener 0 {address}" if transport == "unix" else f"listener {address} 127.0.0.1")
            if self.anonymous:
                lines.append("allow_anonymous true")
            if transport in ("ws", "wss"):
                lines += ["protocol websockets", "socket_domain ipv4"]
            if transport == "quic":
                lines.append("protocol quic")
            if transport in ("tls", "wss", "quic"):
                self.cafile, key = make_certificate(self.folder)
                lines += [f"certfile {self.cafile}", f"keyfile {key}"]
            if transport.startswith("proxy"):
                lines.append(f"enable_proxy_protocol {transport[-1]}")
        return lines

    # The process

    def start(self) -> None:
        """Raises StartFailed if the broker exits instead."""
        assert not self.process, "the broker is running"
        self.write_config()
        self._log_start = self.log_path.stat().st_size
        with self.log_path.open("ab") as log:
            process = subprocess.Popen(self._command(), stdout=log, stderr=log, cwd=self.folder, env=self._environ())
        self.process = process
        wait_until(lambda: process.poll() is not None or re.search(RUNNING, self.log), "the broker to start")
        if not re.search(RUNNING, self.log):
            self.process = None
            assert process.returncode > 0, f"the broker ended with status {process.returncode}:\n{self.log}"
            raise StartFailed(self.log)

    def test_config(self) -> subprocess.CompletedProcess[str]:
        """Runs `mosquitto --test-config`. All its output is in `stdout`."""
        self.write_config()
        return subprocess.run(
            [*self._command(), "--test-config"],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            cwd=self.folder,
            env=self._environ(),
            timeout=PATIENCE_S,
        )

    def stop(self) -> None:
        """Sends SIGTERM, and insists on a clean exit."""
        assert self.process
        process = self.process
        try:
            # Mosquitto forgets a signal that comes just after it has logged that it is running.
            for _ in range(math.ceil(PATIENCE_S)):
                process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(1)
                    break
        finally:
            self.kill()
        assert process.returncode == 0, f"the broker ended with status {process.returncode}"

    def kill(self) -> None:
        assert self.process
        self.process.kill()
        self.process.wait()
        self.process = None

    def restart(self, kill: bool = False) -> None:
        if kill:
            self.kill()
        else:
            self.stop()
        self.start()

    def reload(self) -> None:
        self.write_config()
        reloads = len(self.log_lines("Reloading config"))
        os.kill(self.pid, signal.SIGHUP)
        self.wait_log("Reloading config", count=reloads + 1)

    def memory_bytes(self, field: str = "VmRSS") -> int:
        """A line of /proc/PID/status, such as VmHWM or RssAnon."""
        match = re.search(rf"^{field}:\s*(\d+) kB", Path(f"/proc/{self.pid}/status").read_text(), re.MULTILINE)
        assert match
        return int(match[1]) * 1024

    def finish(self) -> None:
        """Stops the broker with its clients still connected, and fails on any sanitizer report."""
        try:
            if self.process:
                self.stop()
        finally:
            for client in self._clients:
                client.close()
            for reservation in self._reservations:
                reservation.close()
            shutil.rmtree(self._socket_folder)
        log = self.log_path.read_text(errors="replace")
        report = re.search(SANITIZER_REPORT, log)
        assert not report, log[report.start() :]

    def _command(self) -> list[str]:
        return [str(self.tree / "sbin/mosquitto"), "-c", str(self.config_path)]

    def _environ(self) -> dict[str, str]:
        return {"UBSAN_OPTIONS": "print_stacktrace=1", **os.environ, **self.env}

    # The log

    @property
    def log(self) -> str:
        """Since the latest start."""
        with self.log_path.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def log_lines(self, pattern: str) -> list[str]:
        return [line for line in self.log.split("\n")[:-1] if re.search(pattern, line)]

    def wait_log(self, pattern: str, count: int = 1, timeout_s: float = PATIENCE_S) -> str:
        """Returns the `count`th line since the latest start that matches a regular expression."""

        def found() -> list[str]:
            running = self.process and self.process.poll() is None
            lines = self.log_lines(pattern)[count - 1 :]
            assert lines or running, f"the broker ended without logging {pattern!r}"
            return lines

        return wait_until(found, f"{pattern!r} in the log", timeout_s)[0]

    # Clients

    def connect(
        self,
        client_id: str | None = None,
        *,
        transport: str = "tcp",
        rcvbuf: int | None = None,
        source: str | None = None,
        **arguments: Any,
    ) -> Client:
        """Returns a connected raw client. See Client for the other arguments."""
        stream = open_stream(transport, self.addresses[transport], self.cafile, rcvbuf, source)
        client = Client(stream, f"client{len(self._clients)}" if client_id is None else client_id, **arguments)
        self._clients.append(client)
        return client

    def paho(self, client_id: str | None = None, *, transport: str = "tcp", **arguments: Any) -> PahoClient:
        client_id = client_id or f"paho{len(self._clients)}"
        client = PahoClient(transport, self.addresses[transport], client_id, cafile=self.cafile, **arguments)
        self._clients.append(client)
        return client
