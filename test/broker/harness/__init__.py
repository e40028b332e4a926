"""Real brokers and clients for tests. The `start_broker` fixture in conftest.py is the way in."""

from .broker import PLUGIN, ROOT, STAGE, STOCK, Broker, StartFailed
from .client import Client, ConnectionRefused, Will
from .holding import HOLDING, LATENCY_TOPIC, congest, large, relieve, take_probes
from .packets import Message, Packet, PacketType
from .paho import PahoClient
from .transport import TRANSPORTS
from .waiting import PATIENCE_S, wait_until

__all__ = [
    "HOLDING",
    "LATENCY_TOPIC",
    "PATIENCE_S",
    "PLUGIN",
    "ROOT",
    "STAGE",
    "STOCK",
    "TRANSPORTS",
    "Broker",
    "Client",
    "ConnectionRefused",
    "Message",
    "Packet",
    "PacketType",
    "PahoClient",
    "StartFailed",
    "Will",
    "congest",
    "large",
    "relieve",
    "take_probes",
    "wait_until",
]
