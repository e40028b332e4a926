"""Real clients take padded records. This downloads and builds them, so it runs only when it is named:

    ./dev test test/broker/real_clients/test_real_clients.py -n0

It needs Node.js with npm, and a JDK with Maven. Each subscriber takes PORT and CAFILE, subscribes to m/# at QoS 1,
prints "ready", and then prints the length of each message.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from broker.harness import large, wait_until
from broker.tls_records import RecordWatcher

HERE = Path(__file__).parent
BUILD = Path(os.environ.get("LANES_BUILD", HERE.parents[2] / "build")) / "real-clients"


def run(*command):
    subprocess.run(command, check=True, cwd=BUILD)


def paho_python():
    return [sys.executable, HERE / "paho_subscriber.py"]


def mqtt_js():
    run("npm", "install", "--silent", "--prefix", BUILD, "mqtt@5.17.0")
    return ["env", f"NODE_PATH={BUILD}/node_modules", "node", HERE / "subscriber.js"]


def paho_java():
    artifact = "-Dartifact=org.eclipse.paho:org.eclipse.paho.client.mqttv3:1.2.5"
    run("mvn", "--quiet", "dependency:copy", artifact, f"-DoutputDirectory={BUILD}")
    return ["java", "--class-path", BUILD / "org.eclipse.paho.client.mqttv3-1.2.5.jar", HERE / "Subscriber.java"]


def mbedtls():
    run("cmake", "-S", HERE, "-B", "mbedtls", "-G", "Ninja")
    run("cmake", "--build", "mbedtls")
    return [BUILD / "mbedtls/subscriber"]


@pytest.mark.parametrize(
    ("client", "large_bytes", "probe_bytes", "is_padded"),
    [
        (paho_python, 300_000, 10_000, True),
        (mqtt_js, 300_000, 10_000, True),
        (paho_java, 300_000, 10_000, True),
        # Its buffer holds 4 KB, so a record of 10 KB would end the connection.
        (mbedtls, 3000, 10_000, False),
        (mbedtls, 3000, 2500, True),
    ],
)
def test_a_real_client_gets_every_message(start_broker, client, large_bytes, probe_bytes, is_padded):
    BUILD.mkdir(parents=True, exist_ok=True)
    command = client()
    broker = start_broker(transports=["tls"], bulk="m/large", probe_interval="100ms", probe_size=probe_bytes)
    publisher = broker.connect()
    with (
        RecordWatcher(broker.addresses["tls"]) as watcher,
        subprocess.Popen([*command, str(watcher.port), broker.cafile], stdout=subprocess.PIPE, text=True) as subscriber,
    ):

        def deliver(topic, size):
            publisher.publish(topic, large(size=size))
            assert subscriber.stdout.readline() == f"{size}\n"

        def padded_small_messages():
            for _ in range(10):
                time.sleep(0.11)
                deliver("m/small", 20)
            return sum(length > probe_bytes for length in watcher.lengths[before:])

        try:
            assert subscriber.stdout.readline() == "ready\n"
            for _ in range(900_000 // large_bytes):
                deliver("m/large", large_bytes)
            before = len(watcher.lengths)
            if is_padded:
                wait_until(lambda: padded_small_messages() >= 3, "three padded records")
            else:
                assert padded_small_messages() == 0
            deliver("m/large", large_bytes)
        finally:
            subscriber.kill()
