"""--test-config, and where the plugin's line may stand."""

import os
import signal
import subprocess

import pytest

from broker.harness import (
    BUILD,
    HOLDING,
    PLUGIN,
    STAGE,
    Client,
    ConnectionRefused,
    StartFailed,
    congested_subscriber,
    large,
    not_held,
)
from broker.harness.broker import make_certificate
from broker.harness.transport import open_stream


def snapshot(*folders):
    paths = [path for folder in folders for path in folder.rglob("*")]
    return {path: (path.stat().st_ino, path.stat().st_size, path.stat().st_mtime_ns) for path in paths}


@pytest.mark.parametrize("persistence", ["builtin", "sqlite"])
@pytest.mark.parametrize("mistake", ["", "no_such_option 1", "password_file /no/such/file"])
def test_checking_a_running_brokers_file_changes_nothing(make_broker, persistence, mistake):
    broker = make_broker(persistence=persistence, transports=["unix", "tls", "ws"])
    broker.config = f"pid_file {broker.data}/pid\nlog_dest file {broker.data}/log\nsys_interval 0"
    broker.start()
    broker.connect().publish("t", "kept", retain=True)
    broker.restart()
    (broker.folder / "checked.conf").write_text(broker.config_path.read_text() + mistake + "\n")
    folders = broker.data, broker.addresses["unix"].parent

    os.kill(broker.pid, signal.SIGSTOP)  # so that any change is the check's
    try:
        before = snapshot(*folders)
        check = subprocess.run([STAGE / "sbin/mosquitto", "-c", broker.folder / "checked.conf", "--test-config"])
        assert snapshot(*folders) == before
    finally:
        os.kill(broker.pid, signal.SIGCONT)
    assert (check.returncode == 0) == (mistake == "")
    broker.connect(transport="unix").ping()
    broker.stop()
    assert not (broker.data / "pid").exists()
    assert not broker.addresses["unix"].exists()


@pytest.mark.parametrize(
    "lines",
    [
        "plugin {missing}",
        "plugin {stage}/lib/libmosquitto.so.1",
        "password_file {missing}",
        "acl_file {missing}",
        "acl_file {garbage}",
        "pid_file {missing}/pid",
        "listener 0 {missing}/socket",
        "listener {port} 192.0.2.1",
        "listener {port}\nbind_interface missing0",
        "listener {port} 127.0.0.1\nlistener {port} 127.0.0.1",
        "listener {port} 127.0.0.1\ncertfile {garbage}\nkeyfile {key}",
        "listener {port} 127.0.0.1\ncertfile {certificate}\nkeyfile {missing}",
        "listener {port} 127.0.0.1\npsk_hint hint\npsk_file {missing}",
    ],
)
def test_the_check_fails_what_would_not_start(make_broker, tmp_path, lines):
    broker = make_broker()
    (tmp_path / "garbage").write_text("topic neither-read-nor-write t\n")
    certificate, key = make_certificate(tmp_path)
    names = {"missing": tmp_path / "missing", "garbage": tmp_path / "garbage", "certificate": certificate, "key": key}
    broker.config = lines.format(port=broker.free_port(), stage=STAGE, **names)
    check = broker.test_config()
    assert check.returncode > 0
    assert "rror" in check.stdout
    with pytest.raises(StartFailed):
        broker.start()


LAYOUTS = {
    "first of all": "{plugin}\nper_listener_settings true\n{listeners}",
    "above the listeners": "per_listener_settings true\n{plugin}\n{listeners}",
    "last": "per_listener_settings true\n{listeners}\n{plugin}",
    "included above": "per_listener_settings true\n{include_plugin}\n{listeners}",
    "included below": "per_listener_settings true\n{listeners}\n{include_plugin}",
    "above an included setting": "{plugin}\n{include_rest}",
    "below an included setting": "{include_rest}\n{plugin}",
}


def lay_out(broker, layout, plugin):
    """Gives the broker two open listeners and a closed one, whose port it returns."""
    closed = broker.free_port()
    listeners = f"listener {broker.port} 127.0.0.1\nallow_anonymous true\n"
    listeners += f"listener 0 {broker.addresses['unix']}\nallow_anonymous true\nlistener {closed} 127.0.0.1\n"
    parts = {"plugin": plugin, "listeners": listeners}
    for name, text in [("plugin", plugin), ("rest", "per_listener_settings true\n" + listeners)]:
        (broker.folder / name).mkdir()
        (broker.folder / name / "part.conf").write_text(text + "\n")
        parts[f"include_{name}"] = f"include_dir {broker.folder / name}"
    text = ("user root\n" if os.geteuid() == 0 else "") + LAYOUTS[layout].format(**parts) + "\n"
    broker.write_config = lambda: broker.config_path.write_text(text)
    return closed


@pytest.mark.parametrize("layout", LAYOUTS)
def test_with_per_listener_settings_the_plugins_line_may_stand_anywhere(make_broker, layout):
    broker = make_broker(transports=["unix"])
    options = "".join(f"\nplugin_opt_{name} {value}" for name, value in HOLDING.items())
    closed = lay_out(broker, layout, f"plugin {PLUGIN}{options}")
    assert broker.test_config().returncode == 0
    broker.start()
    broker.reload()
    publisher = broker.connect()
    for transport in ("tcp", "unix"):
        subscriber = congested_subscriber(broker, transport, transport=transport)
        publisher.publish("m/image", large(transport))
        assert not_held(publisher, subscriber) == []
    with pytest.raises(ConnectionRefused):
        Client(open_stream("tcp", closed), "stranger")


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "last"])
def test_another_plugin_must_still_follow_its_listener(make_broker, layout):
    broker = make_broker(transports=["unix"])
    lay_out(broker, layout, f"plugin {BUILD}/test/broker/rewriting_plugin.so")
    assert broker.test_config().returncode > 0
    with pytest.raises(StartFailed, match=r"requires a listener|must be set before"):
        broker.start()
