"""The sweep of Domingues et al. (2024): a device's catch-up at each fixed batch size, and at the automatic one."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from lab.devices import device_run
from lab.network.system import require_privileges
from lab.report import summary
from lab.report.plots import COLOURS, DOTS_PER_INCH
from lab.settings import schema, units
from lab.settings.units import figure

# The paper's Table 2, after one record per batch. Sizes above the first that holds the whole backlog are left out.
PAPER_SIZES = "1 KB, 14.84 KB, 159.29 KB, 445.08 KB, 890.16 KB, 6.52 MB, 13.04 MB, 26.08 MB, 39.12 MB, 52.16 MB"


def _sizes(text: object) -> list[int]:
    parse = schema.within(units.size_bytes, "1 B", "64 MiB")
    return sorted({int(parse(size)) for size in str(text).split(",")})


def _label(size_bytes: float) -> str:
    return f"{size_bytes / 1e6:g} MB" if size_bytes >= 1e6 else f"{size_bytes / 1e3:g} KB"


def _draw(title: str, fixed_s: dict[int, float], automatic_s: float, limit_s: float, path: Path) -> None:
    picture = Figure(figsize=(7, 4), layout="constrained")
    panel = picture.add_subplot(xscale="log", xlabel="batch size", ylabel="time to catch up (s)")
    panel.set_title(title, parse_math=False)
    panel.plot(list(fixed_s), list(fixed_s.values()), "o-", color=COLOURS[0], label="fixed")
    panel.axhline(automatic_s, color=COLOURS[1], label="automatic")
    panel.axhline(limit_s, color="grey", linestyle=":", label="the link's limit")
    panel.xaxis.set_major_formatter(FuncFormatter(lambda value, _: _label(value)))
    panel.set_ylim(bottom=0)
    panel.grid(alpha=0.25)
    panel.legend(loc="lower right")
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.savefig(path, dpi=DOTS_PER_INCH)


def main(argv: list[str]) -> None:
    parser = device_run.new_parser("devices-sweep", __doc__, count=1, backlog="26.08 MB")
    parser.add_argument("--sizes", type=device_run.argument(_sizes), default=PAPER_SIZES, help="the fixed sizes")
    parser.add_argument("--plot", type=Path, default=Path("lab-results/devices-sweep.png"), help="a .png, .svg or .pdf")
    arguments = parser.parse_args(argv)
    if arguments.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        parser.error("--plot must end in .png, .svg or .pdf")
    require_privileges()

    automatic = device_run.run(arguments)
    fixed = {}
    for size in arguments.sizes:
        print(f"Batches of {_label(size)}", flush=True)
        fixed[size] = device_run.run(arguments, size)
        if size >= arguments.backlog:
            break

    best_s = min(outcome.drain_s for outcome in fixed.values())
    rows = [["batch", "catch-up (s)", "to the best fixed", "broker peak RSS (MB)", "lost, doubled"]]
    for name, each in [*((_label(size), outcome) for size, outcome in fixed.items()), ("automatic", automatic)]:
        figures = [figure(each.drain_s), f"{each.drain_s / best_s:.3f}", figure(each.peak_resident_bytes / 1e6)]
        rows.append([name, *figures, f"{each.lost}, {each.doubled}"])
    print("", summary.as_text(rows), "", sep="\n")

    title = f"{_label(arguments.backlog)} over {arguments.rate}, {arguments.delay} each way, {arguments.loss} loss"
    times_s = {size: outcome.drain_s for size, outcome in fixed.items()}
    _draw(title, times_s, automatic.drain_s, device_run.link_limit_s(arguments), arguments.plot)
    print(f"The plot is {arguments.plot}")
    device_run.require_whole([automatic, *fixed.values()])
