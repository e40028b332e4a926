"""Each ready configuration in config/ starts and does what it says."""

import re
import subprocess
import urllib.request

import pytest

from broker.bridging import Link
from broker.harness import PLUGIN, ROOT, STAGE, ConnectionRefused, large, take_probes
from broker.harness.broker import make_certificate
from broker.ordinary import numbered, publish_all


@pytest.fixture
def start_with(make_broker):
    """Starts a file with its paths moved into the test's folder, and its ports to free ones."""

    def start(name, prepare=lambda etc: None, replacements=None):
        broker = make_broker(plugin=None, anonymous=False)
        etc = broker.folder / "etc"
        (etc / "certs").mkdir(parents=True)
        broker.cafile, _ = make_certificate(etc / "certs")
        prepare(etc)
        ports = {"tcp": broker.port, "tls": broker.free_port(), "http": broker.free_port()}
        text = re.sub(r"log_dest file .*", "", (ROOT / "config" / name).read_text())
        for old, new in {
            "/usr/lib/mosquitto_lanes.so": PLUGIN,
            "/etc/mosquitto": etc,
            **(replacements or {}),
            "/var/lib/mosquitto": broker.data,
            "listener 1883": f"listener {ports['tcp']}",
            "127.0.0.1:9884": f"127.0.0.1:{ports['http']}",
            "listener 8883": f"listener {ports['tls']} 127.0.0.1",
        }.items():
            text = text.replace(old, str(new))
        broker.config, broker.addresses = text, {}
        broker.start()
        broker.addresses = ports
        return broker

    return start


def test_minimal_passes_a_cameras_image(start_with):
    client = start_with("minimal.conf").connect()
    client.subscribe("image")
    take_probes(client)
    client.publish("image", large(size=5_000_000))
    assert client.receive().payload == large(size=5_000_000)


def test_the_papers_settings_hold_on_its_topics(start_with):
    broker = start_with("paper.conf")
    subscriber = broker.connect("SUB1")
    subscriber.subscribe("Msg/#")
    take_probes(subscriber, answer=False, topic="Latency")
    broker.wait_log("lanes: Client SUB1 is congested")
    publisher = broker.connect()
    publisher.publish("Msg/Large", large(size=1_000_000), qos=0)
    for _ in range(2):
        publisher.publish("Msg/Small", bytes(100), qos=0)
        assert subscriber.receive().topic == "Msg/Small"


def test_cloud_vm_has_tls_passwords_acls_and_persistence(start_with):
    def prepare(etc):
        (etc / "acl").write_text((ROOT / "config/cloud-vm.acl").read_text())
        (etc / "passwd").touch(0o600)
        for user in ("admin", "pump"):
            subprocess.run([STAGE / "bin/mosquitto_passwd", "-b", etc / "passwd", user, f"{user}!"], check=True)

    broker = start_with("cloud-vm.conf", prepare)
    for stranger in ({}, {"username": "pump", "password": "guess"}):
        with pytest.raises(ConnectionRefused):
            broker.connect(transport="tls", **stranger)

    admin = broker.connect(username="admin", password="admin!")
    admin.subscribe("devices/#")
    pump = broker.connect(transport="tls", username="pump", password="pump!")
    take_probes(pump)
    assert pump.publish("devices/fan/image", b"forged") == 0x87
    assert pump.publish("devices/pump/image", large(size=3_000_000), retain=True) == 0
    assert admin.receive().payload == large(size=3_000_000)
    with urllib.request.urlopen(f"http://127.0.0.1:{broker.addresses['http']}/metrics") as metrics:
        assert b"lanes_" in metrics.read()

    broker.stop()
    assert (broker.data / "mosquitto.db").stat().st_size > 3_000_000


def test_edge_and_cloud_are_a_pair(start_with):
    def prepare(etc):
        (etc / "acl").write_text((ROOT / "config/cloud.acl").read_text())
        (etc / "passwd").touch(0o600)
        for user in ("admin", "site1"):
            subprocess.run([STAGE / "bin/mosquitto_passwd", "-b", etc / "passwd", user, "change-me"], check=True)

    cloud = start_with("cloud.conf", prepare)
    admin = cloud.connect(username="admin", password="change-me")
    admin.subscribe("sites/+/up/image")
    admin.publish("sites/site1/down/firmware", large(size=3_000_000), retain=True)
    far_end = {"cloud.example.com:8883": f"localhost:{cloud.addresses['tls']}", "/etc/mosquitto": cloud.folder / "etc"}
    edge = start_with("edge.conf", replacements=far_end)
    edge.wait_log("Bridge cloud speaks version 2")
    device = edge.connect()
    device.subscribe("down/#")
    device.publish("up/image", large(size=5_000_000))
    assert admin.receive().payload == large(size=5_000_000)
    assert device.receive().payload == large(size=3_000_000)


@pytest.mark.parametrize("name", ["edge.conf", "cloud-service.conf"])
def test_a_cut_from_a_stock_far_end_loses_nothing_either_way(start_with, start_broker, request, name):
    cloud = start_broker("log_type all", stock=True, transports=["tls"])
    link = Link(cloud.addresses["tls"])
    request.addfinalizer(link.close)
    far_end = {
        "cloud.example.com:8883": f"localhost:{link.port}",
        "etc/certs/server.crt": f"../{cloud.folder.name}/server.crt",
        "certs/site1.": "certs/server.",
    }
    edge = start_with(name, replacements=far_end)
    cloud.wait_log("Sending SUBACK to site1")
    device, admin = edge.connect(), cloud.connect()
    device.subscribe("down/#")
    admin.subscribe("sites/site1/up/data")
    link.up = False
    link.cut()
    cloud.wait_log("Client site1 .*disconnected")
    publish_all(admin, "sites/site1/down/command", numbered(10))
    publish_all(device, "up/data", numbered(10))
    link.up = True
    assert [message.payload for message in device.receive_many(10)] == numbered(10)
    assert [message.payload for message in admin.receive_many(10)] == numbered(10)
    assert edge.log_lines("through an outage") == []
