"""Runs Mosquitto's own test/broker suite against the patched broker, without the plugin and with it."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from .exceptions import CANNOT_HOLD_WITH_PLUGIN, EXPECT_A_FAULT, FAIL_ON_STOCK, NOT_IN_THE_SUITE

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("LANES_BUILD", HERE.parents[1] / "build"))
# Only ever test/broker: test/apps/signal signals PID 1.
SUITE = BUILD / "mosquitto/patched/test/broker"

TIMEOUT_S = 180  # as in Mosquitto's own runner
# The tests allow a broker two seconds to start, so load can fail one. Mosquitto's own runner retries five times.
ATTEMPTS = 4

# The tests use fixed ports and leave processes behind, so each gets its own network and PID namespaces.
# The inner user namespace makes it an ordinary user, because a broker started by root changes user.
SANDBOX = [
    *["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"],
    *["sh", "-c", 'ip link set lo up && unshare --map-user=1000 --map-group=1000 "$@"', "sh"],
]


@dataclass
class Case:
    name: str
    broker: str
    passed: bool = False
    attempts: int = 0
    output: str = ""

    @property
    def excuse(self) -> str | None:
        if self.broker != "stock" and self.name in EXPECT_A_FAULT:
            return EXPECT_A_FAULT[self.name]
        return CANNOT_HOLD_WITH_PLUGIN.get(self.name) if self.broker == "plugin" else None

    @property
    def as_expected(self) -> bool:
        return self.attempts > 0 and self.passed != bool(self.excuse)


def build_root(broker: str, scratch: Path) -> Path:
    """What the suite takes for Mosquitto's build folder."""
    if broker == "stock":
        return BUILD / "mosquitto/stock/src/stock-build"
    patched = BUILD / "mosquitto/build"
    if broker == "patched":
        return patched
    root = scratch / "with-plugin"
    (root / "src").mkdir(parents=True)
    for entry in patched.iterdir():
        if entry.name != "src":
            (root / entry.name).symlink_to(entry)
    shutil.copy(HERE / "with-plugin.sh", root / "src/mosquitto")
    (root / "src/broker").symlink_to(patched / "src/mosquitto")
    (root / "src/plugin.so").symlink_to(BUILD / "stage/lib/mosquitto_lanes.so")
    return root


def attempt(case: Case, root: Path, scratch: Path) -> None:
    command = [*SANDBOX, sys.executable, str(SUITE / f"{case.name}.py")]
    if case.broker == "plugin" and "bridge" in case.name:
        command.insert(-1, str(HERE / "allow_offer.py"))
    if case.name.startswith("15-"):
        command.append("persist_sqlite")
    environment = {
        **os.environ,
        "BUILD_ROOT": str(root),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin",
        "PYTHONPATH": "",
        "PYTHONPYCACHEPREFIX": str(BUILD / "test/upstream/pycache"),
    }
    case.attempts += 1
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        Path(folder, "c").symlink_to(BUILD / "test/upstream/c")
        try:
            run = subprocess.run(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                timeout=TIMEOUT_S,
            )
            case.passed, case.output = run.returncode == 0, run.stdout
        except subprocess.TimeoutExpired:
            case.passed, case.output = False, f"No result after {TIMEOUT_S} s."


def select_tests(words: list[str]) -> list[str]:
    names = [path.stem for path in sorted(SUITE.glob("[0-9][0-9]-*.py"))] + ["msg_sequence_test"]
    names = [name for name in names if name not in NOT_IN_THE_SUITE]
    if words:
        return [name for name in names if any(word in name for word in words)]
    return [name for name in names if name not in FAIL_ON_STOCK]


def run_all(cases: list[Case], jobs: int) -> None:
    with tempfile.TemporaryDirectory(prefix="lanes-upstream-") as folder, ThreadPoolExecutor(jobs) as pool:
        scratch = Path(folder)
        roots = {broker: build_root(broker, scratch) for broker in {case.broker for case in cases}}
        for _ in range(ATTEMPTS):
            pending = [case for case in cases if not case.as_expected]
            list(pool.map(lambda case: attempt(case, roots[case.broker], scratch), pending))


def report(cases: list[Case], broker: str) -> None:
    for case in cases:
        if case.as_expected and case.excuse:
            print(f"{broker}: {case.name} cannot hold: {case.excuse}")
        elif case.excuse:
            print(f"{broker}: FAILED {case.name}, which passed though it is listed as unable to")
        elif not case.passed:
            print(f"{broker}: FAILED {case.name}\n{case.output[-3000:]}")
        elif case.attempts > 1:
            print(f"{broker}: {case.name} passed at attempt {case.attempts}")
    print(f"{broker}: {sum(case.passed for case in cases)} of {len(cases)} passed")


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev upstream", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the tests whose names contain one of these")
    parser.add_argument("--broker", action="append", choices=["patched", "plugin", "stock"], help="may be repeated")
    parser.add_argument("--jobs", type=int, default=4, help="how many tests run at once")
    arguments = parser.parse_args()
    brokers = arguments.broker or ["patched", "plugin"]

    names = select_tests(arguments.words)
    if not names:
        parser.error(f"no such test in {SUITE}")
    sandbox = subprocess.run([*SANDBOX, "true"], capture_output=True, text=True)
    if sandbox.returncode:
        parser.error(f"the suite needs user and network namespaces: {sandbox.stderr.strip()}")

    cases = [Case(name, broker) for name in names for broker in brokers]
    run_all(cases, arguments.jobs)
    for broker in brokers:
        report([case for case in cases if case.broker == broker], broker)
    for name, reason in FAIL_ON_STOCK.items():
        if not arguments.words:
            print(f"Left out, as stock fails it too: {name}: {reason}")
    return 0 if all(case.as_expected for case in cases) else 1


if __name__ == "__main__":
    sys.exit(main())
