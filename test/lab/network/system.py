"""Network namespaces, and the processes that run in them.

A namespace has no name: a process holds it open, and every process ends with the lab. So runs cannot clash, and not
even SIGKILL leaves a namespace behind.
"""

import ctypes
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

from lab import LabError

ROOT = Path(__file__).parents[3]
PROGRAMS = {"ip": "iproute2", "tc": "iproute2", "ss": "iproute2", "nft": "nftables", "ethtool": "ethtool"}
PROGRAMS |= {"openssl": "openssl", "unshare": "util-linux", "nsenter": "util-linux", "setpriv": "util-linux"}
CLONE_NEWNET = 0x40000000
Word = str | int | float | Path


@dataclass(frozen=True)
class Trees:
    """Where the lab's tools and the two brokers were built."""

    build: Path
    stock: Path

    @staticmethod
    def from_environment() -> "Trees":
        build = Path(os.environ.get("LANES_BUILD", ROOT / "build")).absolute()
        return Trees(build, Path(os.environ.get("LANES_STOCK", ROOT / "build/stock")).absolute())

    def tool(self, name: str) -> Path:
        return built(self.build / "test/lab" / name)

    def prefix(self, build: str) -> Path:
        return self.stock if build == "stock" else self.build / "stage"


def built(path: Path) -> Path:
    if not path.exists():
        raise LabError(f"{path} has not been built; `./dev lab` builds all that the lab needs")
    return path


def run(*command: Word, script: str = "") -> str:
    words = [str(word) for word in command]
    # In a session of its own, so that Ctrl-C reaches the lab alone and is not taken for this command's failure.
    done = subprocess.run(words, input=script, capture_output=True, text=True, start_new_session=True)
    if done.returncode:
        raise LabError(f"`{' '.join(words)}` failed: {done.stderr.strip()}\n{script}".strip())
    return done.stdout


def require_programs() -> None:
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    for program, package in PROGRAMS.items():
        if not shutil.which(program):
            raise LabError(f"the lab needs `{program}`, from the package {package}")


def require_privileges() -> None:
    require_programs()
    try:
        run("unshare", "--net", "ip", "link", "set", "lo", "up")
    except LabError:
        raise LabError(
            "the lab builds network namespaces, and lacks the privileges to do so. Run it with sudo, "
            "or in a container that has CAP_SYS_ADMIN, CAP_NET_ADMIN and /dev/net/tun."
        ) from None


def set_niceness(task: int, niceness: int) -> None:
    """Of a process or a thread, if we are allowed to. Without it, figures only suffer more from a busy machine."""
    with suppress(PermissionError, ProcessLookupError):
        os.setpriority(os.PRIO_PROCESS, task, niceness)


class Process:
    """A child that is spoken to in lines. Its errors go to the same pipe as its output."""

    def __init__(self, *command: Word, niceness: int = 0) -> None:
        words = ["setpriv", "--pdeathsig", "KILL", *map(str, command)]
        self.child = subprocess.Popen(
            words,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        assert self.child.stdin and self.child.stdout
        self.input: IO[str] = self.child.stdin
        self.output: IO[str] = self.child.stdout
        self.pid = self.child.pid
        set_niceness(self.pid, niceness)
        # Where the scheduler shares time among sessions first, only the session's niceness counts.
        with suppress(OSError):
            Path(f"/proc/{self.pid}/autogroup").write_text(str(niceness))

    def await_ready(self) -> None:
        if (line := self.output.readline()) != "ready\n":
            raise LabError(line.strip() or "a tool of the lab ended without a word")

    def tell(self, line: str) -> None:
        print(line, file=self.input, flush=True)

    def cpu_s(self) -> float:
        user, system = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self.output.close()
        with suppress(BrokenPipeError):
            self.input.close()


@dataclass(frozen=True)
class Namespace:
    pid: int

    @property
    def path(self) -> str:
        return f"/proc/{self.pid}/ns/net"

    def command(self, *command: Word) -> tuple[Word, ...]:
        return ("nsenter", f"--net={self.path}", *command)

    def run(self, *command: Word, script: str = "") -> str:
        return run(*self.command(*command), script=script)

    def ip(self, *lines: str) -> None:
        self.run("ip", "-batch", "-", script="\n".join(lines) + "\n")

    def sysctl(self, key: str, value: int) -> None:
        self.run("tee", f"/proc/sys/{key}", script=str(value))


def enter_namespace(path: str) -> None:
    """Moves the calling thread alone."""
    with open(path) as handle:
        if ctypes.CDLL(None, use_errno=True).setns(handle.fileno(), CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), f"cannot enter {path}")


@contextmanager
def namespace() -> Iterator[Namespace]:
    with ExitStack() as stack:
        holder = stack.enter_context(Process("unshare", "--net", "sh", "-c", "echo ready && exec cat"))
        holder.await_ready()
        created = Namespace(holder.pid)
        # Its neighbour discovery would be counted among a link's packets.
        if Path("/proc/sys/net/ipv6").exists():
            created.sysctl("net/ipv6/conf/default/disable_ipv6", 1)
        created.ip("link set lo up")
        yield created
