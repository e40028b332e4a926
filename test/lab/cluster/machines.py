"""Starts the files of config/cluster/ as they are shipped, but for their paths, in one network namespace."""

import os
import pwd
import re
import shutil
import socket
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from broker.harness.broker import make_certificate
from lab import LabError
from lab.network.system import ROOT, Namespace, Process, run
from lab.running.broker import PATIENCE_S, Broker

CONFIG = ROOT / "config/cluster"
HUB = ("10.0.0.10", 1883)
EDGE = ("10.0.0.30", 1883)
FRONTS = {"a": "10.0.0.11", "b": "10.0.0.12", "c": "10.0.0.13"}
PASSWORD = "change-me"


def proxy_address(number: int) -> str:
    return f"10.0.0.{20 + number}"


def resident_bytes(process: Process) -> int:
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


class Machines:
    """The calling thread must be in the namespace."""

    def __init__(self, prefix: Path, where: Namespace, folder: Path, stack: ExitStack, users: list[str]) -> None:
        self._prefix, self._where, self._folder, self._stack = prefix, where, folder, stack
        where.ip("address add 10.0.0.1/24 dev lo")
        self._certificate, key = make_certificate(folder)
        (folder / "server.pem").write_text(self._certificate.read_text() + key.read_text())
        (folder / "acl").touch(0o600)
        shutil.copyfile(CONFIG / "front.acl", folder / "acl")
        run(prefix / "bin/mosquitto_passwd", "-c", "-b", folder / "passwd", "user", PASSWORD)
        line = (folder / "passwd").read_text().removeprefix("user")
        (folder / "passwd").write_text("".join(user + line for user in users + [f"front-{name}" for name in FRONTS]))

    def start_hub(self) -> Broker:
        return self._start("hub", (CONFIG / "hub.conf").read_text())

    def start_front(self, name: str) -> Broker:
        text = (CONFIG / "front.conf").read_text()
        return self._start(name, text.replace("front-a", f"front-{name}").replace(FRONTS["a"], FRONTS[name]))

    def start_sites(self, sites: list[str], proxies: int) -> Broker:
        """One process stands for them all, with a bridge, a login and a backlog for each."""
        lines = [f"listener {EDGE[1]} {EDGE[0]}", "allow_anonymous true", "plugin /usr/lib/mosquitto_lanes.so"]
        lines += ["plugin_opt_spool_dir /var/lib/mosquitto"]
        for number, site in enumerate(sites):
            lines += [f"connection {site}", f"address {proxy_address(number % proxies)}:8883"]
            lines += [f"remote_clientid {site}", f"remote_username {site}", f"remote_password {PASSWORD}"]
            lines += [f"bridge_cafile {self._certificate}", "bridge_insecure true", "bridge_protocol_version mqttv50"]
            lines += ["restart_timeout 1 3", "notifications false", f"topic up/{site}/# out 1"]
        return self._start("sites", "\n".join(lines) + "\n")

    def start_proxy(self, number: int) -> Process:
        if not shutil.which("haproxy"):
            raise LabError("the cluster needs `haproxy`, from the package of that name")
        address, path = proxy_address(number), self._folder / f"haproxy{number}.cfg"
        text = (CONFIG / "haproxy.cfg").read_text().replace("/etc/haproxy/certs", str(self._folder))
        path.write_text(text.replace("bind :", f"bind {address}:"))
        proxy = self._stack.enter_context(Process("sh", "-c", 'exec haproxy -db -f "$0" >"$0.log" 2>&1', path))
        deadline_s = time.monotonic() + PATIENCE_S
        while proxy.child.poll() is None and time.monotonic() < deadline_s:
            with suppress(ConnectionRefusedError), socket.create_connection((address, 1883)):
                return proxy
            time.sleep(0.05)
        raise LabError(f"HAProxy did not start: {Path(f'{path}.log').read_text()}")

    def _start(self, name: str, config: str) -> Broker:
        data = self._folder / name
        data.mkdir(exist_ok=True)
        config = re.sub(r"log_dest file .*", "log_dest stderr", config)
        for old, new in {"/var/lib/mosquitto": data, "/etc/mosquitto": self._folder}.items():
            config = config.replace(old, str(new))
        config = config.replace(" /usr/lib/", f" {self._prefix}/lib/")
        broker = Broker(name, self._where, self._folder, self._stack)
        broker.start(self._prefix, f"user {pwd.getpwuid(os.geteuid()).pw_name}\n{config}", None)
        return broker
