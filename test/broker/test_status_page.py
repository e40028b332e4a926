"""The status page, in a real browser."""

import pytest

from broker.bridging import connection
from broker.browser import CHROMIUM, Browser
from broker.harness import HOLDING, relieve, wait_until
from broker.watching import AWKWARD_ID, Watched

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs a browser: chromium-headless-shell")

CLIENTS = "#subscribers tbody button"


@pytest.fixture
def browser(tmp_path):
    browser = Browser(tmp_path / "profile")
    yield browser
    browser.close()


def wait_text(browser, selector, text):
    wait_until(lambda: text in " ".join(browser.texts(selector)), f"{text!r} in {selector}")


def test_page_names_the_slow_subscriber_as_text_and_follows_it_live(make_broker, browser):
    watched = Watched(make_broker(**HOLDING))
    watched.broker.connect("calm")
    topic = "<script>document.title=2</script>"
    slow = watched.hold(AWKWARD_ID, [topic])

    browser.open(watched.url)
    wait_text(browser, "#verdict", f"Slowest is {AWKWARD_ID}: {topic} has waited")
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
    assert browser.errors() == []
    assert all(url.startswith(watched.url) for url in browser.requested_urls())

    watched.broker.stop()
    wait_text(browser, "#connection", "not live")
    watched.broker.start()
    wait_text(browser, "#range", "None")


def test_page_shows_a_bridge_and_its_backlog(make_broker, start_broker, browser):
    cloud = start_broker()
    cloud.stop()
    watched = Watched(make_broker(connection(cloud.port, "topic m/# out 1", "cleansession false")))
    watched.broker.connect().publish("m/a")

    browser.open(watched.url)
    wait_text(browser, "#verdict", "1 bridge down.")
    wait_text(browser, "#bridges", "1 message")
    cloud.start()
    wait_until(lambda: browser.texts("#bridges .tag") == ["up"], "the bridge to connect")
    assert browser.errors() == []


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
