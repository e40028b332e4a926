"""Pictures of a comparison: latency distributions, a timeline, and figures across a sweep."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from lab.report.results import Result
from lab.report.summary import BASELINE, Comparison

T = TypeVar("T")
# Okabe and Ito's palette, which stays distinct under colour blindness.
COLOURS = ("#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BASELINE_COLOUR = "#D55E00"
MOST_POINTS = 3000
MOST_TIMELINE_SERIES = 4
DOTS_PER_INCH = 110


def _colours(variants: Sequence[str]) -> dict[str, str]:
    ours = [variant for variant in variants if variant != BASELINE]
    return {BASELINE: BASELINE_COLOUR} | {variant: COLOURS[index % len(COLOURS)] for index, variant in enumerate(ours)}


def _thinned(points: list[T]) -> list[T]:
    return points[:: len(points) // MOST_POINTS + 1] + points[-1:]


def _panels(title: str, count: int, columns: int, size: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(max(6, size[0] * columns), size[1] * rows + 0.8), layout="constrained")
    figure.suptitle(title, parse_math=False)
    panels = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for panel in panels:
        panel.grid(alpha=0.25)
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _logarithmic(panel: Axes, axis: str) -> None:
    low, high = getattr(panel.dataLim, f"interval{axis}")
    if 0 < low < high / 20:
        panel.set(**{f"{axis}scale": "log"})
        scale = panel.xaxis if axis == "x" else panel.yaxis
        scale.set_major_locator(LogLocator(subs=(1, 3) if high / low < 300 else (1,)))
        scale.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        scale.set_minor_formatter(NullFormatter())
    else:
        panel.set(**{f"{axis}lim": (0, max(high * 1.05, 1e-6))})


def _save(figure: Figure, path: Path) -> None:
    entries: dict[str, Artist] = {}
    for panel in figure.axes:
        handles, labels = panel.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    if entries:
        figure.legend(entries.values(), list(entries), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=DOTS_PER_INCH)


def _size_of(result: Result, series: str) -> str:
    size_bytes = result.setting.scenario.publishers[series.split()[0]].size_bytes
    if not size_bytes:
        return "readings"
    scale, unit = next(each for each in [(1e6, "MB"), (1e3, "KB"), (1, "B")] if size_bytes >= each[0])
    return f"{size_bytes / scale:g} {unit}"


def plot_latency(comparison: Comparison, title: str, path: Path) -> None:
    colours = _colours(list(comparison.results))
    series = {variant: [result.series() for result in results] for variant, results in comparison.results.items()}
    first = next(iter(comparison.results.values()))[0]
    names = list(series[first.variant][0])
    figure, panels = _panels(title, len(names), 2 if len(names) <= 4 else min(5, math.ceil(len(names) / 2)), (4.4, 3.1))
    for name, panel in zip(names, panels, strict=True):
        for variant, repeats in series.items():
            ordered = sorted(delivery.latency_s for repeat in repeats for delivery in repeat[name])
            if ordered:
                steps = [(ordered[0], 0.0)] + [(each, rank / len(ordered)) for rank, each in enumerate(ordered, 1)]
                latencies, shares = zip(*_thinned(steps), strict=True)
                panel.step(latencies, shares, where="post", color=colours[variant], label=variant)
        panel.set(title=f"{name} ({_size_of(first, name)})", xlabel="latency (s)", ylabel="share of deliveries")
        _logarithmic(panel, "x")
    _save(figure, path)


def _held_counts(result: Result) -> Iterator[tuple[float, int]]:
    held: set[tuple[str, str]] = set()
    yield 0, 0
    for hold in sorted(result.holds):
        (held.add if hold.began else held.discard)((hold.broker, hold.client))
        yield hold.time_s, len(held)
    yield result.elapsed_s, len(held)


def _plot_broker(result: Result, colour: str, round_trip: Axes, holds: Axes, memory: Axes) -> None:
    times_s, counts = zip(*_held_counts(result), strict=True)
    holds.step(times_s, counts, where="post", color=colour)
    holds.fill_between(times_s, counts, step="post", color=colour, alpha=0.2)
    for role in result.broker_cpu_s:
        samples = [sample for sample in result.samples if sample.broker == role]
        label = f"{result.variant}, {role}" if len(result.broker_cpu_s) > 1 else result.variant
        style = "--" if role == "edge" else "-"
        moments_s = [sample.time_s for sample in samples]
        round_trip.plot(moments_s, [sample.round_trip_s or math.nan for sample in samples], style, color=colour)
        megabytes = [(sample.resident_bytes + sample.socket_bytes) / 1e6 for sample in samples]
        memory.plot(moments_s, megabytes, style, color=colour, label=label)


def plot_timeline(comparison: Comparison, title: str, path: Path) -> None:
    """Of each variant's first run."""
    colours = _colours(list(comparison.results))
    results = [repeats[0] for repeats in comparison.results.values()]
    series = [result.series() for result in results]
    names = list(series[0])
    if len(names) > MOST_TIMELINE_SERIES:
        names = [names[0], names[-1]]
    figure, panels = _panels(title, len(names) + 3, 1, (9, 1.7))
    *latency_panels, round_trip, holds, memory = panels
    for result, deliveries in zip(results, series, strict=True):
        colour = colours[result.variant]
        _plot_broker(result, colour, round_trip, holds, memory)
        for name, panel in zip(names, latency_panels, strict=True):
            points = _thinned(deliveries[name])
            panel.plot([each.due_s for each in points], [each.latency_s for each in points], ".", ms=4, color=colour)
    titles = [f"latency of {name} ({_size_of(results[0], name)}), by when it was due" for name in names]
    titles += [
        "TCP round trip, median of the connections",
        "subscribers judged congested",
        "memory, resident and socket queues",
    ]
    for panel, text, unit in zip(panels, titles, ["s"] * (len(names) + 1) + ["", "MB"], strict=True):
        panel.set_title(text, loc="left", fontsize="medium")
        panel.set(ylabel=unit, xlim=(0, max(result.elapsed_s for result in results)))
        panel.label_outer()
    for panel in [*latency_panels, round_trip, memory]:
        _logarithmic(panel, "y")
    holds.set_ylim(0, max(1, holds.dataLim.ymax) * 1.1)
    holds.locator_params(axis="y", integer=True)
    memory.set_xlabel("time (s)")
    _save(figure, path)


def plot_sweep(comparisons: list[Comparison], title: str, path: Path) -> None:
    """Against the last swept key. The comparisons differ in nothing else."""
    first = comparisons[0]
    key = list(first.setting.swept)[-1]
    shown = [kind for kind in first.setting.scenario.show if kind != "holds"] or ["mean"]
    rows = [row[first.setting.scenario.compare[0]] for row in first.measures.values()]
    rows = [row for row in rows if row.kind in shown and all(row.name in each.measures for each in comparisons)]
    if not rows:
        return
    colours = _colours(list(first.results))
    figure, panels = _panels(title, len(rows), 2 if len(rows) == 4 else 3, (4.2, 2.9))
    ticks = [str(comparison.setting.swept[key]) for comparison in comparisons]
    for row, panel in zip(rows, panels, strict=True):
        for variant in first.results:
            found = [comparison.measures[row.name].get(variant) for comparison in comparisons]
            values = [math.nan if each is None or each.value is None else each.value for each in found]
            panel.plot(ticks, values, "o-", ms=3, color=colours[variant], label=variant)
        panel.set(title=row.name, xlabel=key, ylabel=row.unit)
        _logarithmic(panel, "y")
    _save(figure, path)
