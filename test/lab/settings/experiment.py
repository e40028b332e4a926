"""Reads a scenario file into its settings: one for each case and each point of a sweep."""

import copy
import itertools
import math
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from lab import LabError
from lab.settings import schema
from lab.settings.checks import check
from lab.settings.overrides import assign, flatten, resolve
from lab.settings.scenario import Scenario
from lab.settings.schema import Table

SHIPPED = Path(__file__).parents[1] / "scenarios"
MOST_SETTINGS = 1000


@dataclass(frozen=True)
class Setting:
    case: str
    swept: Table
    scenario: Scenario

    @property
    def label(self) -> str:
        return " ".join([self.case, *(f"{key}={value}" for key, value in self.swept.items())]).strip()


@dataclass(frozen=True)
class Choices:
    """What the command line changes."""

    cases: list[str] = field(default_factory=list)
    sweeps: Table = field(default_factory=dict)
    overrides: Table = field(default_factory=dict)


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED.glob("*.toml"))}


def find(name: str) -> Path:
    if Path(name).is_file():
        return Path(name)
    if path := shipped().get(schema.fold(name).replace("_", "-").removesuffix(".toml")):
        return path
    raise LabError(f"{name} is neither a file nor a shipped scenario; {schema.suggest(name, shipped())}")


def read(path: Path, choices: Choices) -> list[Setting]:
    try:
        return _settings(schema.fold_keys(tomllib.loads(path.read_text(encoding="utf-8-sig"))), choices)
    except UnicodeDecodeError:
        raise LabError(f"{path.name}: save the file as UTF-8") from None
    except (LabError, OSError, tomllib.TOMLDecodeError) as error:
        raise LabError(f"{path.name}: {error}") from None


def _settings(document: Table, choices: Choices) -> list[Setting]:
    cases = schema.as_table(document.pop("cases", {}), "cases", "cases.NAME")
    sweeps = flatten(schema.as_table(document.pop("sweep", {}), "sweep", "sweep"))
    settings = []
    for case in [schema.fold(case) for case in choices.cases] or list(cases) or [""]:
        if case and case not in cases:
            raise LabError(f"there is no case {case}; {schema.suggest(case, cases)}")
        base = copy.deepcopy(document)
        for key, value in flatten(schema.as_table(cases.get(case, {}), f"cases.{case}", "cases.NAME")).items():
            assign(base, key, value)
        for key, value in choices.overrides.items():
            assign(base, key, value)
        for point in _sweep_points(base, sweeps, choices):
            settings.append(Setting(case, point, _scenario(base, point)))
    return settings


def _sweep_points(document: Table, sweeps: Table, choices: Choices) -> list[Table]:
    replaced = {full for key in [*choices.overrides, *choices.sweeps] for full in resolve(document, key)}
    sweeps = {key: values for key, values in sweeps.items() if not replaced.issuperset(resolve(document, key))}
    sweeps |= choices.sweeps
    for key, values in sweeps.items():
        if not isinstance(values, list) or not values:
            raise LabError(f"sweep.{key} must be a list of values")
    if math.prod(map(len, sweeps.values())) > MOST_SETTINGS:
        raise LabError(f"sweep has more than {MOST_SETTINGS} points")
    return [dict(zip(sweeps, values, strict=True)) for values in itertools.product(*sweeps.values())]


def _scenario(base: Table, point: Table) -> Scenario:
    document = copy.deepcopy(base)
    for key, value in point.items():
        assign(document, key, value)
    scenario = schema.build(Scenario, document)
    check(scenario)
    return scenario
