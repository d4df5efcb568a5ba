"""Finds users' files by the names that they give them."""

import glob
import unicodedata
from collections.abc import Collection
from pathlib import Path


def find_files(folder: Path, suffixes: Collection[str]) -> tuple[list[Path], list[Path]]:
    """The visible files under a folder that have one of the suffixes, in any letter case, and the others."""
    if not folder.is_dir():
        raise NotADirectoryError(f"{folder} is not a folder.")
    paths = sorted(folder / name for name in glob.glob("**", root_dir=folder, recursive=True))
    files = [path for path in paths if not path.is_dir()]
    wanted = [file for file in files if file.suffix.lower() in suffixes]
    if not wanted:
        raise FileNotFoundError(f"{folder} holds no {', '.join(suffixes)} files.")
    return wanted, [file for file in files if file.suffix.lower() not in suffixes]


def comparable(name: str) -> str:
    """macOS stores accented names decomposed, and other systems composed."""
    return unicodedata.normalize("NFC", name)


def printable(text: object, encoding: str = "utf-8") -> str:
    """Text with an escape for whatever an encoding cannot hold, such as the bytes of a name that is not UTF-8."""
    return str(text).encode(encoding, "backslashreplace").decode(encoding)
