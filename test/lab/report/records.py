"""Writes a run's raw data as CSV."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from lab.report.results import HoldEvent, Result, Sample
from lab.running.plan import client_id


def _write(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows([f"{cell:.6f}" if isinstance(cell, float) else cell for cell in row] for row in rows)


def write_records(result: Result, folder: Path) -> None:
    publishers = [(client_id(each), each.group.size_bytes or "") for each in result.publishers]
    subscribers = [client_id(each) for each in result.subscribers]
    _write(
        folder / "messages.csv",
        ["subscriber", "publisher", "size_bytes", "sequence", "due_s", "latency_s"],
        (
            (subscribers[each.subscriber], *publishers[each.publisher], each.sequence, each.due_s, each.latency_s)
            for each in result.deliveries
        ),
    )
    _write(folder / "timeline.csv", Sample._fields, result.samples)
    _write(folder / "holds.csv", HoldEvent._fields, result.holds)
