"""What the runs on one link gave, and whether Lanes did worse there."""

import csv
import statistics
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from lab.report.measures import FAULTS, measure
from lab.report.results import Result

MEASURES = ("small p99", "small mean", "large mean")
TOLERATED = 1.1


@dataclass
class Outcome:
    runs: dict[str, list[dict[str, float]]] = field(default_factory=lambda: defaultdict(list))  # by variant

    @property
    def repeats(self) -> int:
        return len(self.runs["lanes"])

    @property
    def faults(self) -> int:
        return round(sum(run["faults"] for run in self.runs["lanes"]))

    def values(self, variant: str, name: str = "small p99") -> list[float]:
        return [run[name] for run in self.runs[variant]]

    def ratio(self, name: str = "small p99") -> float:
        return statistics.median(self.values("lanes", name)) / statistics.median(self.values("stock", name))

    @property
    def is_worse(self) -> bool:
        """Beyond the spread of runs: our median is too far above even the slowest of stock's."""
        return statistics.median(self.values("lanes")) > TOLERATED * max(self.values("stock"))


def append(path: Path, results: list[Result]) -> None:
    with path.open("a", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        if file.tell() == 0:
            writer.writerow(["link", "variant", *MEASURES, "faults"])
        for result in results:
            values = {each.name: each.value for each in measure(result)}
            figures = [values[name] or float("inf") for name in MEASURES]
            writer.writerow([result.setting.case, result.variant, *figures, sum(values[name] or 0 for name in FAULTS)])


def read(path: Path) -> dict[int, Outcome]:
    outcomes: dict[int, Outcome] = defaultdict(Outcome)
    if path.exists():
        with path.open(newline="", encoding="utf-8") as file:
            for row in csv.DictReader(file):
                runs = outcomes[int(row.pop("link"))].runs[row.pop("variant")]
                runs.append({name: float(value) for name, value in row.items()})
    return outcomes
