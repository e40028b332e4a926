"""What one run yields. Times count from the start of its load."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from lab.settings.clients import Publisher, Subscriber
from lab.settings.experiment import Setting


class Sample(NamedTuple):
    time_s: float
    broker: str
    resident_bytes: int
    peak_resident_bytes: int
    anonymous_bytes: int
    socket_bytes: int
    round_trip_s: float | None


class HoldEvent(NamedTuple):
    time_s: float
    broker: str
    client: str
    began: bool


class Delivery(NamedTuple):
    subscriber: int
    publisher: int
    sequence: int
    due_s: float
    arrived_s: float

    @property
    def latency_s(self) -> float:
        return self.arrived_s - self.due_s


class PublisherCounts(NamedTuple):
    sent: int
    unsent: int
    refused: int
    disconnects: int
    delivered: int
    last_arrival_ns: int


class SubscriberCounts(NamedTuple):
    received: int
    lost: int
    doubled: int
    reordered: int
    damaged: int
    disconnects: int
    probes: int


@dataclass
class Result:
    setting: Setting
    variant: str
    publishers: list[Publisher]
    subscribers: list[Subscriber]
    published: list[PublisherCounts] = field(default_factory=list)
    received: list[SubscriberCounts] = field(default_factory=list)
    deliveries: list[Delivery] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    holds: list[HoldEvent] = field(default_factory=list)
    broker_cpu_s: dict[str, float] = field(default_factory=dict)
    link_packets: int = 0
    link_bytes: int = 0
    uplink_bytes: int = 0
    overflow: float = 0  # The largest share of a direction's packets that its buffer dropped
    cross_bit_s: dict[str, float] = field(default_factory=dict)
    peak_backlog: int = 0
    elapsed_s: float = 0
    notes: list[str] = field(default_factory=list)

    def series_of(self, delivery: Delivery) -> str:
        """Latency is reported by group of publishers, and separately for subscribers that ask for it."""
        publisher, subscriber = self.publishers[delivery.publisher], self.subscribers[delivery.subscriber]
        return publisher.name + self._audiences[subscriber.name]

    @cached_property
    def _audiences(self) -> dict[str, str]:
        groups = self.setting.scenario.subscribers
        pooled = [name for name, group in groups.items() if not group.apart]
        if len(pooled) == len(groups):
            return dict.fromkeys(groups, "")
        return {name: " to the rest" if name in pooled and len(pooled) > 1 else f" to {name}" for name in groups}

    def series(self) -> dict[str, list[Delivery]]:
        """Also those that had no delivery."""
        pairs = {(publisher, index) for index, each in enumerate(self.subscribers) for publisher in each.publishers}
        series: dict[str, list[Delivery]] = {}
        for publisher, subscriber in sorted(pairs):
            series.setdefault(self.series_of(Delivery(subscriber, publisher, 0, 0, 0)), [])
        for delivery in self.deliveries:
            series[self.series_of(delivery)].append(delivery)
        return series
