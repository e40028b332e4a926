"""What a program sees and may do, through the command that tries one."""

import json
import random
import re

import pytest

from broker.harness import ROOT
from broker.transforming import ENDLESS, try_program


def outputs(run):
    assert run.returncode == 0, run.stderr
    return [tuple(line.split(" ", 1)) for line in run.stdout.decode().split("\n")[:-1]]


def test_the_manuals_recipes_do_what_it_says(tmp_path):
    section = (ROOT / "docs/transforms.md").read_text().split("## Recipes")[1].split("\n## ")[0]
    rows = [re.split(r"(?<!\\)\|", line)[2:5] for line in section.splitlines() if line.startswith("| ") and "`" in line]
    assert len(rows) >= 6
    for program, payload, result in rows:
        run = try_program(tmp_path, program.strip(" `").replace("\\|", "|"), payload.strip(" `"), "sensors/hall")
        topic = result.partition("` on ")[2].strip() or "sensors/hall"
        assert outputs(run) == [(topic, each) for each in re.findall(r"`(.*?)`", result)]


def test_random_json_passes_unchanged(tmp_path):
    chance = random.Random(15)

    def text():
        return "".join(chance.choices('ab"\\/\n\t\0\x1f\x7f é€😀', k=chance.randrange(6)))

    def value(depth):
        makers = [
            text,
            lambda: chance.choice([None, True, False, 0, 2**64 - 1, -(2**63), 2**53 + 1, 10**15 - 1, 10**15]),
            lambda: chance.randrange(-(10 ** chance.randrange(20)), 10 ** chance.randrange(20)),
            lambda: chance.uniform(-1, 1) * 10 ** chance.randrange(-30, 30),
            lambda: [value(depth + 1) for _ in range(chance.randrange(5))],
            lambda: {text(): value(depth + 1) for _ in range(chance.randrange(5))},
        ]
        return chance.choice(makers[: 6 if depth < 4 else 4])()

    documents = [value(0) for _ in range(3000)]
    for layout in ({"ensure_ascii": False}, {"indent": "\t\r"}):
        found = outputs(try_program(tmp_path, ".[] | ., tojson", json.dumps(documents, **layout)))
        assert [json.loads(payload) for _, payload in found[::2]] == documents
        # jq's own writer gives the same bytes.
        assert [payload for _, payload in found[::2]] == [json.loads(payload) for _, payload in found[1::2]]


NOT_JSON = [b"", b" ", b"nan", b"NaN", b"01", b"1.", b"-", b"+1", b"1e", b"tru", b"1 2", b"[1,]", b'{"a":1,}', b"{a:1}"]
NOT_JSON += [b'{"a" 1}', b'{"a":', b"[[", b'"a', b'"\\', b'"\\x"', b'"\n"', b'"\xff"', b"{}\0", b"\x89PNG", b"'a'"]


def test_what_is_not_json_fails(tmp_path):
    for payload in NOT_JSON:
        run = try_program(tmp_path, ".", payload)
        assert (run.returncode, run.stdout) == (1, b"") and b"is not JSON" in run.stderr, payload


@pytest.mark.parametrize(
    ("program", "payload", "reason"),
    [
        (ENDLESS, "0", "more than 1 s"),
        ('"x" * 1000000000', "0", "more than 256 MB"),
        ("repeat(1)", "0", "more than 10000 outputs"),
        ('range(17) | "x" * 1048576', "0", "larger than 16 MB"),
        (".", "[" * 257 + "]" * 257, "payload is nested more than 256"),
        ("[.]", "[" * 256 + "]" * 256, "output is nested more than 256"),
        ('1, error("no\\ngood")', "0", "no good"),
        ('1, ("stop" | halt_error)', "0", "stop"),
        ("error", "null", "null"),
        ("input", "0", "input is not available"),
        ('"x" | modulemeta', "0", "modules are not available"),
        ('to_topic("a/#")', "0", 'cannot publish to "a/#"'),
        ("to_topic(.)", '"$CONTROL/dynamic-security/v1"', "cannot publish to"),
        ("to_topic(.)", '"$lanes/bridge"', "cannot publish to"),
        ("to_topic(.)", '"$SYS"', "cannot publish to"),
        ('to_topic("a/" * 201)', "0", "cannot publish to"),
        ("to_topic(.)", '"a\\u0085"', "cannot publish to"),
        ("to_topic(.)", '"a\\uffff"', "cannot publish to"),
        ("to_topic(.id)", "{}", "cannot publish to null"),
        ('{a: to_topic("a")}', "0", "last step"),
    ],
    ids=lambda value: value[:20],
)
def test_a_failure_has_a_reason_and_no_output(tmp_path, program, payload, reason):
    run = try_program(tmp_path, program, payload)
    assert (run.returncode, run.stdout) == (1, b"")
    assert reason in run.stderr.decode()


def test_the_limits_themselves_are_allowed(tmp_path):
    assert len(outputs(try_program(tmp_path, "range(10000)", "0"))) == 10000
    assert outputs(try_program(tmp_path, 'to_topic("$aws/rules/a")', "0")) == [("$aws/rules/a", "0")]
    deepest = "[" * 256 + "]" * 256
    assert outputs(try_program(tmp_path, ".", deepest)) == [("t", deepest)]


def test_a_program_sees_no_environment_and_no_file(tmp_path):
    assert outputs(try_program(tmp_path, "[$ENV, env]", "0")) == [("t", "[{},{}]")]
    (tmp_path / "secret.json").write_text("1")
    run = try_program(tmp_path, f'import "secret" as $s {{search: "{tmp_path}"}}; $s', "0")
    assert run.returncode == 2 and b"cannot read files" in run.stderr


def test_no_payload_can_choose_its_topic(tmp_path):
    for imitation in ('["to_topic","other",1]', '{"topic":"other","payload":1}'):
        assert outputs(try_program(tmp_path, ".", imitation)) == [("t", imitation)]


def test_files_as_editors_leave_them(tmp_path):
    program = "\ufeff# A comment\r\ndef twice: . * 2;\r\n.a | twice # with no end of line"
    assert outputs(try_program(tmp_path, program, '\ufeff{"a": 2}\r\n')) == [("t", "4")]


def test_a_program_in_another_encoding_is_refused(tmp_path):
    program = '.v\n| {v: ., unit: "°C"}'
    assert outputs(try_program(tmp_path, program, '{"v": 1}')) == [("t", '{"v":1,"unit":"°C"}')]
    for encoding, line in [("latin-1", 2), ("utf-16", 1), ("utf-16-le", 1)]:
        run = try_program(tmp_path, program.encode(encoding), "{}")
        assert run.returncode == 2 and b"line %d: the file is not text in UTF-8" % line in run.stderr
