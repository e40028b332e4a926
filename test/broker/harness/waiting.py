"""Waiting for events, however loaded the machine is."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

# Only a failing test waits this long. Set LANES_PATIENCE to fail sooner while debugging.
PATIENCE_S = float(os.environ.get("LANES_PATIENCE", 60))

T = TypeVar("T")


def wait_until(condition: Callable[[], T | None], what: str, timeout_s: float = PATIENCE_S) -> T:
    """Polls until `condition` returns something true, and returns that."""
    deadline = time.monotonic() + timeout_s
    pause_s = 0.005
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_s:g} s for {what}")
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.3, 0.1)
    return result
