"""Plays a script to one broker, a step at a time, and lets each step's effects die down before the next.

Stock answers a ping after all that it has to send, so rounds of pings are a barrier. Ours may answer ahead of a message
that it is still fetching. So it is compared with stock's transcript after each step, and given time for what is due.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from broker.harness import StartFailed

from .actor import Actor
from .compare import Comparison, Difference
from .excuses import Parted
from .script import Script, Step
from .seen import BROKER, Seen, Transcript, will_serial
from .stage import Contender, Stage

POLL_S = 0.004
LONGEST_WAIT_S = 30  # for a broker that never sleeps


@dataclass
class Performance:
    transcript: Transcript
    differences: list[Difference]
    parted: bool  # an intended difference ended it early


def play(script: Script, contender: Contender, against: Comparison | None = None, patience_s: float = 0) -> Performance:
    """`patience_s` is how long the broker may sleep while something is due. A busy machine does not use it up."""
    return _Player(script, Stage(script, contender), against, patience_s).play()


class _Player:
    def __init__(self, script: Script, stage: Stage, against: Comparison | None, patience_s: float) -> None:
        self._script, self._stage, self._against, self._patience_s = script, stage, against, patience_s
        names = dict.fromkeys(step["client"] for step in script.steps if "client" in step)
        self._actors = {name: Actor(name, stage) for name in names}
        self._transcript: Transcript = {name: actor.seen for name, actor in self._actors.items()}
        self._transcript[BROKER] = []
        self._number = 0
        self._serial = 0

    def play(self) -> Performance:
        differences: list[Difference] = []
        parted = False
        try:
            try:
                self._stage.start()
                for number, step in enumerate(self._script.steps):
                    self._number = number
                    self._take(step)
                    self._settle()
                    differences += self._compare()
                    # After anything but a change of order, the two are no longer in the same state.
                    if any(difference.kind != "order" for difference in differences):
                        break
            except Parted:
                parted = True
            finally:
                self._stage.clear()
        except (AssertionError, OSError, StartFailed) as error:
            self._transcript[BROKER].append(Seen(self._number, "FAILURE", str(error)))
            if self._against:
                differences = self._against.of_brokers(self._transcript) or differences
        finally:
            for actor in self._actors.values():
                actor.abandon()
        return Performance(self._transcript, differences, parted)

    def _take(self, step: Step) -> None:
        for actor in self._actors.values():
            actor.step = self._number
        match step["do"]:
            case "wait":
                self._stage.advance(step.get("seconds", 1))
            case "reload":
                self._stage.reload(step.get("acl", []))
            case "restart":
                self._stage.broker.stop()
                for actor in self._actors.values():
                    actor.await_close()
                self._stage.start()
            case "connect":
                self._actors[step["client"]].connect(step, will_serial(self._number))
            case _ if self._actors[step["client"]].online:
                self._act(self._actors[step["client"]], step)
        if "client" in step:
            self._round([self._actors[step["client"]]])

    def _act(self, actor: Actor, step: Step) -> None:
        actions: dict[str, Callable[[], None]] = {
            "subscribe": lambda: actor.subscribe(step),
            "unsubscribe": lambda: actor.unsubscribe(step),
            "publish": lambda: self._publish(actor, step),
            "release": lambda: self._release(actor, step),
            "hold": lambda: actor.hold(step),
            "ack": actor.answer_oldest,
            "resume": lambda: actor.hold(None),
            "disconnect": lambda: actor.disconnect(step),
            "cut": actor.cut,
            "empty_frame": actor.send_empty_frame,
        }
        actions[step["do"]]()

    def _publish(self, actor: Actor, step: Step) -> None:
        """No subscriber acknowledges anything until the whole burst is routed."""
        wishes: list[dict[str, Any]] = [wish for wish in step["messages"] for _ in range(wish.get("count", 1))]
        serials = [0] * len(wishes)
        # QoS 2 is routed at its PUBREL.
        for index in sorted(range(len(wishes)), key=lambda index: wishes[index].get("qos") == 2):
            late = step.get("unreleased") and wishes[index].get("qos") == 2
            self._serial += 1
            serials[index] = will_serial(len(self._script.steps)) - self._serial if late else self._serial
        earlier_id = actor.last_id
        actor.publish(list(zip(serials, wishes, strict=True)))
        self._await_acks(actor, "PUBACK", "PUBREC")
        if not step.get("unreleased") and any(wish.get("qos") == 2 for wish in wishes):
            actor.release(earlier_id)
            self._await_acks(actor, "PUBCOMP")

    def _release(self, actor: Actor, step: Step) -> None:
        if step.get("again"):
            actor.publish_again()
            self._await_acks(actor, "PUBREC")
        actor.release()
        self._await_acks(actor, "PUBCOMP")

    def _await_acks(self, actor: Actor, *kinds: str) -> None:
        """Ours withholds them while its spool catches up."""

        def count(transcript: Transcript) -> int:
            return sum(seen.step == self._number and seen.kind in kinds for seen in transcript[actor.name])

        self._round([actor])
        if self._against:
            due = count(self._against.stock)
            self._wait(lambda: actor.online and count(self._transcript) < due, lambda: self._round([actor]))

    def _round(self, actors: list[Actor]) -> None:
        for actor in actors:
            actor.ping()
        for actor in actors:
            actor.await_pong()

    def _settle(self) -> None:
        """Clients answer only once nothing more comes, so that a window fills as far as it ever would."""
        talking = list(self._actors.values())
        while talking:
            before = [len(actor.seen) for actor in talking]
            # The first answer may be ahead of what is sent in the same turn of the broker's loop.
            for _ in range(2 if self._against else 1):
                self._round(talking)
            talking = [actor for actor, count in zip(talking, before, strict=True) if len(actor.seen) > count]
            talking = talking or [actor for actor in self._actors.values() if actor.answer()]

    def _compare(self) -> list[Difference]:
        if not (against := self._against):
            return []

        def something_is_due() -> bool:
            return against.is_due(self._number, self._transcript)

        self._wait(something_is_due, self._settle)
        return against.after(self._number, self._transcript)

    def _wait(self, is_due: Callable[[], bool], look: Callable[[], None]) -> None:
        slept_s, deadline = 0.0, time.monotonic() + LONGEST_WAIT_S
        while is_due() and slept_s < self._patience_s and time.monotonic() < deadline:
            # Ever longer pauses: being woken by pings should not be what makes the broker send.
            pause_s = max(POLL_S, slept_s / 2)
            time.sleep(pause_s)
            slept_s += pause_s if self._stage.is_asleep() else 0
            before = sum(map(len, self._transcript.values()))
            look()
            if sum(map(len, self._transcript.values())) > before:
                slept_s = 0
