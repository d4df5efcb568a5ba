"""Every form in which users bring a batch of audio."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import batched
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from earmetrics._audio.limits import MAX_CHANNELS
from earmetrics._utils.ragged import unpadded
from earmetrics._utils.runtime import as_integers, as_tensor

Array = Tensor | np.ndarray
Clip = Array | str | os.PathLike | Mapping[str, Any] | tuple[Array, int]
"""Or a decoder of `datasets`."""
Audio = Clip | Sequence[Clip]
Lengths = Tensor | Sequence[int] | None

_SAMPLES_PER_CHANNEL = 16  # With more rows than this for each of a few columns, time is on the wrong axis.


class NamedClip(NamedTuple):
    """A clip that has not been read yet.

    Attributes:
        label: What errors call it.
        source: A tuple with a tensor for each channel, a path, or a decoder.
        rate: The tensors', if it is known.
    """

    label: str
    source: Any
    rate: int | None = None


def device_of(audio: Any) -> torch.device:
    while isinstance(audio, list | tuple | Mapping) and audio:
        audio = audio.get("array") if isinstance(audio, Mapping) else audio[0]
    return audio.device if isinstance(audio, Tensor) else torch.device("cpu")


def split_batch(audio: Audio, name: str, lengths: Lengths = None, rate: int | None = None) -> list[NamedClip]:
    """Each clip of a batch, without its padding. `rate` is that of the arrays that bring none."""
    clips = _clips_of(audio, name)
    counts = None if lengths is None else as_integers("lengths", lengths).flatten().tolist()
    if counts is not None and len(counts) != len(clips):
        raise ValueError(f"`{name}` has {len(clips)} clips but {len(counts)} lengths.")
    labels = [f"{name}[{index}]" for index in range(len(clips))]
    if isinstance(clips, _Rows):
        sources = _channels_of(clips.array, labels, counts)
        return list(map(NamedClip, labels, sources, clips.rates or [rate] * len(labels), strict=True))
    return [_named(label, clips[k], rate, counts and counts[k : k + 1]) for k, label in enumerate(labels)]


@dataclass
class _Rows:
    """A (clips, time) or (clips, channels, time) array, and each clip's rate if it brings them."""

    array: Any
    rates: Sequence[int | None] = ()

    def __len__(self) -> int:
        return len(self.array)


def _clips_of(audio: Any, name: str) -> list[Any] | _Rows:
    if isinstance(audio, str | os.PathLike) or _is_decoder(audio):
        return [audio]
    if (rated := _array_and_rate(audio, name)) is not None:
        return _rated_clips(*rated, name)
    if hasattr(audio, "to_numpy"):  # A column of a table.
        audio = audio.to_numpy()
    if isinstance(audio, np.ndarray) and audio.dtype.kind in "OSTU":
        return [os.fsdecode(clip) if isinstance(clip, bytes) else clip for clip in np.atleast_1d(audio)]
    if isinstance(audio, Array):
        if not 1 <= audio.ndim <= 3:
            raise ValueError(
                f"`{name}` must be (time,), (batch, time) or (batch, channels, time), but is {tuple(audio.shape)}."
            )
        if audio.ndim == 2 and 0 < audio.shape[1] <= MAX_CHANNELS:
            _check_time_is_last(f"`{name}`", audio.shape, audio.shape[1] * _SAMPLES_PER_CHANNEL)
        return [audio] if audio.ndim == 1 else _Rows(audio)
    if isinstance(audio, Sequence):
        return list(audio)
    raise TypeError(f"`{name}` must be a tensor, an array, a path or a list of clips, not {type(audio).__name__}.")


def _check_time_is_last(label: str, shape: Sequence[int], most_rows: int) -> None:
    if len(shape) == 2 and shape[0] > most_rows:
        raise ValueError(f"{label} has {shape[0]} rows of {shape[1]} samples, but time comes last: transpose it.")


def _is_decoder(clip: object) -> bool:
    return hasattr(clip, "get_all_samples")


def _array_and_rate(clip: Any, label: str) -> tuple[Any, Any] | None:
    """The two parts of audio that brings its rate. A DataLoader makes that rate an integer for each clip."""
    if isinstance(clip, Mapping):
        if not {"array", "sampling_rate"} <= clip.keys():
            raise ValueError(f"{label} must have the keys 'array' and 'sampling_rate', but has {list(clip)}.")
        return as_tensor(clip["array"]), clip["sampling_rate"]
    if isinstance(clip, tuple | list) and len(clip) == 2 and isinstance(clip[0], Array):
        array, rate = clip
        is_scalar = isinstance(rate, Real) or getattr(rate, "shape", None) == ()
        is_collated = isinstance(rate, Tensor) and rate.dtype == torch.int64 and rate.shape == array.shape[:1]
        if is_scalar or is_collated:
            return array, rate
    return None


def _rated_clips(array: Any, rate: Any, name: str) -> list[Any] | _Rows:
    rates = as_integers("sampling_rate", rate)
    if rates.ndim == 0 and array.ndim < 3:
        _check_time_is_last(f"`{name}`", array.shape, max(MAX_CHANNELS, array.shape[-1]))
        if array.ndim == 2 and len(array) > 2:
            raise ValueError(
                f"`{name}` has one rate for {len(array)} rows, which may be channels or clips. "
                "Put one clip in a list, or pass a batch's rate as `sample_rate`."
            )
        return [(array, rate)]
    if rates.ndim and rates.shape != array.shape[:1]:
        raise ValueError(f"`{name}` has {len(array)} clips but {rates.numel()} rates.")
    if array.ndim not in (2, 3):
        raise ValueError(f"`{name}` must be (batch, time) or (batch, channels, time), but is {tuple(array.shape)}.")
    return _Rows(array, rates.expand(len(array)).tolist())


def _named(label: str, clip: Any, rate: int | None, lengths: list[int] | None) -> NamedClip:
    if isinstance(clip, str | os.PathLike) or _is_decoder(clip):
        named = NamedClip(label, clip) if _is_decoder(clip) else NamedClip(os.fspath(clip), Path(clip))
        if lengths:
            raise ValueError(f"{named.label} is a file, which takes no length.")
        return named
    if (rated := _array_and_rate(clip, label)) is not None:
        clip, rate = rated
        rate = rate if isinstance(rate, int) else int(as_integers("sampling_rate", rate))
    if getattr(clip, "ndim", None) not in (1, 2):
        raise ValueError(f"{label} must be a path, or a tensor or array of shape (time,) or (channels, time).")
    _check_time_is_last(label, clip.shape, MAX_CHANNELS)
    clip = as_tensor(clip)
    if lengths:
        return NamedClip(label, _channels_of(clip[None], [label], lengths)[0], rate)
    return NamedClip(label, (clip,) if clip.ndim == 1 else clip.unbind(), rate)


def _channels_of(array: Any, labels: list[str], lengths: list[int] | None) -> list[tuple[Tensor, ...]]:
    """Views of each clip's channels, so that padding is never read."""
    for label in labels[:1]:
        _check_time_is_last(label, array.shape[1:], MAX_CHANNELS)
    rows, channels = as_tensor(array).flatten(0, -2), array.shape[1] if array.ndim == 3 else 1
    if not rows.numel():
        return [()] * len(labels)
    if lengths is None:
        return list(batched(rows.unbind(), channels, strict=True))
    for label, length in zip(labels, lengths, strict=True):
        if not 0 <= length <= rows.shape[1]:
            raise ValueError(f"{label} has {rows.shape[1]} samples, but its length is given as {length}.")
    return list(batched(unpadded(rows, [length for length in lengths for _ in range(channels)]), channels, strict=True))
