"""What a link is like: the named profiles, and the settings that refine them."""

from dataclasses import dataclass, fields, replace

from lab.settings import schema, units
from lab.settings.schema import setting

PACKET_BYTES = 1514  # a full Ethernet frame
SMALLEST_BUFFER_BYTES = 4 * PACKET_BYTES


@dataclass(frozen=True)
class Direction:
    rate_bit_s: float | None
    delay_s: float
    buffer_bytes: int
    loss: float
    loss_correlation: float
    jitter_s: float
    loss_burst_s: float

    @property
    def loss_after_pass(self) -> float:
        """With loss_after_loss, Gilbert's model for this mean loss and this correlation between neighbours."""
        return self.loss * (1 - self.loss_correlation)

    @property
    def loss_after_loss(self) -> float:
        return self.loss_after_pass + self.loss_correlation if self.loss else 0


_delay_s = schema.within(units.time_s, "0 s", "60 s")


@dataclass(frozen=True, kw_only=True)
class Shape:
    """None leaves a setting as it was. The uplink, towards the broker, is as the downlink unless it has its own."""

    rate_bit_s: float | None = setting("rate", units.rate_bit_s, None)
    delay_s: float | None = setting("delay", _delay_s, None)
    buffer_bytes: int | None = setting("buffer", schema.within(units.size_bytes, "3 KB", "1 GB"), None)
    loss: float | None = setting("loss", units.share, None)
    loss_correlation: float | None = setting("loss_correlation", schema.within(units.share, "0%", "99%"), None)
    loss_burst_s: float | None = setting("loss_burst", _delay_s, None)
    jitter_s: float | None = setting("jitter", _delay_s, None)
    uplink_rate_bit_s: float | None = setting("uplink_rate", units.rate_bit_s, None)
    uplink_delay_s: float | None = setting("uplink_delay", _delay_s, None)
    uplink_loss: float | None = setting("uplink_loss", units.share, None)

    def refined(self, other: "Shape") -> "Shape":
        given = {field.name: getattr(other, field.name) for field in fields(Shape)}
        return replace(self, **{key: value for key, value in given.items() if value is not None})

    def with_buffer(self) -> "Shape":
        """The default buffer holds a round trip of data, and no less than 100 ms."""
        if self.buffer_bytes or not self.rate_bit_s:
            return self
        buffer_bytes = round(self.rate_bit_s / 8 * max(0.1, self.round_trip_s))
        return replace(self, buffer_bytes=min(max(buffer_bytes, SMALLEST_BUFFER_BYTES), 10**9))

    @property
    def down(self) -> Direction:
        # 1000 packets, Linux's usual queue, for a link whose only limit is on the uplink.
        buffer_bytes = self.with_buffer().buffer_bytes or 1000 * PACKET_BYTES
        return Direction(
            self.rate_bit_s,
            self.delay_s or 0,
            buffer_bytes,
            self.loss or 0,
            self.loss_correlation or 0,
            self.jitter_s or 0,
            self.loss_burst_s or 0,
        )

    @property
    def up(self) -> Direction:
        uplink = Shape(rate_bit_s=self.uplink_rate_bit_s, delay_s=self.uplink_delay_s, loss=self.uplink_loss)
        return self.with_buffer().refined(uplink).down

    @property
    def round_trip_s(self) -> float:
        delay_s = self.delay_s or 0
        return delay_s + (delay_s if self.uplink_delay_s is None else self.uplink_delay_s)


PROFILES = {
    "wifi": Shape(rate_bit_s=20e6, delay_s=0.025),
    "cellular": Shape(rate_bit_s=10e6, delay_s=0.1),
    "satellite": Shape(rate_bit_s=1.5e6, delay_s=0.6),
    # Table 4.1 of Fuchs (2007).
    "wifi_5": Shape(rate_bit_s=54e6, delay_s=0.0015, loss=0.05),
    "wifi_10": Shape(rate_bit_s=54e6, delay_s=0.0015, loss=0.1),
}


@dataclass(frozen=True, kw_only=True)
class Link(Shape):
    profile: str | None = setting("profile", schema.one_of(*PROFILES), None)
    copies: int = setting("copies", schema.whole(1, 100), 1)
    nat: bool = setting("nat", schema.boolean, False)

    @property
    def shape(self) -> Shape:
        return (PROFILES[self.profile] if self.profile else Shape()).refined(self).with_buffer()
