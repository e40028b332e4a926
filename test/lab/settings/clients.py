"""The single clients that a scenario's groups stand for, and whose messages each subscriber must get."""

from dataclasses import dataclass
from functools import cache

from lab.settings.scenario import Publishers, Scenario, Subscribers


@dataclass(frozen=True)
class Publisher:
    name: str
    number: int
    group: Publishers
    topic: str


@dataclass(frozen=True)
class Subscriber:
    name: str
    number: int
    group: Subscribers
    filters: tuple[str, ...]
    publishers: tuple[int, ...]


def matches(topic_filter: str, topic: str) -> bool:
    wanted, levels = topic_filter.split("/"), topic.split("/")
    if wanted[-1] == "#":
        wanted.pop()
        levels = levels[: len(wanted)]
    return len(wanted) == len(levels) and all(want in ("+", level) for want, level in zip(wanted, levels, strict=True))


def _reaches(scenario: Scenario, publisher: Publisher, broker: str) -> bool:
    direction = "out" if broker == "cloud" else "in"
    return publisher.group.broker == broker or any(
        bridge.direction in (direction, "both") and any(matches(each, publisher.topic) for each in bridge.topics)
        for bridge in scenario.bridges.values()
    )


def expand(scenario: Scenario) -> tuple[list[Publisher], list[Subscriber]]:
    publishers = [
        Publisher(name, number, group, group.topic.replace("{n}", str(number)))
        for name, group in scenario.publishers.items()
        for number in range(1, group.count + 1)
    ]

    @cache
    def heard(filters: tuple[str, ...], broker: str) -> tuple[int, ...]:
        return tuple(
            index
            for index, publisher in enumerate(publishers)
            if any(matches(each, publisher.topic) for each in filters) and _reaches(scenario, publisher, broker)
        )

    subscribers = []
    for name, group in scenario.subscribers.items():
        for number in range(1, group.count + 1):
            filters = tuple(each.replace("{n}", str(number)) for each in group.topics)
            subscribers.append(Subscriber(name, number, group, filters, heard(filters, group.broker)))
    return publishers, subscribers
