"""Payloads in the formats of config/transforms/, of any size."""

import json
import random
from collections.abc import Callable

from broker.harness import ROOT

PROGRAMS = ROOT / "config/transforms"
PARAMETERS = [("sea_temperature", "degF"), ("current", "knots"), ("salinity", "psu"), ("oxygen", "mg/l")]
SAMPLES_PER_SERIES = 20


def _grown(make: Callable[[int, random.Random], object], size: int) -> bytes:
    count = 1
    while len(payload := json.dumps(make(count, random.Random(size)), separators=(",", ":")).encode()) < size:
        count += 1
    return payload


def north(hub: str, size: int) -> bytes:
    def series(number: int, chance: random.Random) -> object:
        name, unit = PARAMETERS[number % len(PARAMETERS)]
        samples = [
            {"t": 1772366400000 + 60000 * minute, "v": round(chance.uniform(0, 60), 2), "quality": "good"}
            for minute in range(SAMPLES_PER_SERIES)
        ]
        return {"parameter": f"{name}_{number // len(PARAMETERS)}m", "unit": unit, "samples": samples}

    def make(count: int, chance: random.Random) -> object:
        every = [series(number, chance) for number in range(count)]
        return {"station": {"id": hub, "position": [60.39, 5.32]}, "sentAt": "2026-03-01T12:00:00Z", "series": every}

    return _grown(make, size)


def south(size: int) -> bytes:
    def make(count: int, chance: random.Random) -> object:
        sensors = [
            {"name": f"sea_temperature_{depth}m", "unit": "degC", "value": round(chance.uniform(0, 20), 2)}
            for depth in range(count)
        ]
        return {"mode": "live", "epoch": 1772366400, "sensors": sensors}

    return _grown(make, size)
