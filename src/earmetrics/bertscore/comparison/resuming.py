"""Goes on from an earlier run's scores, once they are known to be of the same settings and the same files."""

import base64
import csv
import glob
import io
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from earmetrics._utils.files import printable
from earmetrics.bertscore.comparison.pairing import Pair
from earmetrics.bertscore.comparison.score_file import RELEASED_COLUMNS, Row, inert

_SAME_SCORE = 1e-3  # Two decoders of one lossy file agree to this.


class Earlier(NamedTuple):
    """What an earlier run leaves to this one.

    Attributes:
        path: Its file.
        rows: The pairs that need no scoring.
        doubted: Rows of 0.1.0, which hold no digests, for files that were touched since. They must score as they did.
    """

    path: Path | None
    rows: dict[Pair, Row]
    doubted: dict[Pair, Row]

    def check(self, pair: Pair, row: Row) -> None:
        if pair in self.doubted and not np.allclose(row.scores, self.doubted[pair].scores, 0, _SAME_SCORE):
            raise _changed(self.path, f"{pair.generated} or {pair.reference}")


def latest_file(output: Path) -> Path | None:
    """The newest of an output and its drafts that holds anything."""
    files = [output, *output.parent.glob(f"{glob.escape(output.name)}.partial*")]
    files = [file for file in files if file.is_file() and file.stat().st_size]
    return max(files, key=lambda file: file.stat().st_mtime_ns, default=None)


def read_earlier(
    path: Path, suffix: str, settings: Mapping[str, Any], pairs: Sequence[Pair], digests: Mapping[Path, str]
) -> Earlier:
    try:
        saved_settings, rows = (_read_csv if suffix == ".csv" else _read_json)(path)
    except (csv.Error, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"Cannot resume from {path}: it is not a file of scores ({error!r}).") from error
    for saved in saved_settings:
        unlike = [name for name in settings if name != "earmetrics" and _text(saved.get(name)) != _text(settings[name])]
        if unlike:
            details = "; ".join(f"{name}={saved.get(name)}, not {settings[name]}" for name in unlike)
            raise ValueError(f"Cannot resume from {path}, which has other settings: {details}.")
    by_text = {tuple(map(_text, (pair.system, pair.generated, pair.reference))): pair for pair in pairs}
    earlier, written = Earlier(path, {}, {}), path.stat().st_mtime_ns
    for row in rows:
        pair = by_text.get(tuple(map(_text, (row.system, row.generated, row.reference))))
        if pair is None or not {pair.generated, pair.reference} <= digests.keys():
            raise ValueError(f"Cannot resume from {path}: this run has no {row.generated} against {row.reference}.")
        files = pair.generated, pair.reference
        for file, digest in zip(files, row[RELEASED_COLUMNS:], strict=True):
            if digest and digest != digests[file]:
                raise _changed(path, str(file))
        is_touched = any(max(file.stat().st_mtime_ns, file.stat().st_ctime_ns) > written for file in files)
        known = earlier.doubted if is_touched and not row.generated_sha256 else earlier.rows
        known[pair] = row_of(pair, row.scores, digests)
    return earlier


def row_of(pair: Pair, scores: Sequence[float], digests: Mapping[Path, str]) -> Row:
    precision, recall, f1 = scores
    files = str(pair.generated), str(pair.reference)
    return Row(pair.system, pair.name, *files, precision, recall, f1, digests[pair.generated], digests[pair.reference])


def _changed(path: Path | None, files: str) -> ValueError:
    return ValueError(f"Cannot resume from {path}: {files} has changed since. Pass --overwrite alone to start again.")


def _text(value: object) -> str:
    """A value as a CSV file shows it, to which a cell that is read back is equal too."""
    return "" if value is None else printable(inert(str(value))).removeprefix("'")


def _read_json(path: Path) -> tuple[list[Mapping[str, Any]], list[Row]]:
    content = json.loads(path.read_bytes())
    return [content["settings"]], [Row(**row) for row in content["pairs"]]


def _read_csv(path: Path) -> tuple[list[Mapping[str, Any]], list[Row]]:
    # A run that was killed may have left a last row without its end.
    lines = path.read_bytes().rpartition(b"\n")[0].decode("utf-8-sig")
    records = list(csv.DictReader(io.StringIO(lines, newline="")))
    numbers = Row._fields[4:RELEASED_COLUMNS]
    rows = [{k: float(v) if k in numbers else v for k, v in record.items() if k in Row._fields} for record in records]
    return list(records), [Row(**row) for row in rows]  # type: ignore[arg-type]


class Notebook:
    """What a run works out beside its rows, by the files' digests: their embeddings, and the references' own scores.

    It is appended to a hidden file, which serves only to spare a resumed run that work.
    """

    def __init__(self, output: Path | None, settings: Mapping[str, Any], resume: bool) -> None:
        self.path = output and output.with_name(f".{output.name}.notes")
        self.entries: dict[str, np.ndarray] = {}
        self.heading = json.dumps(settings) + "\n"
        if resume and self.path and self.path.exists():
            heading, *lines = self.path.read_text("ascii").splitlines(keepends=True) or [""]
            for line in lines if heading == self.heading else ():
                with suppress(ValueError):  # A torn line.
                    key, values = json.loads(line)
                    self.entries[key] = np.frombuffer(base64.b64decode(values), np.float32)
        self.is_started = bool(self.entries)

    def add(self, entries: Mapping[str, np.ndarray]) -> None:
        self.entries.update(entries)
        if self.path and entries:
            lines = (json.dumps([key, base64.b64encode(values.tobytes()).decode()]) for key, values in entries.items())
            with self.path.open("a" if self.is_started else "w", encoding="ascii") as file:
                file.write(("" if self.is_started else self.heading) + "".join(f"\n{line}" for line in lines))
            self.is_started = True

    def discard(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)
