"""Getting, checking and patching Mosquitto's source. The only servers are the tests' own, on loopback."""

import functools
import hashlib
import http.server
import os
import re
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

from broker.harness import BUILD, ROOT

NAME = "mosquitto-2.1.2.tar.gz"
PRISTINE = BUILD / "mosquitto/pristine"


@pytest.fixture
def tarball():
    settings = dict(re.findall(r"^(MOSQUITTO_\w+):\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE))
    path = Path(settings["MOSQUITTO_SOURCE"] or f"{settings['MOSQUITTO_CACHE']}/{NAME}")
    if not path.is_file():
        pytest.skip("this build was made from a folder, so there is no tarball to serve")
    return path


class Origins:
    """Upstream's site and a Debian mirror, both empty at first, and a system whose apt knows only that mirror."""

    def __init__(self, folder):
        self.folder, self.served, self.requests = folder, folder / "served", []
        self.served.mkdir()
        requests = self.requests

        class Handler(http.server.SimpleHTTPRequestHandler):
            def log_message(self, *arguments):
                requests.append(self.path)

        self.server = http.server.ThreadingHTTPServer(
            ("127.0.0.1", 0), functools.partial(Handler, directory=self.served)
        )
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=[0.01]).start()
        (folder / "apt/etc/apt").mkdir(parents=True)
        (folder / "apt/etc/apt/sources.list").write_text(f"deb {self.url}/debian stable main\n")
        (folder / "apt.conf").write_text(f'Dir "{folder}/apt";\n')

    def put_upstream(self, content):
        (self.served / NAME).write_bytes(content)

    def put_debian(self, content, version="2.1.2"):
        if not shutil.which("apt-get"):
            pytest.skip("needs apt")
        name, index = f"mosquitto_{version}.orig.tar.gz", self.served / "debian/dists/forky/main/source/Sources"
        index.parent.mkdir(parents=True)
        (self.served / "debian" / name).write_bytes(content)
        checksum = f"Checksums-Sha256:\n {hashlib.sha256(content).hexdigest()} {len(content)} {name}"
        index.write_text(f"Package: mosquitto\nBinary: mosquitto\nVersion: {version}-1\nDirectory: .\n{checksum}\n")

    def prepare(self, source="", patches=(), files=()):
        """Runs the build's own fetch and patch steps into `folder`/out. Returns None, or the error."""
        script = self.folder / "prepare.cmake"
        script.write_text(f"""
            cmake_minimum_required(VERSION 3.22)
            include("{ROOT}/cmake/FetchMosquitto.cmake")
            include("{ROOT}/cmake/PatchMosquitto.cmake")
            mosquitto_fetch(source)
            mosquitto_prepare("${{source}}" "{";".join(map(str, patches))}" "{";".join(map(str, files))}"
                              "{self.folder}/out")
        """)
        run = subprocess.run(
            ["cmake", f"-DMOSQUITTO_SOURCE={source}", f"-DMOSQUITTO_URL={self.url}/{NAME}", "-P", script],
            env={"PATH": os.environ["PATH"], "HOME": str(self.folder), "APT_CONFIG": f"{self.folder}/apt.conf"},
            capture_output=True,
            text=True,
        )
        if run.returncode:
            return " ".join(run.stderr.split())
        assert (self.folder / "out/patched/src/loop.c").exists()
        return None


@pytest.fixture
def origins(tmp_path):
    origins = Origins(tmp_path)
    yield origins
    origins.server.shutdown()
    origins.server.server_close()


def test_debian_comes_before_upstream_and_the_cache_before_both(origins, tarball):
    origins.put_debian(tarball.read_bytes())
    origins.put_upstream(tarball.read_bytes())
    assert origins.prepare() is None
    assert any("orig.tar.gz" in path for path in origins.requests)
    assert f"/{NAME}" not in origins.requests

    origins.requests.clear()
    assert origins.prepare() is None
    assert origins.requests == []


@pytest.mark.parametrize("debian", ["absent", "moved on", "altered"])
def test_upstream_serves_when_debian_cannot(origins, tarball, debian):
    if debian != "absent":
        origins.put_debian(b"something else", version="2.2.0" if debian == "moved on" else "2.1.2")
    origins.put_upstream(tarball.read_bytes())
    assert origins.prepare() is None
    assert origins.requests[-1] == f"/{NAME}"


def test_a_damaged_cache_is_replaced_and_a_damaged_download_refused(origins, tarball):
    cached = origins.folder / ".cache/mosquitto-lanes" / NAME
    cached.parent.mkdir(parents=True)
    cached.write_bytes(tarball.read_bytes()[:1000])
    origins.put_upstream(tarball.read_bytes() + b"!")
    error = origins.prepare()
    assert "upstream: the tarball has the wrong SHA-256" in error
    assert "MOSQUITTO_SOURCE" in error

    origins.put_upstream(tarball.read_bytes())
    assert origins.prepare() is None
    assert cached.read_bytes() == tarball.read_bytes()


def test_a_named_tarball_is_checked_and_nothing_is_downloaded(origins, tarball, tmp_path):
    named = tmp_path / "my source.tgz"
    assert "does not exist" in origins.prepare(named)
    named.write_bytes(tarball.read_bytes() + b"!")
    assert "SHA-256" in origins.prepare(named)
    named.write_bytes(tarball.read_bytes())
    assert origins.prepare(named) is None
    assert origins.requests == []


def test_a_named_folder_is_checked_and_left_unpatched(origins, tmp_path):
    named = shutil.copytree(PRISTINE, tmp_path / "my source")
    assert origins.prepare(named, sorted((ROOT / "patches").glob("*.patch"))) is None
    assert subprocess.run(["diff", "-r", "-q", PRISTINE, named]).returncode == 0
    (named / "src/loop.c").write_text("changed")
    assert "SHA-256" in origins.prepare(named)


def test_patches_apply_without_fuzz_and_touch_only_what_they_change(origins, tmp_path):
    patch, patched = tmp_path / "0001.patch", tmp_path / "out/patched"
    lines = (PRISTINE / "src/loop.c").read_text().splitlines()

    def write_patch(context):
        hunk = [f" {line}" for line in context[:3]] + ["+added"] + [f" {line}" for line in context[3:]]
        new_file = ["--- /dev/null", "+++ b/src/new.c", "@@ -0,0 +1 @@", "+new"]
        patch.write_text("\n".join(["--- a/src/loop.c", "+++ b/src/loop.c", "@@ -2,6 +2,7 @@", *hunk, *new_file, ""]))

    write_patch(lines[1:7])
    assert origins.prepare(PRISTINE, [patch]) is None
    assert "\nadded\n" in (patched / "src/loop.c").read_text()
    times = {name: (patched / name).stat().st_mtime_ns for name in ("src/loop.c", "src/conf.c")}

    write_patch(["a line that fuzz would overlook", *lines[2:7]])
    assert "0001.patch does not apply" in origins.prepare(PRISTINE, [patch])

    assert origins.prepare(PRISTINE) is None
    assert subprocess.run(["diff", "-r", "-q", PRISTINE, patched]).returncode == 0
    assert (patched / "src/conf.c").stat().st_mtime_ns == times["src/conf.c"]
    assert (patched / "src/loop.c").stat().st_mtime_ns > times["src/loop.c"]


def test_added_files_are_copied_in_and_only_an_edited_one_is_touched(origins, tmp_path):
    source, header, patched = tmp_path / "src/new.c", tmp_path / "src/mosquitto/new.h", tmp_path / "out/patched"
    header.parent.mkdir(parents=True)
    source.write_text("first")
    header.write_text("public")
    assert origins.prepare(PRISTINE, files=[source, header]) is None
    copied_header = patched / "include/mosquitto/new.h"
    assert ((patched / "src/new.c").read_text(), copied_header.read_text()) == ("first", "public")
    copied_at = copied_header.stat().st_mtime_ns

    source.write_text("second")
    assert origins.prepare(PRISTINE, files=[source, header]) is None
    assert (patched / "src/new.c").read_text() == "second"

    assert origins.prepare(PRISTINE, files=[header]) is None
    assert not (patched / "src/new.c").exists()
    assert copied_header.stat().st_mtime_ns == copied_at
