"""For tests of transforms."""

import json
import subprocess
from pathlib import Path

import psutil

from broker.harness import PATIENCE_S, STAGE, Broker, Client
from broker.watching import Watched

ENDLESS = "def forever: forever; forever"


def try_program(
    folder: Path, program: bytes | str, payload: bytes | str, topic: str = "t"
) -> subprocess.CompletedProcess[bytes]:
    (folder / "try.jq").write_bytes(program.encode() if isinstance(program, str) else program)
    command = [str(STAGE / "bin/lanes-transform"), "-t", topic, str(folder / "try.jq")]
    data = payload.encode() if isinstance(payload, str) else payload
    return subprocess.run(command, input=data, capture_output=True, timeout=PATIENCE_S)


def add_program(broker: Broker, line: str, program: str, name: str = "program.jq") -> Path:
    """`line` is the option's value but for the file."""
    path = broker.folder / name
    path.write_text(program)
    lines = broker.options.setdefault("transform", [])
    assert isinstance(lines, list)
    lines.append(f"{line} {path}")
    return path


def figures(watched: Watched) -> dict[str, float]:
    """Of its only transform."""
    (transform,) = watched.status()["transforms"]
    return {name: transform[f"{name}Messages"] for name in ("in", "out", "dropped", "failed")}


def values(client: Client, count: int) -> list[object]:
    return [json.loads(message.payload) for message in client.receive_many(count)]


def workers(broker: Broker) -> list[psutil.Process]:
    return [child for child in psutil.Process(broker.pid).children() if child.status() != psutil.STATUS_ZOMBIE]
