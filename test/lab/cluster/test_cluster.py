import re
import shutil
import subprocess

import pytest


@pytest.mark.skipif(not shutil.which("haproxy"), reason="needs haproxy")
def test_a_killed_broker_behind_haproxy_loses_nothing_and_moves_only_its_own_share(lab):
    command = [*lab.command, "cluster", "--subscribers", "60", "--sites", "9", "--seconds", "5"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    for kind in ("broadcasts", "commands", "readings"):
        _, due, arrived, _, lost, _ = re.search(rf"^{kind} +(.*)", done.stdout, re.MULTILINE)[1].split()
        assert (arrived, lost) == (due, "0") and due != "0"
    assert 10 <= int(re.search(r"subscribers that moved +(\d+)", done.stdout)[1]) <= 30
