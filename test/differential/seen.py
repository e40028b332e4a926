"""What a client saw, without what MQTT leaves to the broker: the numbers of its packet ids and topic aliases."""

from dataclasses import dataclass, field

BROKER = "the broker"  # in a transcript, stands for a client that sees the process fail
UNKNOWN_ALIAS = "(an alias that was never set)"


@dataclass(frozen=True)
class Content:
    """A message, as far as it is the same whenever it is delivered."""

    topic: str
    serial: int  # from the payload: rises in the order of routing, or is 0 or less where that order is not known
    size: int
    checksum: int
    qos: int
    retain: bool
    properties: str

    def __str__(self) -> str:
        retain = " retained" if self.retain else ""
        text = f"{self.topic} #{self.serial} QoS {self.qos}{retain} {self.size} B crc {self.checksum:08x}"
        return f"{text} {self.properties}".rstrip()


@dataclass(frozen=True)
class Seen:
    step: int
    kind: str  # a packet's type, or CLOSED
    detail: str = ""
    content: Content | None = None  # of a PUBLISH, or of the one that a PUBREL belongs to
    resent: bool = False  # this session had it before, under the same packet id
    unacknowledged: int = field(default=0, compare=False)  # deliveries that the client owed an ack for at the time

    @property
    def message(self) -> Content | None:
        return self.content if self.kind == "PUBLISH" else None

    def __str__(self) -> str:
        parts = (self.kind, self.content, self.detail, self.resent and "resent")
        return f"step {self.step}: " + " ".join(str(part) for part in parts if part)


Transcript = dict[str, list[Seen]]


def will_serial(step: int) -> int:
    return -1 - step
