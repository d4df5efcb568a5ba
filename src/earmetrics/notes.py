"""The notes that Helicality plays to a model: your own recordings, or those of SynTheory's Notes set, by Wei et al.

A synthesised clip strikes its note once a second, for four seconds by default. It is mono, with its peak at 1.
"""

import math
import os
from collections.abc import Iterable

import torch
from torch import Tensor

from earmetrics._audio.limits import check_sample_rate
from earmetrics._audio.resampling import resample
from earmetrics.checks import check_integer, check_number
from earmetrics.helix.recordings import Recording, recorded
from earmetrics.helix.score import pitch_numbers

__all__ = ["PITCHES", "Recording", "additive", "recorded", "sound_font"]

PITCHES = range(48, 84)
_SHORTEST, _LONGEST = 0.05, 120  # Seconds.
_VELOCITY, _REVERB_SEND = 64, 40
_SYNTH_RATE = 44100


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
