"""Reads a table of audio files and their labels."""

import os
import unicodedata
import warnings
from pathlib import Path

from earmetrics._utils.files import comparable
from earmetrics._utils.tables import AudioFinder, Table, read_table


def read_labels(
    path: str | os.PathLike,
    *,
    label: str | None = None,
    file: str = "file",
    root: str | os.PathLike | None = None,
    encoding: str | None = None,
) -> dict[Path, str]:
    """Read each audio file's label from a table, in the table's order.

    Commas, semicolons and tabs, any letter case in the header, empty rows and lines above the header are all accepted.

    Args:
        path: The table.
        label: The labels' column. Default: the one named `label`, or else the only other one.
        file: The column of file names. They need no extension.
        root: The folder that the names start from. Default: the table's.
        encoding: Such as `"cp1252"`. Default: what the byte-order mark says, or else UTF-8.

    Raises:
        ValueError: If a column or file is missing, or a file has no label or two. It names the line.
    """
    path, file = Path(path), file.strip().lower()
    table = read_table(path, [file], encoding)
    texts = table.text(_label_column(path, table, label, file)) or []
    find = AudioFinder(path.parent if root is None else Path(root))
    labels: dict[Path, str] = {}
    for (line, row), text in zip(table.rows.items(), map(comparable, texts), strict=True):
        try:
            name = row[table.header.index(file)]
            if not text:
                raise ValueError(f"{name!r} has no label.")
            if (earlier := labels.setdefault(find(name), text)) != text:
                raise ValueError(f"{name!r} is labelled both {earlier!r} and {text!r}, but a clip takes one label.")
        except ValueError as error:
            raise ValueError(f"{path}, line {line}: {error}") from None
    _warn_of_near_twins(path, set(labels.values()))
    return labels


def _warn_of_near_twins(path: Path, classes: set[str]) -> None:
    """Another letter case is often a slip, but it also tells the chord CM7 from Cm7."""
    spellings: dict[str, str] = {}
    for name in sorted(classes):
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if (other := spellings.setdefault(plain, name)) != name:
            warnings.warn(f"{path}: {other!r} and {name!r} are spelt differently, so are two classes.", stacklevel=3)


def _label_column(path: Path, table: Table, name: str | None, file: str) -> str:
    others = [column for column in table.header if column and column != file]
    wanted = "label" if name is None else name.strip().lower()
    if wanted in others:
        return wanted
    if name is None and len(others) == 1:
        return others[0]
    raise ValueError(f"{path}: name the labels' column with `label=` (--label-column). Its other columns are {others}.")
