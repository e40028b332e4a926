"""Bridges to host names. The broker has a network of its own, in which the test is the only name server."""

import contextlib
import socket
import sys

import pytest

from broker.harness import PATIENCE_S, PacketType
from broker.sandbox import sandbox

# Makes the name server's socket and two far ends' inside the namespace, and hands them to the test.
LAUNCHER = """
import os, socket, sys
names = socket.socket(type=socket.SOCK_DGRAM)
names.bind(("127.0.0.1", 53))
made = [names, socket.create_server(("127.0.0.2", 1883)), socket.create_server(("127.0.0.3", 1883))]
test = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
test.connect(sys.argv[1])
socket.send_fds(test, [b"."], [sock.fileno() for sock in made])
os.execv(sys.argv[2], sys.argv[2:])
"""
NAMED_END, NUMERIC_END = "127.0.0.2", "127.0.0.3"


class Network:
    def __init__(self, broker, cleanup):
        self.broker, self.cleanup = broker, cleanup
        # The resolver would wait for far longer than a client does.
        (broker.folder / "resolv.conf").write_text("nameserver 127.0.0.1\noptions timeout:30 attempts:5\n")
        (broker.folder / "nsswitch.conf").write_text("passwd: files\nhosts: files dns\n")
        (broker.folder / "hosts").write_text("127.0.0.4 page.test\n")
        mounts = " && ".join(f"mount --bind {name} /etc/{name}" for name in ("resolv.conf", "nsswitch.conf", "hosts"))
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as inbox:
            inbox.bind(f"{broker.addresses['unix']}.sockets")
            launcher = (sys.executable, "-c", LAUNCHER, inbox.getsockname())
            sandbox(broker, "--net --mount", f"ip link set lo up && {mounts}", launcher)
            broker.start()
            sockets = [cleanup.enter_context(socket.socket(fileno=fd)) for fd in socket.recv_fds(inbox, 1, 3)[1]]
        for sock in sockets:
            sock.settimeout(PATIENCE_S)
        self.names, self.named_end, self.numeric_end = sockets

    def questions(self):
        """The two of one lookup: for IPv4 and for IPv6."""
        return [self.names.recvfrom(512) for _ in range(2)]

    def answer(self, questions, address):
        """With no address, says that there is no such name."""
        for question, asker in questions:
            found = address is not None and question.endswith(b"\0\1\0\1")
            header = question[:2] + bytes([0x81, 0x80 if address else 0x83, 0, 1, 0, found, 0, 0, 0, 0])
            record = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton(address) if found else b""
            self.names.sendto(header + question[12:] + record, asker)

    def accept(self, end):
        """Lets the bridge in, and returns its connection."""
        connection = self.cleanup.enter_context(end.accept()[0])
        connection.settimeout(PATIENCE_S)
        assert connection.recv(1000)[0] >> 4 == PacketType.CONNECT
        connection.sendall(b"\x20\x02\0\0")
        return connection


@pytest.fixture
def start(make_broker):
    common = "restart_timeout 1\nnotifications false\nbridge_attempt_unsubscribe false\ntopic t out 1"
    with contextlib.ExitStack() as cleanup:
        yield lambda lines, **keywords: Network(
            make_broker(f"connection up\n{lines}\n{common}", transports=["unix"], **keywords), cleanup
        )


@pytest.mark.parametrize("plugin", ["default", None])
@pytest.mark.parametrize("start_type", ["automatic", "once", "lazy"])
def test_clients_are_served_while_a_name_is_unanswered_and_their_messages_follow(start, plugin, start_type):
    network = start(f"address far.test.\nstart_type {start_type}\nbridge_bind_address 127.0.0.9", plugin=plugin)
    questions = network.questions()
    network.broker.connect(transport="unix").publish("t", "waited")
    network.answer(questions, NAMED_END)
    connection = network.accept(network.named_end)
    assert connection.getpeername()[0] == "127.0.0.9"
    assert b"waited" in connection.recv(1000)


def test_a_name_that_is_unknown_at_first_is_asked_for_again(start):
    network = start("address far.test.")
    network.answer(network.questions(), None)
    questions = network.questions()
    network.broker.connect(transport="unix").ping()
    network.answer(questions, NAMED_END)
    network.accept(network.named_end)


def test_the_name_of_the_address_to_bind_is_looked_up_too(start):
    network = start(f"address {NUMERIC_END}\nbridge_bind_address near.test.")
    questions = network.questions()
    network.broker.connect(transport="unix").ping()
    network.answer(questions, "127.0.0.8")
    assert network.accept(network.numeric_end).getpeername()[0] == "127.0.0.8"


def test_a_bridge_on_its_second_address_serves_while_it_asks_for_its_first(start):
    network = start(f"address far.test.:1883 {NUMERIC_END}:1883")
    network.answer(network.questions(), None)
    second = network.accept(network.numeric_end)
    questions = network.questions()
    network.broker.connect(transport="unix").publish("t", "meanwhile")
    assert b"meanwhile" in second.recv(1000)
    network.answer(questions, NAMED_END)
    assert second.recv(1000) == b""


def test_a_reload_and_a_stop_do_not_wait_for_a_name(start):
    network = start("address far.test.\nbridge_reload_type immediate")
    questions = network.questions()
    network.broker.reload()
    network.answer(questions, NAMED_END)
    network.broker.connect(transport="unix").ping()
    network.broker.stop()


def test_a_reload_does_not_look_up_the_name_of_the_status_page(start):
    broker = start(f"address {NUMERIC_END}", http="page.test:9884").broker
    (broker.folder / "hosts").write_text("")
    for host, outcome in [
        ("page.test", "http://127.0.0.4:9885/"),
        ("other.test", "A new name needs a restart"),
        ("localhost", "http://127.0.0.1:9885/"),
    ]:
        broker.options["http"] = f"{host}:9885"
        broker.reload()
        broker.wait_log(outcome)
