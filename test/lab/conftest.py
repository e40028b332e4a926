import csv
import subprocess
import sys
from pathlib import Path

import pytest

from lab import LabError
from lab.network.system import require_privileges


class Lab:
    """The lab's command line, with its results in a temporary folder."""

    def __init__(self, folder):
        self.folder, self.results = folder, folder / "results"
        self.command = [sys.executable, "-m", "lab"]

    def arguments(self, scenario, *flags):
        (self.folder / "trial.toml").write_text(scenario)
        return [*self.command, self.folder / "trial.toml", "--out", self.results, *flags]

    def run(self, scenario, *flags):
        done = subprocess.run(self.arguments(scenario, *flags), capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def rows(self, path):
        with (self.results / path).open(encoding="utf-8") as file:
            return list(csv.DictReader(file))

    def figures(self, variant):
        rows = [row for row in self.rows("summary.csv") if row["variant"] == variant]
        return {row["measure"]: float(row["value"]) if row["value"] else None for row in rows}

    def faults(self, variant):
        figures = self.figures(variant)
        return {name: figures[name] for name in ("lost", "doubled", "reordered", "damaged", "unsent") if figures[name]}


@pytest.fixture
def lab(tmp_path, monkeypatch):
    try:
        require_privileges()
    except LabError as error:
        pytest.skip(str(error))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    return Lab(tmp_path)
