"""The default policy on a real broker: it holds when that pays, lets small messages by, and lets go again."""

import time

import pytest

from broker.harness import PATIENCE_S, large, not_held, relieve, take_probes
from broker.shaped_link import LISTENER, shaped_link
from broker.watching import Watched

IMAGE = large(size=1_000_000)
CALM_BIT_S, DIP_BIT_S = 20_000_000, 80_000
# A probe takes a second in the dip, so the image would take a hundred, far beyond what waiting is expected to cost.
SLOW_PROBE_S = 0.8
# Any hold ends when its spell becomes the new normal, after 45 s. A release must come sooner than that.
BEFORE_NEW_NORMAL_S = 30


@pytest.fixture
def link():
    with shaped_link(rate=f"{CALM_BIT_S} bit/s", delay="10 ms", buffer="100 KB") as made:
        yield made


def row(watched):
    (only,) = watched.status("search=sub")["subscribers"]
    return only


def start_calm(watched, subscriber):
    """Lets the broker learn the link, on which nothing is held. Returns a publisher."""
    assert watched.status()["policy"] == "adaptive"
    publisher = watched.broker.connect("camera")
    subscriber.subscribe("m/#")
    take_probes(subscriber)
    subscriber.read_until(lambda: len(subscriber.probes) > 4, "probes")
    publisher.publish("m/image", IMAGE)
    assert subscriber.receive(timeout_s=BEFORE_NEW_NORMAL_S).payload == IMAGE
    return publisher


def await_congestion(watched, subscriber):
    deadline = time.monotonic() + PATIENCE_S
    while not ((now := row(watched))["congested"] and now["roundTripSeconds"] > SLOW_PROBE_S):
        assert time.monotonic() < deadline, now
        assert subscriber.receive_for(0.1) == []


def stop_answering(watched, subscriber):
    subscriber.answers_probes = False
    subscriber.read_until(lambda: subscriber.unanswered_probes, "a probe")
    await_congestion(watched, subscriber)


def assert_image_is_held(watched, publisher, subscriber):
    publisher.publish("m/image", IMAGE)
    publisher.publish("m/alarm", b"fire")
    assert not_held(publisher, subscriber) == ["m/alarm"]
    # The policy thinks again each second.
    assert subscriber.receive_for(1.5) == []
    now = row(watched)
    assert (now["reason"], now["heldMessages"], now["heldBytes"]) == ("congestion", 1, len(IMAGE))


def test_an_image_waits_out_a_dip_in_the_links_rate_while_alarms_pass(link, make_broker):
    watched = Watched(make_broker(LISTENER, probe_interval="200ms", max_hold="10m"))
    subscriber = link.connect("sub")
    publisher = start_calm(watched, subscriber)
    link.set_rate(DIP_BIT_S)
    await_congestion(watched, subscriber)
    assert_image_is_held(watched, publisher, subscriber)

    link.set_rate(CALM_BIT_S)
    assert subscriber.receive(timeout_s=BEFORE_NEW_NORMAL_S).payload == IMAGE
    watched.broker.wait_log("Client sub is no longer congested")


def test_a_message_that_costs_less_than_the_wait_crosses_the_dip(link, make_broker):
    watched = Watched(make_broker(LISTENER, probe_interval="200ms", max_hold="10m"))
    subscriber = link.connect("sub")
    publisher = start_calm(watched, subscriber)
    link.set_rate(DIP_BIT_S)
    await_congestion(watched, subscriber)

    thumbnail = large(size=12_000)
    publisher.publish("m/thumbnail", thumbnail)
    assert subscriber.receive(timeout_s=BEFORE_NEW_NORMAL_S).payload == thumbnail
    assert row(watched)["largeSentMessages"] == 2


def test_an_image_is_held_until_probes_are_answered_again(make_broker):
    watched = Watched(make_broker(probe_interval="50ms", max_hold="10m"))
    subscriber = watched.broker.connect("sub")
    publisher = start_calm(watched, subscriber)
    stop_answering(watched, subscriber)
    assert_image_is_held(watched, publisher, subscriber)

    relieve(subscriber)
    assert subscriber.receive(timeout_s=BEFORE_NEW_NORMAL_S).payload == IMAGE


def test_a_hold_ends_at_max_hold_though_the_congestion_goes_on(make_broker):
    max_hold_s = 2
    watched = Watched(make_broker(probe_interval="50ms", max_hold=f"{max_hold_s}s"))
    subscriber = watched.broker.connect("sub")
    publisher = start_calm(watched, subscriber)
    stop_answering(watched, subscriber)

    published = time.monotonic()
    publisher.publish("m/image", IMAGE)
    assert subscriber.receive(timeout_s=BEFORE_NEW_NORMAL_S).payload == IMAGE
    # The last moments of a hold can no longer pay.
    assert time.monotonic() - published > 0.75 * max_hold_s
    assert subscriber.unanswered_probes
