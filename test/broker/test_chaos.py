"""Every fault at once, from a seed: each accepted message is delivered or counted, and nothing is left over.

LANES_CHAOS_SECONDS and LANES_CHAOS_SEED make a longer or another run. The seed fixes what is done, not its timing.
"""

import contextlib
import errno
import math
import os
import random
import time
from collections import Counter

from broker.backlogs import KB, UNLIMITED, spool_bytes
from broker.bridging import AGREED, Link, connection
from broker.chaos_clients import Peer, Record, Witness
from broker.faults import attach_faults
from broker.harness import PATIENCE_S, wait_until
from broker.watching import Watched

SECONDS = float(os.environ.get("LANES_CHAOS_SECONDS", 10))
SEED = int(os.environ.get("LANES_CHAOS_SEED", 1))
STEP_S = 0.004
LEAST_STEPS = 1500
ALLOCATIONS_PER_FAILURE = 300
GAUGES = [
    "lanes_subscribers",
    "lanes_online_subscribers",
    "lanes_stalled_subscribers",
    "lanes_paused_publishers",
    "lanes_memory_used_bytes",
    "lanes_memory_full",
    "lanes_spool_used_bytes",
    "lanes_spool_failing",
    "lanes_held_messages",
    'lanes_waiting_messages{lane="small"}',
    'lanes_waiting_messages{lane="large"}',
    'lanes_waiting_bytes{lane="small"}',
    'lanes_waiting_bytes{lane="large"}',
]


class Chaos:
    def __init__(self, make_broker):
        self.dice = random.Random(SEED)
        self.broker = make_broker(
            UNLIMITED + "sys_interval 0\nconnection_messages false",
            transports=["tls", "unix"],
            memory_budget="2MB",
            spool_limit="6MB",
        )
        self.faults = attach_faults(self.broker, SEED)
        self.watched = Watched(self.broker)
        self.records = []
        self.done = Counter()
        self.keepers = self.peers("keeper", (4, "tcp"), (5, "tls"), (5, "unix"), (3, "tcp"))
        self.drifters = self.peers("drifter", (4, "tls"), (5, "tcp"))
        self.publishers = self.peers("publisher", (4, "tcp"), (5, "tcp"), (5, "tls")) + self.keepers[:1]
        self.everyone = self.keepers + self.drifters + self.publishers[:-1]
        # It is hardly ever offline, so hardly any discard can hide a loss.
        self.steady = self.keepers[2]
        for index, keeper in enumerate(self.keepers):
            keeper.keep_session(qos=1 + index % 2)
        self.connect_all()
        self.faults.short_write_one_in = 4

    def peers(self, role, *kinds):
        return [Peer(self.broker, self.records, f"{role}{index}", *kind) for index, kind in enumerate(kinds)]

    def connect_all(self):
        for peer in self.everyone:
            if not peer.client:
                peer.connect()

    # The faults. Mosquitto gives up a session or itself when memory fails in a CONNECT or a reload.

    def reset(self):
        self.dice.choice([peer for peer in self.everyone if peer is not self.steady]).reset()

    def reconnect(self):
        self.faults.fail_allocation_one_in = 0
        for peer in self.everyone:
            if not peer.client and self.dice.random() < 0.6:
                peer.connect()

    def take_over(self):
        self.faults.fail_allocation_one_in = 0
        self.dice.choice(self.everyone).connect()

    def resubscribe(self):
        self.dice.choice(self.drifters).change_subscription(self.dice.choice([None, 0, 0, 1, 2]))

    def stall_or_resume(self):
        self.dice.choice(self.keepers + self.drifters).reading = self.dice.random() < 0.75

    def reload(self):
        self.faults.fail_allocation_one_in = 0
        self.broker.reload()
        self.broker.connect("witness").disconnect()

    def fail_allocations(self):
        self.faults.fail_allocation_one_in = ALLOCATIONS_PER_FAILURE

    def fill_or_free_disk(self):
        self.faults.write_errno = errno.ENOSPC if self.dice.random() < 0.2 else 0

    def step(self):
        odds = {
            self.reset: 0.01,
            self.reconnect: 0.02,
            self.take_over: 0.006,
            self.resubscribe: 0.02,
            self.stall_or_resume: 0.04,
            self.reload: 0.002,
            self.fail_allocations: 0.02,
            self.fill_or_free_disk: 0.01,
        }
        for fault, chance in odds.items():
            if self.dice.random() < chance:
                self.done[fault.__name__] += 1
                fault()
        publisher = self.dice.choice(self.publishers)
        publisher.publish(random.Random(self.dice.random()), eager=publisher is self.publishers[0])
        for peer in self.everyone:
            peer.pump(self.dice.choice([100, 20 * KB, 200 * KB, 200 * KB]))
        assert self.broker.process.poll() is None, "the broker ended"
        if not self.steady.client:
            self.faults.fail_allocation_one_in = 0
            self.steady.connect()

    # The reckoning

    def drain(self):
        self.faults.fail_allocation_one_in = self.faults.write_errno = 0
        deadline = time.monotonic() + 2 * PATIENCE_S
        for peer in self.everyone:
            peer.reading = True
        quiet_rounds = 0
        while quiet_rounds < 2:
            owed = {peer.name: (len(peer.unsent), len(peer.unacked)) for peer in self.everyone}
            assert time.monotonic() < deadline, f"unsent bytes and unacked: {owed}\n{self.watched.status()['broker']}"
            self.connect_all()
            for _ in range(20):
                time.sleep(STEP_S / 4)
                for peer in self.everyone:
                    peer.pump(1000 * KB)
            metrics = self.watched.metrics()
            busy = any(peer.unsent or peer.unacked or not peer.client for peer in self.everyone)
            busy = busy or any(value for name, value in metrics.items() if name.startswith("lanes_waiting_"))
            quiet_rounds = 0 if busy else quiet_rounds + 1

    def flush(self, keeper):
        """Whatever is in flight comes again on a new connection, ahead of a new message."""
        keeper.connect()
        self.publishers[1].connect()
        number = len(self.records)
        self.publishers[1].send_record(Record(100, expires=False), qos=1)

        def arrived():
            for peer in self.everyone:
                peer.pump(1000 * KB)
            return number in keeper.received

        wait_until(arrived, "the last message")

    def check_accounts(self):
        discards = {row["clientid"]: Counter(row["discarded"]) for row in self.watched.status()["subscribers"]}
        for keeper in self.keepers:
            counted = discards[keeper.name]
            lost = [r for number, r in enumerate(self.records) if r.accepted and number not in keeper.received]
            lasting = sum(not record.expires for record in lost)
            print(f"{keeper.name}: received {len(keeper.received)}, missed {len(lost)} accepted; counted {counted}")
            assert set(counted) <= {"overflow", "no_memory", "expired"}
            assert lasting <= counted["overflow"] + counted["no_memory"]
            assert len(lost) <= counted.total()

    def check_nothing_is_left(self):
        for peer in self.everyone:
            peer.reset()
        for peer in self.everyone:
            cleaner = self.broker.connect(peer.name)
            for qos in range(3):
                cleaner.publish(f"m/{peer.name}/{qos}", b"", retain=True)
            cleaner.disconnect()
        left = {}

        def all_zero():
            metrics = self.watched.metrics()
            left.update({name: metrics[name] for name in GAUGES})
            return not any(left.values()) and spool_bytes(self.broker) < 64 * KB

        try:
            wait_until(all_zero, "every gauge to return to zero")
        finally:
            print({name: value for name, value in left.items() if value})


def test_every_accepted_message_is_delivered_or_counted(make_broker):
    chaos = Chaos(make_broker)
    deadline, steps = time.monotonic() + SECONDS, 0
    while time.monotonic() < deadline or steps < LEAST_STEPS:
        chaos.step()
        steps += 1
        time.sleep(STEP_S)
    chaos.drain()
    for keeper in chaos.keepers:
        chaos.flush(keeper)

    accepted = [record.size for record in chaos.records if record.accepted]
    print(f"\nseed {SEED}, {steps} steps: {len(accepted)} accepted ({sum(accepted) / 1e6:.0f} MB), {dict(chaos.done)}")
    print(f"{chaos.faults.failed_allocations} failed allocations, {chaos.faults.short_writes} short writes")
    for event in ("Memory is full", "is paused", "Cannot write to the spool", "Refusing"):
        print(f"{len(chaos.broker.log_lines(event))} times {event!r}")
    chaos.check_accounts()
    chaos.check_nothing_is_left()
    assert accepted and chaos.faults.failed_allocations and chaos.faults.short_writes
    assert chaos.broker.log_lines("moving to the spool")


class BridgeChaos:
    """An edge and a cloud with journals publish to each other over a bad link, and are stopped and killed.

    What waits for a subscriber dies with a killed broker, but what waits for a further bridge must not. So each passes
    on what it receives to a third broker, which is left in peace and has the witness.
    """

    def __init__(self, make_broker, cleanup):
        self.dice = random.Random(SEED)
        self.records = []
        self.done = Counter()
        self.sides = {side: make_broker(UNLIMITED, memory_budget="16MB") for side in ("edge", "cloud")}
        edge, cloud = self.sides.values()
        self.link = cleanup.enter_context(contextlib.closing(Link(cloud.port)))
        edge.config += connection(self.link.port, "topic m/edge/# out 2", "topic m/cloud/# in 2")
        self.faults = [attach_faults(broker, SEED) for broker in (edge, cloud)]
        for broker, faults in zip((edge, cloud), self.faults, strict=True):
            broker.options["spool_dir"] = broker.data
            faults.short_write_one_in = 4
        self.watched = [Watched(cloud), Watched(edge)]
        onward = [
            connection(cloud.port, "topic m/edge/# in 2", name="from-cloud"),
            connection(edge.port, "topic m/cloud/# in 2", name="from-edge"),
        ]
        third = make_broker(UNLIMITED + "\n".join(onward))
        third.start()
        self.await_subscriptions(third)

        self.witness = Witness(third, self.records)
        self.witness.keep_session(qos=1, filters=["m/#"])
        self.witness.connect()
        self.publishers = [
            Peer(broker, self.records, f"{side}/{version}", version)
            for side, broker in self.sides.items()
            for version in (4, 5)
        ]
        for publisher in self.publishers:
            # A retained message rightly crosses again after a restart.
            publisher.retained_share = 0

    def await_subscriptions(self, third):
        listener = third.connect()
        for side, broker in self.sides.items():
            listener.subscribe(f"m/{side}/hello")
            greeter = broker.connect()

            def crosses(topic=f"m/{side}/hello", greeter=greeter):
                greeter.publish(topic)
                return any(message.topic == topic for message in listener.receive_for(0.05))

            wait_until(crosses, f"a first message from the {side}")
        listener.disconnect()

    def pump(self):
        for peer in [*self.publishers, self.witness]:
            peer.pump(1000 * KB)
        assert self.witness.client, "the witness lost its connection"
        assert all(broker.process.poll() is None for broker in self.sides.values()), "a broker ended"
        self.link.passed.clear()

    def step(self):
        publisher = self.dice.choice(self.publishers)
        if not publisher.client:
            publisher.connect()
        for _ in range(self.dice.choice([0, 0, 1, 4])):
            publisher.publish(random.Random(self.dice.random()), eager=False)
        # In fits and starts, so that a fault usually finds a message half way across.
        self.link.allow(self.dice.choice([0, 100, 20 * KB, 200 * KB]))
        time.sleep(STEP_S)
        self.pump()

    def agreements(self):
        return len(self.sides["edge"].log_lines(AGREED.replace(".*", r"\S*up")))

    # The faults

    def cut(self):
        self.link.cut()

    def stop(self, side, kill=False):
        (other,) = self.sides.keys() - {side}
        self.witness.receiver_ends(other, kill)
        self.sides[side].restart(kill)

    def kill(self, side):
        self.stop(side, kill=True)

    def play_every_fault(self):
        """In any order. Each finds the bridge at work, and publishing goes on while it is down."""
        deck = [(self.cut,)] * 3 + [(fault, side) for fault in (self.stop, self.kill) for side in self.sides]
        self.dice.shuffle(deck)
        for fault, *side in deck:
            for _ in range(self.dice.randint(10, 100)):
                self.step()
            before = 0 if side == ["edge"] else self.agreements()
            fault(*side)
            self.done[" ".join([fault.__name__, *side])] += 1
            deadline = time.monotonic() + PATIENCE_S
            while self.agreements() == before:
                assert time.monotonic() < deadline, "the bridge did not come back"
                self.step()

    # The reckoning

    def owed(self):
        lasting = (number for number, record in enumerate(self.records) if record.accepted and not record.expires)
        return [number for number in lasting if number not in self.witness.received]

    def backlog(self):
        metrics = [each for watched in self.watched for each in watched.metrics().items()]
        return sum(value for name, value in metrics if name.startswith("lanes_bridge_backlog_"))

    def drain(self):
        self.link.allow(math.inf)
        deadline = time.monotonic() + PATIENCE_S
        while any(peer.client and peer.unacked for peer in self.publishers) or self.owed() or self.backlog():
            assert time.monotonic() < deadline, f"never arrived: {self.owed()}; backlog: {self.backlog()}"
            time.sleep(STEP_S)
            self.pump()


def test_every_message_acknowledged_for_a_bridge_crosses_it(make_broker):
    with contextlib.ExitStack() as cleanup:
        chaos = BridgeChaos(make_broker, cleanup)
        deadline = time.monotonic() + SECONDS
        while not chaos.done or time.monotonic() < deadline:
            chaos.play_every_fault()
        chaos.drain()

    accepted = [record.size for record in chaos.records if record.accepted]
    print(f"\nseed {SEED}: {len(accepted)} accepted ({sum(accepted) / 1e6:.0f} MB), {dict(chaos.done)}")
    print(f"{len(chaos.witness.received)} arrived; again after a restart, by QoS: {dict(chaos.witness.doubles)}")
    assert {f"m/{peer.name}/{qos}" for peer in chaos.publishers for qos in (1, 2)} <= chaos.witness.latest.keys()
    assert all(faults.short_writes for faults in chaos.faults)
