"""A far end that is not Mosquitto: the MQTT 3.1.1 server of NATS, which hangs up on a topic that it cannot name."""

import shutil
import socket
import subprocess

import pytest

from broker.bridging import Link, wait_settled
from broker.harness import wait_until
from broker.ordinary import bridge_to, numbered, publish_all
from broker.watching import Admin, Watched

pytestmark = pytest.mark.skipif(not shutil.which("nats-server"), reason="needs nats-server")


@pytest.fixture
def nats(make_broker, tmp_path):
    """A broker that is never started lends its port and its clients."""
    stand_in = make_broker()
    config = tmp_path / "nats.conf"
    config.write_text(
        f'server_name: far\nlisten: "127.0.0.1:{stand_in.free_port()}"\njetstream {{ store_dir: "{tmp_path}" }}\n'
        f'mqtt {{ listen: "127.0.0.1:{stand_in.port}" }}\n'
    )

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", stand_in.port)) == 0

    with subprocess.Popen(["nats-server", "-c", config, "-l", tmp_path / "nats.log"]) as process:
        try:
            wait_until(listens, "NATS to listen")
            yield stand_in
        finally:
            process.kill()


def test_a_backlog_reaches_nats_past_a_message_that_it_refuses(nats, make_broker, request):
    link = Link(nats.port)
    request.addfinalizer(link.close)
    link.up = False
    config = bridge_to(link.port, 4, "topic m/# out 1", "topic down/# in 1", "try_private false")
    watched = Watched(make_broker(config, persistence="builtin"))
    subscriber = nats.connect("reader", version=4)
    subscriber.subscribe("m/#")
    publisher = watched.broker.connect()
    publisher.publish("m/with space", "refused")
    publish_all(publisher, "m/data", numbered(200))
    watched.broker.restart(kill=True)
    link.up = True
    arrived = {}
    while len(arrived) < 200:
        arrived.setdefault(subscriber.receive().payload)
    assert list(arrived) == numbered(200)
    wait_settled(watched)
    assert [row["topic"] for row in Admin(watched.broker).data("listSetAside")["messages"]] == ["m/with space"]

    device = watched.broker.connect()
    device.subscribe("down/#")
    subscriber.publish("down/valve", "open")
    assert device.receive().payload == b"open"
