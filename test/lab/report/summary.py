"""Puts the variants side by side: as text, as Markdown and as CSV."""

import csv
import statistics
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from lab.report.measures import FAULTS, Measure, measure
from lab.report.results import Result
from lab.settings.experiment import Setting
from lab.settings.units import figure

BASELINE = "stock"
_COUNTED = ("fault", "mishap", "delivered")


@dataclass
class Comparison:
    """Of one setting. Over repeated runs a figure is the median, and a count of messages or faults is the sum."""

    setting: Setting
    results: dict[str, list[Result]]
    measures: dict[str, dict[str, Measure]]  # by name, then by variant
    spreads: dict[tuple[str, str], tuple[float, float]]  # the least and the most of single runs, by name and variant

    def ratio(self, name: str, variant: str) -> float | None:
        ours, baseline = self.measures[name][variant], self.measures[name].get(BASELINE)
        if variant == BASELINE or not baseline or not baseline.value or not ours.value or ours.kind in _COUNTED:
            return None
        return ours.value / baseline.value


def compare(setting: Setting, results: list[Result]) -> Comparison:
    by_variant = defaultdict(list)
    for result in results:
        by_variant[result.variant].append(result)
    measures: dict[str, dict[str, Measure]] = defaultdict(dict)
    spreads = {}
    for variant, repeats in by_variant.items():
        for same in zip(*map(measure, repeats), strict=True):
            values = [each.value for each in same if each.value is not None]
            combined = sum(values) if same[0].kind in _COUNTED else statistics.median(values) if values else None
            measures[same[0].name][variant] = same[0]._replace(value=combined)
            if values:
                spreads[same[0].name, variant] = min(values), max(values)
    return Comparison(setting, dict(by_variant), dict(measures), spreads)


def _cell(comparison: Comparison, name: str, variant: str) -> str:
    if variant not in comparison.results:
        return ""
    value, ratio = comparison.measures[name][variant].value, comparison.ratio(name, variant)
    if value is None:
        return "never"
    if ratio is None:
        return figure(value)
    return f"{figure(value)} ({f'1/{figure(1 / ratio)}' if ratio < 0.2 else f'{ratio:.2f}x'})"


def _is_shown(comparison: Comparison, row: list[Measure], show_all: bool) -> bool:
    kind, shown = row[0].kind, comparison.setting.scenario.show
    if kind == "mishap" or (kind == "holds" and kind in shown and not show_all):
        return any(each.value for each in row)
    return kind != "fault" and (show_all or kind in shown or kind == "delivered")


def rows(comparisons: list[Comparison], show_all: bool) -> list[list[str]]:
    variants = list(dict.fromkeys(variant for comparison in comparisons for variant in comparison.results))
    table = [["", "", *variants]]
    for comparison in comparisons:
        first_row = len(table)
        for name, by_variant in comparison.measures.items():
            row = list(by_variant.values())
            if _is_shown(comparison, row, show_all):
                title = f"{name} ({row[0].unit})" if row[0].unit else name
                table.append(["", title, *(_cell(comparison, name, variant) for variant in variants)])
        faults = [" / ".join(filter(None, (_cell(comparison, name, each) for name in FAULTS))) for each in variants]
        table.append(["", " / ".join(FAULTS), *faults])
        table[first_row][0] = comparison.setting.label
    return table if any(row[0] for row in table) else [row[1:] for row in table]


def notes(comparisons: list[Comparison]) -> list[str]:
    return [
        f"{comparison.setting.label} {variant}: {note}.".strip()
        for comparison in comparisons
        for variant, results in comparison.results.items()
        for result in results
        for note in result.notes
    ]


def as_text(table: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["   ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    return "\n".join([lines[0], "   ".join("-" * width for width in widths), *lines[1:]])


def as_markdown(table: list[list[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in table]
    return "\n".join([lines[0], "|" + "---|" * len(table[0]), *lines[1:]])


def write_csv(comparisons: list[Comparison], path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["setting", "variant", "measure", "unit", "value", "ratio_to_stock", "least", "most"])
        for comparison in comparisons:
            for name, by_variant in comparison.measures.items():
                for variant, each in by_variant.items():
                    ratio = comparison.ratio(name, variant)
                    row = [comparison.setting.label, variant, name, each.unit, each.value, ratio]
                    writer.writerow([*row, *comparison.spreads.get((name, variant), (None, None))])
