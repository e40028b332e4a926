"""Draws one link and its load. The seed and the link's number decide all of it."""

import math
import random
from dataclasses import dataclass

from lab.settings import schema
from lab.settings.checks import check
from lab.settings.experiment import Setting
from lab.settings.scenario import Scenario
from lab.settings.units import figure

DURATION_S = 12
SEGMENT_BYTES = 1448
# A small message's headers: MQTT, TLS, TCP, IP and Ethernet.
OVERHEAD_BYTES = 110
SMALLEST_LARGE_BYTES = 15_000


@dataclass(frozen=True)
class Draw:
    number: int
    rate_bit_s: int
    delay_ms: int
    jitter_ms: int
    buffer_bytes: int
    loss: float
    congestion_control: str
    transport: str
    subscribers: int
    small_bytes: int
    small_every_ms: int
    large_bytes: int
    large_at_ms: int
    large_every_ms: int

    def __str__(self) -> str:
        return (
            f"{figure(self.rate_bit_s / 1e6)} Mbit/s, {self.delay_ms}+{self.jitter_ms} ms, "
            f"buffer {figure(self.buffer_bytes / 1e3)} KB, loss {self.loss:.1%}, {self.congestion_control}, "
            f"{self.transport}, {self.subscribers} x {figure(self.large_bytes / 1e3)} KB "
            f"every {self.large_every_ms / 1e3:.1f} s"
        )

    def setting(self, losses: int = 1) -> Setting:
        link = {
            "rate": f"{self.rate_bit_s} bit/s",
            "delay": f"{self.delay_ms} ms",
            "jitter": f"{self.jitter_ms} ms",
            "buffer": f"{self.buffer_bytes} B",
            "loss": f"{self.loss:.2%}",
        }
        small = {"topic": "m/small", "size": f"{self.small_bytes} B", "every": f"{self.small_every_ms} ms"}
        large = {"topic": "m/large", "size": f"{self.large_bytes} B", "every": f"{self.large_every_ms} ms"}
        document: schema.Table = {
            "duration": f"{DURATION_S} s",
            "sample_every": "1 min",
            "seed": losses,
            "congestion_control": self.congestion_control,
            "links": {"wan": link},
            "publishers": {"small": small, "large": large | {"at": f"{self.large_at_ms} ms"}},
            "subscribers": {"site": {"count": self.subscribers, "link": "wan", "transport": self.transport}},
        }
        scenario = schema.build(Scenario, document)
        check(scenario)
        return Setting(str(self.number), {}, scenario)


def draw(seed: int, number: int) -> Draw:
    """The load is within what the link, and one TCP connection on it, can carry. Beyond that, nothing settles."""
    chance = random.Random(f"{seed}/{number}")

    def spread(least: float, most: float) -> float:
        return math.exp(chance.uniform(math.log(least), math.log(most)))

    bytes_per_s, delay_s = spread(1e6, 30e6) / 8, spread(0.005, 0.3)
    loss = chance.choice([0, spread(0.001, 0.03)])
    large_every_s, small_every_s = chance.uniform(3, 6), spread(0.05, 0.25)
    small_bytes = spread(20, 500)
    room_for = min(
        0.2 * bytes_per_s * small_every_s / (small_bytes + OVERHEAD_BYTES),
        0.5 * bytes_per_s * large_every_s / SMALLEST_LARGE_BYTES,
    )
    subscribers = max(1, int(min(spread(1, 40), room_for)))
    # Mathis et al. (1997).
    one_connection = 1.22 * SEGMENT_BYTES / (2 * delay_s * math.sqrt(loss)) if loss else math.inf
    large_bytes = spread(0.1, 0.7) * large_every_s * min(bytes_per_s / subscribers, one_connection)
    return Draw(
        number,
        rate_bit_s=round(bytes_per_s * 8),
        delay_ms=round(delay_s * 1e3),
        jitter_ms=round(chance.choice([0, chance.uniform(0, delay_s / 2)]) * 1e3),
        buffer_bytes=round(max(spread(0.25, 4) * bytes_per_s * max(2 * delay_s, 0.05), 10 * SEGMENT_BYTES)),
        loss=round(loss, 4),
        congestion_control=chance.choice(["cubic", "bbr"]),
        transport=chance.choice(["tcp", "tls"]),
        subscribers=subscribers,
        small_bytes=round(small_bytes),
        small_every_ms=round(small_every_s * 1e3),
        large_bytes=round(max(large_bytes, SMALLEST_LARGE_BYTES)),
        large_at_ms=chance.randrange(1000, 2000),
        large_every_ms=round(large_every_s * 1e3),
    )
