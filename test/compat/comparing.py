"""Compares today's answers with the release's. Today's may say more, but nothing less and nothing else."""

import contextlib
import re
from collections.abc import Callable
from typing import Any

from broker.harness import wait_until

Facts = dict[str, Any]

# What follows the clock, the machine or the layout of memory and files. Only its name and type are compared.
MEASURED = re.compile(
    r"second|version|history|progress|width|transfers|(used|spool.?limit|journal|batch).?bytes",
    re.IGNORECASE,
)


def flatten(value: Any, path: str = "") -> Facts:
    """JSON by path. A list's objects go by name and its words by themselves, so that neither order nor more matter."""
    if isinstance(value, dict):
        parts = list(value.items())
    elif isinstance(value, list):
        parts = [(_name_of(item), item) for item in value]
    else:
        return {path: value}
    facts = {path: type(value).__name__}
    for name, part in parts:
        facts |= flatten(part, f"{path}/{name}")
    return facts


def _name_of(item: Any) -> str:
    if isinstance(item, dict):
        return str(item.get("clientid") or item["name"])
    return item if isinstance(item, str) else "*"


def _kind(value: Any) -> str:
    return "number" if value is None or type(value) in (int, float) else type(value).__name__


def differences(released: Facts, today: Facts) -> list[str]:
    assert released, "the release said nothing"
    found = []
    for name, value in released.items():
        if name not in today:
            found.append(f"{name} is gone")
        elif _kind(value) != _kind(today[name]) or (value != today[name] and not MEASURED.search(name)):
            found.append(f"{name} was {value!r}, and is {today[name]!r}")
    return found


def assert_soon_none(compare: Callable[[], list[str]]) -> None:
    """Two brokers reach the same state at different times."""
    with contextlib.suppress(TimeoutError):
        wait_until(lambda: not compare(), "the brokers to agree")
        return
    assert compare() == []
