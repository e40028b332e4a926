"""Using the status page while traffic reorders it: the address holds the view, and a refresh takes nothing away."""

import pytest

from broker.browser import CHROMIUM
from broker.harness import HOLDING, wait_until
from broker.page import CLIENTS, HEADLINE, Race, wait_text
from broker.watching import Watched

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs a browser: chromium-headless-shell")


@pytest.fixture
def watched(make_broker):
    return Watched(make_broker(Race.OPTIONS, **HOLDING))


@pytest.fixture(autouse=True)
def race(watched):
    with Race(watched.broker).running() as race:
        yield race


def wait_first(browser, client_id):
    wait_until(lambda: browser.texts(CLIENTS)[:1] == [client_id], f"{client_id} to come first")


def push_off_the_page(watched, race, browser, client_id):
    def listed():
        return [each["clientid"] for each in watched.status("sort=backlog&count=15")["subscribers"]]

    race.laggard = client_id
    for _ in range(2):
        wait_until(lambda: client_id not in listed(), "traffic to push it off the first page")
        browser.wait_fetches(0)


def row_of(browser, client_id):
    return f"#subscribers tbody tr:nth-child({browser.texts(CLIENTS).index(client_id) + 1})"


def test_back_returns_to_each_view_and_a_link_opens_in_the_same_tab(watched, browser):
    def view():
        search = browser.run("document.querySelector('#search').value")
        return browser.texts("[aria-sort]"), search, browser.texts("#range")[0].replace("\N{EN DASH}", "-")

    browser.open(watched.url)
    views = [(["Longest wait"], "", "1-15 of 21"), (["Client"], "", "1-15 of 21"), (["Client"], "", "16-21 of 21")]
    for step, expected in zip(["[data-sort=clientid]", "#next"], views[1:], strict=True):
        browser.click(step)
        wait_until(lambda expected=expected: view() == expected, step)
    for letters in ("run", "ner-", "1"):
        browser.type("#search", letters)
    wait_first(browser, "runner-10")
    link = browser.run("location.href")
    for expected in reversed(views):
        browser.run("history.back()")
        wait_until(lambda expected=expected: view() == expected, f"Back to show {expected}")

    browser.run("window.sameDocument = true")
    browser.call("Page.navigate", url=f"{link}&open=runner-03")
    wait_until(lambda: view() == (["Client"], "runner-1", "1-10 of 10"), "the link's view")
    wait_text(browser, ".detail", "runner-03")
    browser.call("Page.navigate", url=f"{watched.url}#sort=colour&offset=900&bridgeOffset=-x")
    wait_until(lambda: view() == (["Longest wait"], "", "16-21 of 21"), "the nearest view to a bad link's")
    assert browser.run("window.sameDocument")
    assert browser.errors() == []


def test_open_details_stay_in_place_and_live_while_the_others_are_reordered(watched, race, browser):
    browser.open(f"{watched.url}#sort=backlog")
    chosen = browser.texts(CLIENTS)[5]
    browser.click(f"{row_of(browser, chosen)} button")
    wait_text(browser, ".detail", chosen)
    place, others, details = browser.box(".detail")["top"], browser.texts(CLIENTS), browser.texts(".detail dd")
    push_off_the_page(watched, race, browser, chosen)
    wait_until(lambda: browser.texts(CLIENTS) != others, "the others to be reordered")
    wait_until(lambda: browser.texts(".detail dd") != details, "the details to change")
    assert (browser.texts(".detail dd")[0], browser.box(".detail")["top"]) == (chosen, place)

    watched.broker.connect(chosen).disconnect()
    wait_text(browser, ".detail", "gone")


def test_a_slow_click_hits_what_was_aimed_at_even_if_trouble_begins_above(watched, race, browser):
    browser.open(f"{watched.url}#sort=backlog")
    aim = browser.box("#subscribers tbody tr:nth-child(3) button")
    x, y = aim["x"] + 5, aim["y"] + 5
    browser.mouse("Moved", x, y)
    target = browser.texts(CLIENTS)[2]
    backlog = browser.texts(f"{row_of(browser, target)} [data-label=Backlog]")
    for number in range(3):
        watched.hold(f"{number} {'with a long id ' * 4}", [f"m/{number}"])
    wait_text(browser, HEADLINE, "behind")
    browser.mouse("Pressed", x, y)
    push_off_the_page(watched, race, browser, target)
    wait_until(lambda: browser.texts(f"{row_of(browser, target)} [data-label=Backlog]") != backlog, "live figures")
    browser.mouse("Released", x, y)
    assert browser.texts(".detail dd")[:1] == [target]


def test_selected_text_stays_selected_and_the_rest_goes_on(watched, browser):
    watched.hold("slow", ["m/image"])
    browser.open(f"{watched.url}#sort=backlog")
    wait_text(browser, HEADLINE, "behind")
    for selector in (HEADLINE, "#subscribers tbody tr:nth-child(2) [data-label=Backlog]"):
        box = browser.box(selector)
        browser.mouse("Pressed", box["left"] + 1, box["top"] + 14)
        browser.mouse("Moved", box["right"] - 2, box["bottom"] - 10, down=True)
        browser.mouse("Released", box["right"] - 2, box["bottom"] - 10)
        browser.mouse("Moved", 1, 1)
        selected, waits = browser.run("String(getSelection())"), browser.texts("[data-label='Longest wait']")
        assert ("behind" if selector == HEADLINE else "small") in selected
        browser.wait_fetches(2)
        assert browser.run("String(getSelection())") == selected
        assert browser.texts("[data-label='Longest wait']") != waits
        assert browser.texts("#freshness") == ["Selected text is not updated"]


def test_the_keyboard_keeps_its_place(watched, race, browser):
    def focused():
        return browser.run("document.activeElement.textContent")

    browser.open(f"{watched.url}#sort=backlog")
    browser.run("document.querySelector('[data-sort=discarded]').focus()")
    browser.press("Tab")
    first, second = browser.texts(CLIENTS)[:2]
    push_off_the_page(watched, race, browser, first)
    assert focused() == first
    browser.press("Tab")
    browser.press("Enter")
    browser.wait_fetches(1)
    assert (focused(), browser.texts(".detail dd")[:1]) == (second, [second])

    browser.run("document.querySelector('#next').focus()")
    browser.press("Enter")
    wait_text(browser, "#range", "16")
    assert browser.run("document.activeElement.id") == "next"
