"""Cuts a script down while it still shows the same sort of difference."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from .compare import Difference
from .judge import GLANCE_S, PATIENCE_S, Judge, NoOracle
from .script import REQUIRED, Script

NUMBERS = {"count": (2,), "size": (200, 11_000), "qos": (1,), "seconds": ()}  # with round values to try first


def shrink(judge: Judge, script: Script, found: Difference, deadline: float = math.inf) -> tuple[Script, Difference]:
    """Returns the shorter script, and its difference. `deadline` is on the monotonic clock."""
    judge = replace(judge, contenders=[one for one in judge.contenders if one.name == found.signature.contender])
    # Haste can take a late message for a missing one. Then the result does not hold up, and it is done again.
    for patience_s in (GLANCE_S, PATIENCE_S):
        shrinker = _Shrinker(judge, script, found, patience_s, deadline)
        shrinker.run()
        with contextlib.suppress(NoOracle):
            if confirmed := judge.differences(shrinker.script, lambda signature: signature.covers(found.signature)):
                return replace(shrinker.script, shows=str(confirmed[0].signature)), confirmed[0]
    return replace(script, shows=str(found.signature)), found


class _Shrinker:
    def __init__(self, judge: Judge, script: Script, found: Difference, patience_s: float, deadline: float) -> None:
        self._judge, self._signature, self._patience_s, self._deadline = judge, found.signature, patience_s, deadline
        self.script = replace(script, steps=script.steps[: found.step + 1])
        self._tried: set[str] = set()

    def run(self) -> None:
        before = None
        while before != self.script:
            before = self.script
            for edits in (_simpler_configs, _without_clients, _without_steps, _simpler_steps):
                self._apply(edits)

    def _apply(self, edits: Callable[[Script], Iterator[Script]]) -> None:
        """After an edit that holds, goes on from the same place in the new script's edits."""
        candidates, place = list(edits(self.script)), 0
        while place < len(candidates) and time.monotonic() < self._deadline:
            if self._adopt(candidates[place]):
                candidates = list(edits(self.script))
            else:
                place += 1

    def _adopt(self, script: Script) -> bool:
        if not script.steps or script.text() in self._tried:
            return False
        self._tried.add(script.text())
        with contextlib.suppress(NoOracle):
            stock = self._judge.oracle(script)
            for found in self._judge.glance(script, self._judge.contenders[0], stock, self._patience_s):
                if found.signature.covers(self._signature):
                    self.script = replace(script, steps=script.steps[: found.step + 1])
                    return True
        return False


def _without_clients(script: Script) -> Iterator[Script]:
    """And without all the steps of one action."""
    for member in ("client", "do"):
        for value in dict.fromkeys(step[member] for step in script.steps if member in step):
            if value != "connect":
                yield replace(script, steps=[step for step in script.steps if step.get(member) != value])


def _without_steps(script: Script) -> Iterator[Script]:
    for steps in _shorter(script.steps):
        yield replace(script, steps=steps)


def _simpler_configs(script: Script) -> Iterator[Script]:
    for config in _simpler(script.config):
        yield replace(script, config=config)


def _simpler_steps(script: Script) -> Iterator[Script]:
    for number, step in enumerate(script.steps):
        for simpler in _simpler(step):
            yield replace(script, steps=[*script.steps[:number], simpler, *script.steps[number + 1 :]])


def _shorter(items: list[Any]) -> Iterator[list[Any]]:
    """Without a run of items, long runs first. Never empty."""
    length = len(items) // 2
    while length:
        for start in range(0, len(items), length):
            yield items[:start] + items[start + length :]
        length //= 3 if length > 2 else 2


def _simpler(value: Any, name: str = "") -> Iterator[Any]:
    if isinstance(value, dict):
        for member in value:
            if member not in REQUIRED:
                yield {other: inner for other, inner in value.items() if other != member}
        for member, inner in value.items():
            yield from (value | {member: simpler} for simpler in _simpler(inner, member))
    elif isinstance(value, list) and name != "UserProperty":
        yield from _shorter(value)
        for number, item in enumerate(value):
            yield from ([*value[:number], simpler, *value[number + 1 :]] for simpler in _simpler(item))
    elif name in NUMBERS:
        fractions = () if name == "size" else (value // 2, value * 3 // 4)
        yield from (number for number in dict.fromkeys((*NUMBERS[name], *fractions)) if 0 < number < value)
