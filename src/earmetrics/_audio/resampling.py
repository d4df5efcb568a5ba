"""The one resampler: a windowed sinc, with torchaudio's coefficients."""

import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from earmetrics._audio.limits import BLOCK_SAMPLES

# Flat to 87% of the lower rate's band, and 90 dB down from 104%. torchaudio's default leaks images and dulls the top.
_SHARP = {"resampling_method": "sinc_interp_kaiser", "lowpass_filter_width": 32, "rolloff": 0.95, "beta": 9.0}


def load_torchaudio() -> Any:
    """Its compiled part loads only beside the build of torch that it was made for."""
    try:
        import torchaudio
    except (ImportError, OSError, RuntimeError) as error:
        raise ImportError(
            f"torchaudio does not load beside torch {torch.__version__} ({error}). Install the two together, with "
            "`pip install --force-reinstall torch torchaudio`, adding the `--index-url` that your torch came from."
        ) from error
    return torchaudio


@lru_cache(maxsize=64)
def rate_ratio(source_rate: int, target_rate: int) -> Fraction:
    """A filter bank has numerator x denominator taps: gigabytes for 44,101 Hz. All usual ratios stay exact."""
    return Fraction(source_rate, target_rate).limit_denominator(1000)


def resample(clip: Tensor, source_rate: int, target_rate: int) -> Tensor:
    """Resample along the last axis."""
    return torch.cat(list(resample_blocks(clip.split(BLOCK_SAMPLES, -1), rate_ratio(source_rate, target_rate))), -1)


def resample_blocks(blocks: Iterable[Tensor], ratio: Fraction, is_sharp: bool = True) -> Iterator[Tensor]:
    """Resample a stream to what the whole would give, without holding it."""
    if ratio == 1:
        yield from blocks
        return
    # Each period of `taken` samples gives `made`, and depends on `margin` periods to either side.
    taken, made = ratio.numerator, ratio.denominator
    blocks = iter(blocks)
    held, done = next(blocks), 0
    resampler = _resampler(ratio, is_sharp, held.device)
    margin = math.ceil(resampler.width / taken) + 1
    for block in blocks:
        if (ready := held.shape[-1] // taken - margin) > margin:
            yield resampler(held)[..., done * made : ready * made]
            held, done = held[..., (ready - margin) * taken :], margin
        held = torch.cat([held, block], -1)
    yield resampler(held)[..., done * made :]


@lru_cache(maxsize=16)
def _resampler(ratio: Fraction, is_sharp: bool, device: torch.device) -> Any:
    return (
        load_torchaudio()
        .transforms.Resample(ratio.numerator, ratio.denominator, **_SHARP if is_sharp else {})
        .to(device)
    )
