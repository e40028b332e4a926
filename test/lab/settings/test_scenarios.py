"""Reading scenarios, and the arithmetic behind the table."""

import itertools

import pytest

from lab import LabError
from lab.network import changes
from lab.network.shaping import tc_commands
from lab.report.measures import percentile
from lab.settings import experiment, units
from lab.settings.clients import matches
from lab.settings.experiment import Choices
from lab.settings.link import Shape

CLEAN = """
duration = "9 s"
[links.wan]
rate = "10 Mbit/s"
delay = "25 ms"
[changes.dip]
at = "2 s"
until = "3 s"
rate = "1 Mbit/s"
[publishers.small]
topic = "m/small"
size = "100 B"
every = "100 ms"
[subscribers.site]
link = "wan"
"""


@pytest.fixture
def read(tmp_path):
    def read_text(text, **choices):
        (tmp_path / "mine.toml").write_bytes(text.encode())
        return experiment.read(tmp_path / "mine.toml", Choices(**choices))

    return read_text


@pytest.mark.parametrize("name", experiment.shipped())
def test_shipped_scenarios_are_valid(name):
    assert all(setting.scenario.description for setting in experiment.read(experiment.find(name), Choices()))


def test_a_file_as_people_type_it_reads_as_a_clean_one(read):
    typed = CLEAN.replace("10 Mbit/s", " 10mbps").replace("25 ms", "0.025").replace("[links.wan]", "[Links.WAN]")
    typed = "\ufeff" + typed.replace('size = "100 B"', "Size = 100").replace("\n", " \r\n\r\n")
    assert read(typed) == read(CLEAN)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("delay =", "dealy =", "links.wan.dealy is not a setting; did you mean delay?"),
        ("10 Mbit/s", "10 MB/s", 'links.wan.rate is "10 MB/s", but must be a rate in bits'),
        ("10 Mbit/s", "10 MBps", "must be a rate in bits"),
        ("25 ms", "2,5 ms", 'links.wan.delay is "2,5 ms", but must be a time'),
        ('delay = "25 ms"', "loss = 0.5", "links.wan.loss is 0.5, but must be a percentage with its sign"),
        ('delay = "25 ms"', 'RATE = "1 Mbit/s"', "links.wan.RATE is given twice"),
        ('"25 ms"', "25 ms", "line 5"),
        ('duration = "9 s"', "", "duration is missing"),
        ('"100 B"', '"8 B"', 'publishers.small.size is "8 B", but must be from 16 B'),
        ('link = "wan"', 'link = "lan"', 'subscribers.site.link names "lan", which is not defined'),
        ('link = "wan"', 'topics = "n/#"', 'publishers.small.topic: "m/small" reaches no subscriber'),
        ('link = "wan"', "count = 1.5", "subscribers.site.count is 1.5, but must be a whole number"),
        ('until = "3 s"', 'until = "1 s"', "changes.dip.until must be later than changes.dip.at"),
        ('every = "100 ms"', "", "publishers.small needs every, messages or closed_loop"),
        ("[publishers.small]", "[[publishers]]", "publishers must be a table, written as [publishers.NAME]"),
        ("[links.wan]", "[links]", "links.rate must be a table, written as [links.NAME]"),
    ],
)
def test_a_mistake_is_named_with_its_key(read, right, wrong, message):
    with pytest.raises(LabError) as raised:
        read(CLEAN.replace(right, wrong))
    assert str(raised.value).startswith("mine.toml: ") and message in str(raised.value)


def test_an_override_may_shorten_its_key_while_that_is_unambiguous(read):
    overrides = {"delay": "1 s", "dip.rate": "2Mbit", "subscribers.count": 7, "qos": 0}
    scenario = read(CLEAN, overrides=overrides)[0].scenario
    assert (scenario.links["wan"].delay_s, scenario.changes["dip"].delay_s) == (1, None)
    assert (scenario.links["wan"].rate_bit_s, scenario.changes["dip"].rate_bit_s) == (10e6, 2e6)
    assert (scenario.subscribers["site"].count, scenario.qos) == (7, 0)
    with pytest.raises(LabError, match=r"rate is ambiguous; choose from: links\.wan\.rate, changes\.dip\.rate"):
        read(CLEAN, overrides={"rate": "2Mbit"})


def test_cases_multiply_with_a_sweep_and_an_override_pins_it(read):
    text = CLEAN + '[cases]\na = { qos = 0 }\nb = { qos = 2 }\n[sweep]\nwan.loss = ["0%", "5%"]\n'
    found = [(each.label, each.scenario.qos, each.scenario.links["wan"].loss) for each in read(text)]
    assert found == [
        ("a wan.loss=0%", 0, 0),
        ("a wan.loss=5%", 0, 0.05),
        ("b wan.loss=0%", 2, 0),
        ("b wan.loss=5%", 2, 0.05),
    ]
    (pinned,) = read(text, cases=["b"], overrides={"links.wan.loss": "1%"})
    assert (pinned.label, pinned.scenario.links["wan"].loss) == ("b", 0.01)


def test_a_repeated_change_begins_and_ends_each_period(read):
    scenario = read(CLEAN, overrides={"dip.every": "1.1 s"})[0].scenario
    moments = list(itertools.islice(changes.moments(scenario), 201))
    assert moments[:5] == pytest.approx([0, 2, 3, 3.1, 4.1])
    assert [changes.is_active(scenario.changes["dip"], moment) for moment in moments] == [False] + [True, False] * 100


def test_correlated_loss_keeps_its_mean():
    way = Shape(loss=0.05, loss_correlation=0.8, rate_bit_s=8e6).down
    assert way.loss_after_pass / (way.loss_after_pass + 1 - way.loss_after_loss) == pytest.approx(0.05)
    assert tc_commands("eth0", way, with_netem=True)[0].endswith("loss gemodel 1.0000% 19.0000%")


@pytest.mark.parametrize(
    ("topic_filter", "topic", "expected"),
    [("m/#", "m", True), ("m/+", "m", False), ("+/a", "m/a", True), ("m/+/#", "m", False), ("m", "m/a", False)],
)
def test_filters_match_as_in_mqtt(topic_filter, topic, expected):
    assert matches(topic_filter, topic) == expected


def test_percentiles_and_figures():
    assert [percentile(list(range(1, count + 1)), 0.99) for count in (1, 90, 100, 240)] == [1, 90, 99, 238]
    assert [units.figure(each) for each in (0, 0.0023456, 9.996, 99.99, 2611.4)] == [
        "0",
        "0.00235",
        "10.0",
        "100",
        "2,611",
    ]
