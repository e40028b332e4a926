"""Plays random scripts to stock Mosquitto and to ours, and saves a short script for each distinct difference."""

import argparse
import itertools
import random
import sys
import time
from collections import Counter
from pathlib import Path

from broker.harness import PLUGIN, ROOT, STOCK

from .compare import Signature
from .generate import generate
from .judge import Judge, NoOracle
from .script import BadScript, Script, load
from .shrink import shrink

LONGEST_SHRINK_S = 120


def hunt(judge: Judge, first_seed: int, minutes: float, folder: Path) -> int:
    """Returns the number of scripts saved."""
    deadline = time.monotonic() + 60 * minutes
    tally: Counter[str] = Counter()
    known: list[Signature] = []
    saved = 0

    def is_new(signature: Signature) -> bool:
        like = next((other for other in known if other.covers(signature)), None)
        if like:
            alike.add(f"like {like}")
        return not like

    for seed in itertools.count(first_seed):
        script = generate(seed)
        alike: set[str] = set()
        try:
            differences = judge.differences(script, is_new)
        except NoOracle as error:
            print(f"Seed {seed} is left out: {error}", flush=True)
            differences, alike = [], {"left out"}
        if differences:
            short, found = shrink(judge, script, differences[0], time.monotonic() + LONGEST_SHRINK_S)
            known.append(found.signature)
            folder.mkdir(parents=True, exist_ok=True)
            path = folder / f"{str(found.signature).replace(' ', '_')}_{seed}.json"
            path.write_text(short.text())
            saved += 1
            alike.add(f"like {found.signature}")
            print(f"{path}\n{short.text()}{found}\n", flush=True)
        tally.update(alike or ["agreed"])
        if time.monotonic() >= deadline:
            break
    print(f"Seeds {first_seed} to {seed}; new scripts saved: {saved}")
    for outcome, count in tally.most_common():
        print(f"{count:8} {outcome}")
    return saved


def replay(judge: Judge, script: Script) -> bool:
    """Returns whether there is a difference."""
    differences = judge.differences(script)
    print("\n".join(map(str, differences)) or "No difference.")
    return bool(differences)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev differential", description=__doc__)
    parser.add_argument("scripts", nargs="*", type=Path, metavar="SCRIPT", help="replay these files instead")
    parser.add_argument("--minutes", type=float, default=1, help="how long to start new seeds; 0 plays one (default 1)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="the first seed (default: random)")
    parser.add_argument("--out", type=Path, default=ROOT / "build/differences", help="default: build/differences")
    arguments = parser.parse_args()
    if not 0 <= arguments.minutes < float("inf"):
        parser.error("--minutes must be 0 or more")
    for needed in (STOCK / "sbin/mosquitto", PLUGIN):
        if not needed.exists():
            parser.error(f"{needed} is not built")
    try:
        if scripts := [load(path) for path in arguments.scripts]:
            return max(replay(Judge(), script) for script in scripts)
        print(f"From seed {arguments.seed}, for {arguments.minutes:g} min", flush=True)
        return int(hunt(Judge(), arguments.seed, arguments.minutes, arguments.out) > 0)
    except (BadScript, NoOracle) as error:
        parser.error(str(error))


if __name__ == "__main__":
    sys.exit(main())
