"""The mosquitto.conf of one broker in one variant."""

import os
import pwd
from dataclasses import dataclass
from pathlib import Path

from lab.network.hosts import CLOUD_ADDRESS, LOOPBACK_ADDRESS
from lab.network.system import Trees, built, run
from lab.settings.scenario import Options, Scenario, Variant

PORTS = {"tcp": 1883, "tls": 1884, "websockets": 1885, "websockets_tls": 1886}
# Bridges have ports of their own, by which the edge broker's outgoing sockets are recognised.
BRIDGE_PORTS = {"tcp": 1887, "tls": 1888}
METRICS_PORT = 9883
LARGEST_PACKET_BYTES = 268_435_455


@dataclass(frozen=True)
class Certificate:
    path: Path
    key_path: Path

    def create(self) -> None:
        run(
            *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"),
            *("-subj", "/CN=lab", "-addext", f"subjectAltName=IP:{CLOUD_ADDRESS}", "-days", "30"),
            *("-out", self.path, "-keyout", self.key_path),
        )


def bridge_client_id(name: str) -> str:
    return f"bridge-{name}"


def plugin_options(scenario: Scenario, variant: Variant) -> Options:
    http: Options = {"http": (f"{LOOPBACK_ADDRESS}:{METRICS_PORT}",)} if variant.scrape_every_s else {}
    return scenario.broker.options | variant.options | http


def build_of(variant: Variant, role: str) -> str:
    return variant.edge_build if role == "edge" and variant.edge_build else variant.build


def config_lines(scenario: Scenario, variant: Variant, role: str, trees: Trees, certificate: Certificate) -> list[str]:
    build = build_of(variant, role)
    lines = [
        # A change of user would cancel the signal that ends the broker with the lab.
        f"user {pwd.getpwuid(os.geteuid()).pw_name}",
        "allow_anonymous true",
        "log_dest stderr",
        f"max_packet_size {LARGEST_PACKET_BYTES}",
        *(scenario.broker.stock_config if build == "stock" else ()),
        *scenario.broker.config,
        *variant.config,
    ]
    if build == "lanes":
        lines.append(f"plugin {built(trees.prefix(build) / 'lib/mosquitto_lanes.so')}")
        for key, values in plugin_options(scenario, variant).items():
            lines += [f"plugin_opt_{key} {value}" for value in values]

    listeners = {PORTS[transport]: transport for transport in scenario.transports}
    if role == "cloud":
        transports = {"tls" if bridge.tls else "tcp" for bridge in scenario.bridges.values()}
        listeners |= {BRIDGE_PORTS[transport]: transport for transport in transports}
    for port, transport in sorted(listeners.items()):
        lines.append(f"listener {port} 0.0.0.0")
        if "websockets" in transport:
            lines.append("protocol websockets")
        if variant.quic and port == PORTS["tls"]:
            lines.append("protocol quic")
        if "tls" in transport:
            lines += [f"certfile {certificate.path}", f"keyfile {certificate.key_path}"]
    if role == "cloud" and variant.bridge_transport == "quic":
        lines += [f"listener {BRIDGE_PORTS['tls']} 0.0.0.0", "protocol quic"]
        lines += [f"certfile {certificate.path}", f"keyfile {certificate.key_path}"]
    return lines + (_bridge_lines(scenario, variant, certificate) if role == "edge" else [])


def _bridge_lines(scenario: Scenario, variant: Variant, certificate: Certificate) -> list[str]:
    lines = []
    for name, bridge in scenario.bridges.items():
        lines += [
            f"connection {name}",
            f"address {CLOUD_ADDRESS}:{BRIDGE_PORTS['tls' if bridge.tls else 'tcp']}",
            f"remote_clientid {bridge_client_id(name)}",
            "bridge_protocol_version mqttv50",
            "cleansession false",
            "restart_timeout 1",
            *([f"bridge_cafile {certificate.path}"] if bridge.tls else []),
            *(f"topic {topic} {bridge.direction} {scenario.qos_of(bridge)}" for topic in bridge.topics),
            *(["bridge_transport quic"] if variant.bridge_transport == "quic" else []),
            *bridge.config,
        ]
    return lines
