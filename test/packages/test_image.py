import json
import os
import signal

import pytest

from broker.harness import Broker, Client, large, wait_until
from broker.harness.broker import reserve_port
from broker.harness.transport import open_stream
from packages.podman import podman

RUNNING = "mosquitto version 2.1.2 running"
PLUGIN_LINE = "plugin /usr/lib/mosquitto_lanes.so\n"
HTTP_GET = r"""
get() { exec 3<>/dev/tcp/127.0.0.1/9883; printf 'GET %s HTTP/1.0\r\n%b\r\n' "$1" "${2:-}" >&3; cat <&3; }
"""


@pytest.fixture
def port():
    with reserve_port() as reservation:
        yield reservation.getsockname()[1]


@pytest.fixture
def run_with_config(image, run_container, tmp_path):
    def run(config, *options, network="host"):
        (tmp_path / "config").mkdir(exist_ok=True)
        (tmp_path / "config/mosquitto.conf").write_text(config)
        container = run_container(
            image, options=("-v", f"{tmp_path}/config:/mosquitto/config:ro", *options), network=network
        )
        container.wait_log(RUNNING)
        return container

    return run


def connect(port, client_id, rcvbuf=None, **arguments):
    return Client(open_stream("tcp", port, rcvbuf=rcvbuf), client_id, **arguments)


def is_healthy(container):
    return podman("healthcheck", "run", container.name, check=False).returncode == 0


def test_layout_is_the_official_images(image, run_container):
    config = json.loads(podman("inspect", image).stdout)[0]["Config"]
    assert config["Entrypoint"] == ["/docker-entrypoint.sh"]
    assert config["Cmd"] == ["/usr/sbin/mosquitto", "-c", "/mosquitto/config/mosquitto.conf"]
    assert set(config["Volumes"]) == {"/mosquitto/data", "/mosquitto/log"}
    assert set(config["ExposedPorts"]) == {"1883/tcp"}

    container = run_container(image, "mosquitto", "-c", "/mosquitto-no-auth.conf")
    container.wait_log(RUNNING)
    assert container.shell("grep -E '^[UG]id' /proc/1/status | cut -f2").stdout.split() == ["1883", "1883"]
    libraries = container.shell(
        "ldd /usr/bin/mosquitto_{pub,sub,rr,ctrl,passwd,signal} /usr/bin/lanes-{sim,transform} /usr/lib/mosquitto_*.so"
        " /usr/lib/mosquitto_{acl_file,dynamic_security,password_file,persist_sqlite,sparkplug_aware}.so"
    )
    assert "not found" not in libraries.stdout


def test_default_configuration_admits_only_the_users_added_as_its_log_says(image, run_container, tmp_path):
    data = ("-v", f"{tmp_path}:/mosquitto/data")
    container = run_container(image, options=data)
    log = container.wait_log(RUNNING)
    assert "mosquitto_passwd /mosquitto/data/passwd NAME" in log
    assert "lanes: " in log
    assert "not authorised" in container.shell("mosquitto_pub -t t -m hello", check=False).stdout
    assert " 401 " in container.shell(HTTP_GET + "get /api/v1/systree").stdout

    container.shell("mosquitto_passwd -b /mosquitto/data/passwd alice secret")
    container.shell("kill -HUP 1")
    container.wait_log("Reloading config")
    container.shell(
        "head -c 3000000 /dev/urandom >/mosquitto/data/photo;"
        "mosquitto_pub -u alice -P secret -t photo -q 1 -r -f /mosquitto/data/photo"
    )
    login = '"Authorization: Basic $(printf alice:secret | base64)\\r\\n"'
    assert "$SYS/broker/uptime" in container.shell(HTTP_GET + f"get /api/v1/systree {login}").stdout
    assert "<html" in container.shell(HTTP_GET + f"get /index.html {login}").stdout
    assert container.stop() == 0

    successor = run_container(image, options=data)
    assert "no users yet" not in successor.wait_log(RUNNING)
    successor.shell("mosquitto_sub -u alice -P secret -t photo -C 1 -N -W 60 | cmp - /mosquitto/data/photo")


@pytest.mark.parametrize("listener", ["listener 1884\nprotocol websockets", "listener 0 /mosquitto/data/socket"])
def test_health_check_follows_the_configuration_and_notices_a_frozen_broker(run_with_config, tmp_path, listener):
    (tmp_path / "config/conf.d").mkdir(parents=True)
    (tmp_path / "config/conf.d/listener.conf").write_text(listener + "\n")
    container = run_with_config("include_dir /mosquitto/config/conf.d\n" + PLUGIN_LINE, network="none")
    wait_until(lambda: is_healthy(container), "the container to be healthy")

    os.kill(int(container.inspect(".State.Pid")), signal.SIGSTOP)
    assert not is_healthy(container)


def test_an_existing_configuration_and_volume_work_with_one_added_line(run_with_config, tmp_path, port):
    stock = Broker(tmp_path / "stock", stock=True, persistence="builtin")
    try:
        stock.start()
        away = stock.connect("away", clean=False)
        away.subscribe("camera")
        away.disconnect()
        stock.connect().publish("camera", large())
    finally:
        stock.finish()

    existing = f"listener {port} 127.0.0.1\nallow_anonymous true\npersistence true\n"
    existing += "persistence_location /mosquitto/data/\nlog_dest file /mosquitto/log/mosquitto.log\nlog_dest stderr\n"
    container = run_with_config(existing + PLUGIN_LINE, "-v", f"{stock.data}:/mosquitto/data")
    assert connect(port, "away", clean=False).receive().payload == large()
    assert container.stop() == 0
    assert (stock.data / "mosquitto.db").stat().st_uid == 1883


@pytest.mark.parametrize("qos", [0, 1])
def test_stall_fits_in_one_gigabyte(run_with_config, port, qos):
    """77 subscribers stop reading while 40 MB is published. A copy for each would take 3 GB."""
    config = f"listener {port} 127.0.0.1\nallow_anonymous true\n" + PLUGIN_LINE
    container = run_with_config(config, "--memory", "1g", "--memory-swap", "1g")
    healthy, *stalled = subscribers = [connect(port, f"sub{n}", version=4) for n in range(78)]
    for subscriber in subscribers:
        subscriber.subscribe("m/#", qos)

    publisher = connect(port, "pub")
    payloads = [large(n, 1_000_000) for n in range(40)]
    for payload in payloads:
        publisher.publish("m/large", payload, qos)
        publisher.publish("m/small", b"tick", qos)
        assert {message.payload for message in healthy.receive_many(2)} == {payload, b"tick"}

    for subscriber in stalled[::19]:
        assert [m.payload for m in subscriber.receive_many(80) if m.topic == "m/large"] == payloads
    assert "Discarded" not in podman("logs", container.name).stdout
    assert container.stop() == 0
