"""The shape and size of patches/, and the script that edits it."""

import os
import re
import shutil
import subprocess

from broker.harness import BUILD, ROOT

PRISTINE = BUILD / "mosquitto/pristine"
PATCHES = sorted((ROOT / "patches").glob("*.patch"))
ADDED_FILES = sorted((ROOT / "patches/src").rglob("*.[ch]"))


def changes():
    """(lines added, path) for each file of each patch."""
    table = subprocess.check_output(["git", "apply", "--numstat", *PATCHES], cwd="/", text=True)
    return [(int(added), path) for added, _, path in map(str.split, table.splitlines())]


def test_patches_touch_only_files_that_mosquitto_has_and_added_files_replace_none():
    assert [path for _, path in changes() if not (PRISTINE / path).is_file()] == []
    theirs = {path.name for folder in ("src", "include/mosquitto") for path in (PRISTINE / folder).iterdir()}
    assert theirs & {path.name for path in ADDED_FILES} == set()


def test_the_core_stays_small():
    patched = sum(added for added, _ in changes())
    added = sum(len(path.read_text().splitlines()) for path in ADDED_FILES)
    assert 0 < patched <= 900
    assert patched < patched + added < 4000


def test_the_series_has_no_gaps_and_each_patch_gives_a_reason_and_its_upstream_status():
    assert [int(path.name[:4]) for path in PATCHES] == list(range(1, len(PATCHES) + 1))
    for path in PATCHES:
        header = path.read_text().split("\ndiff --git ")[0]
        assert re.search(r"\nSubject: .+?\n\n\S.+\n\nUpstream-Status: \S", header, re.DOTALL), path.name


def test_added_files_are_indented_and_spaced_as_mosquittos_are():
    unlike = re.compile(r"^  +[^ *]|[ \t]$|\b(if|for|while|switch) \(|\) \{$|\} else|else \{")
    for path in ADDED_FILES:
        code = re.sub(r"/\*.*?\*/", "/**/", path.read_text(), flags=re.DOTALL)
        assert [line for line in code.splitlines() if unlike.search(line)] == [], path.name


def test_edit_writes_back_the_same_series_and_folds_a_change_into_one_patch(tmp_path):
    patches, tree = shutil.copytree(ROOT / "patches", tmp_path / "patches"), tmp_path / "build/series"

    def edit(*arguments):
        environment = {**os.environ, "LANES_BUILD": str(BUILD)}
        return subprocess.run([patches / "edit", *arguments], env=environment, capture_output=True, text=True).stderr

    def changed():
        return [path.name for path in PATCHES if (patches / path.name).read_bytes() != path.read_bytes()]

    assert (edit("open"), edit("save"), changed()) == ("", "", [])
    assert (tree / "src/delivery.c").resolve() == patches / "src/delivery.c"

    with (tree / "README.md").open("a") as file:
        file.write("One more line\n")
    assert "not committed" in edit("open")
    assert (edit("fold", "2"), changed()) == ("", [PATCHES[1].name])
    assert "\n+One more line\n" in (patches / PATCHES[1].name).read_text()

    shutil.copy(PATCHES[1], patches)
    assert "the patches have changed" in edit("save")
