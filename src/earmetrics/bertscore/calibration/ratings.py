"""Reads a table of listeners' ratings as people save it."""

import math
import os
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from earmetrics._utils.tables import AudioFinder, Table, read_table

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
    table = read_table(path, _NAMED[:2], encoding)
    column = _rating_column(path, table, rating)
    find = AudioFinder(path.parent if root is None else Path(root))
    result = Ratings([], [], [], table.text("system"))
    for line, row in table.rows.items():
        try:
            result.values.append(_number(row[column]))
            result.generated.append(find(row[table.header.index("generated")]))
            result.references.append(find(row[table.header.index("reference")]))
        except ValueError as error:
            raise ValueError(f"{path}, line {line}: {error}") from None
    return result


def _rating_column(path: Path, table: Table, name: str | None) -> int:
    header = table.header
    others = [column for column in header if column and column not in _NAMED]
    if name is not None or "rating" in others:
        found = [column for column in others if column == (name or "rating").strip().lower()]
    elif len(others) == 1:
        found = others
    else:
        found = [c for c in others if any(re.fullmatch(r"[-+]?[\d.,]+", cell) for cell in table.text(c) or ())]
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
