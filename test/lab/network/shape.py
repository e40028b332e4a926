"""Shapes a real interface as the lab shapes a link, until Ctrl-C.

nftables leads the interface's packets through two pairs of devices of ours, and back:

    sent:      interface ─▶ a ═▶ b ─▶ c ═▶ d ─▶ interface        a, b: delay and loss
    received:  interface ─▶ b ═▶ a ─▶ d ═▶ c ─▶ interface        c, d: rate and buffer

The queue comes after the delay, where a packet no longer belongs to its socket: TCP would otherwise see the queue and
keep it short. The interface's own settings are never touched. The rules belong to a process, and go when it does.
"""

import argparse
import json
import os
import time
from contextlib import ExitStack, suppress

from lab import LabError
from lab.network.hosts import TUN_QUEUE_PACKETS
from lab.network.shaping import DelayLine, can_use_netem, shape
from lab.network.system import Namespace, Process, Trees, require_privileges
from lab.settings import schema, units
from lab.settings.link import PROFILES, Link, Shape

SHAPED_MARK = 0x6C616E65  # "lane"
SSH_PORT = 22


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="./dev lab shape",
        description="Shapes an interface of the broker's machine until Ctrl-C. The uplink is what it receives.",
    )
    parser.add_argument("interface")
    parser.add_argument("profile", nargs="?", help=", ".join(PROFILES))
    for key in schema.fields_by_key(Shape):
        parser.add_argument(f"--{key.replace('_', '-')}", metavar="VALUE", help=f"as a link's {key} in a scenario")
    parser.add_argument("--for", dest="period", default="1 h", metavar="TIME", help="undo it after this (default: 1 h)")
    parser.add_argument("--ssh-port", default=str(SSH_PORT), metavar="PORT", help="is left alone (default: 22)")
    return parser


def _rules(table: str, interface: str, devices: list[str], ssh_port: int) -> str:
    a, b, c, d = devices
    spared = f"meta mark {SHAPED_MARK} accept; tcp sport {ssh_port} accept; tcp dport {ssh_port} accept;"
    # ARP and neighbour discovery stay as they are.
    chosen = f"{spared} meta l4proto {{ tcp, udp, icmp }}"
    hooks = [
        ("egress", interface, f'{chosen} fwd to "{a}"'),
        ("ingress", b, f'fwd to "{c}"'),
        ("ingress", d, f'meta mark set {SHAPED_MARK} fwd to "{interface}"'),
        ("ingress", interface, f'{chosen} fwd to "{b}"'),
        ("ingress", a, f'meta mark set {SHAPED_MARK} fwd to "{d}"'),
    ]
    chains = [
        f'chain hop{number} {{ type filter hook {hook} device "{device}" priority 0; {rule}; }};'
        for number, (hook, device, rule) in enumerate(hooks)
    ]
    return f"table netdev {table} {{ flags owner; {' '.join(chains)} }}"


def _remove(here: Namespace, device: str) -> None:
    with suppress(LabError):
        here.ip(f"link delete {device}")


def _add_veth(here: Namespace, first: str, second: str, stack: ExitStack) -> None:
    _remove(here, first)  # SIGKILL leaves it behind, idle
    here.ip(f"link add {first} type veth peer name {second}")
    stack.callback(_remove, here, first)


def _install(interface: str, wanted: Shape, ssh_port: int, stack: ExitStack) -> None:
    here = Namespace(os.getpid())
    links = {link["ifname"]: link for link in json.loads(here.run("ip", "-json", "link"))}
    if interface not in links:
        raise LabError(f"there is no interface {interface}; {schema.suggest(interface, links)}")
    link = links[interface]
    if link["link_type"] != "ether":
        raise LabError(f"{interface} is not an Ethernet interface")
    table = f"lanes{link['ifindex']}"
    if f"table netdev {table}\n" in here.run("nft", "list", "tables"):
        raise LabError(f"{interface} is being shaped already; end that command first")

    a, b, c, d = devices = [table + letter for letter in "abcd"]
    _add_veth(here, c, d, stack)
    with_netem = can_use_netem(wanted)
    if with_netem:
        _add_veth(here, a, b, stack)
        out, back = a, b
    else:
        line = stack.enter_context(DelayLine(Trees.from_environment(), "tap", 1, (here, a), (here, b)))
        line.await_ready()
        line.set(wanted.down, wanted.up)
        out, back = c, d
    for device in devices:
        here.ip(
            f"link set {device} addrgenmode none",
            f"link set {device} address {link['address']} mtu {link['mtu']} txqueuelen {TUN_QUEUE_PACKETS} up",
        )
    shape(here, out, wanted.down, with_netem)
    shape(here, back, wanted.up, with_netem)
    here.run("tc", "qdisc", "add", "dev", c, "ingress")
    here.run(
        "tc", *f"filter add dev {c} ingress u32 match u32 0 0 action mirred ingress redirect dev".split(), interface
    )

    rules = _rules(table, interface, devices, ssh_port)
    here.run("nft", "--check", "-f", "-", script=rules)
    owner = stack.enter_context(Process("nft", "--interactive"))
    owner.tell(rules)
    owner.tell("list tables")
    while (reply := owner.output.readline()) != f"table netdev {table}\n":
        if not reply or "Error" in reply:
            raise LabError(f"nftables refused the rules, which need Linux 5.16: {reply.strip()}")


def main(argv: list[str]) -> None:
    arguments = _parser().parse_args(argv)
    given = {key: value for key in schema.fields_by_key(Link) if (value := getattr(arguments, key, None))}
    if not given:
        raise LabError(f"name a profile ({', '.join(PROFILES)}), or give --rate, --delay or --loss")
    wanted = schema.build(Link, given).shape
    try:
        period_s, ssh_port = units.time_s(arguments.period), schema.whole(1, 65535)(arguments.ssh_port)
    except ValueError as error:
        raise LabError(f"--for or --ssh-port must be {error}") from None
    require_privileges()
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        _install(arguments.interface, wanted, ssh_port, stack)
        print(f"Shaping {arguments.interface}, SSH aside, for {period_s:g} s. Ctrl-C undoes it.", flush=True)
        time.sleep(period_s)
    print(f"{arguments.interface} is as it was.")
