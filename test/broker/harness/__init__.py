"""Real brokers and clients for tests. The `start_broker` fixture in conftest.py is the way in."""

from .broker import BUILD, PLUGIN, RELEASED, RELEASED_PLUGIN, ROOT, STAGE, STOCK, Broker, StartFailed
from .client import Client, ConnectionRefused, Will
from .holding import HOLDING, LATENCY_TOPIC, congest, congested_subscriber, large, not_held, relieve, take_probes
from .packets import Message, Packet, PacketType
from .paho import PahoClient
from .transport import TRANSPORTS
from .waiting import PATIENCE_S, wait_until

__all__ = [
    "BUILD",
    "HOLDING",
    "LATENCY_TOPIC",
    "PATIENCE_S",
    "PLUGIN",
    "RELEASED",
    "RELEASED_PLUGIN",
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
    "congested_subscriber",
    "large",
    "not_held",
    "relieve",
    "take_probes",
    "wait_until",
]
