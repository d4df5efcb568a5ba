"""Turns every accepted form of audio into checked mono tensors at one sample rate."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from earmetrics.audio import AudioFormat, check_shape, conform, non_finite_error, read_audio, read_clip
from earmetrics.runtime import as_integers, as_tensor, evaluating

Clip = Tensor | np.ndarray | str | os.PathLike
Audio = Clip | Sequence[Clip]
Lengths = Tensor | Sequence[int] | None


def device_of(audio: Audio) -> torch.device:
    first = audio[0] if isinstance(audio, list | tuple) and audio else audio
    return first.device if isinstance(first, Tensor) else torch.device("cpu")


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
        raise non_finite_error(named[finite.index(False)][0])
    return clips


def _load_clip(label: str, clip: Any, rate: int | None, wanted: AudioFormat, device: torch.device) -> Tensor:
    wanted = wanted._replace(sample_rate=wanted.sample_rate or rate)
    if isinstance(clip, Path):
        if wanted.sample_rate is None:
            raise ValueError(f"{label} is a file, so the rate that your model takes is needed: pass `sample_rate`.")
        if wanted.files_as_arrays:
            return torch.from_numpy(read_clip(clip, wanted)).to(device)
        clip, rate = read_audio(clip)
        samples = torch.from_numpy(clip)
    else:
        samples, rate = as_tensor(clip), rate or wanted.sample_rate
    check_shape(label, samples.shape, rate)
    if samples.dtype == torch.int16:
        samples = samples / 32768
    elif not samples.is_floating_point():
        raise ValueError(f"{label} is {samples.dtype}, whose full scale is ambiguous. Pass int16, or floats in -1..1.")
    return conform(label, samples.to(device, torch.float32), rate, wanted)
