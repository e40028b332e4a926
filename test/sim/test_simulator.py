"""lanes-sim from the command line: its models, its flags and its traces."""

import csv
import subprocess
import sys

import pytest

from broker.harness.broker import BUILD, ROOT


def run(arguments, text=None):
    command = [BUILD / "stage/bin/lanes-sim", *arguments.split()]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=False, timeout=300)


def rows(arguments, text=None):
    result = run(arguments, text)
    assert (result.returncode, result.stderr) == (0, "")
    return list(csv.DictReader(result.stdout.splitlines()))


def by_policy(arguments, column="mean_s", text=None):
    return {row["policy"]: float(row[column]) for row in rows(arguments, text)}


def refusal(arguments, text=None):
    result = run(arguments, text)
    assert (result.returncode, result.stdout) == (2, "")
    return result.stderr


@pytest.mark.parametrize(
    ("flags", "authors_mean_s"),
    [
        ("--policy none", 12.30),
        ("--policy conservative", 10.25),
        ("--policy probabilistic --congestion-duration 62.5s", 11.39),
        ("--policy historic", 8.62),
        ("--policy probabilistic", 8.17),
        ("--policy clairvoyant", 6.21),
        ("--policy historic --probe-lag yes", 10.43),
    ],
)
def test_published_model_matches_the_authors_simulator(flags, authors_mean_s):
    (row,) = rows(f"{flags} --threshold-l 0.5s --probe-interval 1s --seeds 30")
    assert float(row["mean_s"]) == pytest.approx(authors_mean_s, abs=0.5)
    assert float(row["ci95_low_s"]) < float(row["mean_s"]) < float(row["ci95_high_s"])


@pytest.mark.parametrize("threshold", ["auto", "0.5s"])
def test_adaptive_beats_historic_and_gives_up_on_long_bursts(threshold):
    short = by_policy(f"--policy adaptive,historic --threshold-l {threshold}")
    assert short["adaptive"] < short["historic"]
    long = by_policy(f"--policy adaptive,historic,none --threshold-l {threshold} --burst-min 40s --burst-max 80s")
    assert long["adaptive"] < 1.1 * long["none"] < long["historic"]


@pytest.mark.parametrize("model", ["--duration 500s", "--model queueing --loss 1%"])
def test_the_seed_decides_the_output(model):
    first, again, other = (rows(f"{model} --seeds 2 --seed {seed}") for seed in (5, 5, 6))
    assert first == again != other


def test_lists_sweep_and_name_their_columns():
    swept = rows("--policy none,HISTORIC --threshold-l 300ms,auto --scale 5 --scale 20 --seeds 1 --duration 1m")
    assert [(row["policy"], row["threshold_l_s"], row["scale"]) for row in swept] == [
        (policy, threshold, scale)
        for policy in ("none", "historic")
        for threshold in ("0.3", "auto")
        for scale in ("5", "20")
    ]


def test_the_models_parameters_reach_it():
    flags = "--burst-probability 0 --calm-min 0.2 --calm-max 0.2 --scale 4 --overhead 1s --seeds 1"
    assert set(by_policy(flags).values()) == {1.4}


def test_historic_has_no_limit_unless_one_is_given():
    assert by_policy("--policy historic --max-hold 0")["historic"] == by_policy("--policy none")["none"]


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--policy eager", "'eager' is not one of adaptive"),
        ("--model queueing --policy clairvoyant", "'clairvoyant' is not one of"),
        ("--model fluid", "'fluid'"),
        ("--threshold-l soon", "--threshold-l: 'soon'"),
        ("--threshold-l 0.3,,0.5", "--threshold-l: ''"),
        ("--threshold-l 0.3 0.5", "'0.5' follows no flag"),
        ("--probe-interval 0.5s", "whole number of seconds"),
        ("--seeds 0", "--seeds: '0' is not between 1"),
        ("--seeds", "requires an argument"),
        ("--colour red", "--colour"),
        ("--burst 5", "ambiguous"),
        ("--burst-probability nan", "--burst-probability: 'nan'"),
        ("--burst-min 30s", "above --burst-max"),
        ("--rate 1Mbit", "--rate does not go with --model published"),
        ("--model queueing --rate 20", "a rate such as 20Mbit"),
        ("--model queueing --loss 5", "--loss: '5' is not between 0 and 0.5"),
        ("--model queueing --large-count 1000000", "shorten --duration"),
        ("--model queueing --dip-every 1ms --dip-length 0", "--dip-every (0.001 s)"),
        ("--trace /nonexistent.csv", "/nonexistent.csv: No such file"),
        ("--trace /", "Is a directory"),
    ],
)
def test_a_bad_flag_is_named(flags, named):
    assert named in refusal(flags)


# The lab's `dip` on real TCP: mean latency of large messages, and mean and p99 of small ones.
@pytest.mark.parametrize(
    ("flags", "lab_s"),
    [
        ("--policy stock", (3.63, 2.76, 9.93)),
        ("--policy adaptive", (4.74, 0.058, 0.42)),
        ("--policy adaptive --probes no", (4.40, 1.25, 8.0)),
        ("--policy conservative --threshold-l 90ms", (4.70, 0.059, 0.43)),
    ],
)
def test_queueing_model_agrees_with_the_lab(flags, lab_s):
    (row,) = rows(f"--model queueing --large-size 1000000 --seeds 5 {flags}")
    assert [float(row[column]) for column in ("mean_s", "small_mean_s", "small_p99_s")] == pytest.approx(
        lab_s, rel=0.25
    )


@pytest.mark.parametrize("link", ["--delay 25ms", "--rate 10Mbit --delay 100ms", "--rate 1.5Mbit --delay 600ms"])
def test_adaptive_costs_nothing_on_a_steady_link(link):
    load = "--large-interval 100s --duration 400s --small-interval 200ms --probes no --seeds 2"
    swept = rows(f"--model queueing {link} {load} --dip-length 0 --loss 0,1%,5% --policy adaptive,stock")
    for ours, stock in zip(swept[:3], swept[3:], strict=True):
        assert float(ours["mean_s"]) < 1.1 * float(stock["mean_s"])


def test_adaptive_does_not_mistake_its_own_backlog_for_congestion():
    burst = "--rate 10Mbit --buffer 125KB --large-size 250KB --large-count 40 --large-interval 1m --duration 9s"
    swept = rows(f"--model queueing {burst} --dip-length 0 --probes yes,no --policy adaptive --seeds 3")
    assert [float(row["held_share"]) for row in swept] == [0, 0]


@pytest.mark.parametrize(
    "dip", ["--dip-rate 0.5Mbit", "--dip-rate 2Mbit", "--delay 2ms", "--dip-start 2s --dip-length 18s"]
)
def test_adaptive_spares_small_messages_in_other_dips(dip):
    p99_s = by_policy(f"--model queueing {dip} --policy adaptive,stock --seeds 3", "small_p99_s")
    assert p99_s["adaptive"] < p99_s["stock"] / 10


def test_adaptive_holds_for_delay_with_loss_but_not_for_a_little_delay():
    flags = "--model queueing --dip-rate 20Mbit --dip-delay 100ms --dip-loss 0,20% --policy adaptive --seeds 3"
    delayed, overloaded = rows(flags)
    assert float(delayed["held_share"]) == 0 < float(overloaded["held_share"])


MILLISECONDS = [2000 + second if 20 <= second < 33 else 200 + second for second in range(60)]


def table(header, row):
    return header + "".join(row(second, ms) for second, ms in enumerate(MILLISECONDS))


CLEAN = table("time_s,rtt_s\n", lambda t, ms: f"{t},{ms / 1000}\n")
SPELLINGS = {
    "excel": table("\ufeffTime (s);RTT (s);\r\n", lambda t, ms: f"{t},0;{ms / 1000};\r\n;;\r\n".replace(".", ",")),
    "quoted, reordered": table('"Latency_ms","host","timestamp"\n', lambda t, ms: f'"{ms}","a, b","{1.7e9 + t}"\n'),
    "title, tabs, dates": table("Plant 7\n\nDate\tRTT\n", lambda t, ms: f"2025-05-25T10:00:{t:02}Z\t{ms} ms\n"),
    "over midnight": table("time,rttMs\r", lambda t, ms: f"{'23:59' if t < 30 else '00:00'}:{(t + 30) % 60:02},{ms}\r"),
    "no header": table("", lambda t, ms: f"  {t}   {ms / 1000}\n"),
    "one column": table("rtt (ms)\n", lambda t, ms: f"{ms}\n"),
    "numpy": table("# time_s,rtt_ms\n", lambda t, ms: f"{t:e},{ms:e}\n"),
    "newest first": "time_s,rtt_s\n" + "\n".join(reversed(CLEAN.splitlines()[1:])),
    "linux ping": table(
        "PING a (192.0.2.1) 56(84) bytes of data.\n",
        lambda t, ms: f"64 bytes from 192.0.2.1: icmp_seq={(t + 65500) % 65536} ttl=56 time={ms}.0 ms\n",
    )
    + "64 bytes from 192.0.2.1: icmp_seq=3 ttl=56 time=9000 ms (DUP!)\n"
    + "60 packets transmitted, 60 received, 0% packet loss, time 59001ms\nrtt min/avg/max/mdev = 1/2/3/4 ms\n",
    "ping -D": table(
        "", lambda t, ms: f"[{1.7e9 + t + ms / 1000:.6f}] 64 bytes from a: icmp_seq={t} ttl=9 time={ms} ms\n"
    ),
    "windows ping": table("", lambda t, ms: f"Antwort von 192.0.2.1: Bytes=32 Zeit={ms}ms TTL=56\r\n")
    + "    Minimum = 200ms, Maximum = 2032ms\r\n",
}


def test_a_trace_ranks_the_policies():
    ranked = rows("--trace -", CLEAN)
    means_s = [float(row["mean_s"]) for row in ranked]
    assert means_s == sorted(means_s)
    assert (ranked[0]["policy"], ranked[0]["rank"]) == ("clairvoyant", "1")
    sent_at_once_s = [5 * ms / 1000 + 0.08 for ms in MILLISECONDS[1::5]]
    expected_s = sum(sent_at_once_s) / len(sent_at_once_s)
    assert by_policy("--trace -", text=CLEAN)["none"] == pytest.approx(expected_s, abs=0.001)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_trace_reads_the_same_however_it_was_saved(spelling):
    assert rows("--trace -", SPELLINGS[spelling]) == rows("--trace -", CLEAN)


def test_a_sample_lasts_until_the_next():
    assert by_policy("--trace - --large-interval 1 --overhead 0", text="0,1\n3,2\n4,2\n")["none"] == 7.5


@pytest.mark.parametrize(
    "output",
    [
        "".join(f"64 bytes from a: icmp_seq={number} ttl=9 time=100 ms\n" for number in (0, 4)),
        "Reply from a: time=100ms TTL=9\n" + 3 * "Request timed out.\n" + "Reply from a: time=100ms TTL=9\n",
    ],
)
def test_lost_pings_last_until_the_next_reply(output):
    mean_s = by_policy("--trace - --large-interval 1 --overhead 0 --scale 2", text=output)["none"]
    assert mean_s == pytest.approx((3 * 3.1 + 0.1) / 4, abs=0.001)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("time_s,rtt_s\n0,0.3\n\n1,fast\n", "line 4: the round trip 'fast'"),
        ("time_s,rtt_s\n#N/A,0.3\n1,0.3\n", "line 2: the time '#N/A'"),
        ("time_s,rtt_s\nsoon,fast\n1,0.3\n2,0.3\n", "line 2"),
        ("time_s,rtt_s\n0,0.3\n1,-1\n", "line 3: a round trip of -1 s"),
        ("time_s,rtt_s\n0,0.3\n1,nan\n", "line 3"),
        ("time_s,rtt_s\n0,0.3\n1\n", "line 3: the round trip is missing"),
        ("time_s,rtt_s\n0,0.3\n1,0,3\n", "line 3: 3 cells"),
        ('time_s,rtt_ms\n0,"1,250"\n', "line 2: the comma in '1,250'"),
        ("time,rtt\n01/02/2025 10:00,0.3\n", "line 2: the time '01/02/2025 10:00'"),
        ("time,rtt\n0,35\n1,41\n", "name the column rtt_s or rtt_ms"),
        ("time,rtt_min,rtt_max\n0,1,2\n", "line 1: both 'rtt_min' and 'rtt_max'"),
        ("0,0.3\n1e12,0.3\n", "line 2: this is more than 31 days"),
        ("64 bytes from a: icmp_seq=1 ttl=9 time=1 ms\n64 bytes from a: icmp_seq=2 ttl=9 ti\n", "line 2"),
        ("t\0i\0m\0e\0", "UTF-8"),
        ("0,0.3\n", "less than a second"),
        ("", "no round trips"),
    ],
)
def test_a_bad_trace_is_named_by_its_line(text, named):
    assert named in refusal("--trace -", text)


def test_one_command_draws_both_figures(tmp_path):
    subprocess.run([sys.executable, ROOT / "sim/figures.py", tmp_path], check=True, capture_output=True)
    for name in "figure-8.png", "figure-9.png":
        assert (tmp_path / name).read_bytes().startswith(b"\x89PNG")
