"""A configuration and what some clients do, as JSON.

Nearly every member may be left out, and a step that cannot be taken (its client is offline) does nothing. So whatever
is cut from a script, a script remains.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Step = dict[str, Any]
Config = dict[str, Any]

MOUNT_POINT = "m/"  # of clients that connect via "mounted"

CONFIG_MEMBERS = {
    "mosquitto",  # lines of mosquitto.conf, by name
    "listener",  # the same, for each listener
    "lanes",  # our plugin's options
    "persistence",  # "builtin" or "sqlite"
    "acl",  # lines of an acl_file
    "neighbour",  # true loads another plugin, which signs m/signed/# and denies m/secret
}
# Besides "do", and "client" for all but the last three.
STEP_MEMBERS = {
    # Takes the session over if the client is connected. With "hold" it starts as after that step.
    "connect": {"version", "keep", "via", "user", "will", "properties", "hold"},
    "subscribe": {"filters", "id"},
    "unsubscribe": {"filter"},
    # All in one write. With "unreleased", QoS 2 stops at the PUBREC.
    "publish": {"messages", "unreleased"},
    # Sends the PUBRELs that are left; with "again", first their PUBLISHes once more.
    "release": {"again"},
    # Stops acknowledging; with "pubcomp", stops only the last packet of QoS 2.
    "hold": {"pubcomp"},
    # Gives the oldest acknowledgement that is held.
    "ack": set(),
    "resume": set(),
    "disconnect": {"reason", "properties"},
    "cut": set(),
    "empty_frame": set(),
    "wait": {"seconds"},
    "restart": set(),
    "reload": {"acl"},
}
BROKER_STEPS = {"wait", "restart", "reload"}
REQUIRED = {"do", "client", "topic", "filter", "filters", "messages"}


class BadScript(ValueError):
    pass


@dataclass(frozen=True)
class Script:
    config: Config
    steps: list[Step]
    about: str = field(default="", compare=False)
    shows: str = field(default="", compare=False)  # the signature of the difference that it was saved for

    def text(self) -> str:
        """One step a line."""
        head = {"about": self.about, "shows": self.shows, "config": self.config}
        lines = [f'  "{name}": {json.dumps(value)},' for name, value in head.items() if value]
        steps = ",\n".join(f"    {json.dumps(step)}" for step in self.steps)
        return "\n".join(["{", *lines, '  "steps": [', steps, "  ]", "}\n"])

    def taken(self, action: str, client: str | None = None) -> Iterator[Step]:
        return (step for step in self.steps if step["do"] == action and client in (None, step.get("client")))


def load(path: Path) -> Script:
    try:
        script = Script(**{"config": {}, **json.loads(path.read_text())})
        _check(script)
    except (OSError, TypeError, ValueError) as error:
        raise BadScript(f"{path}: {error}") from None
    return script


def _check(script: Script) -> None:
    if unknown := set(script.config) - CONFIG_MEMBERS:
        raise ValueError(f"the configuration has no member {min(unknown)!r}")
    for number, step in enumerate(script.steps):
        action = dict(step).get("do")
        if action not in STEP_MEMBERS:
            raise ValueError(f"step {number}: there is no action {action!r}")
        if action not in BROKER_STEPS and "client" not in step:
            raise ValueError(f"step {number}: {action} needs a client")
        if lacking := (STEP_MEMBERS[action] & REQUIRED) - set(step):
            raise ValueError(f"step {number}: {action} needs {min(lacking)!r}")
        if unknown := set(step) - STEP_MEMBERS[action] - {"do", "client"}:
            raise ValueError(f"step {number}: {action} has no member {min(unknown)!r}")
