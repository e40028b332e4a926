"""Headless Chromium, driven through its DevTools pipe. It can reach 127.0.0.1 and nothing else."""

import base64
import json
import os
import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from broker.harness import PATIENCE_S, wait_until

CHROMIUM = shutil.which("chromium-headless-shell") or shutil.which("chromium")
FLAGS = [
    "--headless",
    "--no-sandbox",  # It refuses to run as root otherwise
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
]


class Browser:
    def __init__(self, profile: Path) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(PATIENCE_S)
        with theirs:
            # Chromium reads commands from descriptor 3 and answers on 4.
            self._process = subprocess.Popen(
                [
                    "sh",
                    "-c",
                    'exec "$0" "$@" 3<&0 4>&0 </dev/null',
                    str(CHROMIUM),
                    *FLAGS,
                    f"--user-data-dir={profile}",
                ],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={**os.environ, "LANG": "en_US.UTF-8"},
            )
        self._unread = b""
        self._last_id = 0
        self._session: dict[str, str] = {}
        self.events: list[dict[str, Any]] = []

    @contextmanager
    def tab(self) -> Iterator[None]:
        """Commands go to a new tab, which shares no history, cache or login with earlier ones."""
        context = self.call("Target.createBrowserContext")
        try:
            target = self.call("Target.createTarget", url="about:blank", **context)
            self._session = self.call("Target.attachToTarget", flatten=True, **target)
            self.events = []
            for domain in ("Runtime", "Log", "Network"):
                self.call(f"{domain}.enable")
            yield
        finally:
            self._session = {}
            self.call("Target.disposeBrowserContext", **context)

    def call(self, method: str, **params: object) -> Any:
        self._last_id += 1
        command = {"id": self._last_id, "method": method, "params": params, **self._session}
        self._socket.sendall(json.dumps(command).encode() + b"\0")
        while (message := self._read()).get("id") != self._last_id:
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def _read(self) -> Any:
        while b"\0" not in self._unread:
            data = self._socket.recv(1 << 20)
            assert data, "Chromium has exited"
            self._unread += data
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def open(self, url: str, width: int = 1280, height: int = 900, scheme: str = "light") -> None:
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)
        self.call("Page.navigate", url=url)
        wait_until(lambda: self.texts("#verdict h2"), "the page to show its figures")

    def run(self, script: str) -> Any:
        answer = self.call("Runtime.evaluate", expression=script, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector: str) -> list[str]:
        return list(self.run(f"[...document.querySelectorAll({json.dumps(selector)})].map(e => e.textContent)"))

    def click(self, selector: str) -> None:
        self.run(f"document.querySelector({json.dumps(selector)}).click()")

    def type(self, selector: str, text: str) -> None:
        self.run(f"document.querySelector({json.dumps(selector)}).focus()")
        self.call("Input.insertText", text=text)

    def box(self, selector: str) -> dict[str, float]:
        """Where an element is in the window."""
        return dict(self.run(f"document.querySelector({json.dumps(selector)}).getBoundingClientRect().toJSON()"))

    def mouse(self, event: str, x: float, y: float, down: bool = False) -> None:
        """`event` is Moved, Pressed or Released. `down` drags."""
        button = "left" if down or event != "Moved" else "none"
        self.call("Input.dispatchMouseEvent", type=f"mouse{event}", x=x, y=y, button=button, clickCount=1)

    def press(self, key: str) -> None:
        code, text = {"Tab": (9, ""), "Enter": (13, "\r")}[key]
        for event in ("keyDown", "keyUp"):
            self.call("Input.dispatchKeyEvent", type=event, key=key, windowsVirtualKeyCode=code, text=text)

    def wait_fetches(self, count: int) -> None:
        """Until the page has shown so many more answers, and has had another."""
        asked = "performance.getEntriesByType('resource').length"
        self.run("performance.clearResourceTimings()")
        wait_until(lambda: self.run(asked) > count, "the page to refresh")

    def screenshot(self) -> bytes:
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    def errors(self) -> list[object]:
        """Uncaught exceptions, failed loads and breaches of the content security policy."""
        return [event for event in self.events if event["method"] in ("Runtime.exceptionThrown", "Log.entryAdded")]

    def requested_urls(self) -> set[str]:
        sent = [event for event in self.events if event["method"] == "Network.requestWillBeSent"]
        return {event["params"]["request"]["url"] for event in sent}

    def close(self) -> None:
        self._socket.close()  # Chromium exits when its pipe closes
        try:
            self._process.wait(PATIENCE_S)
        finally:
            self._process.kill()
