"""SIGHUP applies changed options, and a bad file changes nothing and ends nothing."""

import base64
import re
import socket
import subprocess

import pytest

from broker.bridging import connection
from broker.harness import (
    BUILD,
    HOLDING,
    PLUGIN,
    RELEASED_PLUGIN,
    ROOT,
    STAGE,
    ConnectionRefused,
    congested_subscriber,
    large,
    not_held,
    wait_until,
)
from broker.watching import Admin, Watched

APPLIED = "lanes: The options are reloaded"
REFUSED = "The configuration is not reloaded"
MB = 1 << 20


def reload(broker, outcome=APPLIED, **options):
    """Returns what was logged. An option of None is taken out."""
    broker.options = {name: value for name, value in {**broker.options, **options}.items() if value is not None}
    start, count = len(broker.log), len(broker.log_lines(outcome))
    broker.reload()
    broker.wait_log(outcome, count + 1)
    return broker.log[start:]


def settings(broker):
    return Admin(broker).data("getSettings")["settings"]


@pytest.mark.parametrize("directive", ["plugin", "global_plugin"])
@pytest.mark.parametrize("config", ["", "per_listener_settings true"])
def test_changed_lines_apply_to_connected_clients(start_broker, directive, config):
    broker = start_broker(config, plugin=directive, **HOLDING)
    subscriber, publisher = congested_subscriber(broker), broker.connect()
    publisher.publish("m/image", large())
    assert not_held(publisher, subscriber) == []

    assert "Option urgent is now m/alarm, m/fire." in reload(broker, urgent=["m/alarm", "m/fire"])
    publisher.publish("m/alarm", large())
    assert not_held(publisher, subscriber) == ["m/alarm"]

    assert "Option urgent is now not set." in reload(broker, urgent=None)
    publisher.publish("m/alarm", large())
    assert not_held(publisher, subscriber) == []

    reload(broker, policy="none")
    assert [message.topic for message in subscriber.receive_many(2)] == ["m/image", "m/alarm"]


def test_the_manual_says_which_options_need_a_restart(make_broker):
    rows = re.findall(r"^\| `(\w+)[^|]*\|[^|]*\|(.*)", (ROOT / "docs/options.md").read_text(), re.MULTILINE)
    answer = Admin(Watched(make_broker()).broker).data("getSettings")
    assert set(answer["needRestart"]) == {name for name, meaning in rows if re.search(r"Restart \|", meaning)}


def test_an_option_that_needs_a_restart_says_so_each_time_and_the_others_apply(make_broker, tmp_path):
    broker = Watched(make_broker()).broker
    for _ in range(2):
        log = reload(broker, spool_dir=tmp_path / "spool", spool_limit=0, max_hold="3s")
        assert "The change of option spool_dir needs a restart. Until then it is not set." in log
        assert "The change of option spool_limit needs a restart. Until then it is auto." in log
    now = settings(broker)
    assert (now["spool_dir"], now["spool_limit"], now["max_hold"]) == (None, "auto", "3s")
    assert not (tmp_path / "spool").exists()


def test_a_line_that_spells_out_the_default_needs_no_restart(start_broker):
    broker = start_broker()
    assert "needs a restart" not in reload(broker, latency_topic="$lanes/latency")
    broker.restart()
    assert "needs a restart" not in reload(broker, latency_topic=None)
    assert "latency_topic needs a restart" in reload(broker, latency_topic="probe")


BAD_LINES = {
    "plugin_opt_threshold_s soon": r'"soon" for option threshold_s.*mosquitto.conf:7\.',
    "plugin_opt_colour red": r'Unknown option "colour".*mosquitto.conf:7\.',
    "plugin_opt_max_hold 4s": r"max_hold is set twice.*mosquitto.conf:7\.",
    "plugin_opt_urgent": r"option urgent.*mosquitto.conf:7\.",
    "plugin_opt_http 0.0.0.0:9": "needs plugin_opt_http_credential",
    "colour red": r"'colour'.*mosquitto.conf:7\.",
    "max_queued_messages many": r"mosquitto.conf:7\.",
    "listener 9 127.0.0.1": r"add/remove listeners.*mosquitto.conf:7\.",
    "password_file /nowhere/passwd": "/nowhere/passwd",
    "acl_file /nowhere/acl": "/nowhere/acl",
    "include_dir /nowhere": "/nowhere",
    "connection half": "no remote addresses",
    "connection half\ntopic a sideways": "sideways",
}


def test_a_bad_line_is_named_and_changes_nothing(make_broker):
    far = make_broker()
    far.start()
    broker = make_broker(control_user="admin", max_hold="2s")
    good = [f"plugin {PLUGIN}", "plugin_opt_control_user admin"]
    head = ["user root", "log_dest stderr", "log_timestamp false", *good]
    tail = [
        f"listener {broker.port} 127.0.0.1",
        "allow_anonymous true",
        "max_qos 1",
        connection(far.port, "topic m out 1"),
    ]

    def write(*lines):
        broker.write_config = lambda: broker.config_path.write_text("\n".join([*head, *lines, *tail]) + "\n")

    write("plugin_opt_max_hold 2s")
    broker.start()
    client, watcher = broker.connect(), far.connect()
    watcher.subscribe("m")
    for line, named in BAD_LINES.items():
        write("plugin_opt_max_hold 3s", line)
        assert re.search(named, reload(broker, REFUSED), re.DOTALL), line
        assert settings(broker)["max_hold"] == "2s", line
        assert broker.connect().subscribe("t", qos=2) == 1, line
    broker.write_config = broker.config_path.unlink
    assert "Unable to open config file" in reload(broker, REFUSED)

    write("plugin_opt_max_hold 3s")
    reload(broker)
    assert settings(broker)["max_hold"] == "3s"
    client.publish("m", b"still bridged")
    assert watcher.receive().payload == b"still bridged"


def test_after_a_bad_file_passwords_and_the_log_are_still_opened_again(make_broker, tmp_path):
    passwords, log = tmp_path / "passwd", tmp_path / "mosquitto.log"

    def admit_only(user):
        passwords.unlink(missing_ok=True)
        subprocess.run([STAGE / "bin/mosquitto_passwd", "-c", "-b", passwords, user, "secret"], check=True)

    admit_only("first")
    broker = make_broker(f"password_file {passwords}\nlog_dest file {log}", anonymous=False)
    broker.start()
    admit_only("second")
    log.unlink()
    reload(broker, REFUSED, policy="fast")
    broker.connect("after", username="second", password="secret")
    with pytest.raises(ConnectionRefused):
        broker.connect(username="first", password="secret")
    assert "as after" in log.read_text()

    passwords.unlink()
    log.unlink()
    reload(broker, REFUSED, policy=None)
    wait_until(lambda: broker.connect("later", username="second", password="secret") and log.exists(), "a new log")


def test_a_neighbour_whose_reload_fails_ends_nothing_and_the_rest_is_applied(make_broker, tmp_path):
    passwords = tmp_path / "passwd"
    subprocess.run([STAGE / "bin/mosquitto_passwd", "-c", "-b", passwords, "ann", "secret"], check=True)
    neighbour = f"plugin {BUILD}/test/broker/fragile_plugin.so\npassword_file {passwords}\nplugin {PLUGIN}"
    broker = make_broker(neighbour, plugin=None)
    broker.start()
    client = broker.connect(username="ann", password="secret")
    broker.config += "\nplugin_opt_max_hold 3s"
    assert re.search("produced error on reload.*max_hold is now 3s", reload(broker), re.DOTALL)
    client.ping()
    broker.connect(username="ann", password="secret")
    with pytest.raises(ConnectionRefused):
        broker.connect(username="ann", password="wrong")


def test_a_bad_file_of_mosquittos_acl_plugin_leaves_the_rights_from_before(start_broker, tmp_path):
    acl = tmp_path / "acl"
    acl.write_text("topic readwrite #\ntopic deny secret\n")
    broker = start_broker(f"plugin {STAGE}/lib/mosquitto_acl_file.so\nplugin_opt_acl_file {acl}")
    client = broker.connect()
    acl.write_text("topic readwrite #\ntopic sideways a\ntopic deny secret\n")
    assert "sideways" in reload(broker, REFUSED)
    assert (client.publish("open") < 0x80, client.publish("secret")) == (True, 0x87)
    acl.write_text("topic readwrite secret\n")
    reload(broker)
    assert (client.publish("open"), client.publish("secret") < 0x80) == (0x87, True)


def test_lines_go_to_the_plugin_that_they_follow(make_broker):
    broker = make_broker()
    (broker.folder / "more").mkdir()
    other = f"global_plugin {STAGE}/lib/mosquitto_persist_sqlite.so\nplugin_opt_flush_period 5"
    main = f"user root\npersistence_location {broker.data}\ninclude_dir {broker.folder / 'more'}\n{other}\n"
    main += f"listener {broker.port} 127.0.0.1\nallow_anonymous true\nplugin_use lanes\nplugin_opt_control_user admin\n"
    broker.write_config = lambda: broker.config_path.write_text(main)
    part = broker.folder / "more/lanes.conf"
    part.write_text(f"plugin_load lanes {PLUGIN}\r\nplugin_opt_max_hold 1s\r\n")
    broker.start()
    part.write_text(f"plugin_load lanes {PLUGIN}\r\nplugin_opt_MAX_HOLD \t2 s\r\n")
    assert "and 1 changed" in reload(broker)
    assert settings(broker)["max_hold"] == "2s"

    part.write_text("plugin_opt_max_hold 3s\n")
    assert "must follow a plugin line" in reload(broker, REFUSED)
    part.unlink()
    reload(broker, "no longer names this plugin")
    assert settings(broker)["max_hold"] == "2s"


def test_the_options_of_several_lines_that_name_the_plugin_add_up(make_broker):
    again = f"global_plugin {PLUGIN}\nplugin_opt_urgent b\nplugin_opt_max_hold "
    broker = Watched(make_broker(again + "1s", urgent="a")).broker
    assert (settings(broker)["urgent"], settings(broker)["max_hold"]) == (["a", "b"], "1s")
    broker.config = again + "2s"
    assert "and 1 changed" in reload(broker)
    assert broker.test_config().returncode == 0

    assert "max_hold is set twice" in reload(broker, REFUSED, max_hold="3s")
    assert broker.test_config().returncode != 0


def test_a_command_holds_until_the_line_of_its_option_changes(make_broker):
    broker = Watched(make_broker(max_hold="2s")).broker
    admin = Admin(broker, client_id="console")
    admin.data("setSettings", settings={"max_hold": "9s", "policy": "none"})
    admin.data("setSettings", settings={"max_hold": "7s"}, clientid="console")
    assert "Option max_hold stays 9s, as a command set it." in reload(broker, threshold_s="1KB")
    assert settings(broker)["max_hold"] == "9s"
    reload(broker, max_hold="3s")
    assert (settings(broker)["max_hold"], settings(broker)["policy"]) == ("3s", "none")
    assert admin.data("getSettings", clientid="console")["settings"]["max_hold"] == "7s"

    reload(broker, control_user="someone else")
    assert "Not authorised" in admin.ask("getStatus")["error"]


def test_a_smaller_budget_is_reached_under_traffic_and_nothing_is_lost(make_broker):
    watched = Watched(
        make_broker("queue_qos0_messages true", memory_budget="128MB", spool_limit="1MB", overflow="drop")
    )
    broker = watched.broker
    away, publisher = broker.connect("away", clean=False), broker.connect()
    away.subscribe("t")
    away.disconnect()
    payloads = [large(seed, 200_000) for seed in range(260)]
    for payload in payloads[:250]:
        publisher.publish("t", payload)

    def figures():
        return watched.status()["broker"]

    reload(broker, memory_budget="8MB")
    for payload in payloads[250:]:
        publisher.publish("t", payload, qos=0)
    publisher.ping()
    assert 50 * MB < figures()["memoryBudgetBytes"] < 80 * MB
    reload(broker, spool_limit="100MB")
    wait_until(lambda: figures()["memoryBudgetBytes"] == 8 * MB, "the smaller budget")
    assert (figures()["memoryUsedBytes"] < 8 * MB, figures()["spoolLimitBytes"]) == (True, 100 * MB)
    assert [message.payload for message in broker.connect("away", clean=False).receive_many(260)] == payloads

    reload(broker, memory_budget="32MB")
    assert figures()["memoryBudgetBytes"] == 32 * MB


def test_the_status_server_follows_its_options_and_stays_where_it_is_if_the_port_is_taken(make_broker):
    watched = Watched(make_broker(http="off"))
    broker = watched.broker
    reload(broker, http=watched.port)
    assert watched.status()["policy"] == "adaptive"

    assert "hunter2" not in reload(broker, http_credential="ops:hunter2")
    login = "Basic " + base64.b64encode(b"ops:hunter2").decode()
    assert (watched.request("/metrics")[0].status, watched.request("/metrics", Authorization=login)[0].status) == (
        401,
        200,
    )

    with socket.create_server(("127.0.0.1", broker.free_port())) as taken:
        port = taken.getsockname()[1]
        assert f"Cannot listen on 127.0.0.1:{port}" in reload(broker, http=port, http_credential=None)
        assert watched.status()
    reload(broker)
    with pytest.raises(ConnectionRefusedError):
        watched.status()
    watched.port = port
    assert watched.status()

    reload(broker, http=None)
    with pytest.raises(ConnectionRefusedError):
        watched.status()


@pytest.mark.skipif(not RELEASED_PLUGIN.exists(), reason="needs the last release: ./dev test builds it")
def test_the_released_plugin_is_not_asked_about_a_reload(start_broker):
    broker = start_broker(plugin_file=RELEASED_PLUGIN)
    reload(broker, "Reloading config", policy="none")
    broker.connect().ping()
    broker.config = "colour red"
    reload(broker, REFUSED)
    broker.connect().ping()


@pytest.mark.parametrize(("before", "after"), [("m/#", None), (None, "m/#")])
def test_a_change_of_keep_order_does_not_let_a_topic_pass_its_backlog_on_a_bridge(make_broker, before, after):
    cloud = make_broker(persistence="builtin")
    cloud.start()
    cloud.connect("reader", clean=False).subscribe("m/#")
    cloud.stop()
    edge = make_broker(connection(cloud.port, "topic m/# out 1", "cleansession false"), keep_order=before or [])
    edge.start()
    publisher, payloads = edge.connect(), [large(seed, 9000) for seed in range(120)]
    for number, payload in enumerate(payloads):
        if number == 100:
            reload(edge, keep_order=after)
        publisher.publish("m/a", payload)
    cloud.start()
    received = cloud.connect("reader", clean=False).receive_many(120)
    assert [payloads.index(message.payload) for message in received] == list(range(120))
