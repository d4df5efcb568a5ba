"""Writes per-pair scores as they arrive, so that an interrupted run keeps them."""

import csv
import io
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from earmetrics._utils.files import printable
from earmetrics._utils.messages import warn
from earmetrics._utils.saving import new_draft, write_json


class Row(NamedTuple):
    """A pair's scores. The digests of its two files are empty in format 1 as 0.1.0 wrote it."""

    system: str
    name: str
    generated: str
    reference: str
    precision: float
    recall: float
    f1: float
    generated_sha256: str = ""
    reference_sha256: str = ""

    @property
    def scores(self) -> tuple[float, float, float]:
        return self.precision, self.recall, self.f1


RELEASED_COLUMNS = 7
"""So many of a row's fields come before the settings in a CSV file."""


class ScoreFile(ABC):
    """Scores go to a draft beside the file, which takes the file's name only when the run is complete.

    Args:
        resumed: An earlier draft whose rows this one starts with. It is removed once they are saved again.
    """

    def __init__(self, path: Path, settings: Mapping[str, Any], resumed: Path | None = None) -> None:
        self.path, self.settings, self.draft = path, settings, new_draft(path)
        self.resumed = None if resumed == path else resumed

    @abstractmethod
    def _write(self, rows: Sequence[Row], problems: Sequence[str], summary: Mapping[str, Any] | None) -> None:
        """Bring the draft up to date. If that fails, it stays as it was."""

    def save(self, rows: Sequence[Row], problems: Sequence[str], summary: Mapping[str, Any] | None = None) -> None:
        self._write(rows, problems, summary)
        if self.resumed:
            self.resumed.unlink(missing_ok=True)

    def save_if_due(self, rows: Sequence[Row], problems: Sequence[str]) -> None:
        self.save(rows, problems)

    def finish(self, rows: Sequence[Row], problems: Sequence[str], summary: Mapping[str, Any]) -> None:
        self.save(rows, problems, summary)
        self.draft.replace(self.path)

    def abandon(self, rows: Sequence[Row], problems: Sequence[str]) -> None:
        with suppress(OSError):  # The disk may be why the run failed.
            if rows:
                self.save(rows, problems)
        if self.draft.stat().st_size:
            warn(f"the scores so far are in {self.draft}; --resume goes on from them")
        else:
            self.draft.unlink()


class CsvScores(ScoreFile):
    """Every row carries the settings, so that tables can be joined and still say how they were made."""

    rows_written = bytes_written = 0

    def _write(self, rows: Sequence[Row], problems: Sequence[str], summary: Mapping[str, Any] | None) -> None:
        text = io.StringIO()
        writer = csv.writer(text)
        if not self.bytes_written:
            text.write("\N{BYTE ORDER MARK}")  # That is how Excel knows UTF-8.
            writer.writerow(self._cells(Row._fields, self.settings))
        writer.writerows(self._cells(row, self.settings.values()) for row in rows[self.rows_written :])
        content = printable(text.getvalue()).encode()
        try:
            with self.draft.open("ab") as file:
                file.write(content)
            self.rows_written, self.bytes_written = len(rows), self.bytes_written + len(content)
        finally:
            os.truncate(self.draft, self.bytes_written)  # A torn row would read as another number.

    def finish(self, rows: Sequence[Row], problems: Sequence[str], summary: Mapping[str, Any]) -> None:
        """The rows came in the order of the work. A second draft gets them in their final order."""
        ordered = CsvScores(self.path, self.settings, self.draft)
        try:
            ScoreFile.finish(ordered, rows, problems, summary)
        finally:
            ordered.draft.unlink(missing_ok=True)
        if self.resumed:
            self.resumed.unlink(missing_ok=True)

    @staticmethod
    def _cells(row: Sequence[Any], settings: Iterable[Any]) -> list[Any]:
        return list(map(inert, [*row[:RELEASED_COLUMNS], *settings, *row[RELEASED_COLUMNS:]]))


class JsonScores(ScoreFile):
    due = 0.0

    def _write(self, rows: Sequence[Row], problems: Sequence[str], summary: Mapping[str, Any] | None) -> None:
        write_json(self.draft, {"settings": self.settings, "summary": summary, "problems": problems, "pairs": rows})

    def save_if_due(self, rows: Sequence[Row], problems: Sequence[str]) -> None:
        # The whole file is rewritten, so that is held to a twentieth of the run.
        if (start := time.monotonic()) >= self.due:
            self.save(rows, problems)
            self.due = start + 20 * (time.monotonic() - start)


FORMATS: dict[str, type[ScoreFile]] = {".csv": CsvScores, ".json": JsonScores}


def inert(cell: object) -> object:
    """A spreadsheet would run a file name that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
