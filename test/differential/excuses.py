"""How each intended difference is taken out of a comparison, and nothing else with it.

Best, the script says the same to stock in other words, and the transcripts must then be equal. Otherwise an excuse gets
one spell's two transcripts, and returns them without that difference.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .script import MOUNT_POINT, Script, Step
from .seen import UNKNOWN_ALIAS, Content, Seen, will_serial
from .spell import Spell

Sides = tuple[list[Seen], list[Seen]]  # stock's and ours

ACKS = ("PUBACK", "PUBREC", "PUBREL", "PUBCOMP")


class Parted(Exception):
    """An intended difference has left the two brokers in different states, so the rest cannot be compared."""


def _messages(side: list[Seen]) -> list[Content]:
    return [seen.message for seen in side if seen.message and not seen.resent]


def _retained(side: list[Seen]) -> list[Content]:
    return [message for message in _messages(side) if message.retain]


def _without(side: list[Seen], messages: set[Content]) -> list[Seen]:
    return [seen for seen in side if seen.content not in messages]


def _published(spell: Spell) -> list[dict[str, Any]]:
    """By anyone so far, Wills included."""
    steps = spell.script.steps[: spell.last + 1]
    return [message for step in steps for message in step.get("messages", [step["will"]] if "will" in step else [])]


def _may_expire(spell: Spell, message: Content) -> bool:
    """An MQTT 3 client is not told."""
    expiring = (one["topic"] for one in _published(spell) if "MessageExpiryInterval" in one.get("properties", {}))
    return "expires at" in message.properties or (not message.properties and message.topic in expiring)


def _may_lack(spell: Spell, side: list[Seen], message: Content) -> bool:
    """Whether a message that one broker sent could, in the other, be waiting for acks still, or have ended waiting."""
    if not spell.held or not spell.over:
        return spell.held
    sent_at = min(seen.step for seen in side if seen.message == message)
    since = {step["do"] for step in spell.script.steps[sent_at + 1 : spell.last + 1]}
    connacks = [seen for seen in side if seen.kind == "CONNACK" and seen.step > sent_at]
    return (
        any(seen.detail.startswith("00") for seen in connacks)  # no session is present
        or ("wait" in since and _may_expire(spell, message))
        or (bool(connacks) and ("acl" in spell.script.config or spell.asked("MaximumPacketSize")))
        or ("restart" in since | {spell.script.steps[sent_at]["do"]} and not message.qos)
    )


def _each_connect(script: Script, edit: Callable[[Step], Step]) -> Script:
    return replace(script, steps=[edit(step) if step["do"] == "connect" else step for step in script.steps])


def packet_size(script: Script) -> Script:
    def one_less(step: Step) -> Step:
        limit = step.get("properties", {}).get("MaximumPacketSize")
        return step | {"properties": step["properties"] | {"MaximumPacketSize": limit - 1}} if limit else step

    return _each_connect(script, one_less)


def will_delay(script: Script) -> Script:
    def no_delay(step: Step) -> Step:
        lasts = step.get("properties", {}).get("SessionExpiryInterval", step.get("keep"))
        if lasts or "WillDelayInterval" not in step.get("will", {}).get("properties", {}):
            return step
        return step | {"will": step["will"] | {"properties": step["will"]["properties"] | {"WillDelayInterval": 0}}}

    return _each_connect(script, no_delay)


def will_on_time(spell: Spell, stock: list[Seen], ours: list[Seen]) -> Sides:
    """The cases that stock cannot be told: a later step ends the session, or a Will with a shorter delay is waiting."""
    steps = spell.script.steps[: spell.last + 1]
    delays = [step.get("will", {}).get("properties", {}).get("WillDelayInterval", 0) for step in steps]
    serials = {message.serial for message in _messages(ours)}
    for number, delay in enumerate(delays):
        # A retained one also takes a place in the order of retained messages.
        kept = delay and steps[number]["will"].get("retain") and _retained(stock) != _retained(ours)
        if kept or (delay and will_serial(number) in serials):
            later = (step for step in steps[number + 1 :] if step.get("client") == steps[number]["client"])
            if any(map(_ends_session, later)) or any(0 < other < delay for other in delays):
                raise Parted
    return stock, ours


def _ends_session(step: Step) -> bool:
    if step["do"] == "connect":
        return not step.get("keep")
    return bool(step.get("properties", {}).get("SessionExpiryInterval") == 0)


def empty_frame(script: Script) -> Script:
    nothing = {"do": "wait", "seconds": 0}
    return replace(script, steps=[nothing if step["do"] == "empty_frame" else step for step in script.steps])


def lost_alias(spell: Spell, stock: list[Seen], ours: list[Seen]) -> Sides:
    topics = {replace(message, topic=UNKNOWN_ALIAS): message for message in _messages(ours)}
    named = [replace(seen, content=topics.get(seen.content, seen.content)) if seen.content else seen for seen in stock]
    # The rest fitted only because they lacked their topic.
    return _without(named, {message for message in _messages(named) if message.topic == UNKNOWN_ALIAS}), ours


def dup_flag(spell: Spell, stock: list[Seen], ours: list[Seen]) -> Sides:
    if spell.script.config.get("persistence") != "sqlite" or all(step["do"] != "restart" for step in spell.steps):
        return stock, ours
    # SQLite keeps one flag for all of a session's copies of a message.
    resent = {seen.content for seen in stock if seen.resent}

    def flagged(side: list[Seen]) -> list[Seen]:
        return [replace(seen, detail="DUP") if seen.message in resent and not seen.resent else seen for seen in side]

    stock = [replace(seen, detail=seen.detail or "DUP") if seen.resent else seen for seen in stock]
    return flagged(stock), flagged(ours)


def last_words(spell: Spell, stock: list[Seen], ours: list[Seen]) -> Sides:
    closes = {seen.step: place for place, seen in enumerate(stock) if seen.kind == "CLOSED"}
    own = {
        seen.message
        for place, seen in enumerate(stock)
        if seen.message and place < closes.get(seen.step, 0)
        if spell.script.steps[seen.step].get("client") == spell.client or spell.is_own_will(seen.message)
    }
    # Stock wrote it after a WebSocket's close frame.
    own |= {message for message in _messages(ours) if closes and spell.is_own_will(message)}
    return _without(stock, own), _without(ours, own)


def _surplus(stock: list[Seen], ours: list[Seen]) -> set[Content]:
    return set(Counter(_messages(ours)) - Counter(_messages(stock)))


def _part_if_ours_has_more(stock: list[Seen], ours: list[Seen]) -> None:
    def others(side: list[Seen]) -> list[Seen]:
        return [seen for seen in side if not seen.content]

    if not _surplus(ours, stock) and others(stock) == others(ours):
        raise Parted


def qos0_room(spell: Spell, stock: list[Seen], ours: list[Seen]) -> Sides:
    if "max_queued_bytes" not in spell.settings and "max_inflight_bytes" not in spell.settings:
        return stock, ours
    if not any(seen.unacknowledged or (seen.message and seen.message.qos) for seen in stock):
        return stock, ours
    kept = {message for message in _surplus(stock, ours) if not message.qos}
    return _without(stock, kept), _without(ours, kept)


def cleared_place(spell: Spell, stock: list[Seen], ours: list[Seen]) -> Sides:
    retained = (message for message in _published(spell) if message.get("retain"))
    cleared = any(one.get("size") == 0 or "MessageExpiryInterval" in one.get("properties", {}) for one in retained)
    theirs, mine = _retained(stock), _retained(ours)
    # The order also decides which of them come before a slot is lost.
    if cleared and theirs != mine and (Counter(theirs) == Counter(mine) or _can_lose_slots(spell)):
        raise Parted
    return stock, ours


def all_retained(spell: Spell, stock: list[Seen], ours: list[Seen]) -> Sides:
    limited = any(spell.settings.get(name) for name in ("max_queued_messages", "max_queued_bytes"))
    subscribed = any(step["do"] == "subscribe" and step["client"] == spell.client for step in spell.steps)
    if limited and subscribed and any(message.retain for message in _messages(ours)) and _surplus(stock, ours):
        _part_if_ours_has_more(stock, ours)
    return stock, ours


def _can_lose_slots(spell: Spell) -> bool:
    denied = spell.script.config.get("neighbour") and any(one["topic"] == "m/secret" for one in _published(spell))
    connects = list(spell.script.taken("connect", spell.client))
    rechecked = "acl" in spell.script.config and len(connects) > 1
    return bool(denied) or rechecked or spell.asked("MaximumPacketSize")


def _stock_kept_what_it_could_not_send(spell: Spell, stock: list[Seen], ours: list[Seen]) -> bool:
    """Behind a lost slot, until a connection on other terms could take it."""
    connects = list(spell.script.taken("connect", spell.client))
    limits = [step.get("properties", {}).get("MaximumPacketSize") for step in connects]
    was_mounted = any(step.get("via") == "mounted" for step in connects)

    def was_unsendable(message: Content) -> bool:
        too_large = any(
            limit and message.size + len(message.topic) + len(message.properties) > limit for limit in limits
        )
        return message.qos > 0 and (too_large or (was_mounted and len(message.topic) <= len(MOUNT_POINT)))

    missing = _surplus(ours, stock)
    return any(seen.kind == "CONNACK" for seen in stock) and bool(missing) and all(map(was_unsendable, missing))


def freed_slot(spell: Spell, stock: list[Seen], ours: list[Seen]) -> Sides:
    queued_qos0 = (
        spell.settings.get("queue_qos0_messages") and len(list(spell.script.taken("connect", spell.client))) > 1
    )
    pairs = zip(_messages(stock), _messages(ours), strict=False)
    passed = next((one.qos and not other.qos and one.topic != other.topic for one, other in pairs if one != other), 0)
    if ((queued_qos0 or _can_lose_slots(spell)) and _is_behind(stock, ours)) or (queued_qos0 and spell.away and passed):
        _part_if_ours_has_more(stock, ours)
    if _stock_kept_what_it_could_not_send(spell, stock, ours):
        raise Parted
    return stock, ours


def expired_in_flight(spell: Spell, stock: list[Seen], ours: list[Seen]) -> Sides:
    waited = spell.held and not spell.over and any(step["do"] == "wait" for step in spell.steps)
    expired = any(message.qos and _may_expire(spell, message) for message in _messages(ours))
    if waited and expired and any(message.qos for message in _surplus(ours, stock)):
        raise Parted
    return stock, ours


def restored_copies(spell: Spell, stock: list[Seen], ours: list[Seen]) -> Sides:
    restarted = any(step["do"] == "restart" for step in spell.steps) and spell.script.config.get("persistence")
    if restarted == "sqlite" and spell.settings.get("allow_duplicate_messages") is False:
        theirs, mine = (Counter(seen.message.serial for seen in side if seen.message) for side in (stock, ours))
        if mine > theirs and set(mine) == set(theirs):
            raise Parted
    return stock, ours


def _is_behind(stock: list[Seen], ours: list[Seen]) -> bool:
    """Whether ours sent a message that stock lacked, or sent only after acks had made room."""
    if _surplus(stock, ours):
        return True
    widest = [max((seen.unacknowledged for seen in side if seen.message), default=0) for side in (stock, ours)]
    return widest[0] < widest[1]


def topic_order(spell: Spell, stock: list[Seen], ours: list[Seen]) -> Sides:
    in_stock, in_ours = _messages(stock), _messages(ours)
    passing = {seen.message for seen in stock if seen.message and not seen.message.qos and seen.unacknowledged}
    stayed = set()
    for message in passing:
        if in_ours.count(message) < in_stock.count(message):
            if _may_lack(spell, stock, message) and _may_have_a_leader(spell, message):
                stayed.add(message)
        elif in_ours.count(message) == in_stock.count(message):
            ahead = Counter(in_ours[: len(in_ours) - in_ours[::-1].index(message)])
            ahead -= Counter(in_stock[: len(in_stock) - in_stock[::-1].index(message)])
            steps = [max(seen.step for seen in side if seen.message == message) for side in (stock, ours)]
            waited = spell.held and steps[0] < steps[1] and _may_have_a_leader(spell, message)
            if waited or any(other.qos and _must_precede(other, message) for other in ahead):
                stayed.add(message)
    return _without(stock, stayed), _without(ours, stayed)


def _may_have_a_leader(spell: Spell, message: Content) -> bool:
    if message.serial < 0 or spell.settings.get("upgrade_outgoing_qos"):
        return True
    spellings = (message.topic, MOUNT_POINT + message.topic, message.topic.removeprefix(MOUNT_POINT))
    return any(other.get("qos") and other["topic"] in spellings for other in _published(spell))


def _must_precede(one: Content, other: Content) -> bool:
    unknown = min(one.serial, other.serial) <= 0 or one.retain or other.retain
    return other.serial < 0 or (one.topic == other.topic and (unknown or one.serial <= other.serial))


def _without_qos0_behind_the_spool(spell: Spell, stock: list[Seen], ours: list[Seen]) -> Sides:
    """Those that passed a full window in stock must still arrive, once the client acknowledges."""
    passing = {seen.message for seen in stock if seen.message and not seen.message.qos and seen.unacknowledged}
    late = passing - _surplus(stock, ours) - (_surplus(ours, stock) if spell.over else set())
    return _without(stock, late), _without(ours, late)


def burst_order(spell: Spell, stock: list[Seen], ours: list[Seen]) -> Sides:
    in_stock, in_ours = _messages(stock), _messages(ours)
    if "memory_budget" in spell.script.config.get("lanes", {}):
        stock, ours = _without_qos0_behind_the_spool(spell, stock, ours)
        in_stock, in_ours = _messages(stock), _messages(ours)
    if spell.held or Counter(in_stock) != Counter(in_ours):
        return stock, ours

    def ahead(side: list[Content], message: Content) -> Counter[Content]:
        return Counter(other for other in side[: side.index(message)] if other.qos)

    def kept_its_place(message: Content) -> bool:
        there, here = ahead(in_stock, message), ahead(in_ours, message)
        return there < here and all(message.serial <= 0 or other.serial <= message.serial for other in here - there)

    def in_place(side: list[Seen]) -> list[Seen]:
        """Each topic and each QoS keep their order."""
        deliveries = [seen for seen in side if seen.message]
        return [
            *_without(side, stayed),
            *sorted(deliveries, key=lambda seen: seen.message.topic if seen.message else ""),
            *(seen for seen in deliveries if seen.message and not seen.message.qos),
        ]

    stayed = {message for message in in_stock if not message.qos and kept_its_place(message)}
    return (in_place(stock), in_place(ours)) if stayed else (stock, ours)


def small_first(spell: Spell, stock: list[Seen], ours: list[Seen]) -> Sides:
    large_topics = {message.topic for message in _messages(stock + ours) if spell.is_large(message)}
    # Only acks tell a Unix socket's speed, and these clients are slow to give them.
    seems_slow = any(spell.script.steps[number].get("via") == "unix" for number in spell.connects)
    if not large_topics or not (spell.held or (seems_slow and any(seen.unacknowledged for seen in ours))):
        return stock, ours
    uneven = {message for message in _surplus(stock, ours) if _may_lack(spell, ours, message)}
    uneven |= {message for message in _surplus(ours, stock) if message.qos and _may_lack(spell, stock, message)}

    def what_keeps_its_order(side: list[Seen]) -> list[Seen]:
        """Each topic; the large messages; the topics that have none; and all that is not a delivery."""
        firsts = [replace(seen, step=0) for seen in _without(side, uneven) if seen.message and not seen.resent]
        lanes = [
            ((spell.is_large(seen.message), seen.message.qos > 0), seen)
            for seen in firsts
            if seen.message and (spell.is_large(seen.message) or seen.message.topic not in large_topics)
        ]
        return [
            *sorted(firsts, key=lambda seen: seen.message.topic if seen.message else ""),
            *(seen for _, seen in sorted(lanes, key=lambda pair: pair[0])),
            *(seen for seen in side if seen.kind not in ("PUBLISH", "PUBREL")),
        ]

    return what_keeps_its_order(stock), what_keeps_its_order(ours)


def acks_first(spell: Spell, stock: list[Seen], ours: list[Seen]) -> Sides:
    may_pause = "memory_budget" in spell.script.config.get("lanes", {})

    def place(seen: Seen) -> tuple[int, bool, bool, bool]:
        return seen.step, seen.kind == "PUBREL", seen.kind not in ACKS, may_pause and seen.kind == "PUBREC"

    return sorted(stock, key=place), sorted(ours, key=place)
