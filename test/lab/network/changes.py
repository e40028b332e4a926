"""Plays a scenario's changes to its links."""

import heapq
import itertools
import threading
import time
from collections.abc import Iterator

from lab.network.hosts import Network
from lab.network.shaping import WIRE_NICENESS
from lab.network.system import set_niceness
from lab.settings.scenario import Change, Scenario

# Keeps a rounding error from putting a repeat's first instant into the period before it.
_MARGIN_S = 1e-6


def _repeats(change: Change, first_s: float) -> Iterator[float]:
    return itertools.count(first_s, change.every_s) if change.every_s else iter([first_s])


def moments(scenario: Scenario) -> Iterator[float]:
    """When a link must be set: at the start, and as each change begins or ends. It may have no end."""
    edges = [
        _repeats(change, edge_s)
        for change in scenario.changes.values()
        for edge_s in (change.at_s, change.until_s)
        if edge_s is not None
    ]
    return (moment_s for moment_s, _ in itertools.groupby(heapq.merge([0.0], *edges)))


def _age_s(change: Change, now_s: float) -> float:
    """Since the change last began. It is negative before the first time."""
    age_s = now_s - change.at_s + _MARGIN_S
    return age_s % change.every_s if change.every_s and age_s > 0 else age_s


def is_active(change: Change, now_s: float) -> bool:
    age_s = _age_s(change, now_s)
    return age_s >= 0 and (change.until_s is None or age_s < change.until_s - change.at_s)


def apply(scenario: Scenario, network: Network, now_s: float) -> None:
    for name, link in scenario.links.items():
        active = [each for each in scenario.changes.values() if each.link in (None, name) and is_active(each, now_s)]
        wanted = link.shape
        for change in sorted(active, key=lambda change: -_age_s(change, now_s)):
            wanted = wanted.refined(change)
        for wire in network.wires[name]:
            wire.apply(wanted)
            wire.set_outage(any(change.outage for change in active))
            wire.set_udp_blocked(any(change.block_udp for change in active))
            for change in (change for change in active if _age_s(change, now_s) < 2 * _MARGIN_S):
                if change.new_address == "host":
                    wire.move_site()
                if change.new_address == "nat":
                    wire.move_gateway()
                if change.reset:
                    wire.reset_connections()


def play(scenario: Scenario, network: Network, zero_s: float, ended: threading.Event) -> float:
    """Plays all after the start, on a thread of its own so that nothing delays them. Returns the worst lateness."""
    set_niceness(threading.get_native_id(), WIRE_NICENESS)
    worst_lag_s = 0.0
    for moment_s in itertools.islice(moments(scenario), 1, None):
        if ended.wait(zero_s + moment_s - time.monotonic()):
            break
        apply(scenario, network, moment_s)
        worst_lag_s = max(worst_lag_s, time.monotonic() - zero_s - moment_s)
    return worst_lag_s
