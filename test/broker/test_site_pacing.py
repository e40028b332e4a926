"""Subscribers behind one slow link take turns at a limited rate. The kernel is the witness, not the clock."""

import statistics

import pytest

from broker.harness import large, wait_until
from broker.shaped_link import LISTENER, shaped_link
from broker.watching import Watched

RATE_BIT_S = 4_000_000
MEMBERS = 10
IMAGE = large(size=250_000)


@pytest.fixture
def link():
    with shaped_link(rate=f"{RATE_BIT_S} bit/s", delay="20 ms", buffer="100 KB") as made:
        yield made


def start(make_broker, **options):
    """Neither a policy nor the end of `max_hold` has a say in when a message goes."""
    return Watched(make_broker(LISTENER, **{"policy": "none", "max_hold": "10m"} | options))


def join(link, name, count, **arguments):
    members = [link.connect(f"{name}{n}", **arguments) for n in range(count)]
    for member in members:
        member.subscribe("m/#")
    return members


def watch_crossing(link):
    """Returns each look at the broker's sockets, until all have delivered the image."""
    looks = []

    def all_delivered():
        looks.append(link.connections())
        return all(each.acked_bytes > len(IMAGE) for each in looks[-1])

    wait_until(all_delivered, "the image to reach every member")
    assert {len(look) for look in looks} == {MEMBERS}
    return looks


def shows_turns(look):
    """One member has all of the image, while the broker has written none of it to another."""
    return any(each.acked_bytes > len(IMAGE) for each in look) and any(each.written_bytes < 1000 for each in look)


def limits_bit_s(look):
    return [each.limit_bit_s for each in look if each.limit_bit_s]


def test_members_take_turns_at_about_the_links_rate_and_the_limit_is_then_lifted(link, make_broker):
    watched = start(make_broker)
    members = join(link, "member", MEMBERS)
    watched.broker.connect().publish("m/image", IMAGE)
    looks = watch_crossing(link)

    assert any(map(shows_turns, looks))
    site_limits = [sum(limits) for limits in map(limits_bit_s, looks) if limits]
    assert site_limits, "no socket was ever limited"
    assert RATE_BIT_S / 3 < statistics.median(site_limits) < RATE_BIT_S * 3
    wait_until(lambda: not limits_bit_s(link.connections()), "every limit to be lifted")
    assert [member.receive().payload for member in members] == [IMAGE] * MEMBERS


def test_on_a_lossy_link_bbr_is_lent_for_a_transfer_and_then_taken_back(link, make_broker):
    watched = start(make_broker)
    members = join(link, "member", 2)
    publisher = watched.broker.connect()
    link.set_loss(0.05)

    def is_lent():
        looks = link.connections()
        if all(each.acked_bytes == each.written_bytes for each in looks):
            publisher.publish("m/image", IMAGE)
        return any(each.is_bbr for each in looks) or watched.broker.log_lines("BBR is not available")

    wait_until(is_lent, "a member to be given BBR, or the kernel to refuse it")
    link.set_loss(0)
    assert [member.receive().payload for member in members] == [IMAGE] * 2
    wait_until(lambda: not any(each.is_bbr for each in link.connections()), "every member to have CUBIC again")


def test_site_prefix_off_ends_turns_and_limits(link, make_broker):
    watched = start(make_broker, site_prefix="off")
    join(link, "member", MEMBERS)
    watched.broker.connect().publish("m/image", IMAGE)
    looks = watch_crossing(link)

    assert not any(map(shows_turns, looks))
    assert not any(map(limits_bit_s, looks))


def test_a_member_that_awaits_its_turn_says_so_and_gets_small_messages(link, make_broker):
    watched = start(make_broker)
    members = {member.id: member for member in join(link, "member", MEMBERS)}
    publisher = watched.broker.connect()
    # Too slow for anyone's turn to end before the rate is put back.
    link.set_rate(20_000)
    publisher.publish("m/image", IMAGE)
    publisher.publish("m/alarm", b"fire")

    def waiting():
        rows = [row for row in watched.status()["subscribers"] if row["reason"] == "site"]
        return [members[row["clientid"]] for row in rows if row["smallSentMessages"] == 1]

    wait_until(lambda: len(waiting()) >= MEMBERS / 2, "most members to wait for the site")
    later = waiting()
    link.set_rate(RATE_BIT_S)
    for member in later:
        assert [message.payload for message in member.receive_many(2)] == [b"fire", IMAGE]


def test_a_turn_is_awaited_no_longer_than_max_hold(link, make_broker):
    watched = start(make_broker, max_hold="2s")
    join(link, "member", MEMBERS)
    # Too slow for anyone's turn to end.
    link.set_rate(20_000)
    watched.broker.connect().publish("m/image", IMAGE)
    wait_until(lambda: all(each.written_bytes > 1000 for each in link.connections()), "every member to be started")


@pytest.mark.parametrize("trouble", ["stops reading", "vanishes", "is taken over"])
def test_a_member_in_trouble_loses_its_turn(link, make_broker, trouble):
    watched = start(make_broker)
    publisher = watched.broker.connect()
    troubled = join(link, "troubled", 4, buffer_bytes=8000)
    # Theirs is the oldest message, so the turns go to them first.
    publisher.publish("m/first", IMAGE)
    healthy = join(link, "healthy", 2)
    publisher.publish("m/second", IMAGE)
    if trouble == "vanishes":
        for member in troubled:
            member.reset()
    elif trouble == "is taken over":
        join(link, "troubled", 4)
    assert [member.receive().payload for member in healthy] == [IMAGE] * 2
