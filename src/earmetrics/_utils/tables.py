"""Reads a table as people save it, and finds the audio files that it names."""

import csv
import io
import json
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from earmetrics._utils.files import audio_among, comparable

MAX_BYTES = 2**26
_DELIMITERS = ",;\t"
SYSTEM_COLUMNS = ("system", "model", "method", "condition")


class Table(NamedTuple):
    """The header in lower case, and each row that has content, by its line's number."""

    header: list[str]
    rows: dict[int, list[str]]

    def text(self, column: str) -> list[str] | None:
        """A column with its white space folded, if there is one of that name."""
        if column not in self.header:
            return None
        return [" ".join(row[self.header.index(column)].split()) for row in self.rows.values()]

    def names(self, column: str) -> list[str] | None:
        """A column in which names that differ only in letter case take the first one's spelling."""
        if (cells := self.text(column)) is None:
            return None
        spellings: dict[str, str] = {}
        names = [spellings.setdefault(comparable(cell).casefold(), cell) for cell in cells]
        for cell, name in sorted({*zip(cells, names, strict=True)}):
            if cell != name:
                warnings.warn(
                    f"The {column} {cell!r} differs from {name!r} only in spelling, and is taken for it.", stacklevel=1
                )
        return names

    def systems(self, known: Sequence[str] = ()) -> list[str] | None:
        """Each row's system. Given the `known` columns, it warns of any other that might have named the systems."""
        column = next(filter(self.header.__contains__, SYSTEM_COLUMNS), None)
        if known and column is None and (unread := [name for name in self.header if name and name not in known]):
            warnings.warn(f"No column is named `system`, so all rows are one system. Not read: {unread}.", stacklevel=1)
        return self.names(column) if column else None


def read_table(path: Path, required: Sequence[str], encoding: str | None) -> Table:
    """Read the table whose header has the required columns. Lines above that are passed over."""
    lines = io.StringIO(_read_text(path, encoding), newline=None).readlines()
    start, delimiter, header = _find_header(path, lines, required)
    if repeated := {name for name in header if name and header.count(name) > 1}:
        raise ValueError(f"{path} has more than one column named {min(repeated)!r}.")
    # An empty row at the end shows a quote that is never closed, as any row does.
    lines = [*(text.rstrip("\n") + "\n" for text in lines), delimiter * (len(header) - 1) + "\n"]
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    rows, line = {}, start
    try:
        for row in reader:
            cells, first, line = [cell.strip() for cell in row], line + 1, start + reader.line_num
            if any("\n" in cell and cell.count(delimiter) >= len(header) - 1 for cell in row):
                raise ValueError(f"{path}, line {first}: a quote is not closed, so it takes in the rows after it.")
            if any(cells[len(header) :]):
                raise ValueError(f"{path}, line {line}: more cells than the header has. Quote any {delimiter!r}.")
            if any(cells) and [cell.lower() for cell in cells] != header:
                rows[line] = cells + [""] * (len(header) - len(cells))
    except csv.Error as error:
        raise ValueError(f"{path}, line {line + 1}: {error}. A quote may not be closed.") from error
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
        found = [path] if path.is_file() else self._alike(path)
        if not found:
            raise ValueError(f"{name!r} is no audio file under {self.root}.")
        if len(found) > 1:
            raise ValueError(f"{name!r} could be {' or '.join(file.name for file in found)}.")
        return found[0]

    def _alike(self, path: Path) -> list[Path]:
        """The files of this name, or else of this name in another letter case."""
        folder, wanted = path.parent, comparable(path.name)
        if folder not in self.folders:
            named = self.folders[folder] = defaultdict(list)
            for file in audio_among(sorted(folder.iterdir()) if folder.is_dir() else []):
                for name in (file.name, file.stem):
                    named[comparable(name).casefold()].append(file)
        files = self.folders[folder].get(wanted.casefold(), [])
        return [file for file in files if wanted in map(comparable, (file.name, file.stem))] or files
