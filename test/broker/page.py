"""What the tests of the status page share: a browser, a broker under traffic, and ways to judge what is on screen."""

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from broker.browser import Browser
from broker.harness import Broker, wait_until

CLIENTS = "#subscribers tbody button"
HEADLINE = "#verdict h2"

# Each piece of visible text whose contrast is below WCAG 2's 4.5, with that contrast. Disabled buttons are exempt.
FAINT_TEXT = """(() => {
  const pixel = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (colours) => {
    for (const colour of colours) { pixel.fillStyle = colour; pixel.fillRect(0, 0, 1, 1); }
    const linear = [...pixel.getImageData(0, 0, 1, 1).data].map((value) => value / 255)
      .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4));
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2];
  };
  const line = (node) => (node ? [...line(node.parentElement), getComputedStyle(node)] : []);
  return [...document.querySelectorAll("body *")]
    .filter((node) => [...node.childNodes].some((child) => child.data?.trim()) && node.checkVisibility())
    .filter((node) => node.ariaDisabled !== "true")
    .map((node) => {
      const styles = line(node);
      const behind = styles.map((style) => style.backgroundColor);
      const [back, text] = [luminance(behind), luminance([...behind, styles.at(-1).color])];
      const opaque = styles.every((style) => style.opacity === "1");
      return [node.textContent, opaque * (Math.max(back, text) + 0.05) / (Math.min(back, text) + 0.05)];
    })
    .filter(([, contrast]) => contrast < 4.5);
})()"""

# Each piece of text that reaches beyond its cell or the window.
CUT_TEXT = """[...document.querySelectorAll("main :is(td, th, h2, p, .chart, .bar, bdi)")]
  .filter((node) => node.scrollWidth > node.clientWidth + 1 || node.getBoundingClientRect().right > innerWidth)
  .map((node) => node.textContent)"""


def wait_text(browser: Browser, selector: str, text: str) -> None:
    wait_until(lambda: text in " ".join(browser.texts(selector)), f"{text!r} in {selector}")


def shown_text(browser: Browser, selector: str) -> str:
    """As it is rendered, without what is hidden."""
    return str(browser.run(f"document.querySelector({selector!r}).innerText"))


class Race:
    """Offline sessions, runner-00 and on, whose backlogs grow so that each in turn has the largest."""

    COUNT = 20
    OPTIONS = "max_queued_messages 0"

    def __init__(self, broker: Broker) -> None:
        for number in range(self.COUNT):
            runner = broker.connect(f"runner-{number:02}", clean=False)
            runner.subscribe(runner.id)
            runner.disconnect()
        self._publisher = broker.connect("publisher")
        # Or the publisher, whose figures never change, could be listed among them.
        for number in range(self.COUNT):
            self._publisher.publish(f"runner-{number:02}", b"x")
        self._stop = threading.Event()
        self.laggard = ""  # It still gets messages, but empty ones

    def _run(self) -> None:
        for turn in itertools.count():
            if self._stop.wait(0.06):
                return
            runner = f"runner-{turn % self.COUNT:02}"
            self._publisher.publish(runner, b"" if runner == self.laggard else bytes(100 + turn))

    @contextmanager
    def running(self) -> Iterator["Race"]:
        thread = threading.Thread(target=self._run)
        thread.start()
        try:
            yield self
        finally:
            self._stop.set()
            thread.join()
