"""Kills an edge again and again while it takes messages for a bridge to stock Mosquitto, and counts what is lost."""

import argparse
import contextlib
import itertools
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from broker.bridging import Link
from broker.harness import Broker, PacketType
from broker.ordinary import bridge_to

UNLIMITED = "max_queued_messages 0"
WINDOW = 10
TOPICS = 5


@dataclass
class Outcome:
    acknowledged: int
    lost: int
    doubles: int


def publish_and_kill(edge: Broker, numbers: Iterator[int], count: int) -> set[bytes]:
    """Returns what was acknowledged. The kill comes with a window of further messages under way."""
    publisher, waiting, acknowledged = edge.connect(), dict[int, bytes](), set[bytes]()
    while len(acknowledged) < count:
        while len(waiting) < WINDOW:
            payload = str(number := next(numbers)).encode().ljust(230)
            waiting[publisher.send_publish(f"m/{number % TOPICS}", payload)] = payload
        puback = publisher.expect(PacketType.PUBACK)
        assert puback.reason == 0
        acknowledged.add(waiting.pop(puback.packet_id))
    edge.kill()
    publisher.close()
    return acknowledged


def run(folder: Path, version: int, kills: int, seed: int, stock: bool = False) -> Outcome:
    """Before every fifth kill the link is up, so that it meets a drain."""
    chance, numbers, acknowledged = random.Random(seed), itertools.count(), set[bytes]()
    with contextlib.ExitStack() as cleanup:
        cloud = Broker(folder / "cloud", UNLIMITED, stock=True)
        cleanup.callback(cloud.finish)
        cloud.start()
        link = cleanup.enter_context(contextlib.closing(Link(cloud.port)))
        config = f"{UNLIMITED}\n{bridge_to(link.port, version)}"
        edge = Broker(folder / "edge", config, stock=stock, persistence="builtin")
        cleanup.callback(edge.finish)
        subscriber = cloud.connect()
        subscriber.subscribe("m/#")
        for kill in range(kills):
            link.up = kill % 5 == 4
            edge.start()
            acknowledged |= publish_and_kill(edge, numbers, chance.randint(1, 200))
        link.up = True
        edge.start()
        for topic in range(TOPICS):
            edge.connect().publish(f"m/{topic}", "end")
        arrived: list[bytes] = []
        ends = 0
        while ends < TOPICS:
            arrived.append(subscriber.receive().payload)
            ends += arrived[-1] == b"end"
        doubles = len(arrived) - len(set(arrived)) - (TOPICS - 1)
        return Outcome(len(acknowledged), len(acknowledged - set(arrived)), doubles)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev kills", description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=int(time.time()))
    arguments = parser.parse_args()
    print(f"{arguments.kills} kills, seed {arguments.seed}\nMQTT   edge   acknowledged    lost  doubles")
    lost = 0
    for (version, name), stock in itertools.product([(4, "3.1.1"), (5, "5")], [True, False]):
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
            outcome = run(Path(folder), version, arguments.kills, arguments.seed, stock)
        edge = "stock" if stock else "lanes"
        print(f"{name:6} {edge:6} {outcome.acknowledged:12} {outcome.lost:7} {outcome.doubles:8}", flush=True)
        lost += 0 if stock else outcome.lost
    return 1 if lost else 0


if __name__ == "__main__":
    sys.exit(main())
