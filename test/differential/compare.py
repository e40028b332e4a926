"""Finds where one of our transcripts departs from stock's, beyond what is intended."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from .intended import Intended
from .script import Script
from .seen import BROKER, Content, Seen, Transcript
from .spell import Spell, spells
from .stage import Contender

SHOWN = 12


@dataclass(frozen=True)
class Signature:
    """What sort of difference it is. Shrinking a script takes away the traits that do not matter."""

    contender: str
    kind: str
    packet: str
    traits: frozenset[str]

    def __str__(self) -> str:
        return " ".join([self.contender, self.kind, self.packet, *sorted(self.traits)])

    def covers(self, other: "Signature") -> bool:
        # What the patches do wrong, they do wrong with the plugin too.
        same_broker = self.contender in (other.contender, "patched")
        return same_broker and (self.kind, self.packet) == (other.kind, other.packet) and self.traits <= other.traits


@dataclass(frozen=True)
class Difference:
    signature: Signature
    client: str
    step: int
    stock: list[Seen]  # both from where they part
    ours: list[Seen]

    @property
    def kind(self) -> str:
        return self.signature.kind

    def __str__(self) -> str:
        lines = [f"{self.signature}: what {self.client} saw by step {self.step}"]
        for name, side in (("stock", self.stock), (self.signature.contender, self.ours)):
            lines += [f"  {name}:", *([f"    {seen}" for seen in side[:SHOWN]] or ["    nothing more"])]
            lines += [f"    and {len(side) - SHOWN} more"] if len(side) > SHOWN else []
        return "\n".join(lines)


class Comparison:
    def __init__(self, script: Script, stock: Transcript, contender: Contender, intended: Sequence[Intended]) -> None:
        self.stock, self._contender = stock, contender
        self._spells = {client: spells(script, stock, client) for client in stock if client != BROKER}
        self._excuses = [row.excuse for row in intended if row.excuse and (contender.plugin or not row.needs_plugin)]

    def after(self, step: int, ours: Transcript) -> list[Difference]:
        found = (self._in_spell(by_step[step], ours[client]) for client, by_step in self._spells.items())
        return [difference for difference in found if difference]

    def is_due(self, step: int, ours: Transcript) -> bool:
        """Whether ours may only be late."""
        for client, by_step in self._spells.items():
            spell = by_step[step]
            stock, seen = spell.part_of(self.stock[client]), spell.part_of(ours[client])
            if spell.over and _first_deliveries(stock) - _first_deliveries(seen):
                return True
        return any(found.kind == "missing" for found in self.after(step, ours))

    def of_brokers(self, ours: Transcript) -> list[Difference]:
        """Ours failed to start, crashed or ended badly."""
        signature = Signature(self._contender.name, "extra", "FAILURE", frozenset())
        return [Difference(signature, BROKER, ours[BROKER][0].step, [], ours[BROKER])]

    def _in_spell(self, spell: Spell, seen: list[Seen]) -> Difference | None:
        stock, ours = spell.part_of(self.stock[spell.client]), spell.part_of(seen)
        for excuse in self._excuses:
            if stock != ours:
                stock, ours = excuse(spell, stock, ours)
        if stock == ours:
            return None
        start = next((n for n, pair in enumerate(zip(stock, ours, strict=False)) if pair[0] != pair[1]), None)
        start = min(len(stock), len(ours)) if start is None else start
        stock, ours = stock[start:], ours[start:]
        kind, involved = _diagnose(stock, ours)
        signature = Signature(self._contender.name, kind, involved[0].kind, _traits(spell, involved))
        return Difference(signature, spell.client, spell.last, stock, ours)


def _first_deliveries(side: list[Seen]) -> Counter[Content]:
    return Counter(seen.message for seen in side if seen.message and not seen.resent)


def _diagnose(stock: list[Seen], ours: list[Seen]) -> tuple[str, list[Seen]]:
    """Returns the kind of difference, and the packets that show it."""
    in_stock, in_ours = (Counter(replace(seen, step=0) for seen in side) for side in (stock, ours))
    missing, extra = list(in_stock - in_ours), list(in_ours - in_stock)
    if missing and extra:
        return "changed", [missing[0], extra[0]]
    if missing or extra:
        return "missing" if missing else "extra", (missing or extra)[:1]
    topics = {seen.message.topic for seen in stock if seen.message}
    for topic in sorted(topics):
        one, other = ([seen for seen in side if seen.message and seen.message.topic == topic] for side in (stock, ours))
        for pair in zip(one, other, strict=True):
            if pair[0].content != pair[1].content:
                return "topic-order", list(pair)
    return "order", [stock[0], ours[0]]


def _traits(spell: Spell, involved: list[Seen]) -> frozenset[str]:
    config, actions = spell.script.config, {step["do"] for step in spell.steps}
    settings = spell.settings
    messages = [seen.content for seen in involved if seen.content]
    restarted = any(step["do"] == "restart" for step in spell.script.steps[: spell.last + 1])
    traits = {
        "large": any(map(spell.is_large, messages)),
        "qos0": any(message.qos == 0 for message in messages),
        "qos2": any(message.qos == 2 for message in messages),
        "retained": any(message.retain for message in messages),
        "expiring": any("expires at" in message.properties for message in messages),
        "dollar-topic": any(message.topic.startswith("$") for message in messages),
        "dup": any("DUP" in seen.detail for seen in involved),
        "held": spell.held,
        "away": spell.away,
        "reload": "reload" in actions,
        "packet-limit": spell.asked("MaximumPacketSize"),
        "window": spell.asked("ReceiveMaximum") or any(name.startswith("max_inflight") for name in settings),
        "queue-limit": any(name.startswith("max_queued") and value for name, value in settings.items()),
        "neighbour": bool(config.get("neighbour")),
        "budget": "memory_budget" in config.get("lanes", {}),
        f"restart-{config.get('persistence')}": restarted and "persistence" in config,
    }
    return frozenset(name for name, present in traits.items() if present)
