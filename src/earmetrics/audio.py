"""Turns every accepted form of audio into checked mono clips at one sample rate."""

import os
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from earmetrics.checks import check_integer
from earmetrics.runtime import as_integers, as_tensor, evaluating

Clip = Tensor | np.ndarray | str | os.PathLike
Audio = Clip | Sequence[Clip]
Lengths = Tensor | Sequence[int] | None

AUDIO_SUFFIXES = (".wav", ".flac", ".ogg", ".mp3", ".opus", ".aif", ".aiff")
MAX_SECONDS = 3600
_MAX_CHANNELS = 64


class AudioFormat(NamedTuple):
    """What a network takes. Without a sample rate, audio reaches it as given."""

    sample_rate: int | None
    min_samples: int = 1


def check_sample_rate(sample_rate: int | None) -> None:
    if sample_rate is not None:
        check_integer("sample_rate", sample_rate, 1000, 768_000)


def device_of(audio: Audio) -> torch.device:
    first = audio[0] if isinstance(audio, list | tuple) and audio else audio
    return first.device if isinstance(first, Tensor) else torch.device("cpu")


def read_audio(path: str | os.PathLike) -> tuple[Tensor, int]:
    """Return a file's float32 samples as (channels, time), and its sample rate."""
    import soundfile

    try:
        with open(path, "rb") as stream, soundfile.SoundFile(stream.fileno(), closefd=False) as file:
            _check_duration(os.fspath(path), file.frames, file.samplerate)
            return torch.from_numpy(file.read(dtype="float32", always_2d=True)).T, file.samplerate
    except soundfile.LibsndfileError as error:
        raise ValueError(f"{os.fspath(path)} is not readable as audio: {error.error_string}") from error


def resample(clip: Tensor, source_rate: int, target_rate: int) -> Tensor:
    """Resample with torchaudio's default filter, as the authors of AudioBERTScore do."""
    return clip if source_rate == target_rate else _resampler(source_rate, target_rate, clip.device)(clip)


@lru_cache(maxsize=16)
def _resampler(source_rate: int, target_rate: int, device: torch.device) -> torch.nn.Module:
    from torchaudio.transforms import Resample

    # The filter bank has numerator x denominator taps: gigabytes for 44,101 Hz. All usual ratios stay exact.
    ratio = Fraction(source_rate, target_rate).limit_denominator(1000)
    return Resample(ratio.numerator, ratio.denominator).to(device)


def split_batch(audio: Audio, name: str, lengths: Lengths = None) -> list[tuple[str, Any]]:
    """Return each clip of a batch, without its padding, beside the name that errors give it."""
    if isinstance(audio, str | os.PathLike):
        clips: list[Any] = [audio]
    elif isinstance(audio, Tensor | np.ndarray):
        if not 1 <= audio.ndim <= 3:
            raise ValueError(
                f"`{name}` must be (time,), (batch, time) or (batch, channels, time), but is {tuple(audio.shape)}."
            )
        clips = [audio] if audio.ndim == 1 else list(audio)
    elif isinstance(audio, Sequence):
        clips = list(audio)
    else:
        raise TypeError(f"`{name}` must be a tensor, an array, a path or a list of those, not {type(audio).__name__}.")
    named = [
        (os.fspath(clip), Path(clip)) if isinstance(clip, str | os.PathLike) else (f"{name}[{index}]", clip)
        for index, clip in enumerate(clips)
    ]
    for label, clip in named:
        if not isinstance(clip, Path) and getattr(clip, "ndim", None) not in (1, 2):
            raise ValueError(f"{label} must be a path, or a tensor or array of shape (time,) or (channels, time).")
    return named if lengths is None else _unpad(named, name, as_integers("lengths", lengths).flatten().tolist())


def _unpad(named: list[tuple[str, Any]], name: str, lengths: list[int]) -> list[tuple[str, Any]]:
    if len(lengths) != len(named):
        raise ValueError(f"`{name}` has {len(named)} clips but {len(lengths)} lengths.")
    for (label, clip), length in zip(named, lengths, strict=True):
        if isinstance(clip, Path):
            raise ValueError(f"{label} is a file, which takes no length.")
        if not 0 <= length <= clip.shape[-1]:
            raise ValueError(f"{label} has {clip.shape[-1]} samples, but its length is given as {length}.")
    return [(label, clip[..., :length]) for (label, clip), length in zip(named, lengths, strict=True)]


def load_clips(
    named: Sequence[tuple[str, Any]], sample_rate: int | None, wanted: AudioFormat, device: torch.device
) -> list[Tensor]:
    """Read, check, mix down and resample the clips of `split_batch`. `sample_rate` is that of tensors and arrays."""
    with evaluating(device):
        clips = [_load_clip(label, clip, sample_rate, wanted, device) for label, clip in named]
        # One wait for the device for the whole batch.
        finite = torch.stack([clip.sum() for clip in clips]).isfinite().tolist() if clips else []
    if not all(finite):
        raise ValueError(f"{named[finite.index(False)][0]} has NaN or infinite samples.")
    return clips


def _load_clip(label: str, clip: Any, rate: int | None, wanted: AudioFormat, device: torch.device) -> Tensor:
    target_rate = wanted.sample_rate or rate
    if isinstance(clip, Path):
        if target_rate is None:
            raise ValueError(f"{label} is a file, so the rate that your model takes is needed: pass `sample_rate`.")
        samples, rate = read_audio(clip)
    else:
        samples, rate = as_tensor(clip), rate or target_rate
    if samples.numel() == 0:
        raise ValueError(f"{label} is empty.")
    if samples.ndim == 2 and len(samples) > _MAX_CHANNELS:
        raise ValueError(f"{label} has {len(samples)} channels of {samples.shape[1]} samples; time must come last.")
    if rate is not None:
        _check_duration(label, samples.shape[-1], rate)
    if samples.dtype == torch.int16:
        samples = samples / 32768
    elif not samples.is_floating_point():
        raise ValueError(f"{label} is {samples.dtype}, whose full scale is ambiguous. Pass int16, or floats in -1..1.")
    samples = samples.to(device, torch.float32)
    if samples.ndim == 2:
        # Adding rows is far faster than a mean over the short, strided axis of an interleaved file.
        samples = sum(samples[1:], samples[0]) / len(samples)
    if rate is not None and target_rate is not None:
        samples = resample(samples, rate, target_rate)
    if len(samples) < wanted.min_samples:
        raise ValueError(
            f"{label} is too short: {len(samples)} samples at {target_rate} Hz, where {wanted.min_samples} are needed."
        )
    return samples


def _check_duration(label: str, samples: int, rate: int) -> None:
    if samples > MAX_SECONDS * rate:
        raise ValueError(f"{label} lasts {samples / rate:.0f} s, past the limit of {MAX_SECONDS} s for one clip.")
