"""The budget and the spool fit whatever limits the broker has, and unlikely sizes are pointed out."""

import pytest

from broker.backlogs import KB, MB, UNLIMITED, expect_all, is_sanitized, publish_all, subscriber


def keeps_a_backlog(broker, count):
    subscriber(broker, "away", clean=False).disconnect()
    publish_all(broker.connect(), range(count), 500 * KB)
    expect_all(broker.connect("away", clean=False), range(count), 500 * KB)


def test_auto_heeds_memory_limit(start_broker):
    broker = start_broker(f"{UNLIMITED}memory_limit {16 * MB}")
    assert broker.log_lines("The memory budget is 8 ?MB")
    keeps_a_backlog(broker, 60)


@pytest.mark.parametrize(("limit", "limit_bytes", "count"), [("as", 256 * MB, 160), ("data", 96 * MB, 220)])
def test_auto_heeds_a_resource_limit(start_broker, make_broker, monkeypatch, limit, limit_bytes, count):
    # A sanitizer maps terabytes, and so can start under no limit that is lower.
    limit_bytes = 1 << 60 if is_sanitized(start_broker()) else limit_bytes
    broker = make_broker(UNLIMITED)
    command = ["prlimit", f"--{limit}={limit_bytes}", f"--stack={8 * MB}:", *broker._command()]
    monkeypatch.setattr(broker, "_command", lambda: command)
    broker.start()
    keeps_a_backlog(broker, count)
    assert is_sanitized(broker) or broker.log_lines("moving to the spool")


@pytest.mark.parametrize(
    ("value", "warning"),
    [
        ("20", "spool_limit is 20 bytes, .* Did you mean 20MB or 20GB"),
        ("2048", "spool_limit is 2048 bytes, .* Did you mean 2048MB"),
        ("20k", "spool_limit is 20480 bytes, .* Did you mean 20MB or 20GB"),
        ("3072GB", "spool_limit is more than the .* that is free in"),
    ],
)
def test_an_unlikely_spool_limit_is_pointed_out(start_broker, value, warning):
    assert start_broker(spool_limit=value).log_lines(warning)


@pytest.mark.parametrize("value", ["0", "1MB", "auto"])
def test_a_likely_spool_limit_is_not(start_broker, value):
    assert not start_broker(spool_limit=value).log_lines("spool_limit is")
