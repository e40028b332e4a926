"""What a link does to single datagrams. Each check is a lower bound or an order, which a busy machine cannot change."""

import itertools
import socket
import struct
import time
from contextlib import ExitStack, suppress

import pytest

from broker.shaped_link import inside
from lab.network.hosts import CLOUD_ADDRESS, Network
from lab.network.system import Trees
from lab.settings import schema
from lab.settings.scenario import Scenario

CLOUD = (CLOUD_ADDRESS, 7)


@pytest.fixture
def link(lab):
    with ExitStack() as stack:

        def build(**settings):
            scenario = schema.build(Scenario, {"duration": "1 h", "links": {"wan": settings}})
            network = Network(scenario, Trees.from_environment(), stack)
            (wire,) = network.wires["wan"]
            ends = []
            for host in (wire.site, network.cloud):
                with inside(host.namespace.path):
                    ends.append(stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)))
                ends[-1].settimeout(30)
            ends[1].bind(CLOUD)
            ends[0].sendto(b"", CLOUD)  # Before losses begin, so that neighbours are known
            ends[1].recv(1)
            wire.apply(scenario.links["wan"].shape)
            return wire, *ends

        yield build


def test_jitter_spreads_the_delay_and_keeps_the_order(link):
    _, site, cloud = link(delay="10 ms", jitter="40 ms")
    delays_s = []
    for _ in range(20):
        sent_s = time.monotonic()
        site.sendto(b"", CLOUD)
        cloud.recv(1)
        delays_s.append(time.monotonic() - sent_s)
    assert min(delays_s) > 0.01 and sum(delays_s) > 20 * 0.02
    for number in range(100):
        site.sendto(bytes([number]), CLOUD)
        time.sleep(0.003)
    assert [cloud.recv(1)[0] for _ in range(100)] == list(range(100))


def test_a_burst_loses_all_that_comes_in_its_time(link):
    _, site, cloud = link(loss="50%", loss_burst="50 ms")
    for number in range(200):
        site.sendto(struct.pack("H", number), CLOUD)
        time.sleep(0.005 if number % 2 else 0)
    arrived = set()
    cloud.settimeout(0.5)
    with suppress(TimeoutError):
        while True:
            arrived.add(struct.unpack("H", cloud.recv(2))[0])
    runs = len(list(itertools.groupby(number in arrived for number in range(200))))
    assert 2 <= runs < 70  # Single losses would make about 100


@pytest.mark.parametrize("move", ["move_site", "move_gateway"])
def test_after_a_change_of_address_only_the_new_one_is_reached(link, move):
    wire, site, cloud = link(delay="1 ms")
    seen = []
    for _ in range(3):
        site.sendto(b"", CLOUD)
        seen.append(cloud.recvfrom(1)[1])
        for address in seen:
            cloud.sendto(address[0].encode(), address)
        assert site.recv(20).decode() == seen[-1][0]
        getattr(wire, move)()
    assert len(set(seen)) == 3
