"""A broker with something to show in every part of its status."""

from collections.abc import Callable
from typing import Any

from broker.bridging import AGREED, FarEnd, connection, wait_settled
from broker.harness import HOLDING, Broker, congest, large
from broker.raw_device import RawDevice, Rec, numbered
from broker.watching import Admin, Watched

# Only the client that is given a threshold of its own can be congested, however busy the machine is.
OPTIONS = {**HOLDING, "threshold_l": "1h", "latest_only": "preview", "memory_budget": "64MB"}


class Scene:
    def __init__(self, make_broker: Callable[..., Broker], **build: Any) -> None:
        cloud = make_broker(**build)
        cloud.start()
        config = f"sys_interval 1\n{connection(cloud.port, 'topic out/# out 1')}"
        self.watched = Watched(make_broker(config, persistence="builtin", **OPTIONS, **build))
        self.broker = self.watched.broker
        self.admin = Admin(self.broker, client_id="console")
        self._cross_bridges()
        self._catch_up()
        self._deliver()
        self._leave_waiting()
        self._hold()

    def _cross_bridges(self) -> None:
        self.broker.wait_log(AGREED)
        for number in range(3):
            self.admin.client.publish("out/image", large(number, 500_000))
        wait_settled(self.watched)
        far = FarEnd(self.broker)
        far.connect()
        for message_id in (1, 2, 2):
            far.send_message(message_id, "in/value", b"72")
        far.wait_settled()

    def _catch_up(self) -> None:
        device = RawDevice(self.broker, newest=4)
        device.live(Rec(5))
        device.reply(numbered(1, 4))
        device.end()
        device.hear("request", after=5)

    def _deliver(self) -> None:
        """Two at one site, with enough large messages for a rate to be known."""
        members = [self.broker.connect(name, source="127.0.0.3") for name in ("left", "right")]
        for member in members:
            member.subscribe("feed")
        for number in range(8):
            self.admin.client.publish("feed", large(number, 500_000))
            for member in members:
                member.receive()

    def _leave_waiting(self) -> None:
        away = self.broker.connect("away", clean=False, source="127.0.0.4")
        away.subscribe("preview")
        away.disconnect()
        for number in range(3):
            self.admin.client.publish("preview", str(number))

    def _hold(self) -> None:
        self.slow = self.broker.connect("slow", source="127.0.0.2")
        self.slow.subscribe("cam/#")
        self.admin.data("setSettings", clientid="slow", settings={"threshold_l": HOLDING["threshold_l"]})
        congest(self.slow)
        for topic in ("cam/1", "cam/2"):
            self.admin.client.publish(topic, large(topic))
