"""python_bridge SOURCE-PORT DESTINATION-PORT QOS: does what config/transforms/south.jq does, as a client with Paho."""

import json
import socket
import sys
import time

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion


def connect(port: str) -> Client:
    client = Client(CallbackAPIVersion.VERSION2)
    client.max_inflight_messages_set(0)
    client.connect("127.0.0.1", int(port))
    connection = client.socket()
    assert isinstance(connection, socket.socket)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return client


def main() -> None:
    source, destination = connect(sys.argv[1]), connect(sys.argv[2])

    def on_message(_client: Client, _userdata: object, message: MQTTMessage) -> None:
        reading = json.loads(message.payload)
        if reading["mode"] == "test":
            return
        hub = message.topic.rsplit("/", 1)[-1]
        stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(reading["epoch"]))
        model = {"provider": "south", "hub": hub, "time": stamp, "values": reading["sensors"]}
        destination.publish(f"model/south/{hub}", json.dumps(model, separators=(",", ":")), message.qos)

    source.on_message = on_message
    source.subscribe("south/#", int(sys.argv[3]))
    destination.loop_start()
    source.loop_forever()


if __name__ == "__main__":
    main()
