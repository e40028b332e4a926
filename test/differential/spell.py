"""The unit of comparison: one client's steps, from one moment at which nothing can be waiting for it to the next.

For a client that is connected and acknowledges at once, that is a single step.
"""

from dataclasses import dataclass, field

from .script import Config, Script, Step
from .seen import Content, Seen, Transcript, will_serial

DEFAULT_THRESHOLD_BYTES = 10 * 1024


@dataclass
class Spell:
    script: Script
    client: str
    first: int
    last: int
    connects: list[int] = field(default_factory=list)  # the step that made each connection that it spans
    held: bool = False  # the client kept acks back, or the broker stopped before it could give them
    away: bool = False  # it was offline
    over: bool = False  # at the last step it is connected, and acknowledges

    @property
    def steps(self) -> list[Step]:
        return self.script.steps[self.first : self.last + 1]

    @property
    def settings(self) -> Config:
        return dict(self.script.config.get("mosquitto", {}))

    def part_of(self, transcript: list[Seen]) -> list[Seen]:
        return [seen for seen in transcript if self.first <= seen.step <= self.last]

    def is_own_will(self, message: Content) -> bool:
        # An empty payload has no serial number.
        wills = {number: will for number in self.connects if (will := self.script.steps[number].get("will"))}
        return any(
            message.serial == will_serial(number) or (will.get("size") == 0 and message.topic == will["topic"])
            for number, will in wills.items()
            if message.serial <= 0
        )

    def is_large(self, message: Content) -> bool:
        return message.size > int(self.script.config.get("lanes", {}).get("threshold_s", DEFAULT_THRESHOLD_BYTES))

    def asked(self, name: str) -> bool:
        """Whether a CONNECT had this property."""
        connects = (self.script.steps[number] for number in self.connects)
        return any(name in step.get("properties", {}) and step.get("version", 5) == 5 for step in connects)


def spells(script: Script, stock: Transcript, client: str) -> list[Spell]:
    """For each step, the spell so far."""
    comings: dict[int, str] = {seen.step: seen.kind for seen in stock[client] if seen.kind in ("CONNACK", "CLOSED")}
    accepted = {seen.step for seen in stock[client] if seen.kind == "CONNACK"}
    result: list[Spell] = []
    connection: list[int] = []
    online = holding = False
    for number, step in enumerate(script.steps):
        earlier = result[-1] if result and not result[-1].over else Spell(script, client, number, number, connection)
        connects = earlier.connects
        if number in accepted:
            connection, connects, holding = [number], [*connects, number], bool(step.get("hold"))
        elif online and step.get("client") == client and step["do"] in ("hold", "resume"):
            holding = step["do"] == "hold"
        stopped = online and step["do"] == "restart"
        if number in comings:
            online = comings[number] == "CONNACK"
        held = earlier.held or (online and holding) or stopped
        away = earlier.away or (bool(connects) and not online)
        result.append(Spell(script, client, earlier.first, number, connects, held, away, online and not holding))
    return result
