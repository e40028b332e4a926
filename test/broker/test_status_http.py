"""The status server: what it reports, whom it answers, and that no reader can harm the broker."""

import base64
import fcntl
import json
import os
import re
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from broker.backlogs import KB, MB, UNLIMITED, publish_until_paused, subscriber
from broker.bridging import connection
from broker.harness import HOLDING, PATIENCE_S, ROOT, StartFailed, relieve, wait_until
from broker.watching import AWKWARD_ID, LARGE_BYTES, Watched

needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool, from Prometheus")


def promtool(*arguments, text=None):
    result = subprocess.run(["promtool", *map(str, arguments)], input=text, text=True, capture_output=True)
    assert result.returncode == 0, result.stdout + result.stderr


def basic(credential):
    return "Basic " + base64.b64encode(credential.encode()).decode()


def test_metrics_follow_messages_from_held_to_sent(make_broker):
    watched = Watched(make_broker(**HOLDING))
    slow = watched.hold("slow", ["a", "b"])
    slow.subscribe("small")
    slow.publish("small", "12345")
    assert slow.receive().topic == "small"

    held = {
        "lanes_congested_subscribers": 1,
        "lanes_held_messages": 2,
        "lanes_held_bytes": 2 * LARGE_BYTES,
        'lanes_waiting_messages{lane="large"}': 2,
        'lanes_waiting_messages{lane="small"}': 0,
        'lanes_sent_bytes_total{lane="small"}': 5,
        'lanes_wait_seconds_count{lane="small"}': 1,
        'lanes_wait_seconds_count{lane="large"}': 0,
        'lanes_client_waiting_bytes{client="slow",lane="large"}': 2 * LARGE_BYTES,
        'lanes_client_info{client="slow",site="127.0.0.1",reason="congestion"}': 1,
    }
    metrics = watched.metrics()
    assert {series: metrics.get(series) for series in held} == held
    waited_s = metrics['lanes_oldest_wait_seconds{lane="large"}']
    assert waited_s > 0

    relieve(slow)
    slow.receive_many(2)
    metrics = watched.metrics()
    assert metrics["lanes_held_bytes"] == metrics['lanes_waiting_bytes{lane="large"}'] == 0
    assert metrics['lanes_sent_bytes_total{lane="large"}'] == 2 * LARGE_BYTES
    assert metrics['lanes_wait_seconds_bucket{lane="large",le="+Inf"}'] == 2
    assert metrics['lanes_wait_seconds_sum{lane="large"}'] >= waited_s


def test_status_says_who_is_slow_and_why_but_shows_no_payload(make_broker):
    watched = Watched(make_broker(**HOLDING, bulk="cam/#"))
    watched.broker.connect("calm")
    slow = watched.hold(AWKWARD_ID, [])
    slow.subscribe("cam/#")
    slow.publish('cam/"1"', "the secret picture")

    status = watched.status()
    worst = status["subscribers"][0]
    assert (worst["clientid"], worst["reason"], worst["oldestTopic"]) == (AWKWARD_ID, "congestion", 'cam/"1"')
    assert worst["roundTripSeconds"] > 0.1
    assert status["slowest"] == worst
    assert watched.status("search=CALM")["totalCount"] == 1
    assert "secret" not in json.dumps(status) + watched.get("/metrics")


def test_discards_are_counted_by_reason_and_client(make_broker):
    watched = Watched(make_broker())
    client = watched.broker.connect("picky", properties={"MaximumPacketSize": 100})
    client.subscribe("t")
    watched.broker.connect().publish("t", bytes(200))

    wait_until(lambda: watched.metrics()['lanes_discarded_messages_total{reason="oversize"}'] == 1, "the discard")
    assert watched.metrics()['lanes_client_discarded_messages_total{client="picky"}'] == 1
    assert watched.status("sort=discarded")["subscribers"][0]["discarded"] == {"oversize": 1}


def test_a_full_spool_and_the_publisher_that_it_pauses_are_shown(make_broker):
    watched = Watched(make_broker(UNLIMITED, memory_budget="2MB", spool_limit="3MB"))
    subscriber(watched.broker, "slow")
    publish_until_paused(watched.broker, watched.broker.connect("camera"), 100 * KB)

    metrics = watched.metrics()
    assert (metrics["lanes_memory_budget_bytes"], metrics["lanes_spool_limit_bytes"]) == (2 * MB, 3 * MB)
    assert metrics["lanes_memory_used_bytes"] > MB
    assert 0 < metrics["lanes_spool_used_bytes"] <= 3 * MB
    assert metrics["lanes_paused_publishers"] == metrics['lanes_client_paused{client="camera"}'] == 1
    assert metrics['lanes_client_paused{client="slow"}'] == 0


def test_small_messages_wait_for_the_window(make_broker):
    watched = Watched(make_broker())
    watched.broker.connect("slow", properties={"ReceiveMaximum": 2}).subscribe("#")
    publisher = watched.broker.connect()
    for topic in "abcd":
        publisher.publish(topic)
    wait_until(lambda: watched.status()["slowest"]["smallWaitingMessages"] == 2, "two to be sent")
    slowest = watched.status()["slowest"]
    assert (slowest["reason"], slowest["oldestTopic"], slowest["heldMessages"]) == ("window", "c", 0)


@needs_promtool
def test_metrics_are_valid_and_bounded_whatever_the_clients(make_broker, start_broker):
    watched = Watched(make_broker(connection(start_broker().port, "topic m/# out 1"), **HOLDING))
    promtool("check", "metrics", text=watched.get("/metrics"))

    # The long ids differ only after the place where they are cut, which is inside a character.
    for client_id in [AWKWARD_ID, "x" + "é" * 30_000 + "1", "x" + "é" * 30_000 + "2"]:
        watched.hold(client_id, ["t"])
    for _ in range(100):
        watched.broker.connect()

    text = watched.get("/metrics")
    promtool("check", "metrics", text=text)
    assert len([series for series in watched.metrics() if series.startswith("lanes_client_online{")]) == 50
    assert text.count('lanes_client_online{client="xé') == 2
    assert "lanes_bridge_up{" in text
    assert len(text) < 100_000


@needs_promtool
def test_alerts_fire_when_they_should():
    promtool("test", "rules", ROOT / "test/broker/alerts_test.yml")


@needs_promtool
def test_dashboard_queries_parse(tmp_path):
    panels = json.loads((ROOT / "config/grafana-dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", [])]
    rules = [{"record": f"q{i}", "expr": query.replace("$__rate_interval", "1m")} for i, query in enumerate(queries)]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yml")


@pytest.mark.parametrize("file", ["config/grafana-dashboard.json", "config/prometheus-alerts.yml", "docs/metrics.md"])
def test_metrics_that_files_name_exist(file):
    source = "".join(path.read_text() for path in (ROOT / "plugin/status").glob("*.c"))
    named = set(re.findall(r"\blanes_\w+[a-z]\b", (ROOT / file).read_text()))
    assert named
    assert named - set(re.findall(r"\blanes_\w+", source)) == set()


def test_every_metric_and_discard_reason_is_documented(make_broker, start_broker):
    text = Watched(make_broker(connection(start_broker().port, "topic m/# out 1"))).get("/metrics")
    documented = set(re.findall(r"`(\w+)", (ROOT / "docs/metrics.md").read_text()))
    assert set(re.findall(r"^# TYPE (\w+)", text, re.MULTILINE)) - documented == set()
    explained = set(re.findall(r"`(\w+)`", (ROOT / "docs/troubleshooting.md").read_text()))
    assert set(re.findall(r'reason="(\w+)"', text)) - explained == set()


def test_credential_guards_every_path(make_broker):
    watched = Watched(make_broker(http_credential="ops:pä ss:word"))
    wrong = ["", basic("ops:pä ss:wor"), basic("ops:pä ss:words"), "Basic", "Bearer x", "Basic " + "A" * 3000]
    for path in ["/", "/main.js", "/metrics", "/status.json", "/missing"]:
        for authorization in wrong:
            response, body = watched.request(path, Authorization=authorization)
            assert (response.status, "lanes_" in body) == (401, False)
            assert response.headers["WWW-Authenticate"].startswith("Basic ")
    response, body = watched.request("/metrics", Authorization=basic("ops:pä ss:word"), Host="broker.example")
    assert (response.status, "lanes_info" in body) == (200, True)
    assert "ss:word" not in watched.broker.log


def test_without_a_credential_only_the_machines_own_names_are_answered(make_broker):
    watched = Watched(make_broker())
    hosts = {"localhost:1": 200, "LOCALHOST": 200, "[::1]:1": 200, "other.example": 403, "127.0.0.1.example:1": 403}
    assert {host: watched.request("/", Host=host)[0].status for host in hosts} == hosts


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"http": "0.0.0.0:9883"}, "http_credential"),
        ({"http": ":9883"}, "http_credential"),
        ({"http": "[::]:9883"}, "http_credential"),
        ({"http": "127.0.0.1"}, "ADDRESS:PORT"),
        ({"http": "::1:9883"}, "ADDRESS:PORT"),
        ({"http": "127.0.0.1:65536"}, "1 to 65535"),
        ({"http": "127.0.0.1:9883", "http_credential": "hunter2"}, "USER:PASSWORD"),
    ],
)
def test_bad_options_fail_the_check(make_broker, options, complaint):
    result = make_broker(**options).test_config()
    assert result.returncode != 0
    assert complaint in result.stdout
    assert "hunter2" not in result.stdout


def test_a_port_in_use_stops_the_start(make_broker):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(StartFailed, match="Address already in use"):
        make_broker(http=f"127.0.0.1:{taken.getsockname()[1]}").start()


def test_bad_requests_get_their_reason(make_broker):
    watched = Watched(make_broker())
    for method, path, status, reason in [
        ("POST", "/metrics", 405, "read-only"),
        ("GET", "/mosquitto.conf", 404, "/metrics"),
        ("GET", "/status.json?sort=colour", 400, "sort must be"),
        ("GET", "/status.json?count=1001", 400, "up to 1000"),
        ("GET", "/status.json?offset=-1", 400, "offset must be"),
        ("GET", "/status.json?colour", 400, "parameters are"),
    ]:
        response, body = watched.request(path, method)
        assert (response.status, reason in body) == (status, True), (path, body)
    response, body = watched.request("/metrics", "HEAD")
    assert (response.status, body) == (200, "")


def test_an_offer_to_change_protocol_is_declined(make_broker):
    watched = Watched(make_broker())
    for protocol in ["h2c", "websocket"]:
        response, body = watched.request("/metrics", Connection="Upgrade", Upgrade=protocol)
        assert (response.status, "lanes_info" in body) == (200, True)
    with socket.create_connection(("127.0.0.1", watched.port), PATIENCE_S) as tunnel:
        tunnel.sendall(f"CONNECT 127.0.0.1:{watched.port} HTTP/1.1\r\n\r\n".encode())
        assert not tunnel.makefile("rb").read().startswith(b"HTTP/1.1 2")


def test_readers_that_stall_or_vanish_do_not_harm_a_ws_client(make_broker):
    watched = Watched(make_broker("log_type all\nwebsockets_log_level 15\nlog_dest topic", transports=["ws"]))
    client = watched.broker.connect(transport="ws")
    client.subscribe("t")
    whole = b"GET /status.json HTTP/1.1\r\n\r\n"
    upgrade = b"GET / HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
    post = b"POST / HTTP/1.1\r\nContent-Length: 99\r\n\r\nhalf"

    # More than the server takes at once.
    readers = [socket.create_connection(("127.0.0.1", watched.port), PATIENCE_S) for _ in range(90)]
    for reader, request in zip(readers, [b"", whole[:9], whole, whole * 3, upgrade, post, bytes(99)] * 8, strict=False):
        reader.sendall(request)
    client.publish("t", "through")
    assert client.receive().payload == b"through"
    for reader in readers:
        reader.close()

    def answers():
        try:
            return watched.status()["totalCount"] == 1
        except ConnectionError:
            return False

    wait_until(answers, "room for another reader")


def test_readers_at_once_see_every_client_that_stays_while_others_leave(make_broker):
    watched = Watched(make_broker())
    # A survey takes several loop turns over these, so some leave just as it is about to visit them.
    leaving = [watched.broker.connect(version=4) for _ in range(600)]
    for number in range(3):
        watched.broker.connect(f"stays{number}")
    with ThreadPoolExecutor(8) as pool:
        answers = [pool.submit(watched.status, "search=stays") for _ in range(32)]
        for answer in answers:
            for client in leaving[256:266]:
                client.reset()
            del leaving[256:266]
            assert answer.result()["totalCount"] == 3


def test_a_scraper_is_told_when_the_broker_is_stuck(make_broker):
    watched = Watched(make_broker())
    watched.get("/metrics")
    # A lease on its configuration keeps a reloading broker waiting. The holder is signalled when it does.
    with watched.broker.config_path.open() as config:
        fcntl.fcntl(config, fcntl.F_SETSIG, signal.SIGURG)  # Ignored by default
        fcntl.fcntl(config, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        os.kill(watched.broker.pid, signal.SIGHUP)
        wait_until(lambda: fcntl.fcntl(config, fcntl.F_GETLEASE) != fcntl.F_WRLCK, "the reload")
        response, body = watched.request("/metrics")
    assert (response.status, body) == (503, "The broker is too busy to answer.\n")
    assert "lanes_info" in watched.get("/metrics")


@pytest.mark.parametrize("spelling", ["{}", "LocalHost:{}", "[127.0.0.1]:{}"])
def test_spellings_of_a_loopback_address(make_broker, spelling):
    broker = make_broker()
    port = broker.free_port()
    broker.options["http"] = spelling.format(port)
    broker.start()
    assert f"http://127.0.0.1:{port}/" in broker.log
    socket.create_connection(("127.0.0.1", port)).close()
