"""Runs every setting on every variant, shows progress, and writes the results."""

import re
import shutil
import sys
import tempfile
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

from lab.network.system import Trees
from lab.report import summary
from lab.report.records import write_records
from lab.report.summary import Comparison
from lab.running.run import Run
from lab.settings.experiment import Setting

REDRAW_S = 0.5
LOG_EVERY_S = 10  # where progress cannot be redrawn in place


def new_folder(name: str) -> Path:
    Path("lab-results").mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=f"{name}-{time.strftime('%m%d-%H%M%S')}-", dir="lab-results"))
    folder.chmod(0o755)
    return folder


def _slug(text: str) -> str:
    return re.sub(r"[^\w.=]+", "-", text).strip("-.")[:120]


def _folders(settings: list[Setting], folder: Path) -> list[Path]:
    slugs = [_slug(setting.label) for setting in settings]
    if len(set(slugs)) < len(slugs):
        slugs = [f"{number}-{slug}" for number, slug in enumerate(slugs, start=1)]
    return [folder / slug for slug in slugs]


def _reseeded(setting: Setting, step: int) -> Setting:
    """Each repeat loses other packets."""
    return replace(setting, scenario=replace(setting.scenario, seed=setting.scenario.seed + step))


def _execute(run: Run) -> None:
    write_records(run.execute(), run.folder)


def _execute_all(runs: list[Run], jobs: int) -> None:
    is_terminal = sys.stderr.isatty()
    logged_s = time.monotonic()
    with ThreadPoolExecutor(jobs) as pool:
        try:
            pending = {pool.submit(_execute, run) for run in runs}
            while pending:
                done, pending = wait(pending, REDRAW_S, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                active = [
                    f"{run.result.setting.label} {run.result.variant}: {run.status}" for run in runs if run.status
                ]
                line = f"[{len(runs) - len(pending)}/{len(runs)}] " + "; ".join(map(str.strip, active))
                if is_terminal:
                    print(f"\r\033[K{line[: shutil.get_terminal_size().columns - 1]}", end="", file=sys.stderr)
                elif pending and time.monotonic() - logged_s >= LOG_EVERY_S:
                    print(line[:200], file=sys.stderr)
                    logged_s = time.monotonic()
        finally:
            for run in runs:
                run.cancel()
            if is_terminal:
                print("\r\033[K", end="", file=sys.stderr)


def prepare(setting: Setting, trees: Trees, folder: Path, repeats: int) -> list[Run]:
    """Variants take turns, so that a drift in the machine's speed falls on all alike."""
    return [
        Run(
            _reseeded(setting, repeat - 1), variant, trees, folder / (f"{variant}-{repeat}" if repeats > 1 else variant)
        )
        for repeat in range(1, repeats + 1)
        for variant in dict.fromkeys(setting.scenario.compare)
    ]


def compare_all(prepared: list[tuple[Setting, list[Run]]], jobs: int) -> list[Comparison]:
    _execute_all([run for _, runs in prepared for run in runs], jobs)
    return [summary.compare(setting, [run.result for run in runs]) for setting, runs in prepared]


def run_all(settings: list[Setting], trees: Trees, folder: Path, repeats: int = 1, jobs: int = 1) -> list[Comparison]:
    places = zip(settings, _folders(settings, folder), strict=True)
    return compare_all([(setting, prepare(setting, trees, place, repeats)) for setting, place in places], jobs)


def draw_all(name: str, comparisons: list[Comparison], folder: Path) -> None:
    from lab.report import plots  # matplotlib takes a second to load, which a mistake in a scenario need not wait for

    sweeps: dict[str, list[Comparison]] = {}
    for comparison, place in zip(comparisons, _folders([each.setting for each in comparisons], folder), strict=True):
        setting = comparison.setting
        title = f"{name} {setting.label}".strip()
        plots.plot_latency(comparison, title, place / "latency.png")
        plots.plot_timeline(comparison, title, place / "timeline.png")
        if setting.swept:
            rest = Setting(setting.case, dict(list(setting.swept.items())[:-1]), setting.scenario)
            sweeps.setdefault(rest.label, []).append(comparison)
    for label, swept in sweeps.items():
        plots.plot_sweep(swept, f"{name} {label}".strip(), folder / f"{_slug(f'sweep {label}')}.png")
