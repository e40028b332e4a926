"""Runs one of Mosquitto's bridge tests, which compare a bridge's CONNECT byte for byte.

With the plugin an MQTT 5 bridge's CONNECT has one more property, its offer of the bridge protocol. This makes the test
expect that, and changes nothing else.
"""

import importlib
import runpy
import socket
import sys
from pathlib import Path
from typing import Any

OFFER = b"\x26\x00\x0clanes-bridge\x00\x032,1"
VERSION_AT, PROPERTIES_AT = 8, 12


def with_offer(connect: bytes) -> bytes:
    """Both lengths stay below 128 in these tests, so each is one byte."""
    packet = bytearray(connect)
    end = PROPERTIES_AT + 1 + packet[PROPERTIES_AT]
    packet[end:end] = OFFER
    packet[1] += len(OFFER)
    packet[PROPERTIES_AT] += len(OFFER)
    return bytes(packet)


def main() -> None:
    del sys.argv[0]
    sys.path[0] = str(Path(sys.argv[0]).parent)
    helpers: Any = importlib.import_module("mosq_test_helper").mosq_test
    expect_packet = helpers.expect_packet

    def expect_offer(sock: socket.socket, name: str, expected: bytes) -> Any:
        is_connect_v5 = expected[:1] == b"\x10" and expected[VERSION_AT] == 5
        return expect_packet(sock, name, with_offer(expected) if is_connect_v5 else expected)

    helpers.expect_packet = expect_offer
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
