"""Measures every figure of the README as a ratio to stock, and fails if one has slipped or a message was lost."""

import argparse
import csv
from pathlib import Path

from lab import LabError
from lab.gate import limits, verdict
from lab.gate.limits import Limits
from lab.network.system import Trees, require_privileges
from lab.report import summary
from lab.report.measures import measure
from lab.report.summary import Comparison
from lab.running import runner
from lab.running.run import Run
from lab.settings.experiment import Setting

# Runs that a link limits mostly wait. This many keep two cores about 60% busy.
SIDE_BY_SIDE = 10


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="./dev lab gate", description=__doc__)
    add = parser.add_argument
    add("trials", nargs="*", metavar="TRIAL", help="run only these trials of the limits file")
    add("--limits", type=Path, default=limits.SHIPPED, metavar="FILE", help="default: test/lab/gate/limits.toml")
    add("--out", type=Path, metavar="FOLDER", help="where results go (default: a new folder in lab-results/)")
    return parser


def _measure(wanted: Limits, folder: Path) -> dict[str, Comparison]:
    trees = Trees.from_environment()
    alone: list[tuple[Setting, list[Run]]] = []
    side_by_side: list[tuple[Setting, list[Run]]] = []
    for label, trial in wanted.trials.items():
        setting = trial.read(label)
        prepared = setting, runner.prepare(setting, trees, folder / label, trial.repeats)
        (alone if trial.is_alone else side_by_side).append(prepared)
    comparisons = runner.compare_all(side_by_side, SIDE_BY_SIDE) + runner.compare_all(alone, jobs=1)
    return {comparison.setting.case: comparison for comparison in comparisons}


def _write_repeats(wanted: Limits, by_trial: dict[str, Comparison], path: Path) -> None:
    """The single values behind each median, whose spread tells noise from a slip."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["figure", "variant", "repeat", "value"])
        for label, figure in wanted.figures.items():
            for variant, results in by_trial[figure.trial].results.items():
                for repeat, result in enumerate(results, start=1):
                    values = {each.name: each.value for each in measure(result)}
                    writer.writerow([label, variant, repeat, values[figure.measure]])


def main(argv: list[str]) -> None:
    arguments = _parser().parse_intermixed_args(argv)
    wanted = limits.read(arguments.limits)
    if arguments.trials:
        wanted = wanted.only(arguments.trials)
    require_privileges()
    folder = arguments.out or runner.new_folder("gate")
    by_trial = _measure(wanted, folder.absolute())
    comparisons = list(by_trial.values())
    summary.write_csv(comparisons, folder / "summary.csv")

    verdicts = [verdict.judge(figure, by_trial[figure.trial]) for figure in wanted.figures.values()]
    table, notes = [verdict.HEADINGS, *(each.row for each in verdicts)], summary.notes(comparisons)
    _write_repeats(wanted, by_trial, folder / "repeats.csv")
    (folder / "summary.md").write_text("\n\n".join([summary.as_markdown(table), *notes]) + "\n", encoding="utf-8")
    print(summary.as_text(table), "", *notes, f"Results are in {folder}", sep="\n", flush=True)
    if failed := sum(bool(each.failures) for each in verdicts):
        raise LabError(f"{failed} of {len(verdicts)} figures failed the gate")
