"""Makes a script from a seed.

Each script has only some of the features, so that those few meet often and none always hides another.
"""

import math
import random
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .script import Config, Script, Step

T = TypeVar("T")

# The share of scripts that have each.
FEATURES = {
    "old versions": 0.6,
    "large": 0.5,
    "bursts": 0.7,
    "windows": 0.5,
    "queue limits": 0.3,
    "holds": 0.5,
    "retained": 0.5,
    "shared": 0.3,
    "options": 0.4,
    "properties": 0.4,
    "wills": 0.4,
    "expiry": 0.35,
    "aliases": 0.3,
    "packet limits": 0.2,
    "acl": 0.25,
    "mount point": 0.25,
    "transports": 0.25,
    "cuts": 0.7,
    "restarts": 0.35,
    "late releases": 0.2,
    "neighbour": 0.2,
    "odd topics": 0.2,
    "odd settings": 0.3,
    "spool": 0.15,
}
# Behind the mount point m/, "a" is everyone else's "m/a".
TOPICS = ["a", "b", "m/a", "m/b", "m/c/d"]
NEIGHBOURS_TOPICS = ["m/signed/a", "m/secret"]
ODD_TOPICS = ["$receipt", "$other", "$lanes/a", "/", "m//a", "m/ü ñ", "m/" + "long" * 40]
FILTERS = ["#", "#", "m/#", "m/#", "+", "m/+", "+/a"]
ODD_SETTINGS: dict[str, list[object]] = {
    "allow_duplicate_messages": [False],
    "upgrade_outgoing_qos": [True],
    "queue_qos0_messages": [True],
    "check_retain_source": [False],
    "retain_available": [False],
    "max_packet_size": [2000, 10_000],
    "message_size_limit": [1000, 50_000],
    "persistent_client_expiration": ["1h"],
}
# Stock's sockets must take a whole burst, or what it drops would depend on the kernel.
MOST_BURST_BYTES = 600_000


def generate(seed: int) -> Script:
    return _Author(seed).write()


class _Author:
    def __init__(self, seed: int) -> None:
        self._seed, self._random = seed, random.Random(seed)
        self._features = {name for name, share in FEATURES.items() if self._chance(share)}
        self._topics = self._random.sample(TOPICS, self._random.randint(1, 4))
        self._topics += NEIGHBOURS_TOPICS if self._has("neighbour") else []
        self._topics += self._random.sample(ODD_TOPICS, 2) if self._has("odd topics") else []
        self._clients = [f"c{number}" for number in range(self._random.randint(2, 4))]
        self._habits = {client: self._habit() for client in self._clients}
        self._setup = self._config()
        self._online: set[str] = set()
        self._holding: set[str] = set()
        self._aliases: dict[str, dict[int, str]] = {}
        self._filters: dict[str, list[str]] = {client: [] for client in self._clients}

    def write(self) -> Script:
        steps = [step for client in self._clients for step in (self._connect(client), self._subscribe(client))]
        steps += [self._step() for _ in range(self._random.randint(10, 35))]
        # In the end, see what is left in each session and what is retained.
        for client in self._clients:
            if client not in self._online:
                steps.append({"do": "connect", "client": client, **self._habits[client], "keep": True})
            elif client in self._holding:
                steps.append({"do": "resume", "client": client})
        if self._has("retained"):
            steps.append({"do": "connect", "client": "last"})
            steps.append({"do": "subscribe", "client": "last", "filters": [{"filter": "#", "qos": 2}]})
        return Script(self._setup, steps, f"Seed {self._seed}.")

    def _chance(self, share: float) -> bool:
        return self._random.random() < share

    def _has(self, feature: str, share: float = 1) -> bool:
        return feature in self._features and self._chance(share)

    def _pick(self, choices: Sequence[T]) -> T:
        return self._random.choice(choices)

    def _maybe(self, feature: str, share: float, **members: Sequence[object]) -> dict[str, Any]:
        """Each member by that chance, with one of its values."""
        return {name: self._pick(values) for name, values in members.items() if self._has(feature, share)}

    # The broker

    def _config(self) -> Config:
        settings = self._maybe("windows", 0.6, max_inflight_messages=[0, 1, 1, 2, 3, 5, 100])
        settings |= self._maybe("windows", 0.15, max_inflight_bytes=[20, 1000, 30_000])
        settings |= self._maybe("queue limits", 0.8, max_queued_messages=[0, 1, 2, 3, 5, 10])
        settings |= self._maybe("queue limits", 0.3, max_queued_bytes=[30, 1000, 30_000])
        settings |= self._maybe("cuts", 0.2, queue_qos0_messages=[True])
        settings |= self._maybe("odd settings", 0.2, **ODD_SETTINGS)
        listener = self._maybe("odd settings", 0.15, max_qos=[0, 1])
        listener |= self._maybe("aliases", 0.3, max_topic_alias=[0, 2], max_topic_alias_broker=[0, 1, 2])
        # With the higher threshold, large payloads are spooled but stay in one lane.
        lanes = self._maybe("spool", 1, memory_budget=["512KB", "1MB"]) | self._maybe("spool", 0.5, threshold_s=[10**6])
        config = {"mosquitto": settings, "listener": listener, "lanes": lanes}
        return (
            {name: value for name, value in config.items() if value}
            | self._maybe("restarts", 0.95, persistence=["builtin", "sqlite"])
            | self._maybe("acl", 1, acl=[self._acl()])
            | self._maybe("neighbour", 1, neighbour=[True])
        )

    def _acl(self) -> list[str]:
        rules = []
        for user in ([], ["user ann"], ["user bob"]):
            rules += [*user, *self._pick([["topic readwrite #"]] * 3 + [["topic write #", "topic read m/#"]])]
            rules += [f"topic deny {self._pick(self._topics)}"] if self._chance(0.5) else []
        return rules

    # The steps

    def _step(self) -> Step:
        client = self._pick(self._clients)
        holding = client in self._holding

        def plain(action: str, **members: object) -> Callable[[], Step]:
            return lambda: {"do": action, "client": client, **members}

        choices: list[tuple[float, Callable[[], Step]]] = [
            (1.5 * self._has("expiry"), lambda: {"do": "wait", "seconds": self._pick([1, 1, 2, 3, 5, 10, 4000])}),
            (0.7 * self._has("restarts"), self._restart),
            (0.5 * self._has("acl"), lambda: {"do": "reload", "acl": self._acl()}),
        ]
        if client not in self._online:
            choices.append((4, lambda: self._connect(client)))
            if self._online:
                choices.append((6, lambda: self._publish(self._pick(sorted(self._online)))))
        else:
            choices += [
                (9, lambda: self._publish(client)),
                (2, lambda: self._subscribe(client)),
                (0.5, plain("unsubscribe", filter=self._pick(self._filters[client]))),
                (2 * (self._has("holds") and not holding), plain("hold", **self._maybe("holds", 0.2, pubcomp=[True]))),
                (1.5 * holding, plain("ack")),
                (1.5 * holding, plain("resume")),
                (1.5 * self._has("late releases"), plain("release", **self._maybe("late releases", 0.5, again=[True]))),
                (1.5 * self._has("cuts"), plain("cut")),
                (1.0 * self._has("cuts"), lambda: self._disconnect(client)),
                (1.0 * self._has("cuts"), lambda: self._connect(client)),
                (1.0 * (self._habits[client].get("via") == "ws"), plain("empty_frame")),
            ]
        weights, makers = zip(*choices, strict=True)
        step: Step = self._random.choices(makers, weights)[0]()
        if step["do"] in ("cut", "disconnect"):
            self._online.remove(client)
        elif step["do"] == "hold":
            self._holding.add(client)
        elif step["do"] == "resume":
            self._holding.remove(client)
        return step

    def _restart(self) -> Step:
        self._online.clear()
        return {"do": "restart"}

    def _habit(self) -> Step:
        """How a client connects, as a rule."""
        properties = self._maybe("windows", 0.5, ReceiveMaximum=[1, 2, 3, 10, 65535])
        properties |= self._maybe("aliases", 0.7, TopicAliasMaximum=[1, 2, 10])
        properties |= self._maybe("packet limits", 0.6, MaximumPacketSize=[100, 100, 100, 5000, 20_000])
        properties |= self._maybe("expiry", 0.4, SessionExpiryInterval=[0, 2, 5, 100])
        return (
            self._maybe("old versions", 0.6, version=[3, 4, 4])
            | ({"keep": True} if self._chance(0.75) else {})
            | self._maybe("transports", 0.7, via=["ws", "ws", "unix", "tls"])
            | self._maybe("mount point", 0.5, via=["mounted"])
            | self._maybe("acl", 0.7, user=["ann", "bob"])
            | ({"properties": properties} if properties else {})
        )

    def _connect(self, client: str) -> Step:
        if self._chance(0.15):
            self._habits[client] = self._habit()
        step = {"do": "connect", "client": client, **self._habits[client], **self._maybe("holds", 0.15, hold=[True])}
        if self._has("wills", 0.6):
            step["will"] = will = self._message()
            # A Will is known by its payload.
            if will.get("size") != 0 and (delay := self._maybe("expiry", 0.5, WillDelayInterval=[1, 3, 8])):
                will["properties"] = will.get("properties", {}) | delay
        self._online.add(client)
        self._holding = self._holding | {client} if "hold" in step else self._holding - {client}
        self._aliases[client] = {}
        return step

    def _disconnect(self, client: str) -> Step:
        expiry = self._maybe("expiry", 0.3, properties=[{"SessionExpiryInterval": seconds} for seconds in (0, 3)])
        return {"do": "disconnect", "client": client, **self._maybe("wills", 0.4, reason=[4]), **expiry}

    def _subscribe(self, client: str) -> Step:
        filters = []
        for _ in range(self._pick([1, 1, 2, 3])):
            wish = {"filter": self._pick(self._pick([FILTERS, self._topics])), "qos": self._pick([0, 1, 1, 2, 2])}
            if self._has("shared", 0.5):
                wish["filter"] = f"$share/{self._pick('gh')}/{self._pick(['#', wish['filter']])}"
            else:
                wish |= self._maybe("options", 0.3, no_local=[True], retain_as_published=[True], retain_handling=[1, 2])
            filters.append(wish)
            self._filters[client].append(str(wish["filter"]))
        identifier = self._maybe("options", 0.6, id=[1, 7, 200, 268_435_455])
        return {"do": "subscribe", "client": client, "filters": filters, **identifier}

    def _publish(self, client: str) -> Step:
        messages, room_bytes = [], MOST_BURST_BYTES
        for _ in range(self._pick([1, 2, 3, 6]) if self._has("bursts") else 1):
            message = self._message() | self._maybe("bursts", 0.15, count=[2, 4, 9, 25])
            if self._has("spool", 0.3):
                message |= self._pick([{"size": 9000, "count": 18}, {"size": 70_000, "count": 4}, {"size": 400_000}])
            if self._has("aliases", 0.5):
                alias = self._random.randint(1, 2)
                message["properties"] = message.get("properties", {}) | {"TopicAlias": alias}
                message |= {"by_alias": True} if self._aliases[client].get(alias) == message["topic"] else {}
                self._aliases[client][alias] = message["topic"]
            if (size := message.get("size", 0)) > room_bytes:
                del message["size"]
            elif size and "count" in message:
                message["count"] = min(message["count"], room_bytes // size)
            room_bytes -= message.get("size", 0) * message.get("count", 1)
            messages.append(message)
        late = self._maybe("late releases", 0.4, unreleased=[True])
        return {"do": "publish", "client": client, "messages": self._orderly(client, messages), **late}

    def _orderly(self, client: str, messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """A connection that is closed in mid-burst is reset, and then the kernel decides which answers are lost."""
        limits = self._setup.get("mosquitto", {}) | self._setup.get("listener", {})
        for message in messages:
            if (
                message["qos"] > limits.get("max_qos", 2)
                or message.get("size", 0) + 500 > limits.get("max_packet_size", math.inf)
                or message.get("properties", {}).get("TopicAlias", 0) > limits.get("max_topic_alias", math.inf)
                or (message.get("retain") and "retain_available" in limits)
            ):
                self._aliases[client].clear()
                message["size"] = min(message.get("size", 8), 12_000)
                return [{name: value for name, value in message.items() if name not in ("count", "by_alias")}]
        # Only MQTT 5 is disconnected for passing the broker's window.
        slots = limits.get("max_inflight_messages", 20) if "version" not in self._habits[client] else 0
        if slots:
            for message in (message for message in messages if message["qos"] == 2):
                slots -= message.get("count", 1)
                message["qos"] = 2 if slots >= 0 else 1
        return messages

    def _message(self) -> dict[str, Any]:
        message = {"topic": self._pick(self._topics), "qos": self._pick([0, 1, 1, 2])}
        if self._chance(0.3):
            message["size"] = self._pick([0, 120, 127, 128, 500, 4096, 10_240])
        message |= self._maybe("packet limits", 0.5, size=range(84, 98))
        message |= self._maybe("large", 0.3, size=[10_241, 16_384, 20_000, 65_000])
        message |= self._maybe("retained", 0.4, retain=[True])
        properties = self._maybe("expiry", 0.5, MessageExpiryInterval=[0, 1, 2, 3, 5, 100])
        properties |= self._maybe(
            "properties",
            0.3,
            ContentType=["text/plain"],
            ResponseTopic=["m/reply"],
            CorrelationData=["42"],
            PayloadFormatIndicator=[0],
            UserProperty=[[["k", "v"]], [["k", "2"], ["j", ""], ["k", "1"]]],
        )
        return message | ({"properties": properties} if properties else {})
