"""Changes one setting of a scenario's TOML, named by its full key or by an unambiguous part of it."""

import tomllib
from typing import Any

from lab import LabError
from lab.settings.scenario import Scenario
from lab.settings.schema import Table, as_table, fields_by_key, fold, suggest

Key = tuple[str, ...]


def parse_value(text: str) -> Any:
    """A TOML value, or else the text itself, so that `rate=5Mbit` needs no quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text.strip()


def flatten(table: Table, prefix: str = "") -> Table:
    flat: Table = {}
    for key, value in table.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def _possible_keys(document: Table) -> list[Key]:
    keys: list[Key] = []
    for key, field in fields_by_key(Scenario).items():
        if "kind" not in field.metadata:
            keys.append((key,))
            continue
        names = as_table(document.get(key, {}), key, f"{key}.NAME")
        tables = [(key, name) for name in names] if field.metadata["named"] else [(key,)]
        keys += [(*table, inner) for table in tables for inner in fields_by_key(field.metadata["kind"])]
    return keys


def resolve(document: Table, dotted: str) -> list[Key]:
    """`links.wan.rate` may be `wan.rate` or `rate`. `links.rate` means that of every link."""
    parts = tuple(fold(part) for part in dotted.split("."))
    possible = _possible_keys(document)
    if parts in possible or len(parts) > 2:
        return [parts]
    if whole_section := [key for key in possible if (key[0], key[-1]) == parts]:
        return whole_section
    found = [key for key in possible if key[-len(parts) :] == parts]
    written = flatten(document)
    found = [key for key in found if ".".join(key) in written] or found
    if len(found) > 1:
        raise LabError(f"{dotted} is ambiguous; choose from: {', '.join('.'.join(key) for key in found)}")
    if not found:
        known = dict.fromkeys(".".join(key[-len(parts) :]) for key in possible)
        raise LabError(f"{dotted} is not a setting; {suggest('.'.join(parts), known)}")
    return found


def assign(document: Table, dotted: str, value: object) -> None:
    for key in resolve(document, dotted):
        table = document
        for depth, part in enumerate(key[:-1], start=1):
            path = ".".join(key[:depth])
            table = as_table(table.setdefault(part, {}), path, path)
        table[key[-1]] = value
