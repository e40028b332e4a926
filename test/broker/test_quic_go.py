"""A client in another language, on another QUIC stack."""

import os
import subprocess
from pathlib import Path

import pytest

from broker.harness import PATIENCE_S
from broker.quic_clients import quic_port

# Debian's compiler and libraries, which need no network.
GO, LIBRARIES = Path("/usr/lib/go/bin/go"), Path("/usr/share/gocode")


@pytest.mark.skipif(
    not (GO.exists() and (LIBRARIES / "src/github.com/lucas-clemente/quic-go").exists()),
    reason="needs `./dev install go`",
)
def test_quic_go_uses_one_stream_and_then_several_at_once(start_broker, tmp_path):
    environment = {"GO111MODULE": "off", "GOPATH": str(LIBRARIES), "HOME": os.environ["HOME"]}
    client = tmp_path / "client"
    subprocess.run([GO, "build", "-o", client, Path(__file__).with_name("quic_client.go")], env=environment, check=True)
    broker = start_broker(transports=["quic"])
    command = [client, f"127.0.0.1:{quic_port(broker)}", broker.cafile]
    assert subprocess.check_output(command, timeout=4 * PATIENCE_S) == b"16\n"
    broker.wait_log(r"Client go .*disconnected\.")
