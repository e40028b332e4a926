"""Our broker against stock, and the test of that test."""

import re
from dataclasses import replace

import pytest

from broker.harness import ROOT
from differential.__main__ import hunt
from differential.compare import Comparison
from differential.generate import generate
from differential.intended import INTENDED, table
from differential.judge import Judge, NoOracle
from differential.script import STEP_MEMBERS, BadScript, Script, load
from differential.seen import Content, Seen
from differential.stage import LANES, PATCHED

SCRIPTS = ROOT / "test/differential/scripts"
SEEDS = range(36)


def assert_same(differences):
    assert not differences, "\n".join(map(str, differences))


def example(row):
    return load(SCRIPTS / "intended" / f"{row.name.lower().replace(' ', '-')}.json")


@pytest.fixture(scope="module")
def judge():
    return Judge()


@pytest.mark.parametrize("seed", SEEDS)
def test_clients_see_what_stock_shows_them(judge, seed):
    """`./dev differential --seed SEED --minutes 0` shrinks a failure."""
    assert_same(judge.differences(generate(seed)))


@pytest.mark.parametrize("path", sorted((SCRIPTS / "agreed").glob("*.json")), ids=lambda path: path.stem)
def test_saved_script(judge, path):
    assert_same(judge.differences(load(path)))


@pytest.mark.parametrize("row", [row for row in INTENDED if row.excuse or row.for_stock], ids=lambda row: row.name)
def test_each_intended_difference_is_real_and_is_excused(judge, row):
    script = example(row)
    assert_same(judge.differences(script))
    differences = Judge(intended=[other for other in INTENDED if other != row]).differences(script)
    assert {found.signature.contender for found in differences} == {"lanes" if row.needs_plugin else "patched"}


def test_the_manual_shows_the_list():
    tables = re.findall(r"(?:^\|.*\n)+", (ROOT / "docs/differences.md").read_text(), re.MULTILINE)
    assert tables == [table(needs_plugin=False), table(needs_plugin=True)]


def test_a_planted_difference_is_found_shrunk_saved_and_replayed(judge, tmp_path):
    judge = replace(judge, contenders=[replace(PATCHED, planted="upgrade_outgoing_qos true")])
    seed = next(seed for seed in SEEDS if judge.differences(generate(seed)))
    assert hunt(judge, seed, 0, tmp_path) == 1
    (script,) = map(load, tmp_path.iterdir())
    assert len(script.steps) <= 5 < len(generate(seed).steps)
    assert script.config == {}
    assert [str(found.signature) for found in judge.differences(script)] == [script.shows]
    assert_same(Judge([PATCHED]).differences(script))


def test_a_broker_that_does_not_start_is_a_difference():
    (found,) = Judge([replace(LANES, planted="no_such_setting 1")]).differences(generate(0))
    assert str(found.signature) == "lanes extra FAILURE"


def test_there_is_no_verdict_where_stock_does_not_agree_with_itself():
    # Mosquitto makes up a random id for a client that gives none.
    with pytest.raises(NoOracle, match="does not agree"):
        Judge().differences(Script({}, [{"do": "connect", "client": ""}]))


def publish(topic, serial, qos=1, size=8):
    return Seen(2, "PUBLISH", content=Content(topic, serial, size, 0, qos, False, ""), unacknowledged=1)


IMAGE, CAPTION = publish("image", 1, size=20_000), publish("image", 2)
ALARM, OTHER_ALARM, READING = publish("alarm", 3), publish("other", 4), publish("alarm", 5, qos=0)
LATER_ALARM = publish("alarm", 6)
BACKLOG = [IMAGE, CAPTION, ALARM, OTHER_ALARM, READING, LATER_ALARM]


@pytest.mark.parametrize(
    ("waited", "ours", "kind"),
    [
        (True, [ALARM, OTHER_ALARM, READING, LATER_ALARM, IMAGE, CAPTION], None),
        (False, [ALARM, OTHER_ALARM, READING, LATER_ALARM, IMAGE, CAPTION], "order"),
        (True, [CAPTION, IMAGE, ALARM, OTHER_ALARM, READING, LATER_ALARM], "topic-order"),
        (True, [IMAGE, CAPTION, ALARM, OTHER_ALARM, LATER_ALARM, READING], "topic-order"),
        (True, [IMAGE, CAPTION, OTHER_ALARM, ALARM, READING, LATER_ALARM], "order"),
        (True, BACKLOG[1:], "missing"),
        (True, [IMAGE, CAPTION, ALARM, OTHER_ALARM, LATER_ALARM], "missing"),
        (True, [*BACKLOG, ALARM], "extra"),
    ],
)
def test_the_excuses_cover_no_more_than_they_say(waited, ours, kind):
    script = Script({}, [{"do": do, "client": "sub"} for do in ("connect", "hold" if waited else "ack", "resume")])
    connack = Seen(0, "CONNACK")
    comparison = Comparison(script, {"sub": [connack, *BACKLOG]}, LANES, INTENDED)
    assert [found.kind for found in comparison.after(2, {"sub": [connack, *ours]})] == ([kind] if kind else [])


def test_the_seeds_use_every_action_and_survive_a_file(tmp_path):
    scripts = [generate(seed) for seed in SEEDS]
    assert {step["do"] for script in scripts for step in script.steps} == set(STEP_MEMBERS)
    for seed, script in zip(SEEDS, scripts, strict=True):
        (tmp_path / "script").write_text(script.text())
        assert load(tmp_path / "script") == generate(seed)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("{", "line 1"),
        ('{"steps": [{"do": "sing"}]}', "step 0: there is no action 'sing'"),
        ('{"steps": [{"do": "cut"}]}', "step 0: cut needs a client"),
        ('{"steps": [{"do": "subscribe", "client": "a"}]}', "step 0: subscribe needs 'filters'"),
        ('{"steps": [{"do": "wait", "minutes": 1}]}', "step 0: wait has no member 'minutes'"),
    ],
)
def test_a_bad_script_is_refused(tmp_path, text, complaint):
    (tmp_path / "script").write_text(text)
    with pytest.raises(BadScript, match=complaint):
        load(tmp_path / "script")
