"""A run's one record: a line is appended for each finished task, and the file of scores is written from it."""

import csv
import glob
import io
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from earmetrics._utils.files import printable
from earmetrics._utils.messages import warn
from earmetrics._utils.saving import check_output, write_json, write_text

Key = tuple[str, ...]
"""`("pair", generated, reference)`, `("control", reference, reference)` or `("mean", file)`."""
Entries = dict[Key, dict[str, Any]]
"""What was measured for each key, with its files' digests as `"sha256"`."""

_NEW_SETTINGS = {"matching": "any", "sample_rate": None}  # As 0.2.0 and 0.1.0 had them, without saying so.


class Row(NamedTuple):
    """A pair's files and figures. `metrics` holds those of the user's columns, with None where one failed."""

    system: str
    name: str
    generated: str
    reference: str
    precision: float
    recall: float
    f1: float
    generated_sha256: str
    reference_sha256: str
    duration_ratio: float
    level_db: float
    metrics: dict[str, float | None]


MEASURED = ("precision", "recall", "f1", "duration_ratio", "level_db")


@contextmanager
def claimed(output: Path | None, overwrite: bool, resume: bool) -> Iterator[None]:
    """Check an output before the work, and keep any other run away from it. The lock dies with its process."""
    if output is None:
        if resume:
            raise ValueError("`resume` (--resume) needs the `output` (--output) of the run to go on from.")
        yield
        return
    if output.suffix.lower() not in (".csv", ".json"):
        raise ValueError(f"{output} must end in .csv or .json.")
    check_output(output, overwrite=True)
    lock = FileLock(output.with_name(f".{output.name}.lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise FileExistsError(f"Another run is writing {output}. Wait for it, or choose another name.") from None
    try:
        check_output(output, overwrite or (resume and _latest(output) is not None))
        yield
    finally:
        with suppress(OSError):
            Path(lock.lock_file).unlink()
        lock.release()


def _latest(output: Path) -> Path | None:
    """The newest of an output and its journals. A draft counts only without one, as 0.2.0 left it."""
    beside = [*output.parent.glob(f"{glob.escape(output.name)}.journal*")]
    files = [output, *(beside or output.parent.glob(f"{glob.escape(output.name)}.partial*"))]
    files = [file for file in files if file.is_file() and file.stat().st_size]
    return max(files, key=lambda file: file.stat().st_mtime_ns, default=None)


class Journal:
    """The entries so far. With an output they are kept in `NAME.journal`, and an earlier run's files stay as they are.

    Attributes:
        earlier: The file that was resumed from.
        is_of_release: Whether 0.2.0 or 0.1.0 wrote that.
    """

    def __init__(
        self, output: Path | None, settings: Mapping[str, Any], digests: Mapping[str, str], resume: bool
    ) -> None:
        self.output, self.settings, self.is_of_release = output, settings, False
        self.entries: Entries = {}
        self.earlier = _latest(output) if output and resume else None
        self.path: Path | None = None
        if output and self.earlier:
            if self.earlier.name.startswith(f"{output.name}.journal"):
                self.path = self.earlier
            self._resume(self.earlier, output.suffix.lower(), digests)

    def refusal(self, reason: str) -> ValueError:
        return ValueError(f"Cannot resume from {self.earlier}: {reason}. Pass --overwrite alone to start again.")

    def _resume(self, path: Path, suffix: str, digests: Mapping[str, str]) -> None:
        try:
            all_settings, entries = _read_journal(path) if self.path else _read_scores(path, suffix)
        except (csv.Error, LookupError, TypeError, ValueError) as error:
            raise self.refusal(f"it is not a file of scores ({error!r})") from error
        if not all_settings:  # A journal that was killed in its first line cannot be appended to.
            self.path = None
        for saved in all_settings:
            self.is_of_release |= "matching" not in saved
            if self.is_of_release and saved.get("extractor") == "cochlea":
                raise self.refusal(
                    "its scores are those of 0.2.0's cochlea, which has changed, and the two must not mix"
                )
            saved = {**_NEW_SETTINGS, "sample_rate": self.settings["sample_rate"], **saved}
            unlike = [name for name, own in self.settings.items() if _text(saved.get(name)) != _text(own)]
            if details := [f"{k}={saved.get(k)}, not {self.settings[k]}" for k in unlike if k != "earmetrics"]:
                raise self.refusal(f"it has other settings: {'; '.join(details)}")
        by_text = {_text(file): file for file in digests}
        for (kind, *files), values in entries.items():
            own = [by_text.get(_text(file), file) for file in files]
            for file, digest in zip(own, values["sha256"], strict=True):
                if file not in digests or digest not in (None, digests[file]):  # 0.1.0 saved no digests.
                    raise self.refusal(f"{file} has changed since" if file in digests else f"this run has no {file}")
            self.entries[kind, *own] = values | {"sha256": [digests[file] for file in own]}

    def add(self, entries: Entries) -> None:
        for key, values in entries.items():
            self.entries[key] = values | self.entries.get(key, {})
        if self.output and entries:
            lines: list[Any] = [[[key, self.entries[key]] for key in entries]]
            if self.path is None:
                self.path, lines = self._new_path(self.output), [self.settings, list(self.entries.items())]
            with self.path.open("a", encoding="ascii") as file:
                # A line starts with its break, so that it stands apart from one that a kill tore.
                file.write("".join(f"\n{json.dumps(line)}" for line in lines))

    @staticmethod
    def _new_path(output: Path) -> Path:
        paths = (output.with_name(f"{output.name}.journal" + f"-{k}" * (k > 1)) for k in itertools.count(1))
        return next(path for path in paths if not path.exists() and not _draft_of(path).exists())

    def abandon(self, rows: Sequence[Row], problems: Sequence[str]) -> None:
        if self.output and self.path and rows:
            with suppress(OSError):  # The disk may be why the run failed.
                self._write(_draft_of(self.path), rows, problems, None)
                warn(f"the scores so far are in {_draft_of(self.path)}; --resume goes on from them")

    def finish(self, rows: Sequence[Row], problems: Sequence[str], summary: Mapping[str, Any]) -> None:
        if self.output:
            self._write(self.output, rows, problems, summary)
            for path in {self.path and _draft_of(self.path), self.path, self.earlier} - {self.output}:
                if path:
                    path.unlink(missing_ok=True)

    def _write(self, path: Path, rows: Sequence[Row], problems: Sequence[str], summary: Any) -> None:
        if self.output and self.output.suffix.lower() == ".json":
            write_json(path, {"settings": self.settings, "summary": summary, "problems": problems, "pairs": rows})
            return
        # Every row carries the settings, so that tables can be joined. Columns keep the places that they had in 0.2.0.
        first = {name: value for name, value in self.settings.items() if name not in _NEW_SETTINGS}
        text = io.StringIO()
        text.write("\N{BYTE ORDER MARK}")  # That is how Excel knows UTF-8.
        writer, names = csv.writer(text), Row._fields[:-1]
        header = [*names[:7], *first, *names[7:], *_NEW_SETTINGS, *(rows[0].metrics if rows else ())]
        records = ({**row._asdict(), **self.settings, **row.metrics} for row in rows)
        writer.writerow(map(_inert, header))
        writer.writerows([_inert(record[name]) for name in header] for record in records)
        write_text(path, printable(text.getvalue()))


def _draft_of(journal: Path) -> Path:
    return journal.with_suffix(journal.suffix.replace("journal", "partial"))


def _read_journal(path: Path) -> tuple[list[Any], Entries]:
    lines = []
    with path.open(encoding="ascii") as file:
        for line in file:
            with suppress(ValueError):  # It is torn.
                lines.append(json.loads(line))
    return lines[:1], {tuple(key): values for line in lines[1:] for key, values in line}


def _read_scores(path: Path, suffix: str) -> tuple[list[Any], Entries]:
    if suffix == ".json":
        content = json.loads(path.read_bytes())
        settings, records = [content["settings"]], content["pairs"]
    else:
        # A draft of 0.2.0 may have a last row without its end.
        text = path.read_bytes().rpartition(b"\n")[0].decode("utf-8-sig")
        settings = records = list(csv.DictReader(io.StringIO(text, newline="")))
        for record in records:
            names = list(record)[list(record).index("sample_rate") + 1 :] if "sample_rate" in record else []
            record["metrics"] = {name.removeprefix("'"): record[name] for name in names}
    entries: Entries = {}
    for record in records:
        cells = {name: record.get(name) for name in MEASURED} | record.get("metrics", {})
        values = {name: float(cell) for name, cell in cells.items() if cell not in (None, "")}
        digests = [record.get(f"{side}_sha256") for side in ("generated", "reference")]
        entries["pair", record["generated"], record["reference"]] = values | {"sha256": digests}
    return settings, entries


def _inert(cell: object) -> object:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def _text(value: object) -> str:
    """A value as a CSV file shows it, to which a cell that is read back is equal too."""
    return "" if value is None else printable(_inert(str(value))).removeprefix("'")
