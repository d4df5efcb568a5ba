"""Writes per-pair scores as they arrive, so that an interrupted run keeps them."""

import csv
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from earmetrics.cli.common import write_json


class Row(NamedTuple):
    system: str
    name: str
    generated: str
    reference: str
    precision: float
    recall: float
    f1: float


class CsvScores:
    """Every row carries the settings, so that tables can be joined and still say how they were made."""

    def __init__(self, path: Path, settings: Mapping[str, Any]) -> None:
        self.path, self.settings, self.written = path, settings, 0

    def save(self, rows: Sequence[Row], problems: Sequence[str], summary: Mapping[str, Any] | None = None) -> None:
        # The byte-order mark is how Excel knows UTF-8.
        with self.path.open("a" if self.written else "w", encoding="utf-8-sig", errors="replace", newline="") as file:
            writer = csv.writer(file)
            if not self.written:
                writer.writerow([*Row._fields, *self.settings])
            writer.writerows(map(_inert, [*row, *self.settings.values()]) for row in rows[self.written :])
        self.written = len(rows)

    flush = save


class JsonScores:
    def __init__(self, path: Path, settings: Mapping[str, Any]) -> None:
        self.path, self.settings, self.due = path, settings, 0.0

    def save(self, rows: Sequence[Row], problems: Sequence[str], summary: Mapping[str, Any] | None = None) -> None:
        # The whole file is rewritten, so that is held to a twentieth of the run.
        if time.monotonic() >= self.due:
            self.flush(rows, problems, summary)

    def flush(self, rows: Sequence[Row], problems: Sequence[str], summary: Mapping[str, Any] | None = None) -> None:
        start = time.monotonic()
        write_json(self.path, {"settings": self.settings, "summary": summary, "problems": problems, "pairs": rows})
        self.due = start + 20 * (time.monotonic() - start)


FORMATS: dict[str, type[CsvScores] | type[JsonScores]] = {".csv": CsvScores, ".json": JsonScores}


def _inert(cell: object) -> object:
    """A spreadsheet would run a file name that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
