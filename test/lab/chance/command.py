"""Runs stock and Lanes on random links and loads, and fails if small messages fare worse on one of them."""

import argparse
import statistics
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from lab import LabError
from lab.chance import outcome
from lab.chance.draw import Draw, draw
from lab.chance.outcome import MEASURES, TOLERATED, Outcome
from lab.network.system import Trees, require_privileges
from lab.report import summary
from lab.report.plots import COLOURS, DOTS_PER_INCH
from lab.running import runner
from lab.settings.units import figure

# A link that looks worse is run this many times as often, since chance losses decide a p99.
CLOSER_LOOK = 3
NAMED = 3


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f'"{text}" is not a number from 1 up')
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="./dev lab random", description=__doc__)
    add = parser.add_argument
    add("--links", type=_count, default=100, metavar="N", help="how many to draw (default: 100)")
    add("--only", type=_count, nargs="+", metavar="N", help="run only the links with these numbers")
    add("--seed", type=_count, default=1, metavar="N", help="chooses them (default: 1)")
    add("--repeat", type=_count, default=3, metavar="N", help="runs of each broker on each link (default: 3)")
    add("-j", "--jobs", type=_count, default=30, metavar="N", help="runs at once (default: 30)")
    add("--out", type=Path, metavar="FOLDER", help="where results go. Runs that it already holds are not made again")
    return parser


def _run(wanted: dict[Draw, int], record: Path, jobs: int) -> dict[int, Outcome]:
    """Brings each link up to its wanted number of runs. They take turns, so a busy moment falls on many links."""
    done, trees = outcome.read(record), Trees.from_environment()
    prepared = []
    for repeat in range(max(wanted.values(), default=0)):
        for link, repeats in wanted.items():
            if done[link.number].repeats <= repeat < repeats:
                setting = link.setting(losses=repeat + 1)
                folder = record.parent / record.stem / f"{link.number}-{repeat + 1}"
                prepared.append((setting, runner.prepare(setting, trees, folder, 1)))
    comparisons = runner.compare_all(prepared, jobs)
    outcome.append(record, [run.result for _, runs in prepared for run in runs])
    print(*summary.notes(comparisons), sep="\n")
    return outcome.read(record)


def _draw(outcomes: dict[Draw, Outcome], path: Path) -> None:
    picture = Figure(figsize=(8, 4.5), layout="constrained")
    panel = picture.add_subplot(yscale="log", xlabel="links, from best to worst", ylabel="ratio to stock")
    ranked = list(enumerate(sorted(outcomes.values(), key=Outcome.ratio), start=1))
    for rank, each in ranked:
        ours, stock = each.values("lanes"), each.values("stock")
        panel.vlines(rank, min(ours) / max(stock), max(ours) / min(stock), color=COLOURS[0], alpha=0.3)
    ranks = [rank for rank, _ in ranked]
    panel.plot(ranks, [each.ratio() for _, each in ranked], ".", color=COLOURS[0], label="small p99, with its spread")
    panel.plot(ranks, [each.ratio("large mean") for _, each in ranked], "+", color=COLOURS[3], label="large mean")
    panel.axhline(1, color="grey", linewidth=0.8)
    panel.axhline(TOLERATED, color="grey", linestyle=":", label=f"{TOLERATED:g}")
    panel.set_yticks([0.05, 0.1, 0.2, 0.5, 1, 2], minor=False)
    panel.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    panel.legend(loc="lower right")
    picture.savefig(path, dpi=DOTS_PER_INCH)


def _row(link: Draw, each: Outcome) -> list[str]:
    spreads = [f"{figure(min(runs))} to {figure(max(runs))}" for runs in map(each.values, ("stock", "lanes"))]
    verdict = f"{each.faults} faults" if each.faults else "worse" if each.is_worse else "ok"
    return [f"{link.number}: {link}", *spreads, *(f"{each.ratio(name):.2f}" for name in MEASURES), verdict]


def main(argv: list[str]) -> None:
    arguments = _parser().parse_args(argv)
    require_privileges()
    folder = (arguments.out or runner.new_folder("random")).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    record = folder / f"seed-{arguments.seed}.csv"
    links = [draw(arguments.seed, number) for number in arguments.only or range(1, arguments.links + 1)]
    done = _run(dict.fromkeys(links, arguments.repeat), record, arguments.jobs)
    suspects = [link for link in links if done[link.number].is_worse]
    done = _run(dict.fromkeys(suspects, CLOSER_LOOK * arguments.repeat), record, arguments.jobs)

    outcomes = {link: done[link.number] for link in sorted(links, key=lambda link: -done[link.number].ratio())}
    table = [["link", "stock's small p99 (s)", "ours", *MEASURES, "verdict"], *map(_row, outcomes, outcomes.values())]
    (folder / "summary.md").write_text(summary.as_markdown(table) + "\n", encoding="utf-8")
    _draw(outcomes, folder / "random.png")
    failed = [row for row in table[1:] if row[-1] != "ok"]
    print(summary.as_text(table[: NAMED + 1] + [row for row in table[NAMED + 1 :] if row in failed]))
    for name in MEASURES:
        ratios = [each.ratio(name) for each in outcomes.values()]
        print(f"{name}: median {statistics.median(ratios):.2f} of stock's, from {min(ratios):.2f} to {max(ratios):.2f}")
    print(f"Results are in {folder}")
    if failed:
        raise LabError(f"{len(failed)} of {len(links)} links failed")
