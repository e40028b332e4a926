"""Reads the gate's data file: what to run, and how far each figure may slip."""

# ruff: noqa: RUF009 (these calls return dataclass fields)

import math
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path

from lab import LabError
from lab.report.summary import BASELINE
from lab.settings import experiment, schema, units
from lab.settings.experiment import Choices, Setting
from lab.settings.schema import boolean, line, name, sections, setting, whole

SHIPPED = Path(__file__).parent / "limits.toml"


def _ratio(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise ValueError("a number above 0")
    return value


@dataclass(frozen=True, kw_only=True)
class Trial:
    scenario: str = setting("scenario", line)
    case: str | None = setting("case", name, None)
    variant: str = setting("variant", name, "lanes")
    repeats: int = setting("repeat", whole(1, 100), 1)
    is_alone: bool = setting("alone", boolean, False)

    def read(self, label: str) -> Setting:
        # Listing sockets for the timeline takes processor time from the runs beside this one.
        overrides = {"compare": [BASELINE, self.variant]} | ({} if self.is_alone else {"sample_every": "1 h"})
        choices = Choices(cases=[self.case] if self.case else [], overrides=dict(overrides))
        first, *others = experiment.read(experiment.find(self.scenario), choices)
        if others:
            raise LabError(f"trials.{label} must be one setting, but {self.scenario} has cases or a sweep")
        return replace(first, case=label)


@dataclass(frozen=True, kw_only=True)
class Figure:
    readme_row: str = setting("readme", line)
    trial: str = setting("trial", name)
    measure: str = setting("measure", line)
    ratio: float = setting("ratio", _ratio)
    margin: float = setting("margin", units.share)
    more_is_better: bool = setting("more_is_better", boolean, False)

    @property
    def limit(self) -> float:
        return self.ratio * (1 - self.margin if self.more_is_better else 1 + self.margin)

    def has_slipped(self, ratio: float) -> bool:
        return ratio < self.limit if self.more_is_better else ratio > self.limit


@dataclass(frozen=True, kw_only=True)
class Limits:
    trials: dict[str, Trial] = sections("trials", Trial)
    figures: dict[str, Figure] = sections("figures", Figure)

    def only(self, labels: list[str]) -> "Limits":
        for label in labels:
            if label not in self.trials:
                raise LabError(f"there is no trial {label}; {schema.suggest(label, self.trials)}")
        return Limits(
            trials={label: trial for label, trial in self.trials.items() if label in labels},
            figures={label: figure for label, figure in self.figures.items() if figure.trial in labels},
        )


def read(path: Path) -> Limits:
    try:
        limits = schema.build(Limits, schema.fold_keys(tomllib.loads(path.read_text(encoding="utf-8"))))
        _check(limits)
    except (LabError, UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise LabError(f"{path.name}: {error}") from None
    return limits


def _check(limits: Limits) -> None:
    if not limits.figures:
        raise LabError("there are no figures, so nothing could fail")
    for label, figure in limits.figures.items():
        if figure.trial not in limits.trials:
            raise LabError(f"figures.{label}.trial is not a trial; {schema.suggest(figure.trial, limits.trials)}")
    for label in limits.trials.keys() - {figure.trial for figure in limits.figures.values()}:
        raise LabError(f"no figure comes from trials.{label}")
