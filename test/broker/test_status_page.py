"""What the status page says, in a real browser."""

import re

import pytest

from broker.bridging import connection
from broker.browser import CHROMIUM
from broker.harness import HOLDING, large, relieve, wait_until
from broker.page import CLIENTS, CUT_TEXT, FAINT_TEXT, HEADLINE, Race, shown_text, wait_text
from broker.test_quic_bridge import listen, quic_connection
from broker.watching import AWKWARD_ID, Admin, Watched

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs a browser: chromium-headless-shell")

ALL_CLEAR = "Nobody is in trouble."


def tone(browser):
    return browser.run("document.querySelector('#verdict').dataset.tone")


def away(broker, client_id, topic):
    client = broker.connect(client_id, clean=False)
    client.subscribe(topic)
    client.disconnect()


def test_page_names_the_slow_subscriber_as_text_and_follows_it_live(make_broker, browser):
    watched = Watched(make_broker(**HOLDING))
    watched.broker.connect("calm")
    topic = "<script>document.title=2</script>"
    slow = watched.hold(AWKWARD_ID, [topic])

    browser.open(watched.url)
    wait_text(browser, "#verdict", f"on {topic}, has waited")
    assert re.fullmatch(f"{re.escape(AWKWARD_ID)} is .* s behind: its link is congested.*", browser.texts(HEADLINE)[0])
    assert browser.texts(CLIENTS) == [AWKWARD_ID, "calm"]
    assert browser.texts("#subscribers .tag") == ["held", "calm"]
    assert browser.texts("#sites button") == ["127.0.0.1"]
    browser.click(CLIENTS)
    wait_text(browser, ".detail", "1 waiting (49 KB), 0 sent (0 B), 1 held")
    assert browser.texts("main img, main script") == []
    wait_until(lambda: browser.run("document.querySelector('#charts .large + polyline').getBBox().height"), "a chart")

    relieve(slow)
    slow.receive()
    wait_text(browser, ".detail", "0 waiting (0 B), 1 sent (49 KB), 0 held")
    slow.disconnect()
    wait_text(browser, HEADLINE, ALL_CLEAR)
    assert browser.errors() == []
    assert all(url.startswith(watched.url) for url in browser.requested_urls())


def test_the_headline_names_those_far_behind_whatever_the_list_shows(make_broker, browser):
    watched = Watched(make_broker("max_inflight_messages 1"))
    publisher = watched.broker.connect("publisher")
    for number in range(5):
        watched.broker.connect(f"pump-{number}").subscribe(f"m/{number}")
        for _ in range(2):
            publisher.publish(f"m/{number}")
    browser.open(f"{watched.url}#search=publisher")
    wait_text(browser, HEADLINE, "pump-0, pump-1, pump-2 and 2 others are up to")
    wait_text(browser, "#verdict", "Slowest is pump-0: it has not acknowledged earlier messages.")


def test_the_alarm_is_for_real_losses_and_names_who_suffers_them(make_broker, browser):
    watched = Watched(make_broker("max_queued_messages 3", latest_only="position"))
    publisher = watched.broker.connect()
    away(watched.broker, "tracker", "position")
    away(watched.broker, "truck-7", "orders/#")
    for _ in range(10):
        publisher.publish("position")
    browser.open(watched.url)
    wait_text(browser, "#subscribers [data-label=Discarded]", "9")
    assert (browser.texts(HEADLINE), tone(browser)) == ([ALL_CLEAR], "good")

    for number in range(5):
        publisher.publish(f"orders/{number}")
    wait_text(browser, "#discards [data-label=Messages]", "2")
    assert browser.texts(HEADLINE)[0].startswith("Messages for truck-7 are being discarded: the queue is full")
    assert (tone(browser), browser.texts("#discards bdi")) == ("bad", ["truck-7", "orders/4"])

    # An hour later, as the broker would report it, with other discards going on.
    browser.run("""const json = Response.prototype.json;
        Response.prototype.json = async function () {
            const status = await json.call(this);
            return {...status, discards: status.discards.map((row) => ({...row, ageSeconds: 3600}))};
        }""")
    publisher.publish("position")
    wait_text(browser, HEADLINE, ALL_CLEAR)


def test_a_paused_publisher_is_named(make_broker, browser):
    watched = Watched(make_broker(**HOLDING, memory_budget="1MB", spool_limit=0))
    watched.broker.connect("stuck", rcvbuf=4096).subscribe("m/#")
    camera = watched.broker.connect("camera")
    for seed in range(18):
        camera.send_publish("m/frame", large(seed, 200_000))
    browser.open(watched.url)
    wait_text(browser, "#verdict", "camera is paused")
    wait_text(browser, "#verdict", "stuck is")
    assert tone(browser) == "bad"


def test_a_late_message_is_listed_with_its_reasons(make_broker, browser):
    watched = Watched(make_broker(late_after="100ms"))
    away(watched.broker, "pump-7", "alarms/#")
    watched.broker.connect().publish("alarms/7")
    browser.open(watched.url)
    browser.wait_fetches(0)
    watched.broker.connect("pump-7", clean=False).receive()
    wait_text(browser, "#verdict", "A message for pump-7 on alarms/7 was late")
    assert re.search(r"pump-7\s+alarms/7.*\d s offline", shown_text(browser, "#late"), re.DOTALL)


@pytest.mark.parametrize(("stock", "version"), [(False, "mqttv50"), (True, "mqttv50"), (True, "mqttv311")])
def test_a_bridge_shows_its_true_state_and_backlog(make_broker, browser, stock, version):
    cloud = make_broker(stock=stock)
    cloud.start()
    config = connection(cloud.port, "topic m/# out 1", "cleansession false").replace("mqttv50", version)
    watched = Watched(make_broker(config))
    browser.open(watched.url)
    wait_until(lambda: browser.texts("#bridges .tag") == ["up"], "the bridge to connect")
    cloud.stop()
    wait_text(browser, "#bridges .tag", "down")
    publisher = watched.broker.connect()
    for _ in range(200):
        publisher.publish("m/a")
    wait_text(browser, HEADLINE, "Bridge up is down, with 200 messages")
    assert "200 messages" in browser.texts("#bridges [data-label=Backlog]")[0]

    cloud.start()
    wait_text(browser, HEADLINE, ALL_CLEAR)
    wait_until(lambda: browser.texts("#bridges [data-label=Backlog] small") == ["0 messages"], "the backlog to drain")
    assert browser.errors() == []


def test_the_page_says_what_holds_a_bridge_back_and_what_a_transform_does(make_broker, start_broker, browser, tmp_path):
    (tmp_path / "double.jq").write_text(". * 2")
    cloud = start_broker()
    options = {"bridge_quota": "up 200KB/day", "transform": f"up m/n out {tmp_path / 'double.jq'}"}
    watched = Watched(make_broker(connection(cloud.port, "topic m/# out 1"), persistence="builtin", **options))
    browser.open(watched.url)
    wait_text(browser, "#bridges .tag", "up")
    admin = Admin(watched.broker)
    for payload in ("21", "not JSON"):
        admin.client.publish("m/n", payload)
    wait_text(browser, HEADLINE, "Bridge up set aside 1 message")
    assert browser.texts("#transforms .number:is(td)")[:4] == ["2", "1", "0", "1"]

    for seed in range(30):
        admin.client.publish("m/reading", large(seed, 8000))
    wait_text(browser, "#verdict", "quota")
    admin.data("pauseBridge", bridge="up")
    wait_text(browser, "#verdict", "Bridge up is paused by a command")
    assert "of 200 KB quota" in shown_text(browser, "#bridges")
    assert browser.errors() == []


def test_a_backlog_before_a_transform_is_trouble(make_broker, start_broker, browser, tmp_path):
    (tmp_path / "slow.jq").write_text("last(range(100000))")
    cloud = start_broker()
    transform = f"up m out {tmp_path / 'slow.jq'}"
    watched = Watched(make_broker(connection(cloud.port, "topic m out 1"), transform=transform))
    browser.open(watched.url)
    wait_text(browser, HEADLINE, ALL_CLEAR)
    admin = Admin(watched.broker)
    for _ in range(1000):
        admin.client.publish("m", "1")
    wait_text(browser, "#verdict", "Transforms are behind")
    admin.data("purgeBacklog", bridge="up")
    wait_text(browser, HEADLINE, ALL_CLEAR)


def test_a_bridge_says_whether_it_is_connected_by_quic(make_broker, browser):
    cloud = listen(make_broker())
    by_tcp = connection(cloud.port, "topic m out 1", name="other")
    browser.open(Watched(make_broker(f"{quic_connection(cloud, cloud.quic_port, 'topic m out 1')}\n{by_tcp}")).url)
    wait_text(browser, "#bridges", "by QUIC")
    wait_until(lambda: browser.texts("#bridges .tag") == ["up", "up"], "both bridges")
    rows = zip(browser.texts("#bridges b"), browser.texts("#bridges tbody tr"), strict=True)
    assert {name: "by QUIC" in row for name, row in rows} == {"up": True, "other": False}


def test_every_one_of_60_bridges_can_be_reached_and_those_down_come_first(make_broker, start_broker, browser):
    cloud, nowhere = start_broker(), make_broker().port
    names = [f"site-{number:02}" for number in range(60)]
    blocks = [connection(nowhere if name >= "site-55" else cloud.port, "topic m out 1", name=name) for name in names]
    browser.open(Watched(make_broker("\n".join(blocks))).url)
    wait_text(browser, HEADLINE, "Bridges site-55, site-56, site-57 and 2 others are down")
    assert browser.texts("#bridges .tag") == ["down"] * 5 + ["up"] * 5
    seen = []
    for first in range(1, 60, 10):
        wait_text(browser, "#bridges .range", f"{first}\N{EN DASH}")
        seen += browser.texts("#bridges b")
        browser.click("#bridges .turn:last-child")
    assert sorted(seen) == names
    browser.type("#search", "site-42")
    wait_until(lambda: browser.texts("#bridges b") == ["site-42"], "the search")


def test_any_id_can_be_read_told_apart_and_found(make_broker, browser):
    watched = Watched(make_broker())
    ids = [f"{'plant/line/' * repeats}sensor-{end}" for repeats in (9, 500) for end in (repeats, repeats + 1)]
    ids += ["מד-חום-12", "\N{RIGHT-TO-LEFT OVERRIDE}gnp.exe", "température&open=+;", "ΟΔΟΣ"]
    for client_id in ids:
        watched.broker.connect(client_id)
    browser.open(watched.url)
    shown = browser.texts(CLIENTS)
    assert len(set(shown)) == len(ids)
    assert all(any(client_id[-12:].lstrip("\N{RIGHT-TO-LEFT OVERRIDE}") in each for each in shown) for client_id in ids)
    assert "\N{RIGHT-TO-LEFT OVERRIDE}" not in shown_text(browser, "main")
    assert browser.run(CUT_TEXT) == []

    for search, part in [
        ("RATURE&", "ture"),
        ("É", "é"),
        ("οδος", "ΟΔΟΣ"),
        ("חום", "12"),
        *((each, each[-10:]) for each in ids[:4]),
    ]:
        browser.run("document.querySelector('#search').select()")
        browser.type("#search", search)
        wait_until(lambda part=part: [part in each for each in browser.texts(CLIENTS)] == [True], f"only {part}")
        browser.click(CLIENTS)
        wait_text(browser, ".detail", part)
        browser.click(CLIENTS)
    assert browser.errors() == []


def test_a_right_to_left_id_does_not_turn_the_words_around_it(make_broker, browser):
    watched = Watched(make_broker(**HOLDING))
    for client_id in ("אבג", "דהו"):
        watched.hold(client_id, [f"m/{client_id}"])
    watched.hold("12", ["m/12"])
    browser.open(watched.url)
    wait_text(browser, HEADLINE, "אבג, דהו and 12 are")
    lefts = [browser.box(f"{HEADLINE} b:nth-of-type({place})")["left"] for place in (1, 2, 3)]
    assert lefts == sorted(lefts)


def test_a_stopped_broker_is_said_to_be_out_of_reach_and_its_rates_to_be_old(make_broker, browser):
    watched = Watched(make_broker(Race.OPTIONS))
    with Race(watched.broker).running():
        browser.open(watched.url)
        assert "was" not in shown_text(browser, "main").split()
    watched.broker.stop()
    wait_text(browser, HEADLINE, "Cannot reach")
    headline = browser.texts(HEADLINE)
    assert re.fullmatch(r"Cannot reach the broker since \d+:\d\d:\d\d\s?[AP]?M?\.", headline[0])
    rates = re.findall(r"(was )?[\d.,]+ \w+/s", shown_text(browser, "main").replace("peak ", "was "))
    assert set(rates) == {"was "}
    assert browser.run(FAINT_TEXT) == []
    browser.wait_fetches(1)
    assert browser.texts(HEADLINE) == headline

    watched.broker.start()
    wait_text(browser, "#range", "None")
    assert "was" not in shown_text(browser, "main").split()


def test_a_phone_and_dark_mode_show_the_main_figures_legibly_and_counts_are_whole(make_broker, browser):
    bridge = connection(make_broker().port, "topic m/# out 1", "cleansession false")
    watched = Watched(make_broker(f"max_queued_messages 2\n{bridge}", **HOLDING, late_after="1ms"))
    away(watched.broker, "truck-7", "orders")
    watched.hold("camera-viewer-with-a-long-name-0001", ["m/1", "m/2"])
    for _ in range(3):
        watched.broker.connect().publish("orders")
    watched.broker.connect("truck-7", clean=False).receive_many(2)

    for width, scheme in [(360, "light"), (360, "dark"), (1101, "dark"), (1280, "light")]:
        browser.open(f"{watched.url}?{width}{scheme}#open=truck-7", width=width, scheme=scheme)
        wait_text(browser, "#verdict", "behind")
        assert (browser.run(FAINT_TEXT), browser.run(CUT_TEXT)) == ([], [])
        assert browser.run("document.documentElement.scrollWidth") <= width
        for figure in (
            "#subscribers [data-label='Longest wait']",
            "#subscribers [data-label=Backlog]",
            "#bridges [data-label=Backlog]",
        ):
            assert 0 < browser.box(f"{figure}:not(.empty)")["right"] <= width
        assert (
            re.findall(
                r"\d\.\d+(?![\d.]| (?:m?s|min|[KMG]B|[kMG]bit))\D*",
                shown_text(browser, "main").replace("127.0.0.1", ""),
            )
            == []
        )


def test_page_sorts_pages_and_searches_10000_sessions_behind_a_credential(make_broker, browser):
    watched = Watched(make_broker("log_type error\nlog_type information", http_credential="ops:word"))
    for number in range(10_000):
        client = watched.broker.connect(f"meter-{number:05}", version=4, clean=False)
        client.reset()

    browser.open(watched.url.replace("//", "//ops:word@"))
    assert browser.texts("#range") == ["1\N{EN DASH}15 of 10,000"]
    assert browser.run("document.querySelectorAll('*').length") < 1000
    browser.click("[data-sort=clientid]")
    browser.click("#next")
    wait_until(lambda: browser.texts(CLIENTS)[0] == "meter-00015", "the second page")
    browser.type("#search", "R-09999")
    wait_until(lambda: browser.texts(CLIENTS) == ["meter-09999"], "the search")
