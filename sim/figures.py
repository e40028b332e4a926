"""Draws Figures 8 and 9 of Tseng et al. (2025) from lanes-sim's output, with `adaptive` added."""

import argparse
import csv
import os
import subprocess
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

BUILD = Path(os.environ.get("LANES_BUILD", Path(__file__).parent.parent / "build"))
THRESHOLDS = "0.3,0.4,0.5,0.6,0.7"
COLOURS = {"conservative": "#e69f00", "probabilistic": "#d55e00", "historic": "#009e73", "adaptive": "#0072b2"}


def simulate(policy: str, *flags: str) -> list[dict[str, str]]:
    command = [str(BUILD / "stage/bin/lanes-sim"), "--policy", policy, *flags]
    return list(csv.DictReader(subprocess.check_output(command, text=True).splitlines()))


def draw_curve(axes: Axes, policy: str, label: str, style: str, *flags: str) -> None:
    rows = simulate(policy, "--threshold-l", THRESHOLDS, *flags)
    axes.errorbar(
        [float(row["threshold_l_s"]) for row in rows],
        [float(row["mean_s"]) for row in rows],
        yerr=[float(row["ci95_high_s"]) - float(row["mean_s"]) for row in rows],
        label=label,
        color=COLOURS[policy],
        linestyle=style,
        marker="o",
        markersize=3,
        capsize=2,
    )


def new_figure(title: str) -> tuple[Figure, Axes]:
    """Empty but for the two bounds, which no threshold affects."""
    figure = Figure(figsize=(9, 4.8), layout="constrained")
    axes = figure.subplots()
    axes.set(title=title, xlabel="threshold_l (s)", ylabel="Mean latency of large messages (s), with 95% interval")
    axes.set_xticks([float(value) for value in THRESHOLDS.split(",")])
    for policy, style in ("none", "--"), ("clairvoyant", "-."):
        (row,) = simulate(policy)
        axes.axhspan(float(row["ci95_low_s"]), float(row["ci95_high_s"]), color="0.9")
        axes.axhline(float(row["mean_s"]), color="0.2", linestyle=style, linewidth=1, label=policy)
    return figure, axes


def figure_8() -> Figure:
    figure, axes = new_figure("Figure 8: the policies, with a probe each second")
    draw_curve(axes, "conservative", "conservative", "-")
    draw_curve(axes, "probabilistic", "probabilistic, λ = 0.016", ":", "--congestion-duration", "62.5s")
    draw_curve(axes, "probabilistic", "probabilistic, λ = 0.057", "-", "--congestion-duration", "17.5s")
    draw_curve(axes, "historic", "historic", "-")
    draw_curve(axes, "adaptive", "adaptive", "-")
    return figure


def figure_9() -> Figure:
    figure, axes = new_figure("Figure 9: the time between probes")
    for policy in "conservative", "historic", "adaptive":
        for seconds, style in (5, ":"), (3, "--"), (1, "-"):
            draw_curve(axes, policy, f"{policy}, {seconds} s", style, "--probe-interval", str(seconds))
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev figures", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("lab-results"), help="default: %(default)s")
    folder = parser.parse_args().folder
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, figure in ("figure-8.png", figure_8()), ("figure-9.png", figure_9()):
            figure.axes[0].set_ylim(bottom=0)
            figure.legend(loc="outside right upper", frameon=False, handlelength=3)
            figure.savefig(folder / name, dpi=110)
            print(folder / name)
    except OSError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
