"""Reads a table of listeners' ratings as people save it."""

import csv
import io
import json
import math
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from earmetrics._audio.decoding import audio_among
from earmetrics.files import comparable

MAX_BYTES = 2**26
_DELIMITERS = ",;\t"
_NAMED = ("generated", "reference", "system")


class Ratings(NamedTuple):
    """The rows of a table. `systems` is None if it has no such column."""

    generated: list[Path]
    references: list[Path]
    values: list[float]
    systems: list[str] | None


def read_ratings(
    path: str | os.PathLike,
    *,
    rating: str | None = None,
    root: str | os.PathLike | None = None,
    encoding: str | None = None,
) -> Ratings:
    """Read a table with the columns `generated`, `reference`, a rating, and optionally `system`.

    Commas, semicolons and tabs, decimal commas, any letter case in the header, empty rows and lines above the header
    are all accepted.

    Args:
        path: The table.
        rating: The rating's column. Default: the one named `rating`, or else the only one with numbers.
        root: The folder that the file names start from. Default: the table's. Names need no extension.
        encoding: Such as `"cp1252"`. Default: what the byte-order mark says, or else UTF-8.
    """
    path = Path(path)
    header, rows = _read_table(path, encoding)
    column = _rating_column(path, header, rows, rating)
    folder, listing = path.parent if root is None else Path(root), cache(_audio_by_name)
    values, files = [], []
    for line, row in rows:
        try:
            values.append(_number(row[column]))
            files.append([_audio_file(folder, row[header.index(side)], listing) for side in _NAMED[:2]])
        except ValueError as error:
            raise ValueError(f"{path}, line {line}: {error}") from None
    systems = [" ".join(row[header.index("system")].split()) for _, row in rows] if "system" in header else None
    return Ratings([pair[0] for pair in files], [pair[1] for pair in files], values, systems)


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


def _read_table(path: Path, encoding: str | None) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The header in lower case, and each row that has content with its line number."""
    lines = io.StringIO(_read_text(path, encoding), newline=None).readlines()
    start, delimiter, header = _find_header(path, lines)
    if repeated := {name for name in header if name and header.count(name) > 1}:
        raise ValueError(f"{path} has more than one column named {min(repeated)!r}.")
    reader, rows = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True), []
    try:
        for cells in ([cell.strip() for cell in row] for row in reader):
            line = start + reader.line_num
            if any(cells[len(header) :]):
                raise ValueError(f"{path}, line {line}: more cells than the header has. Quote any {delimiter!r}.")
            if any(cells) and [cell.lower() for cell in cells] != header:
                rows.append((line, cells + [""] * (len(header) - len(cells))))
    except csv.Error as error:
        raise ValueError(f"{path}, line {start + reader.line_num}: {error}") from error
    if not rows:
        raise ValueError(f"{path} has no rows under its header.")
    return header, rows


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:100], 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
            header = [cell.strip().lower() for cell in cells]
            if set(_NAMED[:2]) <= set(header):
                return number, delimiter, header
    raise ValueError(
        f"{path} has no header with the columns `generated` and `reference`, split by commas, semicolons or tabs."
    )


def _rating_column(path: Path, header: list[str], rows: list[tuple[int, list[str]]], name: str | None) -> int:
    others = [column for column in header if column and column not in _NAMED]
    if name is not None or "rating" in others:
        found = [column for column in others if column == (name or "rating").strip().lower()]
    elif len(others) == 1:
        found = others
    else:
        found = [c for c in others if any(re.fullmatch(r"[-+]?[\d.,]+", row[header.index(c)]) for _, row in rows)]
    if len(found) != 1:
        raise ValueError(f"{path}: name the rating's column with `rating=` (--rating). Its other columns are {others}.")
    return header.index(found[0])


def _number(text: str) -> float:
    """No rating scale reaches the thousands, so a comma is always a decimal mark."""
    try:
        value = float(unicodedata.normalize("NFKC", text).replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"the rating {text!r} is not a number.")
    return value


def _audio_by_name(folder: Path) -> dict[str, list[Path]]:
    """A folder's audio files, under their names both with and without the extension."""
    named = defaultdict(list)
    for file in audio_among(sorted(folder.iterdir()) if folder.is_dir() else []):
        for name in (file.name, file.stem):
            named[comparable(name)].append(file)
    return named


def _audio_file(root: Path, name: str, listing: Callable[[Path], dict[str, list[Path]]]) -> Path:
    path = root / name.replace("\\", "/")
    found = [path] if path.is_file() else listing(path.parent).get(comparable(path.name), [])
    if len(found) != 1:
        cause = f"could be {' or '.join(file.name for file in found)}" if found else f"is no audio file under {root}"
        raise ValueError(f"{name!r} {cause}.")
    return found[0]
