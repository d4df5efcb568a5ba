"""Reads MIDI with symusic, and refuses the damage that it lets through."""

import importlib
import os
import re
from pathlib import Path
from typing import Any

Source = str | os.PathLike | bytes | Any
MAX_BYTES = 2**27
MAX_BEATS = 100_000  # 14 hours at 120 a minute. Some tokenizers spend memory on every empty bar.
# A system-exclusive message with its length, a delta time, and then data where a status byte must come.
_SYSEX_THEN_DATA = re.compile(rb"\xf0([\x81-\xff]?[\x00-\x7f])([\x00-\x7f]*\xf7)[\x80-\xff]{0,3}[\x00-\x7f]{2}")


def midi_library(name: str) -> Any:
    """symusic or miditok. pip leaves them out on a Python for which symusic has no build."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "earmetrics' MIDI parts need symusic and miditok, and symusic has no build for Python 3.15 or later. "
            "Install earmetrics on Python 3.14 for them. The audio metrics run on both.",
            name=name,
        ) from error


def name_of(source: Source) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "The MIDI data"


def read(source: Source) -> Any:
    """Return a path, a file's bytes or a symusic `Score` as a `Score` timed in ticks. The source is not changed.

    Raises:
        ValueError: If the data is not MIDI, is damaged, is timed in SMPTE frames, or is past 128 MiB or 100,000 beats.
        ModuleNotFoundError: On a Python for which symusic has no build.
    """
    Score = midi_library("symusic").Score
    name = name_of(source)
    if isinstance(source, Score):
        score = source if str(source.ttype) == str(Score().ttype) else source.to("tick")
    elif isinstance(source, str | os.PathLike | bytes | bytearray):
        size = len(source) if isinstance(source, bytes | bytearray) else os.path.getsize(source)
        if size > MAX_BYTES:
            raise ValueError(f"{name} has {size} bytes, past the limit of {MAX_BYTES} for a MIDI file.")
        data = bytes(source) if isinstance(source, bytes | bytearray) else Path(source).read_bytes()
        _check_whole(data, name)
        _check_running_status(data, name)
        try:
            score = Score.from_midi(data, sanitize_data=True)
        except (RuntimeError, ValueError) as error:
            raise ValueError(f"{name} is not valid MIDI: {error}") from error
    else:
        raise TypeError(f"A piece must be a path, bytes or a symusic Score, not {type(source).__name__}.")
    if score.tpq <= 0:
        raise ValueError(f"{name} has {score.tpq} ticks per beat.")
    # Times past 2 ** 31 ticks wrap round to negative ones.
    if score.start() < 0 or score.end() > MAX_BEATS * score.tpq:
        raise ValueError(f"{name} has an event before its start, or past the limit of {MAX_BEATS} beats for a piece.")
    return score


def _check_whole(data: bytes, name: str) -> None:
    """symusic reads a file that is cut between two tracks as if it were whole."""
    if not data.startswith(b"MThd") or len(data) < 14:
        raise ValueError(f"{name} is not a MIDI file: it does not start with a whole MThd header.")
    if data[12] & 0x80:
        raise ValueError(f"{name} is timed in SMPTE frames, so it has no beats to quantise to.")
    declared, found, position = int.from_bytes(data[10:12], "big"), 0, 0
    while found < declared:
        end = position + 8 + int.from_bytes(data[position + 4 : position + 8], "big")
        if end > len(data):
            raise ValueError(f"{name} is truncated: it holds {found} whole tracks of {declared}.")
        found, position = found + data.startswith(b"MTrk", position), end


def _check_running_status(data: bytes, name: str) -> None:
    """symusic takes the notes that follow for more system-exclusive data, and drops them."""
    for match in _SYSEX_THEN_DATA.finditer(data):
        *high, low = match[1]
        if len(match[2]) == low + sum((byte & 0x7F) << 7 for byte in high):
            raise ValueError(
                f"{name} is not valid MIDI: the event after the system-exclusive message at byte {match.start()} "
                "has no status byte. Saving it again from a sequencer mends that."
            )
