"""See test_real_clients.py."""

import sys

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

client = Client(CallbackAPIVersion.VERSION2)
client.tls_set(sys.argv[2])
client.on_subscribe = lambda *_: print("ready", flush=True)
client.on_message = lambda _client, _data, message: print(len(message.payload), flush=True)
client.connect("127.0.0.1", int(sys.argv[1]))
client.subscribe("m/#", qos=1)
client.loop_forever()
