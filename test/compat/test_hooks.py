"""What the release exported to other programs.

Each test that takes `successor` also runs the released plugin on today's broker. Those here add the hooks that no
other test reaches.
"""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from broker.harness import RELEASED, STAGE, large, wait_until
from broker.watching import Watched


def exports(file):
    listing = subprocess.check_output(["nm", "--dynamic", "--defined-only", "--just-symbols", file], text=True)
    return {name for name in listing.split() if name.startswith(("mosquitto_", "ctrl_"))}


def names_in(header):
    code = re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.DOTALL)
    return set(re.findall(r"\b(?:mosquitto|MOSQ)_\w+", code))


@pytest.mark.parametrize("file", ["sbin/mosquitto", "lib/mosquitto_lanes.so", "lib/mosquitto_ctrl_lanes.so"])
def test_symbols_are_still_exported(release, file):
    released = exports(RELEASED / file)
    assert released and released - exports(STAGE / file) == set()


def test_headers_still_declare_their_names(release):
    headers = [header.relative_to(RELEASED) for header in RELEASED.glob("include/mosquitto/broker*.h")]
    assert "broker_delivery.h" in {header.name for header in headers}
    for header in headers:
        assert names_in(RELEASED / header) - names_in(STAGE / header) == set(), header


def test_payloads_go_to_the_spool_and_come_back(make_broker, tmp_path, successor):
    watched = Watched(make_broker(memory_budget="4MB", spool_dir=tmp_path, **successor))
    away, publisher = watched.broker.connect("away", clean=False), watched.broker.connect()
    away.subscribe("m")
    away.disconnect()
    sent = [large(number, 400_000) for number in range(25)]
    for payload in sent:
        publisher.publish("m", payload)
    assert watched.metrics()["lanes_spool_used_bytes"] > 4_000_000
    assert [message.payload for message in watched.broker.connect("away", clean=False).receive_many(25)] == sent


def test_a_publisher_is_paused_and_goes_on(make_broker, successor):
    watched = Watched(make_broker("max_inflight_messages 1", memory_budget="4MB", spool_limit=0, **successor))
    subscriber, publisher = watched.broker.connect(), watched.broker.connect()
    subscriber.subscribe("m")
    sent = [large(number, 400_000) for number in range(60)]
    with ThreadPoolExecutor() as threads:
        # It waits for no ack, so only leaving its socket unread can stop it.
        sending = threads.submit(lambda: [publisher.send_publish("m", payload) for payload in sent])
        wait_until(lambda: watched.metrics()["lanes_paused_publishers"], "the publisher to be paused")
        assert [message.payload for message in subscriber.receive_many(len(sent))] == sent
        sending.result()
    publisher.read_until(lambda: len(publisher.controls) == len(sent), "the last ack")
