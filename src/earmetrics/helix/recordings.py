"""Finds recorded notes, and reads their pitches from their names."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from earmetrics._utils.files import comparable, find_audio
from earmetrics._utils.messages import note_ignored

_NSYNTH = r"^(?P<instrument>[a-z_]+_\d{3})-(?P<pitch>\d{3})-\d{3}$"
_NOTE_NAME = re.compile(r"([A-Ga-g])([#♯sb♭]?)(-1|\d)")
_NATURALS = {"C": 0, "D": 2, "E": 4, "F": 5, "G": 7, "A": 9, "B": 11}
_ACCIDENTALS = {"": 0, "#": 1, "♯": 1, "s": 1, "b": -1, "♭": -1}


class Recording(NamedTuple):
    """A file, its note's MIDI number, and its instrument's name, which may be empty."""

    path: Path
    pitch: int
    instrument: str

    def is_of(self, instrument: str) -> bool:
        """Whether that is its instrument's name or its first words, as `guitar` is of `guitar_acoustic_010`."""
        return re.match(rf"{re.escape(instrument)}($|[\W_])", self.instrument) is not None


def recorded(folder: str | os.PathLike, *, pattern: str | None = None) -> list[Recording]:
    """The audio files under a folder, each a single note whose pitch is in its name. No audio is read.

    Args:
        folder: Searched with its sub-folders.
        pattern: A regular expression, searched for in a file's name without its extension. The pitch is the group
            named `pitch`, or else the only group: a MIDI number, or a note such as `C4` (60), `F#3`, `Fs3` or `Gb3`.
            The instrument is the group named `instrument`, or else the file's sub-folder. Default: NSynth's names,
            such as `guitar_acoustic_010-060-100.wav`.

    Returns:
        The recordings, in the order of their paths.
    """
    expression, folder = _compiled(pattern), Path(folder).expanduser()
    files, ignored = find_audio(folder)
    note_ignored(ignored)
    recordings = []
    for file in files:
        matches = list(expression.finditer(comparable(file.stem)))
        pitches = {
            _midi_number(match[expression.groupindex.get("pitch", expression.groups)], file) for match in matches
        }
        if not pitches:
            form = "match `pattern`" if pattern else "have NSynth's form, instrument-pitch-velocity; give a `pattern`"
            raise ValueError(f"{file} has no pitch: its name does not {form}.")
        if len(pitches) > 1:
            raise ValueError(f"{file} has several pitches: `pattern` finds {sorted(pitches)} in its name.")
        instrument = matches[0].groupdict().get("instrument") or "/".join(file.relative_to(folder).parts[:-1])
        recordings.append(Recording(file, pitches.pop(), comparable(instrument)))
    return recordings


def _compiled(pattern: str | None) -> re.Pattern:
    try:
        expression = re.compile(comparable(pattern or _NSYNTH))
    except re.error as error:
        raise ValueError(f"`pattern` is not a regular expression: {error}") from error
    if "pitch" not in expression.groupindex and (expression.groups > 1 or "instrument" in expression.groupindex):
        raise ValueError(f"`pattern` must say which group is the pitch, with (?P<pitch>...), but is {pattern!r}.")
    return expression


def _midi_number(text: str | None, file: Path) -> int:
    number = int(text) if text and text.isdecimal() else -1
    if name := _NOTE_NAME.fullmatch(text or ""):
        letter, accidental, octave = name.groups()
        number = 12 * (int(octave) + 1) + _NATURALS[letter.upper()] + _ACCIDENTALS[accidental]
    if not 0 <= number <= 127:
        raise ValueError(f"{file} has the pitch {text!r}, which is neither a MIDI number up to 127 nor a note like C4.")
    return number
