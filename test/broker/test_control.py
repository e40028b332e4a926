"""$CONTROL/lanes/v1, and the mosquitto_ctrl module that speaks it."""

import json
import os
import shutil
import subprocess

import pytest

from broker.harness import HOLDING, PATIENCE_S, STAGE, large
from broker.watching import ADMIN, AWKWARD_ID, CONTROL, LARGE_BYTES, Admin, Watched


@pytest.fixture
def watched(make_broker):
    return Watched(make_broker(**HOLDING, http="off", control_user=["other admin", ADMIN]))


@pytest.fixture
def admin(watched):
    return Admin(watched.broker, client_id="console")


@pytest.mark.parametrize("username", [None, "guest", "Admin", "admin2", "other"])
def test_only_named_users_may_control(watched, admin, username):
    refused = Admin(watched.broker, username).ask("setSettings", settings={"policy": "none"})
    assert "plugin_opt_control_user" in refused["error"]
    assert admin.data("getSettings")["settings"]["policy"] == "conservative"


def test_nobody_may_control_by_default(start_broker):
    assert "plugin_opt_control_user" in Admin(start_broker()).ask("getStatus")["error"]


def test_a_reply_goes_only_to_its_asker(watched, admin):
    bystanders = [Admin(watched.broker, "guest"), Admin(watched.broker)]
    assert admin.ask("getStatus", correlationData="c1")["correlationData"] == "c1"
    for bystander in bystanders:
        bystander.client.subscribe("marker")
        bystander.client.publish("marker")
        assert bystander.client.receive().topic == "marker"


def test_subscribers_are_sorted_searched_and_paged(watched, admin):
    for client_id, topics in [("first", ["a"]), ("biggest", ["b", "c"])]:
        watched.hold(client_id, topics)
    watched.broker.connect("away", source="127.0.0.2")

    def ids(**members):
        return [each["clientid"] for each in admin.data("listSubscribers", **members)["subscribers"]]

    assert ids(count=2) == ["first", "biggest"]
    assert ids(count=2, sort="backlog") == ["biggest", "first"]
    assert ids(sort="clientid", offset=1, count=2) == ["biggest", "console"]
    assert ids(offset=99) == []
    assert ids(search="IRS") == ["first"]
    assert ids(site="127.0.0.2") == ["away"]
    assert admin.data("listSubscribers", count=0)["totalCount"] == 4
    sites = admin.data("listSites")["sites"]
    assert [(site["name"], site["members"], site["congested"], site["waitingBytes"]) for site in sites] == [
        ("127.0.0.1", 3, 2, 3 * LARGE_BYTES),
        ("127.0.0.2", 1, 0, 0),
    ]


def test_an_offline_session_can_be_inspected(watched, admin):
    away = watched.broker.connect(AWKWARD_ID, clean=False)
    away.subscribe("t")
    away.disconnect()
    admin.client.publish("t", large())
    found = admin.data("getSubscriber", clientid=AWKWARD_ID)["subscriber"]
    assert (found["online"], found["reason"]) == (False, "offline")
    assert (found["largeWaitingBytes"], found["heldBytes"]) == (LARGE_BYTES, 0)


def test_release_sends_what_is_held_and_nothing_later(watched, admin):
    one, other = watched.hold("one", ["a", "b"]), watched.hold("other", ["c"])
    assert admin.data("release", clientid="one") == {"released": 2}
    assert [message.payload for message in one.receive_many(2)] == [large("a"), large("b")]
    admin.client.publish("a", large())
    assert admin.data("getStatus")["broker"]["heldMessages"] == 2
    assert admin.data("release") == {"released": 2}
    assert (one.receive().topic, other.receive().topic) == ("a", "c")


def test_a_setting_for_all_applies_at_once(watched, admin):
    slow = watched.hold("slow", ["a"])
    settings = admin.data("setSettings", settings={"policy": "NONE", "max_hold": 90})["settings"]
    assert (settings["policy"], settings["max_hold"]) == ("none", "90s")
    assert slow.receive().topic == "a"
    watched.broker.wait_log("lanes: .*admin set policy to none")


def test_a_setting_for_one_client_leaves_the_others_and_can_be_undone(watched, admin):
    one = watched.hold("one", ["a"])
    watched.hold("other", ["b"])
    assert admin.data("setSettings", clientid="one", settings={"policy": "none"})["overridden"] == ["policy"]
    assert one.receive().topic == "a"
    assert admin.data("getSubscriber", clientid="other")["subscriber"]["heldMessages"] == 1

    admin.data("setSettings", settings={"policy": "historic", "max_hold": "5m"})
    own = admin.data("getSettings", clientid="one")["settings"]
    assert (own["policy"], own["max_hold"]) == ("none", "5m")
    undone = admin.data("setSettings", clientid="one", settings={"policy": None})
    assert (undone["settings"]["policy"], undone["overridden"]) == ("historic", [])


def test_settings_can_be_written_back_as_they_were_read(admin):
    before = admin.data("getSettings")
    assert (
        admin.data("setSettings", settings={name: before["settings"][name] for name in before["changeable"]}) == before
    )


def test_fixed_settings_are_shown_as_configured_but_not_the_credential(make_broker):
    watched = Watched(make_broker(http_credential="ops:hunter2", urgent=["a/#", "b"]))
    watched.broker.reload()
    settings = Admin(watched.broker).data("getSettings")["settings"]
    assert (settings["urgent"], settings["latency_topic"]) == (["a/#", "b"], "$lanes/latency")
    assert settings["http_credential"] == "(hidden)"


def test_a_bad_command_gets_its_reason_and_changes_nothing(watched, admin):
    watched.hold("slow", ["a"])
    good = {"policy": "none"}

    def state():
        settings = admin.data("getSettings"), admin.data("getSettings", clientid="slow")
        return settings, admin.data("getStatus")["broker"]["heldMessages"]

    before = state()
    for command, members, reason in [
        ("explode", {}, "Unknown command"),
        ("release", {"client": "slow"}, "does not take 'client'"),
        ("release", {"clientid": None}, "must be a string"),
        ("release", {"clientid": ""}, "not found"),
        ("release", {"clientid": "é" * 999}, "not found"),
        ("release", {"clientid": "slow\0er"}, "U+0000"),
        ("release", {"clientid": "slow", "clientID": "x"}, "twice"),
        ("release", {"correlationData": 1}, "must be a string"),
        ("getSubscriber", {}, "clientid is missing"),
        ("listSubscribers", {"count": 1.5}, "whole number"),
        ("setSettings", {}, "settings is missing"),
        ("setSettings", {"settings": ["policy"]}, "must be an object"),
        ("setSettings", {"settings": {**good, "max_hold": "soon"}}, "soon"),
        ("setSettings", {"settings": {**good, "max_hold": True}}, "max_hold"),
        ("setSettings", {"settings": {**good, "max_hold": None}}, "max_hold"),
        ("setSettings", {"settings": {**good, "colour": "red"}}, "colour"),
        ("setSettings", {"settings": {**good, "control_user": "guest"}}, "restart"),
        ("setSettings", {"clientid": "slow", "settings": {**good, "max_hold": "-1"}}, "-1"),
        ("setSettings", {"clientid": "slow", "settings": {**good, "http": "1"}}, "one client"),
    ]:
        assert reason in admin.ask(command, **members)["error"], (command, members)
    release = '{"command": "release"}'
    for payload, reason in [
        ("", "not valid JSON"),
        (f'{{"commands": [{release}]}} trailing', "not valid JSON"),
        (release, "array"),
        ('{"commands": [7]}', "must be an object"),
        (f'{{"commands": [{",".join([release] * 101)}]}}', "at most 100"),
        (" " * 300_000, "at most 256 KiB"),
    ]:
        assert reason in admin.send(payload)[0]["error"], payload[:50]
    assert state() == before


def test_commands_in_one_request_run_in_order_past_a_bad_one(admin):
    commands = [{"command": "setSettings", "settings": {"policy": "none"}}, {}, {"Command": "getsettings"}]
    _, bad, read = admin.send(json.dumps({"commands": commands}))
    assert "error" in bad
    assert read["data"]["settings"]["policy"] == "none"


def test_a_client_that_hangs_up_after_asking_is_still_obeyed(watched):
    slow = watched.hold("slow", ["a"])
    hasty = watched.broker.connect(username=ADMIN, version=4)
    hasty.send_publish(CONTROL, '{"commands": [{"command": "release"}]}', qos=0)
    hasty.disconnect()
    assert slow.receive().topic == "a"


@pytest.fixture
def ctrl(tmp_path):
    """Runs mosquitto_ctrl from a tree that has been moved."""
    tree = tmp_path / "moved"
    for file in [STAGE / "bin/mosquitto_ctrl", *STAGE.glob("lib/libmosquitto*"), STAGE / "lib/mosquitto_ctrl_lanes.so"]:
        (tree / file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, tree / file.parent.name, follow_symlinks=False)
    env = {**os.environ, "HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path)}
    if b"__asan_init" in (tree / "bin/mosquitto_ctrl").read_bytes():
        env["LD_LIBRARY_PATH"] = str(tree / "lib")  # ASan's dlopen() does not search its caller's RUNPATH

    def run(broker, *arguments, user=ADMIN, status=0):
        command = [tree / "bin/mosquitto_ctrl", "-h", "127.0.0.1", "-p", str(broker.port), "-u", user, "-P", "x"]
        result = subprocess.run(
            [*command, "lanes", *arguments], env=env, text=True, capture_output=True, timeout=PATIENCE_S
        )
        assert bool(result.returncode) == bool(status), result.stderr
        return result.stderr if status else result.stdout

    return run


def test_ctrl_shows_and_steers(watched, ctrl):
    broker = watched.broker
    slow = watched.hold("slow", ["cam/1", "cam/2"])

    assert "Held:         2 (98 KB)" in ctrl(broker, "status")
    assert ctrl(broker, "top").splitlines()[1].split()[:3] == ["slow", "congested", "congestion"]
    assert ctrl(broker, "top", "--sort=backlog", "--count", "1").endswith("1 of 2 subscribers\n")
    assert ctrl(broker, "sites").splitlines()[1].split()[:3] == ["127.0.0.1", "2", "1"]
    assert "Oldest topic: cam/1" in ctrl(broker, "show", "slow")
    assert json.loads(ctrl(broker, "status", "--json"))["broker"]["heldBytes"] == 2 * LARGE_BYTES

    ctrl(broker, "set", "max_hold", "5m", "threshold_s=20 KB")
    assert ctrl(broker, "get", "max_hold", "policy") == "5m\nconservative\n"
    assert "4m  (this client only)" in ctrl(broker, "set", "max_hold", "4m", "--client", "slow")
    ctrl(broker, "unset", "max_hold", "--client", "slow")
    assert ctrl(broker, "get", "--client", "slow", "max_hold") == "5m\n"

    assert ctrl(broker, "release", "slow") == "Released 2 messages.\n"
    assert len(slow.receive_many(2)) == 2


def test_ctrl_backs_up_the_journal(make_broker, ctrl, tmp_path):
    broker = Watched(make_broker(spool_dir=tmp_path / "spool")).broker
    assert ctrl(broker, "backup", tmp_path / "copy") == "The backup is complete.\n"
    assert (tmp_path / "copy/lanes-journal.db").exists()
    assert "already" in ctrl(broker, "backup", tmp_path / "copy", status=1)


def test_ctrl_fails_with_a_reason(watched, start_broker, ctrl):
    broker = watched.broker
    for arguments, reason in [
        (["dance"], "Unknown command 'dance'"),
        (["set", "policy"], "A value must follow 'policy'"),
        (["set", "policy", "fast"], "fast"),
        (["get", "colour"], "no setting 'colour'"),
        (["show"], "A client id must follow"),
        (["release", "a", "b"], "Unexpected argument 'b'"),
        (["release", "nobody"], "not found"),
    ]:
        assert reason in ctrl(broker, *arguments, status=1)
    assert "plugin_opt_control_user" in ctrl(broker, "status", user="guest", status=1)
    assert "does not run the lanes plugin" in ctrl(start_broker(plugin=None), "status", status=1)
    assert "No answer" in ctrl(start_broker(anonymous=False), "status", status=1)


def test_ctrl_prints_lines_that_give_another_broker_the_same_settings(make_broker, ctrl):
    first = Watched(make_broker(http="off", urgent=["a/#", "b c"], spool_limit="5 MB", http_credential="ops:hunter2"))
    ctrl(first.broker, "set", "max_hold", "1.5s")
    lines = ctrl(first.broker, "config")
    assert "plugin_opt_max_hold 1.5s\n" in lines or "plugin_opt_max_hold 1500ms\n" in lines
    assert "# plugin_opt_http_credential (hidden)\n" in lines
    second = make_broker(lines, http_credential="ops:word")
    second.start()
    assert Admin(second).data("getSettings") == Admin(first.broker).data("getSettings")
