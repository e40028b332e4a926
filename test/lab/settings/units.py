"""Quantities as people type them. Each parser raises ValueError with what it would accept."""

import re

_QUANTITY = re.compile(r"\s*((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*([^\d\s]*)\s*")
_PREFIXES = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9}
_BYTES = {prefix + unit: scale for prefix, scale in _PREFIXES.items() for unit in ("", "b")}
_BYTES |= {"kib": 2**10, "mib": 2**20, "gib": 2**30}
_BITS_PER_S = {prefix + unit: scale for prefix, scale in _PREFIXES.items() for unit in ("bit", "bit/s", "bps")}
_SECONDS = {"": 1, "s": 1, "sec": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "m": 60, "min": 60, "h": 3600}
_LARGEST = 1e15
_LONGEST_S = 7 * 24 * 3600


def _quantity(value: object, units: dict[str, float], expected: str) -> float:
    match = _QUANTITY.fullmatch(str(value).lower())
    if not match or match[2] not in units or float(match[1]) > _LARGEST:
        raise ValueError(expected)
    return float(match[1]) * units[match[2]]


def size_bytes(value: object) -> int:
    return round(_quantity(value, _BYTES, 'a size such as "100 B", "250 KB" or "1.5 MB"'))


def time_s(value: object) -> float:
    seconds = _quantity(value, _SECONDS, 'a time such as "25 ms", "9 s" or "2 min"')
    if seconds > _LONGEST_S:
        raise ValueError("at most a week")
    return seconds


def rate_bit_s(value: object) -> float:
    expected = 'a rate in bits, from "1 kbit/s" to "10 Gbit/s"'
    rate = _quantity(value, _BITS_PER_S, expected)
    # "MBps" means bytes, though it differs from "Mbps" only in case.
    if not 1e3 <= rate <= 1e10 or "Bps" in str(value):
        raise ValueError(expected)
    return rate


def share(value: object) -> float:
    """A bare 0.5 could be a half or half a percent, so only 0 may go without the sign."""
    expected = 'a percentage with its sign, from "0%" to "100%"'
    fraction = 0.0 if str(value).strip() in ("0", "0.0") else _quantity(value, {"%": 0.01}, expected)
    if fraction > 1:
        raise ValueError(expected)
    return fraction


def figure(value: float) -> str:
    """Three significant digits, and never an exponent."""
    if abs(value) >= 99.95 or value == int(value):
        return f"{value:,.0f}"
    decimals = 2 - int(f"{value:.2e}".partition("e")[2])
    return f"{value:.{decimals}f}"
