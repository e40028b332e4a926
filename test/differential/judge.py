"""Decides whether a script shows a difference: only if it repeats, and stock agrees with itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .compare import Comparison, Difference, Signature
from .intended import INTENDED, Intended
from .play import play
from .script import Script
from .seen import BROKER, Transcript
from .stage import OURS, STOCK, Contender

# How long a broker may sleep on a message that is due: at a first look, and before that counts.
GLANCE_S = 0.05
PATIENCE_S = 1.0
REPEATS = 2


class NoOracle(Exception):
    """Stock failed on this script, or played it in two ways."""


@dataclass(frozen=True)
class Judge:
    contenders: Sequence[Contender] = OURS
    intended: Sequence[Intended] = INTENDED

    def differences(self, script: Script, matters: Callable[[Signature], bool] = lambda _: True) -> list[Difference]:
        """One of each signature, from the first contender that has any."""
        stock = self.oracle(script)
        for contender in self.contenders:
            glimpsed = self.glance(script, contender, stock)
            if any(matters(found.signature) or found.kind == "missing" for found in glimpsed) and (
                confirmed := self._confirm(script, contender, stock, matters)
            ):
                return confirmed
        return []

    def oracle(self, script: Script) -> Transcript:
        for row in self.intended:
            script = row.for_stock(script) if row.for_stock else script
        transcript = play(script, STOCK).transcript
        if transcript[BROKER]:
            raise NoOracle(f"stock failed at {transcript[BROKER][0]}")
        if any(seen.kind == "SILENCE" for side in transcript.values() for seen in side):
            raise NoOracle("stock left a ping unanswered")
        return transcript

    def glance(
        self, script: Script, contender: Contender, stock: Transcript, patience_s: float = GLANCE_S
    ) -> list[Difference]:
        """One play, whose differences may be chance."""
        return play(script, contender, Comparison(script, stock, contender, self.intended), patience_s).differences

    def _confirm(
        self, script: Script, contender: Contender, stock: Transcript, matters: Callable[[Signature], bool]
    ) -> list[Difference]:
        lasting: dict[Signature, Difference] = {}
        for repeat in range(REPEATS):
            # Backwards, to keep the first of each signature.
            again = self.glance(script, contender, stock, PATIENCE_S)[::-1]
            lasting = {
                found.signature: found
                for found in again
                if matters(found.signature) and (repeat == 0 or found.signature in lasting)
            }
            if not lasting:
                return []
        if any(self.oracle(script) != stock for _ in range(REPEATS)):
            raise NoOracle("stock does not agree with itself")
        return sorted(lasting.values(), key=lambda found: found.step)
