"""The hosts of a run, and the links between them. For link number K:

    cloud ────────── core ════════════ gateway ────────── site
    10.0.0.2   10.0.0.1 10.K.0.1   10.K.0.2 10.K.1.1   10.K.1.2, 10.K.128.0/17

Only the wire (═) is shaped. It lies between two routers, because TCP would see a queue on its own host and keep it
short. The core is also the NAT.
"""

import json
from contextlib import ExitStack
from dataclasses import dataclass
from ipaddress import IPv4Address

from lab import LabError
from lab.network.shaping import DelayLine, can_use_netem, shape
from lab.network.system import Namespace, Trees, namespace
from lab.settings.link import Shape
from lab.settings.scenario import Scenario

CLOUD_ADDRESS = "10.0.0.2"
LOOPBACK_ADDRESS = "127.0.0.1"
# Room for a burst while the delay line is off the processor.
ETHERNET_HEADER_BYTES = 14
TUN_QUEUE_PACKETS = 10_000
OUTAGE_RULES = """table ip outage {
    chain forward { type filter hook forward priority 0; meta l4proto tcp reject with tcp reset; drop; }
}"""
NO_UDP_RULES = "table ip no_udp { chain forward { type filter hook forward priority 0; meta l4proto udp drop; }; }"
# Translates with no memory of connections, so that those in progress move too. What still comes for another address
# is dropped.
TRANSLATION_RULES = """table ip moved; delete table ip moved; table ip moved {{
    chain down {{ type filter hook prerouting priority raw; iifname != {device} accept;
        ip daddr {outer} ip daddr set {inner} accept; ip daddr {{ {inner}, {pool} }} drop; }};
    chain up {{ type filter hook postrouting priority raw; oifname {device} ip saddr {inner} ip saddr set {outer}; }};
}}"""


@dataclass(frozen=True)
class Host:
    namespace: Namespace
    address: str
    first_spare_address: str

    def spare_address(self, index: int) -> str:
        return str(IPv4Address(self.first_spare_address) + index)


@dataclass
class Wire:
    """One copy of a link, with the site behind it."""

    core: Namespace
    gateway: Namespace
    site: Host
    device: str
    delay_line: DelayLine | None
    is_out: bool = False
    blocks_udp: bool = False
    site_moves: int = 0
    gateway_moves: int = 0

    def apply(self, wanted: Shape) -> None:
        shape(self.core, self.device, wanted.down, with_netem=not self.delay_line)
        shape(self.gateway, self.device, wanted.up, with_netem=not self.delay_line)
        if self.delay_line:
            self.delay_line.set(wanted.down, wanted.up)

    def reset_connections(self) -> None:
        self.site.namespace.run("ss", "--kill", "--tcp", "--numeric", "not", "dst", "127.0.0.0/8")

    def _address(self, subnet: int, moves: int) -> str:
        return f"{self.site.address.rsplit('.', 2)[0]}.{subnet}.{2 + moves % 250}"

    def move_site(self) -> None:
        """The host loses its address and gets another, as from a new lease."""
        old, new = self._address(1, self.site_moves), self._address(1, self.site_moves + 1)
        self.site_moves += 1
        self.site.namespace.ip(f"address add {new}/24 dev eth0", f"address delete {old}/24 dev eth0")

    def move_gateway(self) -> None:
        """The host is seen under another address and is not told, as behind a carrier's NAT."""
        self.gateway_moves += 1
        inner, outer = self._address(1, self.site_moves), self._address(2, self.gateway_moves)
        rules = TRANSLATION_RULES.format(device=self.device, inner=inner, outer=outer, pool=f"{outer}/24")
        self.gateway.run("nft", "-f", "-", script=rules)

    def set_outage(self, is_out: bool) -> None:
        """Connections are refused, not ignored, so that TCP's back-off does not decide when the outage ends."""
        if is_out and not self.is_out:
            self.reset_connections()
            self.gateway.run("nft", "-f", "-", script=OUTAGE_RULES)
        elif self.is_out and not is_out:
            self.gateway.run("nft", "delete", "table", "ip", "outage")
        self.is_out = is_out

    def set_udp_blocked(self, blocked: bool) -> None:
        if blocked and not self.blocks_udp:
            self.gateway.run("nft", "-f", "-", script=NO_UDP_RULES)
        elif self.blocks_udp and not blocked:
            self.gateway.run("nft", "delete", "table", "ip", "no_udp")
        self.blocks_udp = blocked

    def carried(self) -> tuple[int, int, int]:
        """Packets and IP bytes offered to the wire so far in both directions, and those bytes towards the broker."""
        ends = [(self.core, self.device), (self.gateway, self.device)]
        counts = [json.loads(end.run("tc", "-json", "-stats", "qdisc", "show", "dev", name))[0] for end, name in ends]
        framing_bytes = 0 if self.delay_line else ETHERNET_HEADER_BYTES
        down, up = (count["bytes"] - framing_bytes * count["packets"] for count in counts)
        return sum(count["packets"] + count["drops"] for count in counts), down + up, up

    def overflow(self) -> float:
        """The share of its packets that the buffer has dropped, in the direction where that is larger."""
        shown = (
            end.run("tc", "-json", "-stats", "qdisc", "show", "dev", self.device) for end in (self.core, self.gateway)
        )
        buffers = [each for text in shown for each in json.loads(text) if each["kind"] == "tbf"]
        return float(max(each["drops"] / max(1, each["packets"] + each["drops"]) for each in buffers))


class Network:
    def __init__(self, scenario: Scenario, trees: Trees, stack: ExitStack) -> None:
        self._scenario, self._trees, self._stack = scenario, trees, stack
        self.cloud = Host(self._new_host(), CLOUD_ADDRESS, "127.1.0.1")
        self.wires: dict[str, list[Wire]] = {name: [] for name in scenario.links}
        if not scenario.links:
            return
        self._core = self._new_router()
        self._attach(self.cloud.namespace, self._core, "10.0.0")
        for name, link in scenario.links.items():
            for _ in range(link.copies):
                number = len(self.all_wires) + 1
                wire = self._new_wire(number)
                # Losses begin with the run, or connecting would take most of it.
                wire.apply(link.shape.refined(Shape(loss=0, uplink_loss=0)))
                self.wires[name].append(wire)
                if link.nat:
                    self._masquerade(number)

    @property
    def all_wires(self) -> list[Wire]:
        return [wire for wires in self.wires.values() for wire in wires]

    @property
    def edge(self) -> Host:
        assert self._scenario.edge_link
        return self.wires[self._scenario.edge_link][0].site

    def _new_host(self) -> Namespace:
        host = self._stack.enter_context(namespace())
        control = self._scenario.congestion_control
        try:
            host.ip(
                *(
                    f"route replace local {prefix} dev lo table local scope host src 127.0.0.1 congctl {control}"
                    for prefix in ("127.0.0.0/8", "127.0.0.1")
                )
            )
        except LabError as error:
            raise LabError(f'congestion_control: this kernel refused "{control}": {error}') from None
        return host

    def _new_router(self) -> Namespace:
        router = self._stack.enter_context(namespace())
        router.sysctl("net/ipv4/ip_forward", 1)
        return router

    def _attach(self, host: Namespace, router: Namespace, prefix: str) -> None:
        router.ip(
            f"link add lan type veth peer name eth0 netns {host.pid}",
            f"address add {prefix}.1/24 dev lan",
            "link set lan up",
        )
        host.ip(
            f"address add {prefix}.2/24 dev eth0",
            "link set eth0 up",
            f"route add default via {prefix}.1 congctl {self._scenario.congestion_control}",
        )
        # The wire must queue and lose single packets, not bundles of 64 KB.
        host.run("ethtool", "--offload", "eth0", "tso", "off", "gso", "off")

    def _new_wire(self, number: int) -> Wire:
        gateway, site, device, net = self._new_router(), self._new_host(), f"wire{number}", f"10.{number}"
        self._attach(site, gateway, f"{net}.1")
        site.sysctl("net/ipv4/conf/eth0/promote_secondaries", 1)
        site.ip(f"route add local {net}.128.0/17 dev lo")
        delay_line = None
        if can_use_netem(*self._scenario.links.values(), *self._scenario.changes.values()):
            self._core.ip(f"link add {device} type veth peer name {device} netns {gateway.pid}")
        else:
            seed = self._scenario.seed * 1000 + number
            delay_line = DelayLine(self._trees, "tun", seed, (self._core, device), (gateway, device))
            self._stack.enter_context(delay_line).await_ready()
        up = f"link set {device} txqueuelen {TUN_QUEUE_PACKETS} up"
        self._core.ip(f"address add {net}.0.1/30 dev {device}", up, f"route add {net}.0.0/16 via {net}.0.2")
        gateway.ip(
            f"address add {net}.0.2/30 dev {device}",
            up,
            f"route add default via {net}.0.1",
            f"route add {net}.128.0/17 via {net}.1.2",
        )
        return Wire(self._core, gateway, Host(site, f"{net}.1.2", f"{net}.128.1"), device, delay_line)

    def _masquerade(self, number: int) -> None:
        rules = f"""table ip nat {{ chain out {{
            type nat hook postrouting priority srcnat; ip saddr 10.{number}.0.0/16 oifname lan masquerade;
        }}; }}"""
        self._core.run("nft", "-f", "-", script=rules)
