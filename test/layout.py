"""Checks plugin/ against the rules of docs/architecture.md, whose table of folders gives their order."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MOST_LINES = 3000
HOST_ONLY = re.compile(
    r"#include <(mosquitto|sys/socket|netinet/|linux/tcp|arpa/)|#include \"\w+/host/|\b(clock_gettime|time)\(|\bmosquitto_\w+\("
)
COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
# The status server has sockets of its own, and still may not see Mosquitto.
SERVER_FILES = re.compile(r"status/(server|endpoint)\b")


def folder_order(architecture: str) -> list[str]:
    rows = (line.split("|")[1] for line in architecture.splitlines() if line.startswith("| `plugin/"))
    return [name for row in rows for name in re.findall(r"`plugin/(\w+)/`", row)]


def problems(plugin: Path, order: list[str]) -> Iterator[str]:
    lines: Counter[str] = Counter()
    for path in sorted(plugin.glob("*/**/*.[ch]")):
        name = path.relative_to(plugin)
        folder, text = name.parts[0], path.read_text()
        lines[folder] += text.count("\n")
        if folder not in order:
            yield f"{name}: {folder}/ is not in the table of docs/architecture.md"
            continue
        for included in re.findall(r'#include "([\w.]+)/', text):
            if included not in order[: order.index(folder) + 1]:
                yield f"{name}: includes {included}/, which is not above {folder}/"
        for use in () if "host" in name.parts else HOST_ONLY.finditer(COMMENT.sub("", text)):
            if "mosquitto" in use[0] or "host" in use[0] or not SERVER_FILES.match(name.as_posix()):
                yield f"{name}: only a host/ folder may have {use[0]}"
    yield from (f"{folder}/: {count} lines, over {MOST_LINES}" for folder, count in lines.items() if count > MOST_LINES)


if __name__ == "__main__":
    found = list(problems(ROOT / "plugin", folder_order((ROOT / "docs/architecture.md").read_text())))
    sys.exit("\n".join(found) or 0)
