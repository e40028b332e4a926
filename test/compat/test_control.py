"""The commands of $CONTROL/lanes/v1 and of mosquitto_ctrl, against the release's answers."""

import json
import os
import re
import shutil
import subprocess

import pytest

from broker.harness import PATIENCE_S, RELEASED, STAGE, large
from broker.watching import ADMIN, Admin
from compat.comparing import assert_soon_none, differences, flatten
from compat.scene import Scene

SORTS = ["worst", "backlog", "roundTrip", "rate", "discarded", "clientid"]
QUESTIONS = [
    {"command": "getStatus", "correlationData": "42"},
    {"Command": "GETSTATUS", "CorrelationData": "42"},
    {"command": "listSubscribers"},
    *({"command": "listSubscribers", "sort": sort, "count": 1000} for sort in SORTS),
    {"command": "listSubscribers", "Sort": "CLIENTID", "count": "2", "offset": 1},
    {"command": "listSubscribers", "search": "LO", "site": "127.0.0.2"},
    {"command": "listSites"},
    {"command": "listSites", "count": 1, "offset": 0, "search": "0.3"},
    {"command": "getSubscriber", "clientid": "slow"},
    {"command": "getSubscriber", "clientID": "away"},
    {"command": "getSettings"},
    {"command": "getSettings", "clientid": "slow"},
]
CHANGES = [
    {"command": "setSettings", "settings": {"max_hold": 900, "Threshold_S": "20 KB"}},
    {"command": "setSettings", "clientid": "left", "settings": {"policy": "historic", "max_hold": "5m"}},
    {"command": "setSettings", "clientid": "left", "settings": {"policy": None}},
    {"command": "release", "clientid": "left"},
    {"command": "release"},
]
MISTAKES = [
    {"command": "explode"},
    {"command": "getSubscriber", "clientid": "nobody"},
    {"command": "setSettings", "settings": {"policy": "fast"}},
]


def facts_of(response):
    """Each broker has its own port, and counts its own answers among what it has sent."""
    varying = re.compile(r"/settings/http$|Sent(Messages|Bytes)$")
    return {name: type(value)() if varying.search(name) else value for name, value in flatten(response).items()}


def answer(scene, command):
    (response,) = scene.admin.send(json.dumps({"commands": [command]}))
    return facts_of(response)


def test_commands(scenes):
    released, today = scenes
    for command in QUESTIONS:
        assert "/data" in answer(released, command)
        assert_soon_none(lambda c=command: differences(answer(released, c), answer(today, c)))
    for command in MISTAKES:
        assert answer(today, command).keys() >= answer(released, command).keys() >= {"/command", "/error"}
    for command in CHANGES:
        expected = answer(released, command)
        assert "/data" in expected
        assert differences(expected, answer(today, command)) == []
    assert [message.payload for message in today.slow.receive_many(2)] == [large("cam/1"), large("cam/2")]
    assert "error" in Admin(today.broker, "guest").ask("getStatus")


class Ctrl:
    """One tree's mosquitto_ctrl with another's module."""

    def __init__(self, folder, program_tree, module_tree):
        module = module_tree / "lib/mosquitto_ctrl_lanes.so"
        for file in [program_tree / "bin/mosquitto_ctrl", *program_tree.glob("lib/libmosquitto*"), module]:
            (folder / file.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder / file.parent.name, follow_symlinks=False)
        self.folder = folder

    def run(self, broker, line):
        folder = str(self.folder)
        env = {**os.environ, "HOME": folder, "XDG_CONFIG_HOME": folder, "LD_LIBRARY_PATH": f"{folder}/lib"}
        login = ["-h", "127.0.0.1", "-p", str(broker.port), "-u", ADMIN, "-P", "x", "-i", "ctrl"]
        command = [self.folder / "bin/mosquitto_ctrl", *login, "lanes", *line.split()]
        return subprocess.run(command, env=env, text=True, capture_output=True, timeout=PATIENCE_S)


SHOWING = [
    "status",
    "status --json",
    "top --sort clientid",
    "top --sort=clientid --count 2 --offset 1",
    "top --site 127.0.0.2 --search slo",
    "sites --search 0.2",
    "show slow",
    "show --json -- away",
    "get",
    "get max_hold policy",
    "GET --client slow threshold_l",
]
CHANGING = [
    "set max_hold 5m threshold_s=20KB",
    "set policy none max_hold 4m --client left",
    "unset policy --client left",
    "release left",
    "release",
]
FAILING = ["dance", "set policy fast", "show nobody", "get colour"]

VARYING = re.compile(
    r"""[\d.]+\ (ms|s|min|h|[KMG]?B|[kMG]?bit/s)\b
    | (?<!\S)-(?![^\s,)])   # not measured yet
    | (?<=Lanes\ )\S+       # the version
    | (?<=127.0.0.1:)\d+
    | (?<=\ )[\d.]+(?=\n\d+\ of\ \d+\ sites)  # a site's width
    | \d+(?=\ sent)""",
    re.VERBOSE,
)


def output_differences(line, expected, result):
    if result.returncode != 0:
        return [f"{line}: {result.stderr}"]
    if "--json" in line:
        return differences(facts_of(json.loads(expected.stdout)), facts_of(json.loads(result.stdout)))
    if line.lower().startswith("get "):
        return [] if result.stdout == expected.stdout else [f"{line}: {result.stdout!r}, not {expected.stdout!r}"]
    if line.split()[0].lower() in ("get", "set", "unset"):
        # A row for each option, which may come in any order.
        rows = {tuple(row.split()) for row in VARYING.sub("", result.stdout).splitlines()}
        wanted = VARYING.sub("", expected.stdout).splitlines()
        return [f"{line}: {row!r} is gone" for row in wanted if tuple(row.split()) not in rows]
    # For people, so lines and columns may be added.
    words = iter(VARYING.sub("", result.stdout).split())
    missing = next((word for word in VARYING.sub("", expected.stdout).split() if word not in words), None)
    return [f"{line}: {missing!r} of\n{expected.stdout}is not in\n{result.stdout}"] if missing else []


@pytest.mark.parametrize(
    ("program", "module"),
    [(STAGE, STAGE), (STAGE, RELEASED), (RELEASED, RELEASED)],
    ids=["today", "released-module", "released-program"],
)
def test_mosquitto_ctrl(make_broker, release, tmp_path, program, module):
    released, today = Scene(make_broker, **release), Scene(make_broker)
    reference, ctrl = Ctrl(tmp_path / "reference", RELEASED, RELEASED), Ctrl(tmp_path / "tried", program, module)
    verbs = re.findall(r"^  (\w+) ", reference.run(released.broker, "help").stdout, re.MULTILINE)
    assert set(verbs) == {line.split()[0].lower() for line in SHOWING + CHANGING}

    def compare(line):
        expected = reference.run(released.broker, line)
        assert expected.returncode == 0 and expected.stdout, expected.stderr
        return output_differences(line, expected, ctrl.run(today.broker, line))

    for line in SHOWING:
        assert_soon_none(lambda line=line: compare(line))
    for line in FAILING:
        assert ctrl.run(today.broker, line).returncode == reference.run(released.broker, line).returncode != 0
    for line in CHANGING:
        assert compare(line) == []
    assert len(today.slow.receive_many(2)) == 2
