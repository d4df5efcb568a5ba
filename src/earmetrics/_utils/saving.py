"""Saves results so that a file under its final name is always whole, and an earlier one outlives a failed run."""

import itertools
import json
import math
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

FORMAT = 1


def check_output(path: Path, overwrite: bool) -> None:
    """Before the work, refuse a file that could not be written, or may not be."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder, where a file is to be written.")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another name, or pass --overwrite.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=path.name, buffering=0) as trial:
            trial.write(b"room")
    except OSError as error:
        raise OSError(f"{path} cannot be written: {error.strerror}.") from error


def new_draft(path: Path) -> Path:
    """Create the file that holds a result until it is whole. The drafts of earlier runs are left alone."""
    for number in itertools.count(1):
        draft = path.with_name(f"{path.name}.partial" + (f"-{number}" if number > 1 else ""))
        with suppress(FileExistsError):
            draft.touch(exist_ok=False)
            break
    return draft


def write_text(path: Path, text: str) -> None:
    """Replace a file in one step."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
        new = Path(scratch, "new")
        new.write_text(text, encoding="utf-8", newline="")
        new.replace(path)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(_plain({"format": FORMAT, **content}), indent=1))


def _plain(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)  # JSON has neither.
    return str(value) if isinstance(value, Path) else value


def save_figures(figures: Mapping[Path, Callable], settings: Mapping[str, Any]) -> None:
    """Draw all the figures of one folder, and only then give them their names."""
    if not figures:
        return
    import matplotlib.pyplot as plt

    with tempfile.TemporaryDirectory(dir=next(iter(figures)).parent, prefix=".") as scratch:
        for path, draw in figures.items():
            figure = draw()[0]
            has_description = path.suffix.lower() in (".png", ".svg")
            metadata = {"Description": json.dumps(_plain(settings))} if has_description else None
            figure.savefig(Path(scratch, path.name), dpi=120, metadata=metadata)
            plt.close(figure)
        for path in figures:
            Path(scratch, path.name).replace(path)
