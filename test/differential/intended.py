"""Every way in which we mean to differ from stock. docs/differences.md shows this list. A fault never belongs on it.

A row with `for_stock` or `excuse` has a script in scripts/intended/ that needs it. No script can bring about the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass

from . import excuses
from .excuses import Sides
from .script import Script
from .seen import Seen
from .spell import Spell


@dataclass(frozen=True)
class Intended:
    name: str
    needs_plugin: bool
    stock: str
    ours: str
    excuse: Callable[[Spell, list[Seen], list[Seen]], Sides] | None = None
    for_stock: Callable[[Script], Script] | None = None


# Excuses are applied in this order.
INTENDED = (
    Intended(
        "Maximum Packet Size",
        needs_plugin=False,
        stock="Sends a packet that is one byte over the client's limit",
        ours="Keeps to the limit",
        for_stock=excuses.packet_size,
    ),
    Intended(
        "Alias of an oversize message",
        needs_plugin=False,
        stock="After a message that was too large for the client, uses a topic alias that the client never got",
        ours="Sends the topic",
        excuse=excuses.lost_alias,
    ),
    Intended(
        "Delayed Will",
        needs_plugin=False,
        stock="Waits out the delay after the session has ended, loses the Will at a clean start, and can hold a Will "
        "that is due behind one that is not",
        ours="Publishes it when its delay or its session ends",
        for_stock=excuses.will_delay,
        excuse=excuses.will_on_time,
    ),
    Intended(
        "Empty WebSocket frame",
        needs_plugin=False,
        stock="Takes its header for MQTT data, and closes the connection",
        ours="Skips it",
        for_stock=excuses.empty_frame,
    ),
    Intended(
        "Clearing what is not retained",
        needs_plugin=False,
        stock="Keeps the name of such a topic, or an expired one, in memory, and so its place among retained messages",
        ours="Forgets it",
        excuse=excuses.cleared_place,
    ),
    Intended(
        "Slow reader",
        needs_plugin=False,
        stock="Drops acks and PINGRESP once `max_queued_messages` packets wait for the socket",
        ours="Drops only messages",
    ),
    Intended(
        "Other WebSocket frames",
        needs_plugin=False,
        stock="Misreads a frame header or a pong that comes in pieces, and can send a packet as a pong or a "
        "continuation",
        ours="Reads them, and sends packets in binary frames only",
    ),
    Intended(
        "Stall of the broker",
        needs_plugin=False,
        stock="After a long save or a paused machine, times out clients whose packets wait to be read",
        ours="Does not count that time against a keepalive",
    ),
    Intended(
        "Full disk",
        needs_plugin=False,
        stock="Aborts when a save fails, or keeps a database that lacks subscriptions and retained messages",
        ours="Goes on serving, and keeps the last whole database",
    ),
    Intended(
        "`memory_limit`",
        needs_plugin=False,
        stock="Can end, or shut out the subscribers that would drain it",
        ours="Refuses messages, and still lets clients connect and receive",
    ),
    Intended(
        "Silent name server",
        needs_plugin=False,
        stock="Answers no client while it looks up a bridge's host, unless it was built with `WITH_ADNS`",
        ours="Goes on serving",
    ),
    Intended(
        "`--test-config` or a failed start",
        needs_plugin=False,
        stock="Removes the running broker's Unix socket, and can erase the stored sessions",
        ours="Changes nothing",
    ),
    Intended(
        "Keepalive",
        needs_plugin=True,
        stock="Times out a client that is silent during a long download",
        ours="Counts from when the download last advanced",
    ),
    Intended(
        "DUP flag",
        needs_plugin=True,
        stock="After a restart with SQLite persistence, resends without it",
        ours="Sets it, as MQTT requires",
        excuse=excuses.dup_flag,
    ),
    Intended(
        "Restored copies",
        needs_plugin=True,
        stock="With SQLite persistence and `allow_duplicate_messages false`, a restart drops all but one of an MQTT 5 "
        "session's copies of a message",
        ours="Keeps one for each subscription",
        excuse=excuses.restored_copies,
    ),
    Intended(
        "Expiry in flight",
        needs_plugin=True,
        stock="Gives the slot of an unacknowledged message that has expired to the next, beyond Receive Maximum",
        ours="Waits for its ack",
        excuse=excuses.expired_in_flight,
    ),
    Intended(
        "Closing connection",
        needs_plugin=True,
        stock="Sends a client its own Will, and what it published just before a protocol error, as it closes the "
        "connection",
        ours="Leaves those in the session",
        excuse=excuses.last_words,
    ),
    Intended(
        "QoS 0 and byte limits",
        needs_plugin=True,
        stock="Drops QoS 0 while unacknowledged messages exceed `max_queued_bytes` and `max_inflight_bytes` together",
        ours="Delivers it",
        excuse=excuses.qos0_room,
    ),
    Intended(
        "Acks first",
        needs_plugin=True,
        stock="Sends acks and messages in the order in which they arose",
        ours="An ack passes messages that have not been started, and a PUBREC the acks that a paused publisher is owed",
        excuse=excuses.acks_first,
    ),
    Intended(
        "Order within a topic",
        needs_plugin=True,
        stock="QoS 0 passes QoS 1 and 2 messages that wait for the in-flight window",
        ours="It stays behind those on its own topic, and a Will behind its client's",
        excuse=excuses.topic_order,
    ),
    Intended(
        "QoS 0 in a burst",
        needs_plugin=True,
        stock="When a burst overfills the in-flight window, QoS 0 passes the rest of it, however soon the acks come",
        ours="It may keep its place, if the client acknowledges at once or the backlog is on disk",
        excuse=excuses.burst_order,
    ),
    Intended(
        "Small first",
        needs_plugin=True,
        stock="Sends a backlog oldest first",
        ours="Where the link or the client is slow, or a backlog is long, small messages pass large ones on other "
        "topics. The last in-flight slot is kept for them",
        excuse=excuses.small_first,
    ),
    Intended(
        "Many retained messages",
        needs_plugin=True,
        stock="Drops those of a new subscription's retained messages that exceed the queue limits",
        ours="Delivers them all, and does not count them against the limits",
        excuse=excuses.all_retained,
    ),
    Intended(
        "Lost in-flight slots",
        needs_plugin=True,
        stock="Until the client reconnects, loses a slot for each message that is too large for it or that it may not "
        "have, and for each QoS 0 message that was queued offline; with none left, sends no more QoS 1 or 2",
        ours="Keeps the whole window, and sends QoS 0 without a slot",
        excuse=excuses.freed_slot,
    ),
)


def table(needs_plugin: bool) -> str:
    """As the manual has it."""
    rows = (f"| {row.name} | {row.stock} | {row.ours} |\n" for row in INTENDED if row.needs_plugin == needs_plugin)
    return "| Case | Stock | Lanes |\n|---|---|---|\n" + "".join(rows)
