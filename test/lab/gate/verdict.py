"""Judges one figure against its limit."""

from dataclasses import dataclass

from lab import LabError
from lab.gate.limits import Figure
from lab.report.measures import FAULTS
from lab.report.summary import BASELINE, Comparison
from lab.settings.schema import suggest
from lab.settings.units import figure as written

HEADINGS = ["figure", "stock", "ours", "ratio", "limit", "verdict"]
# A broker that drops or refuses messages has less to do, so its figures prove nothing.
DISQUALIFYING = (*FAULTS, "unsent", "refused")


@dataclass(frozen=True)
class Verdict:
    cells: list[str]  # all but the last of HEADINGS
    failures: list[str]

    @property
    def row(self) -> list[str]:
        return [*self.cells, f"FAILED: {', '.join(self.failures)}" if self.failures else "ok"]


def judge(figure: Figure, comparison: Comparison) -> Verdict:
    if figure.measure not in comparison.measures:
        known = suggest(figure.measure, comparison.measures)
        raise LabError(f'{figure.trial} has no measure "{figure.measure}"; {known}')
    (tried,) = comparison.results.keys() - {BASELINE}
    stock, ours = (comparison.measures[figure.measure][variant] for variant in (BASELINE, tried))
    stock_value, stock_cell, ratio_prefix = stock.value, _cell(stock.value), ""
    if stock_value is None and stock.unit == "s":
        # What never arrived took longer than the run, which bounds the ratio from above.
        stock_value = min(result.elapsed_s for result in comparison.results[BASELINE])
        stock_cell, ratio_prefix = f"never (>{written(stock_value)})", "<"

    ratio = ours.value / stock_value if ours.value and stock_value else None
    counts = {name: comparison.measures[name][tried].value for name in DISQUALIFYING}
    failures = [f"{written(count)} {name}" for name, count in counts.items() if count]
    if ratio is None:
        failures.append("not measured")
    elif figure.has_slipped(ratio):
        failures.append("slipped")

    title = f"{figure.trial}: {figure.measure} ({ours.unit})".removesuffix(" ()")
    ratio_cell = ratio_prefix + written(ratio) if ratio else "-"
    return Verdict([title, stock_cell, _cell(ours.value), ratio_cell, written(figure.limit)], failures)


def _cell(value: float | None) -> str:
    return "never" if value is None else written(value)
