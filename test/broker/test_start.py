"""Options at the start: good ones in any spelling, bad ones named, and stored data left alone."""

import contextlib
import re
import socket
import sqlite3
import subprocess

import pytest

from broker.harness import HOLDING, PATIENCE_S, PLUGIN, StartFailed, congested_subscriber, large, not_held

BAD_OPTIONS = [
    ("treshold_s", "10KB", "threshold_s"),
    ("threshold_s", "ten", "KB"),
    ("threshold_s", "-1", "KB"),
    ("threshold_s", "10 parsecs", "KB"),
    ("threshold_s", "99999999999999999999999", "size"),
    ("policy", "fastest", "conservative"),
    ("threshold_l", "90 km", "auto"),
    ("probe_interval", "0", "ms"),
    ("probe_size", "1000GB", "size"),
    ("max_hold", "nan", "ms"),
    ("latency_topic", "probe/#", "topic"),
    ("urgent", "a/#/b", "filter"),
    ("latest_only", "camera+", "filter"),
]


def contents(path):
    if path.suffix != ".sqlite3":
        return path.read_bytes()
    # Mosquitto's SQLite plugin redoes its indexes whenever it is loaded, so compare the rows.
    with contextlib.closing(sqlite3.connect(path)) as database:
        return [line for line in database.iterdump() if line.startswith("INSERT")]


def stored_files(broker):
    return {path: contents(path) for path in sorted(broker.data.rglob("*")) if path.is_file()}


@pytest.mark.parametrize(("name", "value", "allowed"), BAD_OPTIONS)
def test_a_bad_option_stops_the_start_and_fails_the_check(make_broker, name, value, allowed):
    broker = make_broker(**{name: value})
    with pytest.raises(StartFailed):
        broker.start()
    check = broker.test_config()
    assert check.returncode > 0
    for output in (broker.log, check.stdout):
        complaint = "\n".join(line for line in output.splitlines() if "lanes: " in line)
        assert name in complaint
        assert allowed in complaint
        assert value in complaint or name == "treshold_s"


@pytest.mark.parametrize("spelling", ["2048", "2k", "2 KB", "2KiB", "2kb", "0.002MB", "2KB  \r"])
def test_threshold_s_in_any_spelling(start_broker, spelling):
    broker = start_broker(**HOLDING | {"threshold_s": spelling, "policy": "Conservative", "threshold_l": "0.1 S"})
    subscriber = congested_subscriber(broker)
    publisher = broker.connect()
    publisher.publish("m/above", bytes(2100))
    publisher.publish("m/below", bytes(1990))
    assert not_held(publisher, subscriber) == ["m/below"]


def test_a_payload_of_exactly_threshold_s_is_small(start_broker):
    broker = start_broker(threshold_s=1000, **HOLDING)
    subscriber = congested_subscriber(broker)
    publisher = broker.connect()
    publisher.publish("m/above", bytes(1001))
    publisher.publish("m/exactly", bytes(1000))
    assert not_held(publisher, subscriber) == ["m/exactly"]


def test_stock_refuses_the_plugin_and_says_that_the_patch_is_needed(make_broker):
    # Stock is never sanitized, and a sanitized plugin needs its runtime loaded first.
    runtime = re.findall(r"/\S+/libasan\S+", subprocess.check_output(["ldd", PLUGIN], text=True))
    broker = make_broker(stock=True, plugin="plugin", env={"LD_PRELOAD": "".join(runtime)})
    with pytest.raises(StartFailed, match=r"lanes: .*patch"):
        broker.start()


def test_a_second_plugin_line_is_noted_and_does_no_harm(start_broker):
    broker = start_broker(f"plugin {PLUGIN}", **HOLDING)
    broker.wait_log("lanes: .*already")
    subscriber = congested_subscriber(broker)
    publisher = broker.connect()
    publisher.publish("m/image", large())
    assert not_held(publisher, subscriber) == []


@pytest.fixture(params=["builtin", "sqlite"])
def stopped_with_data(request, start_broker):
    broker = start_broker(persistence=request.param)
    broker.connect().publish("kept", large(), retain=True)
    broker.stop()
    yield broker

    broker.config, broker.options, broker.plugin = "", {}, "plugin"
    broker.start()
    client = broker.connect()
    client.subscribe("kept")
    assert client.receive().payload == large()


@pytest.mark.parametrize(
    ("changes", "good"),
    [
        ({}, True),
        ({"plugin": None}, True),
        ({"options": {"policy": "fastest"}}, False),
        ({"config": "nonsense"}, False),
    ],
    ids=["good", "without the plugin", "bad option", "bad line"],
)
def test_checking_the_configuration_leaves_stored_data_alone(stopped_with_data, changes, good):
    broker = stopped_with_data
    before = stored_files(broker)
    vars(broker).update(changes)
    assert (broker.test_config().returncode == 0) == good
    assert stored_files(broker) == before


@pytest.mark.parametrize(
    "changes",
    [
        {"options": {"policy": "fastest"}},
        {"config": "nonsense"},
        {"config": "plugin /no/such/plugin.so"},
        {"config": "password_file /no/such/file"},
    ],
    ids=["bad option", "bad line", "missing plugin", "missing password file"],
)
def test_a_failed_start_leaves_stored_data_alone(stopped_with_data, changes):
    broker = stopped_with_data
    before = stored_files(broker)
    vars(broker).update(changes)
    with pytest.raises(StartFailed):
        broker.start()
    assert stored_files(broker) == before


def test_a_listener_that_cannot_start_ends_the_broker_cleanly_and_sessions_stay(start_broker):
    broker = start_broker(persistence="builtin")
    away = broker.connect("away", clean=False)
    away.subscribe("t")
    away.disconnect()
    broker.connect().publish("t", large())
    broker.stop()

    broker.config = f"listener {broker.free_port()} 127.0.0.1\ncertfile /no/such/file\nkeyfile /no/such/file"
    with pytest.raises(StartFailed, match="Unable to load server certificate"):
        broker.start()
    broker.config = ""
    broker.start()
    assert broker.connect("away", clean=False).receive().payload == large()


def test_checking_the_configuration_does_not_disturb_a_running_broker(start_broker):
    broker = start_broker(persistence="builtin", **HOLDING)
    subscriber = congested_subscriber(broker)
    publisher = broker.connect()
    publisher.publish("m/image", large())
    before = sorted(broker.data.rglob("*"))
    assert broker.test_config().returncode == 0
    assert sorted(broker.data.rglob("*")) == before
    assert not_held(publisher, subscriber) == []


def test_systemd_is_told_when_the_broker_is_ready(make_broker):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("")  # an abstract name of the kernel's choosing
        broker = make_broker(env={"NOTIFY_SOCKET": "@" + systemd.getsockname()[1:].decode()})
        broker.start()
        systemd.settimeout(PATIENCE_S)
        assert systemd.recv(100) == b"READY=1"


@pytest.mark.parametrize(
    ("name", "value", "meant"),
    [("urgent", "a, b", "plugin_opt_urgent b"), ("urgent", "alarms/*", "alarms/#"), ("spool_limit", "20", "20MB")],
)
def test_a_slip_is_warned_of_by_the_check_and_by_a_start_that_goes_on(make_broker, tmp_path, name, value, meant):
    log = tmp_path / "file.log"
    broker = make_broker(f"log_dest file {log}", **{name: value})
    check = broker.test_config()
    assert check.returncode == 0
    broker.start()
    broker.connect().ping()
    for output in (check.stdout, log.read_text()):
        (warning,) = re.findall(r"lanes: Warning: .*", output)
        assert f'"{value}" of option {name}' in warning
        assert f'"{meant}"' in warning
