"""A QUIC listener reads its certificates, and judges its clients', as a TLS listener does."""

import shutil
import socket
import ssl
import subprocess

import pytest

from broker.harness import PATIENCE_S, Client
from broker.harness.transport import Stream
from broker.quic_clients import Authority, dial, listen_with, stream_of  # noqa: F401

# ruff: noqa: F811


def gets_in(dial, port, cafile, identity=None):
    """Both listeners must agree."""
    context = ssl.create_default_context(cafile=cafile)
    if identity:
        context.load_cert_chain(*identity)

    def by_tls():
        plain = socket.create_connection(("127.0.0.1", port), PATIENCE_S)
        with context.wrap_socket(plain, server_hostname="localhost") as sock:
            Client(Stream(sock), "tls")

    def works(connect):
        try:
            connect()
        except (ConnectionError, ssl.SSLError):
            return False
        return True

    verdict = works(by_tls)
    assert works(lambda: dial.client(port, cafile, identity=identity)) == verdict
    return verdict


def test_client_certificates_are_checked_named_and_revoked(make_broker, dial, tmp_path):
    ours, theirs = Authority(tmp_path / "ours"), Authority(tmp_path / "theirs")
    (acl := tmp_path / "acl").write_text("pattern %u/#\n")
    lines = f"cafile {ours.certificate}\ncrlfile {ours.crl}\nrequire_certificate true\nuse_identity_as_username true"
    broker, port = listen_with(make_broker, ours, f"{lines}\nacl_file {acl}")
    for identity in (None, theirs.issue("ann")):
        with pytest.raises(ConnectionError):
            dial.client(port, ours.certificate, identity=identity)
    broker.wait_log(r"A QUIC connection from 127\.0\.0\.1:\d+ failed: .*[Cc]ertificate")

    ann, bob = ours.issue("ann"), ours.issue("bob")
    clients = [dial.client(port, ours.certificate, identity=identity) for identity in (ann, bob)]
    assert [client.publish("ann/x") for client in clients] == [0x10, 0x87]
    tickets = [stream_of(client).peer.tickets[0] for client in clients]

    ours.revoke("bob")
    broker.reload()
    assert clients[0].publish("ann/x") == 0x10
    resumed = dial.client(port, ours.certificate, session_ticket=tickets[0])
    assert stream_of(resumed).peer.handshake.session_resumed
    assert resumed.publish("ann/x") == 0x10
    for settings in ({"identity": bob}, {"session_ticket": tickets[1]}):
        with pytest.raises(ConnectionError):
            dial.client(port, ours.certificate, **settings)


def test_sighup_reloads_the_certificate_and_keeps_the_old_one_if_the_new_is_bad(make_broker, dial, tmp_path):
    old, new = Authority(tmp_path / "old"), Authority(tmp_path / "new")
    broker, port = listen_with(make_broker, old)
    connected = dial.client(port, old.certificate)
    for file in new.issue("localhost"):
        shutil.copy(file, old.folder)
    broker.reload()
    connected.ping()
    dial.client(port, new.certificate).ping()
    (old.folder / "localhost.key").write_text("half written")
    broker.reload()
    broker.wait_log("The QUIC listener on port .* Cannot use the certificate")
    dial.client(port, new.certificate).ping()


@pytest.mark.parametrize("emptied", ["cafile", "crlfile"])
def test_a_file_that_is_empty_at_a_reload_leaves_the_old_one_in_force(make_broker, dial, tmp_path, emptied):
    ours = Authority(tmp_path / "ours")
    ann, bob = ours.issue("ann"), ours.issue("bob")
    ours.revoke("bob")
    files = {"cafile": shutil.copy(ours.certificate, tmp_path), "crlfile": ours.crl}
    lines = "".join(f"{name} {path}\n" for name, path in files.items())
    broker, port = listen_with(make_broker, ours, f"{lines}require_certificate true")
    open(files[emptied], "w").close()
    broker.reload()
    broker.wait_log(f"The QUIC listener on port .* Cannot use {emptied}")
    assert [gets_in(dial, port, ours.certificate, identity) for identity in (ann, bob)] == [True, False]


def test_a_crlfile_must_have_a_current_list_from_the_clients_issuer(make_broker, dial, tmp_path):
    authorities = current, outdated, unlisted = [Authority(tmp_path / name) for name in ("a", "b", "c")]
    outdated.write_crl("-crl_lastupdate 20200101000000Z -crl_nextupdate 20200102000000Z")
    (cafile := tmp_path / "cafile").write_text("".join(each.certificate.read_text() for each in authorities))
    (crlfile := tmp_path / "crlfile").write_text(outdated.crl.read_text() + current.crl.read_text())
    broker, port = listen_with(make_broker, unlisted, f"cafile {cafile}\ncrlfile {crlfile}\nrequire_certificate true")
    assert [gets_in(dial, port, cafile, each.issue("ann")) for each in authorities] == [True, False, False]
    broker.wait_log("failed: crlfile has no current list")


def test_capath_trusts_only_hashed_names(make_broker, dial, tmp_path):
    hashed, stray = Authority(tmp_path / "hashed"), Authority(tmp_path / "stray")
    (capath := tmp_path / "capath").mkdir()
    shutil.copy(hashed.certificate, capath / "hashed.crt")
    subprocess.run(["openssl", "rehash", capath], check=True)
    shutil.copy(stray.certificate, capath / "stray.crt")
    _, port = listen_with(make_broker, hashed, f"capath {capath}\nrequire_certificate true")
    assert [gets_in(dial, port, hashed.certificate, each.issue("ann")) for each in (hashed, stray)] == [True, False]


def test_a_lone_certificate_is_sent_with_its_issuer_from_cafile(make_broker, dial, tmp_path):
    root = Authority(tmp_path / "root")
    middle = Authority(tmp_path / "middle", root)
    (cafile := tmp_path / "cafile").write_text(root.certificate.read_text() + middle.certificate.read_text())
    broker, port = listen_with(make_broker, middle, f"cafile {cafile}")
    assert gets_in(dial, port, root.certificate)
    shutil.copy(root.folder / "ca.key", middle.folder / "localhost.key")
    broker.reload()
    broker.wait_log("The QUIC listener on port .* Cannot use the certificate")
    dial.client(port, root.certificate).ping()
