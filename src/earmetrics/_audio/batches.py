"""Every form in which users bring a batch of audio."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from earmetrics._audio.clips import AudioFormat, Blocks, Mono, Reader, mono_clips
from earmetrics._audio.decoding import read_blocks
from earmetrics._audio.limits import BLOCK_SAMPLES, MAX_CHANNELS, check_duration
from earmetrics._utils.runtime import as_integers, as_tensor, evaluating, move_and_cast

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
        source: A (time,) or (channels, time) array, a path, or a decoder.
        rate: The array's, if it is known.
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
    clips = [_named(f"{name}[{index}]", clip, rate) for index, clip in enumerate(_clips_of(audio, name))]
    return clips if lengths is None else _unpad(clips, name, as_integers("lengths", lengths).flatten().tolist())


def _clips_of(audio: Any, name: str) -> list[Any]:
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
        return [audio] if audio.ndim == 1 else list(audio)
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


def _rated_clips(array: Any, rate: Any, name: str) -> list[Any]:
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
    return list(zip(array, rates.expand(len(array)).tolist(), strict=True))


def _named(label: str, clip: Any, rate: int | None) -> NamedClip:
    if isinstance(clip, str | os.PathLike):
        return NamedClip(os.fspath(clip), Path(clip))
    if _is_decoder(clip):
        return NamedClip(label, clip)
    if (rated := _array_and_rate(clip, label)) is not None:
        clip, rate = rated[0], int(as_integers("sampling_rate", rated[1]))
    if getattr(clip, "ndim", None) not in (1, 2):
        raise ValueError(f"{label} must be a path, or a tensor or array of shape (time,) or (channels, time).")
    _check_time_is_last(label, clip.shape, MAX_CHANNELS)
    return NamedClip(label, clip, rate)


def _unpad(clips: list[NamedClip], name: str, lengths: list[int]) -> list[NamedClip]:
    if len(lengths) != len(clips):
        raise ValueError(f"`{name}` has {len(clips)} clips but {len(lengths)} lengths.")
    for (label, source, _), length in zip(clips, lengths, strict=True):
        if not hasattr(source, "shape"):
            raise ValueError(f"{label} is a file, which takes no length.")
        if not 0 <= length <= source.shape[-1]:
            raise ValueError(f"{label} has {source.shape[-1]} samples, but its length is given as {length}.")
    return [clip._replace(source=clip.source[..., :length]) for clip, length in zip(clips, lengths, strict=True)]


def load_clips(
    clips: Sequence[NamedClip], wanted: AudioFormat, device: torch.device, *, gradients: bool = False
) -> list[Mono]:
    """Read, check, mix down and resample the clips of `split_batch`. They are detached, unless `gradients` is set."""
    with evaluating(device, gradients):
        return mono_clips([Reader(clip.label, partial(_blocks, clip, wanted, device)) for clip in clips], wanted)


def _blocks(clip: NamedClip, wanted: AudioFormat, device: torch.device) -> Blocks:
    label, source, rate = clip
    if wanted.sample_rate is None and (rate is not None or not hasattr(source, "shape")):
        raise ValueError(
            f"{label} brings its own rate, so the one that your model takes is needed: pass `sample_rate`."
        )
    if isinstance(source, Path):
        return ((move_and_cast(block, device, torch.float32), rate) for block, rate in read_blocks(source))
    if _is_decoder(source):
        decoded = source.get_all_samples()
        source, rate = decoded.data, decoded.sample_rate
    if rate is None and not wanted.is_assumed:
        raise ValueError(f"{label} has no sample rate, and this extractor assumes none: pass `sample_rate`.")
    samples, rate = torch.atleast_2d(as_tensor(source)), rate or wanted.sample_rate
    if samples.numel() == 0:
        raise ValueError(f"{label} is empty.")
    check_duration(label, samples.shape[1] / rate if rate else 0)
    if not (samples.is_floating_point() or samples.dtype == torch.int16):
        raise ValueError(f"{label} is {samples.dtype}, whose full scale is ambiguous. Pass int16, or floats in -1..1.")
    return _array_blocks(samples, rate, device)


def _array_blocks(samples: Tensor, rate: int | None, device: torch.device) -> Blocks:
    # An accelerator gains nothing from small blocks. Float32 still counts the samples of its large ones exactly.
    for block in samples.split(BLOCK_SAMPLES * (2 if device.type == "cpu" else 64), 1):
        block = block / 32768 if block.dtype == torch.int16 else block
        block = move_and_cast(block, device, torch.float32)
        yield block if torch.is_grad_enabled() else block.detach(), rate
