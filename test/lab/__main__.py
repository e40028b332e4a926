"""The lab's command line."""

import argparse
import importlib
import io
import resource
import signal
import sys
from pathlib import Path

from lab import LabError
from lab.network.system import Trees, require_privileges
from lab.report import summary
from lab.running import runner
from lab.settings import experiment
from lab.settings.experiment import Choices, Setting
from lab.settings.overrides import parse_value

SPARE_DESCRIPTORS = 100
# What a TOML file cannot describe: a module with main(argv), and what it shows.
COMMANDS: dict[str, tuple[str, str]] = {
    "gate": ("lab.gate.command", "Not a scenario: measures the README's figures, and fails if one has slipped"),
    "random": ("lab.chance.command", "Not a scenario: random links and loads, and fails if one fares worse than stock"),
    "shape": ("lab.network.shape", "Not a scenario: shapes a real interface, for a test of your own"),
    "cluster": ("lab.cluster.command", "HAProxy spreads 10,000 subscribers over three brokers, and one is killed"),
    "devices": ("lab.devices.fleet", "Devices that keep their own history catch up at once, beside live records"),
    "devices-sweep": ("lab.devices.sweep", "The time that a device takes to catch up, at each batch size"),
    "transform": (
        "lab.transform.paper",
        "Two providers' JSON becomes one model, with a bridge for each provider or hub",
    ),
    "transform-speed": ("lab.transform.speed", "A transform beside a Python client, and pings beside an endless one"),
}


def _assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise argparse.ArgumentTypeError(f'"{text}" is not KEY=VALUE')
    return key.strip(), value


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _positive(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 100:
        raise argparse.ArgumentTypeError(f'"{text}" is not a number from 1 to 100')
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="./dev lab",
        description="Runs stock Mosquitto and ours on the same load, behind the same shaped links. See docs/lab.md.",
    )
    add = parser.add_argument
    add("scenarios", nargs="*", metavar="SCENARIO", help="a shipped scenario or a TOML file; none lists the shipped")
    add("--variants", type=_names, metavar="A,B", help="stock, patched, lanes, a policy, or one from the file")
    add("--case", type=_names, default=[], metavar="A,B", help="run only these of the scenario's cases")
    for flag, metavar, text in [
        ("--set", "KEY=VALUE", "change a setting, such as rate=5Mbit or large.size=500KB"),
        ("--sweep", "KEY=A,B", "run once for each value, such as loss=0%%,1%%,5%%"),
        ("--opt", "NAME=VALUE", "pass plugin_opt_NAME to every variant that has the plugin"),
    ]:
        add(flag, type=_assignment, action="append", default=[], metavar=metavar, help=text)
    add("--repeat", type=_positive, default=1, metavar="N", help="report the median of N runs")
    add("-j", "--jobs", type=_positive, default=1, metavar="N", help="N runs at once, where the link is the limit")
    add("--all", action="store_true", help="show every measure")
    add("--markdown", action="store_true", help="print the table as Markdown")
    add("--no-plots", action="store_true", help="draw no pictures")
    add("--out", type=Path, metavar="FOLDER", help="where results go (default: a new folder in lab-results/)")
    add("--check", action="store_true", help="print the settings as they were understood, and run nothing")
    return parser


def _choices(arguments: argparse.Namespace) -> Choices:
    overrides = {key: parse_value(value) for key, value in arguments.set}
    options: dict[str, list[str]] = {}
    for name, value in arguments.opt:
        options.setdefault(f"broker.options.{name}", []).append(value)
    if arguments.variants is not None:
        overrides["compare"] = arguments.variants
    sweeps = {key: [parse_value(value) for value in _names(values)] for key, values in arguments.sweep}
    return Choices(arguments.case, sweeps, overrides | options)


def _list_shipped() -> None:
    rows = [["scenario", "shows", "cases"]]
    for name, path in experiment.shipped().items():
        settings = experiment.read(path, Choices())
        rows.append([name, settings[0].scenario.description, ", ".join(dict.fromkeys(each.case for each in settings))])
    rows += [[name, description, ""] for name, (_, description) in COMMANDS.items()]
    print(summary.as_text(rows))


def _raise_descriptor_limit(settings: list[Setting]) -> None:
    _, limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    for setting in settings:
        groups = [*setting.scenario.publishers.values(), *setting.scenario.subscribers.values()]
        if (clients := sum(group.count for group in groups)) + SPARE_DESCRIPTORS > limit:
            raise LabError(f"{clients:,} clients need more than the {limit:,} open files that `ulimit -Hn` allows")


def _conduct(name: str, settings: list[Setting], folder: Path, arguments: argparse.Namespace) -> None:
    print(f"{name}: {settings[0].scenario.description}".removesuffix(": "), flush=True)
    comparisons = runner.run_all(
        settings, Trees.from_environment(), folder.absolute(), arguments.repeat, arguments.jobs
    )
    table, notes = summary.rows(comparisons, arguments.all), summary.notes(comparisons)
    markdown = summary.as_markdown(table)
    print("", markdown if arguments.markdown else summary.as_text(table), "", *notes, sep="\n", flush=True)
    (folder / "summary.md").write_text("\n\n".join([markdown, *notes]) + "\n", encoding="utf-8")
    summary.write_csv(comparisons, folder / "summary.csv")
    if not arguments.no_plots:
        runner.draw_all(name, comparisons, folder)
    print(f"Results are in {folder}")


def _main(arguments: argparse.Namespace) -> None:
    paths = [experiment.find(name) for name in arguments.scenarios]
    experiments = [(path.stem, experiment.read(path, _choices(arguments))) for path in paths]
    if not experiments:
        _list_shipped()
    for name, settings in experiments:
        if arguments.check:
            print(*(f"{setting.label} {setting.scenario}".strip() for setting in settings), sep="\n")
            continue
        require_privileges()
        _raise_descriptor_limit(settings)
        folder = arguments.out or runner.new_folder(name)
        _conduct(name, settings, folder / name if arguments.out and len(experiments) > 1 else folder, arguments)


def main() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # SIGINT too, because a shell starts its background jobs with that ignored.
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        if sys.argv[1:] and sys.argv[1] in COMMANDS:
            importlib.import_module(COMMANDS[sys.argv[1]][0]).main(sys.argv[2:])
        else:
            _main(_parser().parse_intermixed_args())
    except (LabError, OSError) as error:
        print(f"lab: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("lab: interrupted; its namespaces and processes are gone", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
