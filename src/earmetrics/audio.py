"""Reads, checks, mixes down and resamples one clip. It imports torch only for tensors."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from earmetrics.checks import check_integer

if TYPE_CHECKING:
    import torch

ArrayT = TypeVar("ArrayT", np.ndarray, "torch.Tensor")

AUDIO_SUFFIXES = (".wav", ".flac", ".ogg", ".mp3", ".opus", ".aif", ".aiff")
MAX_SECONDS = 3600
_MAX_CHANNELS = 64


class AudioFormat(NamedTuple):
    """What a network takes. Without a sample rate, audio reaches it as given."""

    sample_rate: int | None
    min_samples: int = 1
    files_as_arrays: bool = False
    """Files go through `read_clip` on every interface, so that one without torch gets the same samples."""


def check_sample_rate(sample_rate: int | None) -> None:
    if sample_rate is not None:
        check_integer("sample_rate", sample_rate, 1000, 768_000)


def check_shape(label: str, shape: Sequence[int], rate: int | None) -> None:
    """Refuse a (time,) or (channels, time) clip that is empty, transposed or too long."""
    if 0 in shape:
        raise ValueError(f"{label} is empty.")
    if len(shape) == 2 and shape[0] > _MAX_CHANNELS:
        raise ValueError(f"{label} has {shape[0]} channels of {shape[1]} samples; time must come last.")
    if rate is not None and shape[-1] > MAX_SECONDS * rate:
        raise ValueError(f"{label} lasts {shape[-1] / rate:.0f} s, past the limit of {MAX_SECONDS} s for one clip.")


def non_finite_error(label: str) -> ValueError:
    return ValueError(f"{label} has NaN or infinite samples.")


@contextmanager
def open_audio(path: str | os.PathLike) -> Iterator[Any]:
    """A `soundfile.SoundFile`, with errors that name the file."""
    import soundfile

    try:
        # Python opens it, as libsndfile calls every failure to do so "System error". libsndfile always closes it.
        with soundfile.SoundFile(os.open(path, os.O_RDONLY)) as file:
            yield file
    except soundfile.LibsndfileError as error:
        raise ValueError(f"{os.fspath(path)} is not readable as audio: {error.error_string}") from error


def read_audio(path: str | os.PathLike) -> tuple[np.ndarray, int]:
    """Return a file's float32 samples as (channels, time), and its sample rate."""
    with open_audio(path) as file:
        check_shape(os.fspath(path), (file.channels, file.frames), file.samplerate)
        return file.read(dtype="float32", always_2d=True).T, file.samplerate


def read_clip(path: str | os.PathLike, wanted: AudioFormat) -> np.ndarray:
    """A file as a checked mono array in the wanted format."""
    samples, rate = read_audio(path)
    if not np.isfinite(samples).all():
        raise non_finite_error(os.fspath(path))
    return conform(os.fspath(path), samples, rate, wanted)


def conform(label: str, samples: ArrayT, rate: int | None, wanted: AudioFormat) -> ArrayT:
    """Mix float32 samples down and resample them, and refuse too few."""
    if samples.ndim == 2:
        # Adding rows is far faster than a mean over the short, strided axis of an interleaved file.
        samples = sum(samples[1:], samples[0]) / len(samples)
    if rate is not None and wanted.sample_rate is not None:
        samples = resample(samples, rate, wanted.sample_rate)
    if len(samples) < wanted.min_samples:
        raise ValueError(
            f"{label} is too short: {len(samples)} samples at {wanted.sample_rate} Hz, "
            f"where {wanted.min_samples} are needed."
        )
    return samples


def resample(clip: ArrayT, source_rate: int, target_rate: int) -> ArrayT:
    """Tensors take torchaudio's default filter, as with the authors of AudioBERTScore. Arrays take SciPy's."""
    if source_rate == target_rate:
        return clip
    # A filter bank has numerator x denominator taps: gigabytes for 44,101 Hz. All usual ratios stay exact.
    ratio = Fraction(source_rate, target_rate).limit_denominator(1000)
    if isinstance(clip, np.ndarray):
        from scipy.signal import resample_poly

        return resample_poly(clip, ratio.denominator, ratio.numerator)
    return _resampler(ratio, clip.device)(clip)


@lru_cache(maxsize=16)
def _resampler(ratio: Fraction, device: "torch.device") -> Any:
    from torchaudio.transforms import Resample

    return Resample(ratio.numerator, ratio.denominator).to(device)
