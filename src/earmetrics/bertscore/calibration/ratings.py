"""Reads a table of listeners' ratings as people save it."""

import math
import os
import re
import unicodedata
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from earmetrics._utils.tables import SYSTEM_COLUMNS, AudioFinder, Table, read_table

_NAMED = ("generated", "reference", *SYSTEM_COLUMNS)
_RATING = re.compile(r"(mean[ _-]?)?(rating([ _-]?score)?|score|d?mos|mushra|grade)")
_NO_RATING = re.compile(r"time|duration|second|^(\w*_)?(ms|s|rt|id|age|index|no)$|trial|listener|rater|subject|session")
_MOST_GRADES = 11


class Ratings(NamedTuple):
    """The pairs of a table, each with its mean rating. `systems` is None if it has no such column."""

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
    are all accepted. Rows of one pair, as for each listener, are averaged.

    Args:
        path: The table.
        rating: The rating's column. Default: the one named `rating`, or else the only one with numbers.
        root: The folder that the file names start from. Default: the table's. Names need no extension.
        encoding: Such as `"cp1252"`. Default: what the byte-order mark says, or else UTF-8.

    Raises:
        ValueError: For a table that cannot be read. It names the line.
    """
    path = Path(path)
    table = read_table(path, _NAMED[:2], encoding)
    column = _rating_column(path, table, rating)
    find = AudioFinder(path.parent if root is None else Path(root))
    systems, pairs = table.systems(), defaultdict(list)
    for (line, row), system in zip(table.rows.items(), systems or [""] * len(table.rows), strict=True):
        try:
            value = _number(row[column])
            generated, reference = (find(row[table.header.index(side)]) for side in _NAMED[:2])
        except ValueError as error:
            raise ValueError(f"{path}, line {line}: {error}") from None
        pairs[generated, reference, system].append(value)
    files, references, names = map(list, zip(*pairs, strict=True))
    return Ratings(files, references, list(map(fmean, pairs.values())), systems and names)


def _rating_column(path: Path, table: Table, name: str | None) -> int:
    others = [column for column in table.header if column and column not in _NAMED]
    if name is not None or "rating" in others:
        found = [column for column in others if column == (name or "rating").strip().lower()]
    elif not (found := list(filter(_RATING.fullmatch, others))):
        cells = {column: table.text(column) or [] for column in others if not _NO_RATING.search(column)}
        found = [c for c in cells if len(cells) == 1 or any(re.fullmatch(r"[-+]?[\d.,]+", cell) for cell in cells[c])]
        # A few words that fill a column may be the ratings, and the numbers something else.
        found += [c for c in cells if c not in found and all(cells[c]) and 1 < len(set(cells[c])) <= _MOST_GRADES]
    if len(found) != 1:
        raise ValueError(f"{path}: name the rating's column with `rating=` (--rating). Its other columns are {others}.")
    return table.header.index(found[0])


def _number(text: str) -> float:
    """No rating scale reaches the thousands, so a comma is always a decimal mark."""
    try:
        value = float(unicodedata.normalize("NFKC", text).replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"the rating {text!r} is not a number.")
    return value
