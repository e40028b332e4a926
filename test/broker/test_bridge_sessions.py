"""A bridge's session and subscriptions across a restart."""

import contextlib

import pytest

from broker.bridging import FarEnd, Link, connection

NO_MATCHING_SUBSCRIBERS = 0x10


def payloads_through_the_end(far, publisher):
    far.client.subscribe("m/#", 1)
    publisher.publish("m/a", "end")
    while not far.delivered or far.delivered[-1].payload != b"end":
        far.read_frame()
    return [record.payload for record in far.delivered[:-1]]


def wait_journaled(far):
    """A message is settled by a commit, which comes after all earlier ones."""
    far.send_message(far.connections, "elsewhere", b"")
    far.wait_settled()


@pytest.mark.parametrize("kill", [True, False], ids=["killed", "stopped"])
@pytest.mark.parametrize("persistence", [None, "builtin", "sqlite"])
def test_what_the_listening_end_takes_after_a_restart_crosses(start_broker, tmp_path, persistence, kill):
    cloud = start_broker("log_type all", persistence=persistence, spool_dir=tmp_path)
    with contextlib.closing(Link(cloud.port)) as link:
        subscriber = start_broker(connection(link.port, "topic m/# in 1")).connect()
        subscriber.subscribe("m/#", 1)
        cloud.wait_log("Sending SUBACK to up")
        link.up = False
        link.cut()
        cloud.wait_log("Client up .*(closed|disconnected)")
        for number in range(3):
            cloud.connect().publish("m/a", str(number))
            cloud.restart(kill=kill)
        cloud.connect().publish("m/a", "3")
        link.up = True
        cloud.wait_log("Sending SUBACK to up")
        cloud.connect().publish("m/a", "end")
        assert list(iter(lambda: subscriber.receive().payload, b"end")) == [b"0", b"1", b"2", b"3"]


def test_a_subscription_newer_than_the_saved_session_is_restored(start_broker):
    broker = start_broker(persistence="builtin")
    far = FarEnd(broker)
    far.connect()
    broker.restart()
    far.connect()
    far.client.subscribe("m/#", 1)
    wait_journaled(far)
    broker.restart(kill=True)
    broker.connect().publish("m/a", "waited")
    far.connect()
    assert payloads_through_the_end(far, broker.connect()) == [b"waited"]


def test_a_restored_session_is_under_the_acl_of_its_user_and_listener(start_broker, tmp_path):
    (tmp_path / "acl").write_text("topic write #\nuser site\ntopic readwrite #\ntopic deny m/secret\n")
    broker = start_broker(f"per_listener_settings true\nacl_file {tmp_path}/acl", spool_dir=tmp_path)
    far = FarEnd(broker)
    far.connect(username="site")
    far.client.subscribe("m/#", 1)
    wait_journaled(far)
    broker.restart(kill=True)
    publisher = broker.connect()
    publisher.publish("m/secret", "denied")
    publisher.publish("m/a", "allowed")
    far.connect(username="site")
    assert payloads_through_the_end(far, publisher) == [b"allowed"]


@pytest.mark.parametrize("ending", ["unsubscribe", "clean start", "expiry"])
def test_an_ended_subscription_is_not_restored(start_broker, tmp_path, ending):
    broker = start_broker(spool_dir=tmp_path)
    far = FarEnd(broker)
    far.connect(expiry_s=1 if ending == "expiry" else 600)
    far.client.subscribe("m/#", 1)
    if ending == "unsubscribe":
        far.client.unsubscribe("m/#")
    elif ending == "clean start":
        far.connect(clean=True, expiry_s=600)
    else:
        far.client.close()
        broker.wait_log("Expiring client far")
    broker.restart()
    broker.connect().publish("m/a", "unwanted")
    far.connect()
    assert payloads_through_the_end(far, broker.connect()) == []


@pytest.mark.parametrize("waiting", [[], [b"old"]], ids=["empty", "backlog"])
@pytest.mark.parametrize("persistence", ["builtin", "sqlite"])
def test_a_renamed_connection_takes_no_new_messages(start_broker, tmp_path, persistence, waiting):
    cloud = start_broker(persistence="builtin")
    cloud.connect("kept", clean=False).subscribe("m/#", 1)
    cloud.stop()
    original = connection(cloud.port, "topic m/# out 1")
    edge = start_broker(original, persistence=persistence, spool_dir=tmp_path)
    edge.connect().ping()
    for payload in waiting:
        edge.connect().publish("m/a", payload)
    edge.config = connection(cloud.port, "topic other/# out 1", name="renamed")
    for _ in range(2):
        edge.restart()
        edge.connect().publish("m/a", "new")
        (warning,) = edge.log_lines("no longer configured")
        assert "Bridge local.up " in warning
        assert f" {len(waiting)} message(s)" in warning
    cloud.start()
    edge.config = original
    edge.restart()
    edge.connect().publish("m/a", "end")
    subscriber = cloud.connect("kept", clean=False)
    assert list(iter(lambda: subscriber.receive().payload, b"end")) == waiting
    assert not edge.log_lines("Bridge local.up is no longer configured")


@pytest.mark.parametrize("persistence", ["builtin", "sqlite"])
def test_a_removed_connection_expires_with_its_session(make_broker, start_broker, tmp_path, persistence):
    config = connection(make_broker().port, "topic m/# out 1")
    edge = start_broker(config, persistence=persistence, spool_dir=tmp_path, bridge_expiry="1s")
    edge.connect().publish("m/a", "old")
    edge.config = ""
    edge.restart()
    edge.wait_log("Bridge local.up has been away .* 1 message.* expired")
    for _ in range(3):
        publisher = edge.connect()
        assert publisher.publish("m/a", "new") == NO_MATCHING_SUBSCRIBERS
        edge.restart()
