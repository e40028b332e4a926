"""The figures of one run."""

import math
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from lab.report.results import Result

FAULTS = ("lost", "doubled", "reordered", "damaged")
MISHAPS = ("unsent", "refused", "disconnects")


class Measure(NamedTuple):
    kind: str  # as a scenario's `show` names it, or "fault" or "mishap"
    name: str
    unit: str
    value: float | None


def percentile(ordered: list[float], share: float) -> float:
    """By nearest rank, so that it is a latency that did occur."""
    return ordered[math.ceil(share * len(ordered)) - 1]


def measure(result: Result) -> list[Measure]:
    return [*_latency(result), *_draining(result), *_resources(result), *_counts(result)]


def _latency(result: Result) -> Iterator[Measure]:
    for name, deliveries in result.series().items():
        ordered = sorted(delivery.latency_s for delivery in deliveries)
        values: dict[str, float | None] = dict.fromkeys(("mean", "median", "p99", "max", "rsd"))
        if ordered:
            mean = statistics.fmean(ordered)
            deviation = math.sqrt(statistics.fmean((latency - mean) ** 2 for latency in ordered))
            values = {"mean": mean, "median": percentile(ordered, 0.5), "p99": percentile(ordered, 0.99)}
            values |= {"max": ordered[-1], "rsd": 100 * deviation / mean}
        for kind, value in values.items():
            yield Measure(kind, f"{name} {kind}", "%" if kind == "rsd" else "s", value)


def _draining(result: Result) -> Iterator[Measure]:
    """From a group's first message, or from the end of an outage, to its last delivery."""
    scenario = result.setting.scenario
    outages = [change.until_s or 0 for change in scenario.changes.values() if change.outage and not change.every_s]
    for name, group in scenario.publishers.items():
        if group.along or not group.count:
            continue
        counts = [each for who, each in zip(result.publishers, result.published, strict=True) if who.name == name]
        last_s = max(each.last_arrival_ns for each in counts) / 1e9
        span_s = last_s - max(start_s for start_s in [0, group.at_s, *outages] if start_s <= last_s)
        delivered = sum(each.delivered for each in counts)
        yield Measure("drain", f"{name} drain", "s", span_s if delivered else None)
        yield Measure("throughput", f"{name} throughput", "1/s", delivered / span_s if delivered else None)
        delivered_mbit = delivered * group.size_bytes * 8 / 1e6
        yield Measure("goodput", f"{name} goodput", "Mbit/s", delivered_mbit / span_s if delivered else None)


def _resources(result: Result) -> Iterator[Measure]:
    delivered = sum(each.received for each in result.received)
    if result.setting.scenario.links:
        yield Measure("packets", "packets sent", "", result.link_packets)
        yield Measure("bytes", "bytes sent", "MB", result.link_bytes / 1e6)
        yield Measure("cost", "bytes per delivery", "", result.link_bytes / delivered if delivered else None)
        uplink_kbit = result.uplink_bytes * 8 / 1e3
        yield Measure("uplink", "uplink mean", "kbit/s", uplink_kbit / result.elapsed_s if result.elapsed_s else None)
        yield Measure("overflow", "dropped by a buffer", "%", 100 * result.overflow)
    for name, bit_s in result.cross_bit_s.items():
        yield Measure("cross", f"{name} goodput", "Mbit/s", bit_s / 1e6)
    for role, cpu_s in result.broker_cpu_s.items():
        prefix = f"{role} " if len(result.broker_cpu_s) > 1 else ""
        samples = [sample for sample in result.samples if sample.broker == role]
        peaks = {
            "resident": [each.peak_resident_bytes for each in samples],
            "anonymous": [each.anonymous_bytes for each in samples],
            "sockets": [each.socket_bytes for each in samples],
            "resident + sockets": [
                max(each.resident_bytes + each.socket_bytes, each.peak_resident_bytes) for each in samples
            ],
        }
        for name, values in peaks.items():
            yield Measure("memory", f"{prefix}peak {name}", "MB", max(values) / 1e6 if values else None)
        yield Measure("cpu", f"{prefix}CPU per delivery", "µs", cpu_s * 1e6 / delivered if delivered else None)


def _counts(result: Result) -> Iterator[Measure]:
    yield Measure("backlog", "peak deliveries waiting", "", result.peak_backlog)
    yield Measure("holds", "holds begun", "", sum(hold.began for hold in result.holds))
    yield Measure("holds", "holds ended", "", sum(not hold.began for hold in result.holds))
    yield Measure("probes", "probes", "", sum(each.probes for each in result.received))
    yield Measure("delivered", "delivered", "", sum(each.received for each in result.received))
    for name in FAULTS:
        yield Measure("fault", name, "", sum(getattr(each, name) for each in result.received))
    for name in MISHAPS:
        yield Measure("mishap", name, "", sum(getattr(each, name, 0) for each in [*result.published, *result.received]))
