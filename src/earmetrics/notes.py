"""The notes that Helicality plays to a model: your own recordings, or those of SynTheory's Notes set, by Wei et al.

A synthesised clip strikes its note once a second, for four seconds by default. It is mono, with its peak at 1.
"""

import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from earmetrics._audio.limits import check_sample_rate
from earmetrics._audio.resampling import resample
from earmetrics._utils.files import comparable, find_audio
from earmetrics._utils.messages import note_ignored
from earmetrics.checks import check_integer, check_number
from earmetrics.helix.features import pitch_numbers

__all__ = ["PITCHES", "Recording", "Spectrogram", "additive", "recorded", "sound_font"]

PITCHES = range(48, 84)
_SHORTEST, _LONGEST = 0.05, 120  # Seconds.
_VELOCITY, _REVERB_SEND = 64, 40
_SYNTH_RATE = 44100
_NSYNTH = r"^(?P<instrument>[a-z_]+_\d{3})-(?P<pitch>\d{3})-\d{3}$"
_NOTE_NAME = re.compile(r"([A-Ga-g])([#♯sb♭]?)(-1|\d)")
_NATURALS = {"C": 0, "D": 2, "E": 4, "F": 5, "G": 7, "A": 9, "B": 11}
_ACCIDENTALS = {"": 0, "#": 1, "♯": 1, "s": 1, "b": -1, "♭": -1}
_WINDOW_SECONDS, _BANDS, _FLOOR = 0.128, 128, 1e-4


def additive(
    pitches: Iterable[int] = PITCHES, *, sample_rate: int, harmonics: int = 8, duration: float = 4.0
) -> Tensor:
    """Decaying tones whose k-th harmonic has amplitude 1 / k.

    Args:
        pitches: MIDI numbers. Default: C3 to B5.
        sample_rate: Of the result. Harmonics above half of it are left out.
        harmonics: How many there are; 1 gives pure tones.
        duration: Of each clip in seconds, from 0.05 to 120.

    Returns:
        (pitches, time) float32.

    Raises:
        ValueError: For a bad option, or a pitch above half the sample rate.

    Examples:
        >>> additive(sample_rate=16000).shape
        torch.Size([36, 64000])
    """
    check_integer("harmonics", harmonics, 1, 1000)
    numbers = _checked(pitches, sample_rate, duration)
    length = round(duration * sample_rate)
    time = torch.arange(min(length, sample_rate), dtype=torch.float64) / sample_rate
    envelope = (time / 0.005).clamp(max=1) * torch.exp(-2.5 * time) * ((1 - time) / 0.02).clamp(max=1)
    strikes = []
    for pitch in numbers:
        hertz = 440 * 2 ** ((pitch - 69) / 12)
        k = torch.arange(1, min(harmonics + 1, math.ceil(sample_rate / 2 / hertz)), dtype=torch.float64)
        if not len(k):
            raise ValueError(f"Pitch {pitch} is {hertz:.0f} Hz, too high for a sample rate of {sample_rate} Hz.")
        strikes.append(envelope * (k.reciprocal() @ torch.sin(math.tau * hertz * k[:, None] * time)))
    return _peak_normalised(torch.stack(strikes)).repeat(1, math.ceil(duration))[:, :length].contiguous()


def sound_font(
    path: str | os.PathLike,
    pitches: Iterable[int] = PITCHES,
    *,
    sample_rate: int,
    program: int = 0,
    duration: float = 4.0,
) -> Tensor:
    """Notes of a sound font, played by FluidSynth. This needs the `soundfont` extra and the FluidSynth library.

    Args:
        path: An .sf2 file. The paper's is TimGM6mb.sf2.
        pitches: MIDI numbers. Default: C3 to B5.
        sample_rate: Of the result. Notes are played at 44.1 kHz and resampled.
        program: A General MIDI program, from 0 (acoustic grand piano) to 127.
        duration: As in `additive`. The paper gives Jukebox's three levels about 24, 6 and 1.5 s.

    Returns:
        (pitches, time) float32.

    Raises:
        FileNotFoundError: If there is no such file.
        ValueError: If it is no sound font, lacks the program, or is silent at a pitch.
        ImportError: Without FluidSynth.
    """
    check_integer("program", program, 0, 127)
    numbers = _checked(pitches, sample_rate, duration)
    if not os.path.isfile(path):
        raise FileNotFoundError(f"The sound font {os.fspath(path)} does not exist.")
    clips = torch.stack([_play(os.fspath(path), program, pitch, math.ceil(duration)) for pitch in numbers])
    return _peak_normalised(resample(clips, _SYNTH_RATE, sample_rate)[:, : round(duration * sample_rate)])


def _play(font: str, program: int, pitch: int, seconds: int) -> Tensor:
    try:
        import fluidsynth
    except ImportError as error:
        raise ImportError(
            f"Sound fonts need earmetrics' `soundfont` extra and the FluidSynth library (libfluidsynth3): {error}"
        ) from error

    # A synthesiser for each note, since a reset leaves the last one ringing. It loads only the program's samples.
    settings = {"synth.chorus.active": 0, "synth.lock-memory": 0, "synth.dynamic-sample-loading": 1}
    synth = fluidsynth.Synth(gain=1.0, samplerate=_SYNTH_RATE, **settings)
    try:
        if (loaded := synth.sfload(font)) == -1:
            raise ValueError(f"{font} is not a sound font.")
        if synth.program_select(0, loaded, 0, program) == -1:
            raise ValueError(f"{font} has no program {program}.")
        synth.cc(0, 91, _REVERB_SEND)
        strikes = []
        for _ in range(seconds):
            synth.noteon(0, pitch, _VELOCITY)
            strikes.append(torch.from_numpy(synth.get_samples(_SYNTH_RATE).copy()).float())
            synth.noteoff(0, pitch)
    finally:
        synth.delete()
    stereo = torch.cat(strikes)
    if stereo.abs().max() <= 2:  # Dither alone.
        raise ValueError(f"Program {program} of {font} is silent at pitch {pitch}.")
    return stereo[::2] + stereo[1::2]


def _checked(pitches: Iterable[int], sample_rate: int, duration: float) -> list[int]:
    check_sample_rate(sample_rate or 0)
    check_number("duration", duration, _SHORTEST, _LONGEST)
    given = list(pitches)
    if not given:
        raise ValueError("`pitches` is empty.")
    return pitch_numbers(given, len(given)).tolist()


def _peak_normalised(clips: Tensor) -> Tensor:
    return (clips / clips.abs().amax(1, keepdim=True).clamp(min=1e-12)).float()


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

    Raises:
        ValueError: For a bad `pattern`, or a name with no pitch or with several.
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


class Spectrogram:
    """An extractor with no weights, as a control: the octave structure that a sound has before any model hears it.

    Its layers, `"magnitude"` and `"log"`, are 128 mel bands of 128 ms windows. Either may have the more structure.

    Args:
        sample_rate: The rate to which audio is resampled. Give it the model's.

    Raises:
        ValueError: For a bad sample rate.

    Examples:
        >>> Spectrogram(sample_rate=16000)(additive([60], sample_rate=16000))["log"].shape
        torch.Size([1, 63, 128])
    """

    def __init__(self, *, sample_rate: int) -> None:
        from torchaudio.transforms import MelSpectrogram

        check_sample_rate(sample_rate or 0)
        self.sample_rate = sample_rate
        self._mel = MelSpectrogram(
            sample_rate, round(_WINDOW_SECONDS * sample_rate), n_mels=_BANDS, pad_mode="constant"
        )

    def __call__(self, waveforms: Tensor) -> dict[str, Tensor]:
        magnitude = self._mel.to(waveforms)(waveforms).sqrt().mT
        floor = (_FLOOR * magnitude.amax((1, 2), keepdim=True)).clamp(min=1e-12)
        return {"magnitude": magnitude, "log": (magnitude + floor).log()}
