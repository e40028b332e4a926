import shutil
import subprocess

import pytest

from packages.podman import BASE_IMAGE

INSTALL = "DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends"

# No systemd runs in the container, so this does what the unit says. Clients use a socket, as the network is shared.
FUNCTIONS = """
unit() { sed -n "s/^$1=//p" /lib/systemd/system/mosquitto.service; }
start() {
    unit ExecStartPre | sh -e
    $(unit ExecStart) & broker=$!
    until pub -t ready -n 2>/dev/null; do kill -0 $broker; sleep 0.1; done
}
stop() { kill $broker; wait $broker; }
pub() { mosquitto_pub --unix /run/mosquitto/socket -q 1 "$@"; }
sub() { mosquitto_sub --unix /run/mosquitto/socket -q 1 -C 1 -N -W 60 "$@"; }
listen() { printf 'listener 0 /run/mosquitto/socket\nallow_anonymous true\n' >/etc/mosquitto/conf.d/local.conf; }
"""


@pytest.fixture
def debian(run_container, deb):
    options = ("-v", f"{deb}:/lanes.deb:ro")
    container = run_container(BASE_IMAGE, "sleep", "infinity", options=options, network="host")
    container.shell("apt-get -qq update; head -c 1500000 /dev/urandom >/photo")
    return lambda script: container.shell(FUNCTIONS + script).stdout


def test_a_clean_machine_gets_a_broker_with_lanes_on(debian):
    debian(f"{INSTALL} /lanes.deb")
    debian("listen; start; pub -t photo -r -f /photo; sub -t photo | cmp - /photo; stop")
    assert "lanes: " in debian("cat /var/log/mosquitto/mosquitto.log")
    assert debian("stat -c %U /var/lib/mosquitto/mosquitto.db") == "mosquitto\n"
    assert "mosquitto.service" in debian("ls /etc/systemd/system/multi-user.target.wants")
    debian("gzip -t /usr/share/man/man7/mosquitto-lanes.7.gz /usr/share/man/man5/mosquitto.conf.5.gz")
    example = "/usr/share/doc/mosquitto-lanes/examples/transforms/north"
    assert debian(f"lanes-transform {example}.jq {example}.json").startswith("model/north/buoy7 {")

    debian(f"echo '# mine' >>/etc/mosquitto/mosquitto.conf; {INSTALL} --reinstall /lanes.deb")
    assert debian("tail -1 /etc/mosquitto/mosquitto.conf") == "# mine\n"

    debian("dpkg --purge mosquitto-lanes; test ! -e /usr/sbin/mosquitto; test -s /var/lib/mosquitto/mosquitto.db")


def test_it_takes_the_place_of_debians_and_keeps_configuration_and_data(debian):
    debian(f"{INSTALL} mosquitto mosquitto-clients; listen; echo '# mine' >>/etc/mosquitto/mosquitto.conf")
    debian("start; pub -t photo -r -f /photo; stop")
    config = debian("cat /etc/mosquitto/mosquitto.conf")
    debians_plugin = debian("dpkg -L mosquitto | grep dynamic_security.so").strip()

    line = "global_plugin /usr/lib/mosquitto_lanes.so"
    assert line in debian(f"{INSTALL} /lanes.deb")
    debian("dpkg --purge mosquitto")
    assert debian("cat /etc/mosquitto/mosquitto.conf") == config
    assert "mosquitto.service" in debian("ls /etc/systemd/system/multi-user.target.wants")
    debian(f"test -e {debians_plugin}")

    debian(f"echo {line} >>/etc/mosquitto/mosquitto.conf; start; sub -t photo | cmp - /photo; stop")
    assert "lanes: " in debian("cat /var/log/mosquitto/mosquitto.log")


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_accepts_the_unit(deb, tmp_path):
    subprocess.run(["dpkg", "-x", deb, tmp_path], check=True)
    unit = tmp_path / "lib/systemd/system/mosquitto.service"
    unit.write_text(unit.read_text().replace("/usr/sbin/", f"{tmp_path}/usr/sbin/"))
    verdict = subprocess.run(["systemd-analyze", "verify", "--man=no", unit], capture_output=True, text=True)
    assert verdict.returncode == 0, verdict.stderr
    assert "mosquitto.service" not in verdict.stderr
