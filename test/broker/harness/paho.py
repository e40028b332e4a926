"""An ordinary Paho client, with its own thread, whose calls wait for the broker's answer."""

import queue
from pathlib import Path
from typing import Any

from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion

from .packets import Message
from .waiting import PATIENCE_S


class PahoClient:
    """Speaks tcp, tls, ws, wss and unix. With `manual_ack`, a message is acked only by `ack`."""

    def __init__(
        self,
        transport: str,
        address: int | Path,
        client_id: str,
        *,
        cafile: Path | None = None,
        version: int = 5,
        manual_ack: bool = False,
        username: str | None = None,
        password: str | None = None,
    ) -> None:
        self.id = client_id
        self._messages: queue.Queue[mqtt.MQTTMessage] = queue.Queue()
        self._answers: queue.Queue[Any] = queue.Queue()
        self.paho = mqtt.Client(
            CallbackAPIVersion.VERSION2,
            client_id,
            protocol=MQTTProtocolVersion(version),
            transport="unix" if transport == "unix" else "websockets" if transport in ("ws", "wss") else "tcp",
            reconnect_on_failure=False,
            manual_ack=manual_ack,
        )
        self.paho.on_connect = lambda _client, _data, _flags, reason, _properties: self._answers.put(reason)
        self.paho.on_subscribe = lambda _client, _data, _id, reasons, _properties: self._answers.put(reasons[0])
        self.paho.on_message = lambda _client, _data, message: self._messages.put(message)
        self.paho.connect_timeout = PATIENCE_S
        if username is not None:
            self.paho.username_pw_set(username, password)
        if transport in ("tls", "wss"):
            self.paho.tls_set(str(cafile))
        if isinstance(address, Path):
            self.paho.connect(str(address))
        else:
            self.paho.connect("127.0.0.1", address)
        self.paho.loop_start()
        self._expect_success()

    def subscribe(self, topic_filter: str, qos: int = 1) -> None:
        self.paho.subscribe(topic_filter, qos)
        self._expect_success()

    def publish(self, topic: str, payload: bytes | str = b"", qos: int = 1, retain: bool = False) -> None:
        sent = self.paho.publish(topic, payload, qos, retain)
        sent.wait_for_publish(PATIENCE_S)
        assert sent.is_published()

    def receive(self, timeout_s: float = PATIENCE_S) -> Message:
        try:
            got = self._messages.get(timeout=timeout_s)
        except queue.Empty:
            raise TimeoutError(f"client {self.id} waited {timeout_s:g} s for a message") from None
        return Message(got.topic, bytes(got.payload), got.qos, bool(got.retain), bool(got.dup), got.mid)

    def ack(self, message: Message) -> None:
        self.paho.ack(message.packet_id, message.qos)

    def close(self) -> None:
        self.paho.disconnect()
        self.paho.loop_stop()

    def _expect_success(self) -> None:
        reason = self._answers.get(timeout=PATIENCE_S)
        assert not reason.is_failure, reason
