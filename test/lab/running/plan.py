"""Writes what the load generator must do, client by client. load/plan.c reads it."""

import itertools
import math
from pathlib import Path

from lab.network.hosts import LOOPBACK_ADDRESS, Network
from lab.report.results import Result
from lab.running.broker_config import PORTS, Certificate, plugin_options
from lab.settings.clients import Publisher, Subscriber
from lab.settings.scenario import MOST_MESSAGES, Scenario
from lab.settings.schema import Table

# A closed loop makes millions of deliveries a second. All are checked, and one in this many is kept for latency.
CLOSED_LOOP_SAMPLING = 100
# Before the load: time for a bridge's subscriptions, and for the first probe, to cross the link.
SETTLE_S, SETTLE_ROUND_TRIPS = 0.5, 3


def client_id(client: Publisher | Subscriber) -> str:
    return f"{'pub' if isinstance(client, Publisher) else 'sub'}-{client.name}-{client.number}"


def make_plan(result: Result, network: Network, certificate: Certificate, records: Path) -> Table:
    scenario = result.setting.scenario
    options = plugin_options(scenario, scenario.all_variants[result.variant])
    probe_topic = options.get("latency_topic", ("$lanes/latency",))[-1]
    round_trip_s = max((link.shape.round_trip_s for link in scenario.links.values()), default=0)
    quic = scenario.all_variants[result.variant].quic
    serials = itertools.count()
    return {
        "seed": scenario.seed,
        "settle_s": SETTLE_S + SETTLE_ROUND_TRIPS * round_trip_s,
        "duration_s": scenario.duration_s,
        "drain_s": scenario.drain_s,
        "records": str(records),
        "certificate": str(certificate.path) if scenario.uses_tls else "",
        "publishers": [
            _connection(scenario, network, each, next(serials), quic) | _publishing(scenario, each, result.publishers)
            for each in result.publishers
        ],
        "subscribers": [
            _connection(scenario, network, each, next(serials), quic) | _subscribing(each, probe_topic)
            for each in result.subscribers
        ],
    }


def _connection(scenario: Scenario, network: Network, client: Publisher | Subscriber, serial: int, quic: bool) -> Table:
    group = client.group
    host = broker = network.edge if group.broker == "edge" else network.cloud
    if group.link:
        wires = network.wires[group.link]
        host = wires[(client.number - 1) % len(wires)].site
    is_local = host == broker
    shared_address = LOOPBACK_ADDRESS if is_local else "0.0.0.0"  # a change may give the host another
    transport = group.transport or scenario.transport
    return {
        "id": client_id(client),
        "namespace": host.namespace.path,
        "source_address": host.spare_address(serial) if group.own_address else shared_address,
        "address": LOOPBACK_ADDRESS if is_local else broker.address,
        "port": PORTS[transport],
        "tls": "tls" in transport,
        "quic": quic and transport == "tls",
        "websockets": "websockets" in transport,
        "version_5": (group.mqtt or scenario.mqtt) != "3.1.1",
        "keepalive_s": math.ceil(group.keepalive_s),
        "qos": scenario.qos_of(group),
    }


def _publishing(scenario: Scenario, publisher: Publisher, publishers: list[Publisher]) -> Table:
    group = publisher.group
    last_s = scenario.duration_s + (scenario.drain_s if group.along else 0)
    stagger_s = (group.every_s or 0) / group.count if group.spread else 0
    leader = next((index for index, other in enumerate(publishers) if other.name == group.along), None)
    return {
        "topic": publisher.topic,
        "payload_bytes": group.size_bytes,
        "start_s": group.at_s + (publisher.number - 1) * stagger_s,
        "stop_s": min(group.until_s or last_s, last_s),
        "interval_s": group.every_s or 0,
        "batch": group.batch,
        "count": MOST_MESSAGES if group.messages is None else group.messages,
        "window": group.window,
        "closed_loop": group.closed_loop,
        "record_every": CLOSED_LOOP_SAMPLING if group.closed_loop else 1,
        "connects_per_message": group.connect_per_message,
        "along": leader,
    }


def _subscribing(subscriber: Subscriber, probe_topic: str) -> Table:
    group = subscriber.group
    return {
        "filters": subscriber.filters,
        "publishers": subscriber.publishers,
        "probe_topic": probe_topic if group.probes else "",
        "threshold_l": "" if group.threshold_l_s is None else f"{group.threshold_l_s * 1000:g}ms",
        "receive_maximum": group.receive_maximum,
        "persistent": group.persistent or group.pause == "offline",
        "pause_s": group.pause_at_s,
        "resume_s": group.pause_until_s or 0,
        "pauses_offline": group.pause == "offline",
    }
