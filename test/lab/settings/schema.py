"""Turns a TOML table into a dataclass whose fields say how to read them, naming the key of any mistake."""

import dataclasses
import difflib
import json
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from lab import LabError

T = TypeVar("T")
Table = dict[str, Any]
Parser = Callable[[Any], T]
REQUIRED: Any = dataclasses.MISSING


def setting(key: str, parse: Parser[Any], default: Any = REQUIRED) -> Any:
    """A field that is read from one key."""
    return dataclasses.field(default=default, metadata={"key": key, "parse": parse})


def section(key: str, kind: type) -> Any:
    """A field that is read from the table [key]."""
    return dataclasses.field(default_factory=kind, metadata={"key": key, "kind": kind, "named": False})


def sections(key: str, kind: type) -> Any:
    """A field that is read from the tables [key.NAME]."""
    return dataclasses.field(default_factory=dict, metadata={"key": key, "kind": kind, "named": True})


def fields_by_key(kind: type) -> dict[str, dataclasses.Field[Any]]:
    return {field.metadata["key"]: field for field in dataclasses.fields(kind)}


def fold(word: str) -> str:
    return word.strip().lower().replace("-", "_")


def fold_keys(table: Table, path: str = "") -> Table:
    """Makes keys and names independent of letter case, and of hyphens or underscores."""
    folded: Table = {}
    for key, value in table.items():
        if fold(key) in folded:
            raise LabError(f"{path}{key} is given twice")
        folded[fold(key)] = fold_keys(value, f"{path}{key}.") if isinstance(value, dict) else value
    return folded


def suggest(word: str, known: Iterable[str]) -> str:
    choices = list(known)
    close = difflib.get_close_matches(word, choices, n=1)
    return f"did you mean {close[0]}?" if close else f"choose from: {', '.join(choices) or 'none is defined'}"


def as_table(value: object, path: str, header: str) -> Table:
    if not isinstance(value, dict):
        raise LabError(f"{path} must be a table, written as [{header}]")
    return value


def build(kind: type[T], table: Table, path: str = "") -> T:
    fields = fields_by_key(kind)
    for key in table.keys() - fields.keys():
        raise LabError(f"{path}{key} is not a setting; {suggest(key, fields)}")
    values = {}
    for key, field in fields.items():
        if key in table:
            values[field.name] = _read(field, table[key], path + key)
        elif field.default is REQUIRED and field.default_factory is REQUIRED:
            raise LabError(f"{path}{key} is missing")
    return kind(**values)


def _read(field: dataclasses.Field[Any], value: object, path: str) -> Any:
    if "parse" in field.metadata:
        try:
            return field.metadata["parse"](value)
        except ValueError as error:
            raise LabError(
                f"{path} is {json.dumps(value, default=str, ensure_ascii=False)}, but must be {error}"
            ) from None
    kind = field.metadata["kind"]
    if not field.metadata["named"]:
        return build(kind, as_table(value, path, path), f"{path}.")
    built = {}
    for label, table in as_table(value, path, f"{path}.NAME").items():
        if not _NAME.fullmatch(label):
            raise LabError(f"{path}.{label} must be named with up to 40 letters, digits and underscores")
        built[label] = build(kind, as_table(table, f"{path}.{label}", f"{path}.NAME"), f"{path}.{label}.")
    return built


_NAME = re.compile(r"[a-z0-9_]{1,40}")


def name(value: object) -> str:
    if not _NAME.fullmatch(fold(str(value))):
        raise ValueError("a name of up to 40 letters, digits and underscores")
    return fold(str(value))


def line(value: object) -> str:
    if isinstance(value, dict | list) or re.search(r"[\x00-\x1f\x7f]", str(value)):
        raise ValueError("one line of text")
    return str(value).lower() if isinstance(value, bool) else str(value)


def boolean(value: object) -> bool:
    return one_of("true", "false")(value) == "true"


def whole(lowest: int, highest: int) -> Parser[int]:
    def parse(value: object) -> int:
        digits = re.fullmatch(r"\s*(\d{1,18})(\.0*)?\s*", str(value))
        if not digits or not lowest <= int(digits[1]) <= highest:
            raise ValueError(f"a whole number from {lowest:,} to {highest:,}")
        return int(digits[1])

    return parse


def one_of(*choices: str) -> Parser[str]:
    def parse(value: object) -> str:
        if fold(str(value)) not in choices:
            raise ValueError(f"one of: {', '.join(choices)}")
        return fold(str(value))

    return parse


def list_of(parse: Parser[T]) -> Parser[tuple[T, ...]]:
    """A single value counts as a list of one."""
    return lambda value: tuple(parse(item) for item in (value if isinstance(value, list) else [value]))


def within(parse: Parser[float], lowest: str, highest: str) -> Parser[float]:
    def bounded(value: object) -> float:
        if not parse(lowest) <= parse(value) <= parse(highest):
            raise ValueError(f"from {lowest} to {highest}")
        return parse(value)

    return bounded
