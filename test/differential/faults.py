"""The saved scripts. Those in scripts/faults/ still show a difference; once mended, they move to scripts/agreed/."""

from pathlib import Path

from .compare import Signature
from .script import load

SCRIPTS = Path(__file__).with_name("scripts")


def saved(folder: str) -> list[Path]:
    return sorted((SCRIPTS / folder).glob("*.json"))


def open_faults() -> list[Signature]:
    return [Signature.parse(load(path).shows) for path in saved("faults")]
