"""Repeats the paper's experiment: gateways that connect for each message, two providers' brokers, bridges that
transform, and a destination broker. Each architecture and QoS has its own brokers and link, and all run at once."""

import argparse
import contextlib
import socket
import ssl
import statistics
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from broker.harness import Broker, Client, Packet, PacketType
from broker.harness.broker import make_certificate
from broker.harness.transport import Stream
from lab.network.hosts import CLOUD_ADDRESS, Network
from lab.network.system import Trees, enter_namespace, require_privileges
from lab.report import summary
from lab.settings import schema
from lab.settings.scenario import Scenario
from lab.transform import payloads
from lab.transform.speed import Brokers

PORTS = {"north": 8881, "south": 8882, "destination": 8883}
# Of each gateway, its hubs' provider, name and payload size.
GATEWAYS = [
    [("north", "hub1", 125_000)],
    [("north", "hub2", 35_000)],
    [("south", "hub3", 1_500), ("south", "hub4", 1_500)],
]
HUBS = [hub for gateway in GATEWAYS for hub in gateway]
# Its Table IV, at QoS 0, 1 and 2: the mean latency in ms, and how many of 4,000 messages were lost.
PUBLISHED = {
    "provider, wildcard": [(132.3, 1996), (185.3, 0), (216.9, 0)],
    "provider, list": [(132.9, 1998), (186.7, 0), (217.7, 0)],
    "hub": [(135.6, 1996), (191.2, 0), (221.6, 0)],
}
LINGER_S = 3


@dataclass(frozen=True)
class Trial:
    architecture: str
    qos: int
    seconds: int
    link: dict[str, str]
    phase_s: float


def _topic(provider: str, hub: str) -> str:
    """29 bytes, and 15 with a wildcard."""
    return f"{provider}/sensors/" + ("#" if hub == "#" else f"ocean-data/{hub}")


def _subscriptions(architecture: str) -> list[tuple[str, list[str]]]:
    """For each bridge, its provider and what it subscribes to there."""
    if architecture == "hub":
        return [(provider, [hub]) for provider, hub, _ in HUBS]
    wildcard = architecture.endswith("wildcard")
    return [(each, ["#"] if wildcard else [h for p, h, _ in HUBS if p == each]) for each in ("north", "south")]


def _start_brokers(trial: Trial, brokers: Brokers) -> Path:
    certificate, key = make_certificate(Path(brokers.enter_context(TemporaryDirectory())))
    ends: dict[str, Broker] = {}
    for name, port in PORTS.items():
        listener = f"listener {port}\ncertfile {certificate}\nkeyfile {key}\nallow_anonymous true"
        ends[name] = brokers.start(f"log_type notice\nlog_type subscribe\n{listener}", stock=True)

    def connection(name: str, number: int, topics: list[str]) -> str:
        lines = [f"connection {name}", f"address 127.0.0.1:{PORTS[name]}", f"bridge_cafile {certificate}"]
        lines += ["bridge_protocol_version mqttv50", f"remote_clientid {name}{number}", "notifications false"]
        return "\n".join([*lines, *(f"topic {topic} {trial.qos}" for topic in topics), ""])

    for number, (provider, hubs) in enumerate(_subscriptions(trial.architecture)):
        config = connection(provider, number, [f"{_topic(provider, hub)} in" for hub in hubs])
        config += connection("destination", number, ["model/# out"])
        brokers.start(config, persistence="builtin", transform=f"{provider} # in {payloads.PROGRAMS}/{provider}.jq")
        ends[provider].wait_log(f"^{provider}{number} {trial.qos} ", len(hubs))
        ends["destination"].wait_log(f" as destination{number} ")
    return certificate


def _connect(name: str, client_id: str, tls: ssl.SSLContext) -> Client:
    connection = socket.create_connection((CLOUD_ADDRESS, PORTS[name]), timeout=30)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Client(Stream(tls.wrap_socket(connection, server_hostname="localhost")), client_id, keepalive_s=60)


def _gateway(trial: Trial, number: int, tls: ssl.SSLContext) -> None:
    hubs = [
        (p, hub, payloads.north(hub, size) if p == "north" else payloads.south(size))
        for p, hub, size in GATEWAYS[number]
    ]
    first = time.monotonic() // 1 + 2 + trial.phase_s
    for second in range(trial.seconds):
        time.sleep(max(0, first + second - time.monotonic()))
        for provider, hub, payload in hubs:
            client = _connect(provider, f"gateway{number}", tls)
            properties = {"UserProperty": [("sent", repr(time.monotonic()))]}
            send = client.publish if trial.qos else client.send_publish
            send(_topic(provider, hub), payload, trial.qos, properties=properties)
            client.send(Packet(PacketType.DISCONNECT))
            client.close()


def _run(trial: Trial) -> dict[str, list[float]]:
    """The latencies of each hub's messages, in ms."""
    with Brokers() as brokers, ThreadPoolExecutor(len(GATEWAYS)) as threads:
        scenario = schema.build(Scenario, {"duration": "1 h", "links": {"wan": trial.link}})
        network = Network(scenario, Trees.from_environment(), brokers)
        enter_namespace(network.cloud.namespace.path)
        tls = ssl.create_default_context(cafile=_start_brokers(trial, brokers))
        enter_namespace(network.wires["wan"][0].site.namespace.path)
        consumer = _connect("destination", "consumer", tls)
        consumer.subscribe("model/#", trial.qos)
        gateways = [threads.submit(_gateway, trial, number, tls) for number in range(len(GATEWAYS))]
        latencies: dict[str, dict[str, float]] = defaultdict(dict)
        while True:
            over = all(gateway.done() for gateway in gateways)
            with contextlib.suppress(TimeoutError):
                message = consumer.receive(timeout_s=LINGER_S if over else 0.5)
                ((_, sent),) = message.properties["UserProperty"]
                latencies[message.topic.rsplit("/")[-1]].setdefault(sent, (time.monotonic() - float(sent)) * 1000)
                continue
            if over:
                break
            consumer.send(Packet(PacketType.PINGREQ))
        for gateway in gateways:
            gateway.result()
        return {hub: list(latencies[hub].values()) for _, hub, _ in HUBS}


def _row(trial: Trial, by_hub: dict[str, list[float]]) -> list[str]:
    def mean(size: int | None) -> str:
        times = [each for _, hub, own in HUBS if size in (None, own) for each in by_hub[hub]]
        return f"{statistics.mean(times):.0f}" if times else ""

    sent = trial.seconds * len(HUBS)
    paper_ms, paper_lost = PUBLISHED[trial.architecture][trial.qos]
    lost = f"{sent - sum(map(len, by_hub.values()))} of {sent}"
    means = [mean(size) for size in (1_500, 35_000, 125_000, None)]
    return [trial.architecture, str(trial.qos), *means, lost, f"{paper_ms:.0f}", f"{paper_lost} of 4000"]


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="./dev lab transform", description=__doc__)
    parser.add_argument("--seconds", type=int, default=60, help="each hub sends one message a second; the paper's 1000")
    parser.add_argument("--rate", default="100 Mbit", help="of the link between the clients and the brokers")
    parser.add_argument("--delay", default="15 ms", help="each way")
    arguments = parser.parse_args(argv)
    require_privileges()
    link = {"rate": arguments.rate, "delay": arguments.delay}
    cases = [(architecture, qos) for architecture in PUBLISHED for qos in range(3)]
    trials = [Trial(*case, arguments.seconds, link, index / len(cases)) for index, case in enumerate(cases)]
    with ProcessPoolExecutor(len(trials)) as processes:
        rows = [_row(trial, result) for trial, result in zip(trials, processes.map(_run, trials), strict=True)]
    headings = [
        "a bridge for each",
        "QoS",
        "1.5 KB (ms)",
        "35 KB",
        "125 KB",
        "mean",
        "lost",
        "paper: mean",
        "paper: lost",
    ]
    print(summary.as_text([headings, *rows]))
