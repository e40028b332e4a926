"""The gate covers the README, and can fail. Its real figures are a benchmark, and are not measured here."""

import re
import subprocess
from dataclasses import replace

import pytest

from lab import LabError
from lab.gate import limits, verdict
from lab.gate.limits import Figure
from lab.network.system import ROOT
from lab.report import summary
from lab.report.results import Delivery, PublisherCounts, Result, SubscriberCounts
from lab.settings.clients import expand

SHIPPED = limits.read(limits.SHIPPED)
FIGURE = Figure(readme_row="", trial="cuts", measure="large max", ratio=0.2, margin=0.25)


def readme_figures():
    """The row's title, stock's value and ours. A row may hold several figures, with semicolons between them."""
    table = re.search(r"^\| \| Stock \| Lanes \|\n.*\n((?:\|.*\n)+)", (ROOT / "README.md").read_text(), re.MULTILINE)
    for row in table[1].splitlines():
        title, stock, ours = (cell.strip() for cell in row.strip("|").split("|"))
        for pair in zip(stock.split(";"), ours.split(";"), strict=True):
            yield title, *(None if cell == "never" else float(cell.split()[0].replace(",", "")) for cell in pair)


def test_each_figure_of_the_readme_has_a_limit_close_to_what_it_claims():
    claims, figures = list(readme_figures()), SHIPPED.figures.values()
    assert [title for title, _, _ in claims] == [figure.readme_row for figure in figures]
    for (title, stock, ours), figure in zip(claims, figures, strict=True):
        scenario = SHIPPED.trials[figure.trial].read(figure.trial).scenario
        claimed = ours / (stock or scenario.duration_s + scenario.drain_s)
        assert claimed == pytest.approx(figure.ratio, rel=figure.margin), title


def result(variant, latency_s, **counts):
    """A run of `cuts` that lasted 40 s, whose large message took that long, or never came."""
    setting = SHIPPED.trials["cuts"].read("cuts")
    made = Result(setting, variant, *expand(setting.scenario), elapsed_s=40)
    large = [publisher.name for publisher in made.publishers].index("large")
    made.deliveries = [Delivery(0, large, 0, 0, latency_s)] if latency_s else []
    made.published = [PublisherCounts(*(counts.get(name, 0) for name in PublisherCounts._fields))] * 2
    made.received = [SubscriberCounts(*(counts.get(name, 0) for name in SubscriberCounts._fields))]
    return made


def judged(*results, figure=FIGURE):
    return verdict.judge(figure, summary.compare(results[0].setting, list(results)))


@pytest.mark.parametrize(
    ("stock_s", "ours_s", "failures"),
    [
        (10, 1, []),
        (10, 2.49, []),
        (10, 2.51, ["slipped"]),
        (100, 24.9, []),
        (None, 9.9, []),
        (None, 10.1, ["slipped"]),
        (10, None, ["not measured"]),
        (None, None, ["not measured"]),
    ],
)
def test_a_ratio_fails_beyond_its_margin(stock_s, ours_s, failures):
    assert judged(result("stock", stock_s), result("lanes", ours_s)).failures == failures


@pytest.mark.parametrize(("ours_s", "failures"), [(1.49, ["slipped"]), (1.51, []), (30, [])])
def test_where_more_is_better_a_ratio_fails_below_its_margin(ours_s, failures):
    figure = replace(FIGURE, more_is_better=True)
    assert judged(result("stock", 10), result("lanes", ours_s), figure=figure).failures == failures


@pytest.mark.parametrize("fault", ["lost", "doubled", "reordered", "damaged", "unsent", "refused"])
def test_a_fault_of_ours_in_any_repeat_fails_a_fast_figure(fault):
    stock, sound = result("stock", 10, **{fault: 1}), result("lanes", 1)
    assert judged(stock, sound).failures == []
    (failure,) = judged(stock, sound, result("lanes", 1, **{fault: 1}), sound).failures
    assert failure.endswith(fault)


def test_repeats_are_judged_by_their_median():
    assert judged(result("stock", 10), *(result("lanes", each) for each in (1, 2, 30))).failures == []
    assert judged(result("stock", 10), *(result("lanes", each) for each in (0.1, 3, 3))).failures == ["slipped"]


def test_an_unknown_measure_is_named():
    with pytest.raises(LabError, match="did you mean large max"):
        judged(result("stock", 10), result("lanes", 1), figure=replace(FIGURE, measure="large mx"))


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('trial = "burst"', 'trial = "brust"', "did you mean burst"),
        ('trial = "burst"', 'trial = "site"', "no figure comes from trials.burst"),
        ("\nratio = ", "\nratio = -", "must be a number above 0"),
        ('%"', '"', "must be a percentage"),
        ("\nmargin", "\n# margin", "margin is missing"),
    ],
)
def test_a_mistake_in_the_limits_is_named(tmp_path, old, new, complaint):
    (tmp_path / "limits.toml").write_text(limits.SHIPPED.read_text().replace(old, new))
    with pytest.raises(LabError, match=complaint):
        limits.read(tmp_path / "limits.toml")


@pytest.mark.parametrize(("ratio", "status", "word"), [(1, 0, "ok"), (0.5, 1, "FAILED: slipped")])
def test_the_exit_status_follows_the_verdict(lab, ratio, status, word):
    scenario, path = lab.folder / "few.toml", lab.folder / "limits.toml"
    scenario.write_text("""
        duration = "1 s"
        publishers.small = { topic = "m", size = "100 B", messages = 3 }
        subscribers.all = {}
        """)
    path.write_text(f"""
        trials.few = {{ scenario = "{scenario}" }}
        figures.count = {{ readme = "", trial = "few", measure = "delivered", ratio = {ratio}, margin = "10%" }}
        """)
    command = [*lab.command, "gate", "--limits", path, "--out", lab.results]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == status, done.stderr
    assert re.search(rf"^few: delivered +3 +3 +1 +[\d.]+ +{word}$", done.stdout, re.MULTILINE)
