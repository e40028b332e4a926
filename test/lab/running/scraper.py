"""Reads a broker's metrics as Prometheus would, so that their cost can be measured."""

import threading
from http.client import HTTPConnection, HTTPException

from lab import LabError
from lab.network.hosts import LOOPBACK_ADDRESS
from lab.network.system import Namespace, enter_namespace
from lab.running.broker_config import METRICS_PORT

TIMEOUT_S = 10  # Prometheus's default


def scrape(where: Namespace, every_s: float, ended: threading.Event) -> None:
    """Needs a thread of its own, which it leaves in the broker's namespace."""
    enter_namespace(where.path)
    while not ended.wait(every_s):
        connection = HTTPConnection(LOOPBACK_ADDRESS, METRICS_PORT, timeout=TIMEOUT_S)
        try:
            connection.request("GET", "/metrics")
            response = connection.getresponse()
            response.read()
        except (OSError, HTTPException) as error:
            raise LabError(f"scrape_every: cannot read /metrics: {error}") from None
        finally:
            connection.close()
        if response.status != 200:
            raise LabError(f"scrape_every: /metrics answered {response.status} {response.reason}")
