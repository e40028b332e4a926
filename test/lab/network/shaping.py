"""Gives a device a rate, a buffer, a delay and losses: tbf, with netem or else with our delay line."""

from functools import cache

from lab import LabError
from lab.network.system import Namespace, Process, Trees, namespace
from lab.settings.link import PACKET_BYTES, Direction, Shape

UNLIMITED_BIT_S = 100e9
# tbf may send this much at once, which makes up for a timer that fires late.
BURST_S = 0.002
IN_FLIGHT_PACKETS = 250_000
# The delay line stands for a wire, which other work on the machine must not slow.
WIRE_NICENESS = -19


@cache
def has_netem() -> bool:
    with namespace() as trial:
        try:
            trial.run("tc", "qdisc", "add", "dev", "lo", "root", "netem", "delay", "1ms")
        except LabError:
            return False
    return True


def can_use_netem(*shapes: Shape) -> bool:
    """Its jitter would reorder packets, and its losses cannot go by time."""
    return has_netem() and not any(shape.jitter_s or shape.loss_burst_s for shape in shapes)


def tc_commands(device: str, way: Direction, with_netem: bool) -> list[str]:
    """They may be given again with other values: packets that are queued stay."""
    rate_bit_s = way.rate_bit_s or UNLIMITED_BIT_S
    burst_bytes = max(2 * PACKET_BYTES, rate_bit_s / 8 * BURST_S)
    tbf = f"handle 2: tbf rate {rate_bit_s:.0f}bit burst {burst_bytes:.0f} limit {way.buffer_bytes}"
    if not with_netem:
        return [f"qdisc replace dev {device} root {tbf}"]
    loss = f"loss random {way.loss:.4%}"
    if way.loss and way.loss_correlation:
        loss = f"loss gemodel {way.loss_after_pass:.4%} {1 - way.loss_after_loss:.4%}"
    netem = f"netem limit {IN_FLIGHT_PACKETS} delay {way.delay_s * 1e6:.0f}us {loss}"
    return [f"qdisc replace dev {device} root handle 1: {netem}", f"qdisc replace dev {device} parent 1:1 {tbf}"]


def shape(where: Namespace, device: str, way: Direction, with_netem: bool) -> None:
    where.run("tc", "-batch", "-", script="\n".join(tc_commands(device, way, with_netem)) + "\n")


class DelayLine(Process):
    """Joins two new devices. What leaves through one arrives at the other."""

    def __init__(self, trees: Trees, kind: str, seed: int, *ends: tuple[Namespace, str]) -> None:
        places = [word for where, device in ends for word in (where.path, device)]
        super().__init__(trees.tool("lanes-delay"), kind, seed, *places, niceness=WIRE_NICENESS)

    def late_share(self) -> float:
        self.tell("?")
        carried, late = map(int, self.output.readline().split())
        return late / max(1, carried)

    def set(self, *ways: Direction) -> None:
        for index, way in enumerate(ways):
            losses = f"{way.loss_after_pass} {way.loss_after_loss}"
            self.tell(f"{index} {way.delay_s} {losses} {way.jitter_s} {way.loss_burst_s}")
