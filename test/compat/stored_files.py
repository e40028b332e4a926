"""What the files in stored/ hold. make_stored.py has the release write them, and test_stored.py opens them.

edge/   a broker that was killed, so that much is still in SQLite's logs. It has no mosquitto.db
cloud/  a broker that was stopped, and that bridges connect to
"""

import json
import lzma
from pathlib import Path
from typing import Any

from broker.bridging import connection

STORED = Path(__file__).with_name("stored")
FACTS = STORED / "facts.json"

LONG_S = 60 * 365 * 86400
# A session is stored with its listener's port, so this one cannot be left to chance.
SITE_PORT = 18831
SITE_ACL = "user site\ntopic readwrite #\ntopic deny down/secret\n"
EDGE_OPTIONS = {"live_first": "m/level", "keep_order": "m/tied/#"}
PROPERTIES = {
    "PayloadFormatIndicator": 1,
    "ContentType": "text/plain",
    "ResponseTopic": "m/answer",
    "CorrelationData": b"\0\xff",
    "UserProperty": [("b", "1"), ("a", "ü"), ("b", "3")],
}


def image(size: int) -> bytes:
    """Compresses well, yet differs from page to page."""
    return b"".join(b"%-1000d" % number for number in range(size // 1000))


# Topic, payload, QoS, retain. The journal streams a body above 256 KB.
BACKLOG = [
    ("m/data", b"first", 1, False),
    ("m/data", image(300_000), 2, False),
    ("m/data", b"", 1, False),
    ("m/data", b"\0last", 2, False),
    ("m/ü", image(20_000), 1, True),
    ("m/tied/image", image(100_000), 1, False),
    ("m/tied/note", b"after the image", 1, False),
    ("m/level", b"older", 1, True),
    ("m/level", b"newer", 1, True),
]


def edge_config(cloud_port: int, plain_port: int) -> str:
    return f"{connection(cloud_port, 'topic m/# out 2')}\n{connection(plain_port, 'topic p/# out 1', name='plain')}"


def pack(folder: Path, name: str) -> None:
    (STORED / name).mkdir(parents=True)
    for file in folder.iterdir():
        if not file.name.endswith("-shm"):
            (STORED / name / f"{file.name}.xz").write_bytes(lzma.compress(file.read_bytes()))


def unpack(name: str, folder: Path) -> None:
    for file in (STORED / name).iterdir():
        (folder / file.stem).write_bytes(lzma.decompress(file.read_bytes()))
        (folder / file.stem).chmod(0o600)


def facts() -> Any:
    """What the release chose by itself, and told its far ends."""
    return json.loads(FACTS.read_text())
