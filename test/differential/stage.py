"""One broker, set up as a script's configuration says, with a calendar that the script moves."""

import ctypes
import functools
import mmap
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from broker.harness import BUILD, Broker
from broker.harness.broker import make_certificate
from broker.harness.transport import Stream, open_stream

from .script import MOUNT_POINT, Script

FIRST_SECOND = 2_000_000_000


@dataclass(frozen=True)
class Contender:
    name: str
    stock: bool = False
    plugin: bool = False
    planted: str = ""  # a line of mosquitto.conf that only this one gets, to test the test


STOCK = Contender("stock", stock=True)
PATCHED = Contender("patched")
LANES = Contender("lanes", plugin=True)
OURS = (PATCHED, LANES)


@functools.cache
def _workshop() -> tempfile.TemporaryDirectory[str]:
    """Holds what all the stages of a process share."""
    workshop = tempfile.TemporaryDirectory(prefix="differential-")
    source = Path(__file__).with_name("clock.c")
    compiler = [os.environ.get("CC", "cc"), "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
    subprocess.run([*compiler, "-o", f"{workshop.name}/clock.so", source], check=True)
    return workshop


def _lines(settings: dict[str, object]) -> list[str]:
    return [f"{name} {str(value).lower()}" for name, value in settings.items()]


class Stage:
    def __init__(self, script: Script, contender: Contender) -> None:
        workshop = Path(_workshop().name)
        self._folder = Path(tempfile.mkdtemp(dir=workshop))
        self._acl = self._folder / "acl"
        config = script.config

        clock = self._folder / "clock"
        clock.write_bytes(bytes(mmap.PAGESIZE))
        with clock.open("r+b") as file:
            self._now_s = ctypes.c_int64.from_buffer(mmap.mmap(file.fileno(), 0))
        self._now_s.value = FIRST_SECOND

        ways = {step.get("via", "tcp") for step in script.taken("connect")}
        self.broker = Broker(
            self._folder,
            transports=sorted(ways - {"mounted"}),
            stock=contender.stock,
            plugin="default" if contender.plugin else None,
            persistence=config.get("persistence"),
            env={
                "LD_PRELOAD": str(workshop / "clock.so"),
                "LANES_CLOCK": str(clock),
                "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
            },
        )
        self.broker.options = {"spool_dir": self.broker.data, **config.get("lanes", {})}
        if "tls" in ways:
            for path in make_certificate(workshop):
                shutil.copy(path, self._folder)

        # Restarts are clean, so nothing needs to reach the disk.
        lines = ["plugin_opt_sync off"] if config.get("persistence") == "sqlite" else []
        if config.get("neighbour"):
            lines.append(f"global_plugin {BUILD}/test/broker/rewriting_plugin.so")
        if "acl" in config:
            self._write_acl(config["acl"])
            lines.append(f"acl_file {self._acl}")
        lines += [*_lines(config.get("mosquitto", {})), contender.planted]
        # The harness writes its listeners last and bare, so those with settings are written here.
        self._addresses = dict(self.broker.addresses)
        for way in sorted(ways & {"tcp", "mounted"}):
            self._addresses[way] = self.broker.free_port()
            lines += [f"listener {self._addresses[way]} 127.0.0.1", *_lines(config.get("listener", {}))]
            lines += [f"mount_point {MOUNT_POINT}"] if way == "mounted" else []
        # Or a write could wait for a delayed ACK, 40 ms at a time.
        self.broker.config = "\n".join([*lines, "set_tcp_nodelay true"])

    @property
    def elapsed_s(self) -> int:
        return self._now_s.value - FIRST_SECOND

    def open(self, way: str) -> Stream:
        return open_stream("tcp" if way == "mounted" else way, self._addresses[way], self.broker.cafile)

    def start(self) -> None:
        self.broker.start()
        self._bystander = self.broker.connect("bystander", version=4)

    def turn(self) -> None:
        """Returns once the broker has read its clock, and then been once round its loop."""
        self._bystander.ping()
        self._bystander.ping()

    def advance(self, seconds: int) -> None:
        self._now_s.value += seconds
        self.turn()

    def reload(self, acl: list[str]) -> None:
        self._write_acl(acl)
        self.broker.reload()
        self.turn()

    def is_asleep(self) -> bool:
        """Whether no thread of the broker is running, or waiting for a processor or a disk."""
        try:
            stats = [path.read_text() for path in Path(f"/proc/{self.broker.pid}/task").glob("*/stat")]
        except (FileNotFoundError, ProcessLookupError):
            return False
        return all(stat.rpartition(")")[2].split()[0] not in "RD" for stat in stats)

    def clear(self) -> None:
        """Raises AssertionError if the broker does not end cleanly."""
        try:
            self.broker.finish()
        finally:
            shutil.rmtree(self._folder)

    def _write_acl(self, rules: list[str]) -> None:
        self._acl.touch(0o600)
        self._acl.write_text("".join(f"{rule}\n" for rule in rules))
