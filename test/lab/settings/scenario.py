"""Every setting of a scenario. docs/lab.md describes them for users."""

# ruff: noqa: RUF009 (these calls return dataclass fields)

from dataclasses import dataclass, field

from lab.settings import schema, units
from lab.settings.link import Link, Shape
from lab.settings.schema import boolean, line, list_of, name, one_of, section, sections, setting, whole
from lab.settings.units import time_s

POLICIES = ("adaptive", "conservative", "probabilistic", "historic", "none")
BUILDS = ("stock", "patched", "lanes")
LATENCY_MEASURES = ("mean", "median", "p99", "max", "rsd", "throughput", "goodput", "drain")
LINK_MEASURES = ("packets", "bytes", "cost", "uplink", "overflow", "cross")
MEASURES = (*LATENCY_MEASURES, *LINK_MEASURES, "memory", "cpu", "backlog", "holds", "probes")
MOST_MESSAGES = 2**32 - 1

_qos = whole(0, 2)
_transport = one_of("tcp", "tls", "websockets", "websockets_tls")
_mqtt = one_of("3.1.1", "5", "5.0")
_period_s = schema.within(time_s, "1 us", "24 h")
Options = dict[str, tuple[str, ...]]


def _options(value: object) -> Options:
    if not isinstance(value, dict):
        raise ValueError('a table such as { policy = "historic" }')
    return {name(key).removeprefix("plugin_opt_"): list_of(line)(values) for key, values in value.items()}


def _options_field() -> Options:
    return field(default_factory=dict, metadata={"key": "options", "parse": _options})


def _filter(value: object) -> str:
    text = line(value)
    levels = text.split("/")
    misplaced = "#" in levels[:-1] or any(len(level) > 1 and ("+" in level or "#" in level) for level in levels)
    if not text or len(text.encode()) > 200 or misplaced or text.startswith("$"):
        raise ValueError("1 to 200 bytes, not begin with $, and have + only as a whole level and # only as the last")
    return text


def _topic(value: object) -> str:
    if "+" in line(value) or "#" in line(value):
        raise ValueError("a topic without wildcards")
    return _filter(value)


@dataclass(frozen=True, kw_only=True)
class Change(Shape):
    link: str | None = setting("link", name, None)
    at_s: float = setting("at", time_s)
    until_s: float | None = setting("until", time_s, None)
    every_s: float | None = setting("every", schema.within(time_s, "100 ms", "24 h"), None)
    reset: bool = setting("reset", boolean, False)
    outage: bool = setting("outage", boolean, False)
    block_udp: bool = setting("block_udp", boolean, False)
    new_address: str | None = setting("new_address", one_of("host", "nat"), None)


@dataclass(frozen=True, kw_only=True)
class CrossTraffic:
    link: str = setting("link", name)
    at_s: float = setting("at", time_s, 0.0)
    until_s: float | None = setting("until", time_s, None)
    direction: str = setting("direction", one_of("down", "up"), "down")
    flows: int = setting("flows", whole(1, 64), 1)
    rate_bit_s: float | None = setting("rate", schema.within(units.rate_bit_s, "1 kbit/s", "200 Mbit/s"), None)


@dataclass(frozen=True, kw_only=True)
class Clients:
    count: int = setting("count", whole(0, 20_000), 1)
    link: str | None = setting("link", name, None)
    broker: str = setting("broker", one_of("cloud", "edge"), "cloud")
    own_address: bool = setting("own_address", boolean, False)
    qos: int | None = setting("qos", _qos, None)
    transport: str | None = setting("transport", _transport, None)
    mqtt: str | None = setting("mqtt", _mqtt, None)
    keepalive_s: float = setting("keepalive", schema.within(time_s, "0 s", "65535 s"), 60)


@dataclass(frozen=True, kw_only=True)
class Publishers(Clients):
    topic: str = setting("topic", _topic)
    size_bytes: int = setting("size", schema.within(units.size_bytes, "16 B", "268 MB"), 0)
    readings: bool = setting("readings", boolean, False)
    at_s: float = setting("at", time_s, 0.0)
    until_s: float | None = setting("until", time_s, None)
    every_s: float | None = setting("every", _period_s, None)
    spread: bool = setting("spread", boolean, False)
    batch: int = setting("batch", whole(1, MOST_MESSAGES), 1)
    messages: int | None = setting("messages", whole(0, MOST_MESSAGES), None)
    closed_loop: int = setting("closed_loop", whole(0, 1_000_000), 0)
    # Mosquitto's Receive Maximum. It drops a client that exceeds it at QoS 2.
    window: int = setting("window", whole(1, 65535), 20)
    along: str | None = setting("along", name, None)
    connect_per_message: bool = setting("connect_per_message", boolean, False)


@dataclass(frozen=True, kw_only=True)
class Subscribers(Clients):
    topics: tuple[str, ...] = setting("topics", list_of(_filter), ("#",))
    probes: bool = setting("probes", boolean, False)
    threshold_l_s: float | None = setting("threshold_l", time_s, None)
    receive_maximum: int = setting("receive_maximum", whole(1, 65535), 0)
    persistent: bool = setting("persistent", boolean, False)
    pause_at_s: float = setting("pause_at", time_s, 0.0)
    pause_until_s: float | None = setting("pause_until", time_s, None)
    pause: str = setting("pause", one_of("stall", "offline"), "stall")
    apart: bool = setting("apart", boolean, False)


@dataclass(frozen=True, kw_only=True)
class Bridge:
    link: str = setting("link", name)
    topics: tuple[str, ...] = setting("topics", list_of(_filter), ("#",))
    direction: str = setting("direction", one_of("out", "in", "both"), "out")
    qos: int | None = setting("qos", _qos, None)
    tls: bool = setting("tls", boolean, False)
    config: tuple[str, ...] = setting("config", list_of(line), ())


@dataclass(frozen=True, kw_only=True)
class Broker:
    config: tuple[str, ...] = setting("config", list_of(line), ())
    stock_config: tuple[str, ...] = setting("stock_config", list_of(line), ("set_tcp_nodelay true",))
    options: Options = _options_field()
    memory_limit_bytes: int | None = setting("memory_limit", schema.within(units.size_bytes, "8 MB", "1000 GB"), None)


@dataclass(frozen=True, kw_only=True)
class Variant:
    build: str = setting("build", one_of(*BUILDS), "lanes")
    scrape_every_s: float | None = setting("scrape_every", schema.within(time_s, "10 ms", "1 h"), None)
    edge_build: str | None = setting("edge_build", one_of(*BUILDS), None)
    quic: bool = setting("quic", boolean, False)
    bridge_transport: str = setting("bridge_transport", one_of("tcp", "quic"), "tcp")
    config: tuple[str, ...] = setting("config", list_of(line), ())
    options: Options = _options_field()


BUILT_IN_VARIANTS = {build: Variant(build=build) for build in BUILDS} | {
    policy: Variant(options={"policy": (policy,)}) for policy in POLICIES
}


@dataclass(frozen=True, kw_only=True)
class Scenario:
    description: str = setting("description", line, "")
    duration_s: float = setting("duration", _period_s)
    drain_s: float = setting("drain", time_s, 120.0)
    compare: tuple[str, ...] = setting("compare", list_of(name), ("stock", "lanes"))
    show: tuple[str, ...] = setting("show", list_of(one_of(*MEASURES)), ("mean", "p99", "holds"))
    qos: int = setting("qos", _qos, 1)
    transport: str = setting("transport", _transport, "tcp")
    mqtt: str = setting("mqtt", _mqtt, "3.1.1")
    congestion_control: str = setting("congestion_control", name, "cubic")
    seed: int = setting("seed", whole(0, 2**31), 1)
    sample_every_s: float = setting("sample_every", schema.within(time_s, "50 ms", "1 h"), 0.25)
    broker: Broker = section("broker", Broker)
    links: dict[str, Link] = sections("links", Link)
    changes: dict[str, Change] = sections("changes", Change)
    cross_traffic: dict[str, CrossTraffic] = sections("cross_traffic", CrossTraffic)
    bridges: dict[str, Bridge] = sections("bridges", Bridge)
    publishers: dict[str, Publishers] = sections("publishers", Publishers)
    subscribers: dict[str, Subscribers] = sections("subscribers", Subscribers)
    variants: dict[str, Variant] = sections("variants", Variant)

    @property
    def all_variants(self) -> dict[str, Variant]:
        return BUILT_IN_VARIANTS | self.variants

    @property
    def edge_link(self) -> str | None:
        return next((bridge.link for bridge in self.bridges.values()), None)

    @property
    def transports(self) -> set[str]:
        groups = [*self.publishers.values(), *self.subscribers.values()]
        return {group.transport or self.transport for group in groups}

    @property
    def uses_tls(self) -> bool:
        return any("tls" in each for each in self.transports) or any(each.tls for each in self.bridges.values())

    def qos_of(self, part: Clients | Bridge) -> int:
        return self.qos if part.qos is None else part.qos
