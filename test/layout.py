"""Checks plugin/ against the rules of docs/architecture.md, whose table of folders gives their order."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from os.path import normpath
from pathlib import Path, PurePath

ROOT = Path(__file__).resolve().parents[1]
MOST_LINES = 3000
NOT_C = {".txt", ".map", ".js", ".css", ".html", ".svg"}
INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)', re.MULTILINE)
COMMENT_OR_STRING = re.compile(r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""", re.DOTALL)
MOSQUITTO_HEADER = re.compile(r"mosquitto|mqtt_protocol")
MOSQUITTO_NAME = re.compile(r"\b(?:mosquitto|MOSQ)\w*")
SOCKET_HEADER = re.compile(r"sys/(socket|un)\.h|netdb\.h|netinet/|net/|arpa/|linux/(tcp|sockios)|libwebsockets")
CLOCK_CALL = re.compile(r"(?<![\w.>])(?:clock_gettime|gettimeofday|timespec_get|clock|time)\(")
# The status server has sockets and a clock of its own, and still may not see Mosquitto.
SERVER_FILES = re.compile(r"status/(server|endpoint)\b")


def folder_order(architecture: str) -> list[str]:
    rows = (line.split("|")[1] for line in architecture.splitlines() if line.startswith("| `plugin/"))
    return [name for row in rows for name in re.findall(r"`plugin/(\w+)/`", row)]


def includes(plugin: Path, name: Path, text: str) -> Iterator[PurePath]:
    """Each header as a path from plugin/, however it is written. Like the compiler, looks beside the file first."""
    for written in INCLUDE.findall(text):
        beside = normpath(name.parent / written)
        yield PurePath(beside if (plugin / beside).exists() else normpath(written))


def host_uses(name: Path, text: str, headers: list[PurePath]) -> Iterator[str]:
    code = COMMENT_OR_STRING.sub("", INCLUDE.sub("", text))
    yield from (str(each) for each in headers if "host" in each.parts or MOSQUITTO_HEADER.match(str(each)))
    yield from sorted(set(MOSQUITTO_NAME.findall(code)))
    if not SERVER_FILES.match(name.as_posix()):
        yield from (str(each) for each in headers if SOCKET_HEADER.match(str(each)))
        yield from CLOCK_CALL.findall(code)


def problems(plugin: Path, order: list[str]) -> Iterator[str]:
    lines: Counter[str] = Counter()
    for path in sorted(plugin.rglob("[!.]*")):
        name = path.relative_to(plugin)
        if path.is_dir() or path.suffix in NOT_C or name == Path("plugin.c"):
            continue
        folder, text = name.parts[0], path.read_text(errors="replace")
        lines[folder] += text.count("\n")
        if folder not in order:
            yield f"{name}: its folder is not in the table of docs/architecture.md"
            continue
        headers = list(includes(plugin, name, text))
        below = ["..", *order[order.index(folder) + 1 :]]
        for included in (header.parts[0] for header in headers if header.parts[0] in below):
            yield f"{name}: includes {included}/, which is not above {folder}/"
        if "host" not in name.parts:
            yield from (f"{name}: only a host/ folder may have {use}" for use in host_uses(name, text, headers))
    yield from (f"{folder}/: {count} lines, over {MOST_LINES}" for folder, count in lines.items() if count > MOST_LINES)


if __name__ == "__main__":
    found = list(problems(ROOT / "plugin", folder_order((ROOT / "docs/architecture.md").read_text())))
    sys.exit("\n".join(found) or 0)
