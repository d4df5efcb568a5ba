"""Reads a table as people save it, and finds the audio files that it names."""

import csv
import io
import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from earmetrics._utils.files import audio_among, comparable

MAX_BYTES = 2**26
_DELIMITERS = ",;\t"


class Table(NamedTuple):
    """The header in lower case, and each row that has content, by its line's number."""

    header: list[str]
    rows: dict[int, list[str]]

    def text(self, column: str) -> list[str] | None:
        """A column with its white space folded, if there is one of that name."""
        if column not in self.header:
            return None
        return [" ".join(row[self.header.index(column)].split()) for row in self.rows.values()]


def read_table(path: Path, required: Sequence[str], encoding: str | None) -> Table:
    """Read the table whose header has the required columns. Lines above that are passed over."""
    lines = io.StringIO(_read_text(path, encoding), newline=None).readlines()
    start, delimiter, header = _find_header(path, lines, required)
    if repeated := {name for name in header if name and header.count(name) > 1}:
        raise ValueError(f"{path} has more than one column named {min(repeated)!r}.")
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    rows = {}
    try:
        for cells in ([cell.strip() for cell in row] for row in reader):
            line = start + reader.line_num
            if any(cells[len(header) :]):
                raise ValueError(f"{path}, line {line}: more cells than the header has. Quote any {delimiter!r}.")
            if any(cells) and [cell.lower() for cell in cells] != header:
                rows[line] = cells + [""] * (len(header) - len(cells))
    except csv.Error as error:
        raise ValueError(f"{path}, line {start + reader.line_num}: {error}") from error
    if not rows:
        raise ValueError(f"{path} has no rows under its header.")
    return Table(header, rows)


def _read_text(path: Path, encoding: str | None) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is past the limit of {MAX_BYTES} bytes for a table.")
    content = path.read_bytes()
    try:
        return content.decode(encoding or json.detect_encoding(content)).removeprefix("\N{BYTE ORDER MARK}")
    except LookupError:
        raise ValueError(f"`encoding` must name a text encoding, such as 'cp1252', but got {encoding!r}.") from None
    except UnicodeDecodeError as error:
        line = 1 + content.count(b"\n", 0, error.start)
        raise ValueError(
            f"{path}, line {line}: the text is not {error.encoding.upper()}. Save the table as UTF-8 (in Excel, "
            "'CSV UTF-8'), or name its encoding with `encoding=` (--encoding), such as cp1252."
        ) from None


def _find_header(path: Path, lines: list[str], required: Sequence[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:100], 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
            header = [cell.strip().lower() for cell in cells]
            if set(required) <= set(header):
                return number, delimiter, header
    columns = " and ".join(f"`{name}`" for name in required)
    raise ValueError(f"{path} has no header with the columns {columns}, split by commas, semicolons or tabs.")


class AudioFinder:
    """Finds the file that a cell names, from a root folder, with or without its extension."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.folders: dict[Path, dict[str, list[Path]]] = {}

    def __call__(self, name: str) -> Path:
        path = self.root / name.replace("\\", "/")
        found = [path] if path.is_file() else self._listing(path.parent).get(comparable(path.name), [])
        if not found:
            raise ValueError(f"{name!r} is no audio file under {self.root}.")
        if len(found) > 1:
            raise ValueError(f"{name!r} could be {' or '.join(file.name for file in found)}.")
        return found[0]

    def _listing(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self.folders:
            named = self.folders[folder] = defaultdict(list)
            for file in audio_among(sorted(folder.iterdir()) if folder.is_dir() else []):
                for name in (file.name, file.stem):
                    named[comparable(name)].append(file)
        return self.folders[folder]
