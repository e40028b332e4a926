"""A broker with its status server and a control user, and the ways to ask it things."""

import http.client
import json
import re
from collections.abc import Iterable
from typing import Any

from broker.harness import PATIENCE_S, Broker, Client, congest, large

CONTROL = "$CONTROL/lanes/v1"
ADMIN = "admin"
LARGE_BYTES = len(large())
AWKWARD_ID = '<img src=x onerror="document.title=1">\\"} 1 ü😀%s'


class Watched:
    def __init__(self, broker: Broker) -> None:
        self.broker = broker
        self.port = broker.free_port()
        self.url = f"http://127.0.0.1:{self.port}/"
        broker.options = {"http": f"127.0.0.1:{self.port}", "control_user": ADMIN, **broker.options}
        broker.start()

    def request(self, path: str, method: str = "GET", **headers: str) -> tuple[http.client.HTTPResponse, str]:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)
        try:
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            return response, response.read().decode()
        finally:
            connection.close()

    def get(self, path: str) -> str:
        response, body = self.request(path)
        assert response.status == 200, body
        return body

    def status(self, query: str = "") -> Any:
        return json.loads(self.get(f"/status.json?{query}"))

    def metrics(self) -> dict[str, float]:
        """By name and labels, as they are written."""
        samples = re.findall(r"^(lanes_.*) (\S+)$", self.get("/metrics"), re.MULTILINE)
        assert len(dict(samples)) == len(samples), "a series is repeated"
        return {series: float(value) for series, value in samples}

    def hold(self, client_id: str, topics: Iterable[str], **arguments: Any) -> Client:
        """Under HOLDING, connects a congested subscriber for whom one large message on each topic is held."""
        subscriber = self.broker.connect(client_id, **arguments)
        # Mosquitto cuts a log line at 1,000 bytes, which a long id fills.
        onset = f"lanes: Client {re.escape(f'{client_id} is congested'[:200])}"
        earlier = len(self.broker.log_lines(onset))
        congest(subscriber)
        self.broker.wait_log(onset, earlier + 1)
        publisher = self.broker.connect()
        for topic in topics:
            subscriber.subscribe(topic)
            publisher.publish(topic, large(topic))
        publisher.disconnect()
        return subscriber


class Admin:
    def __init__(self, broker: Broker, username: str | None = ADMIN, **arguments: Any) -> None:
        self.client = broker.connect(username=username, **arguments)
        self.client.subscribe(f"{CONTROL}/response")

    def send(self, payload: bytes | str) -> Any:
        self.client.send_publish(CONTROL, payload, qos=0)
        return json.loads(self.client.receive().payload)["responses"]

    def ask(self, command: str, **members: object) -> Any:
        (response,) = self.send(json.dumps({"commands": [{"command": command, **members}]}))
        return response

    def data(self, command: str, **members: object) -> Any:
        response = self.ask(command, **members)
        assert "error" not in response, response
        return response["data"]
