"""The one resampler: a windowed sinc, with torchaudio's coefficients."""

import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from earmetrics._audio.limits import BLOCK_SAMPLES
from earmetrics._utils.runtime import evaluating

# Flat to 87% of the lower rate's band, and 90 dB down from 104%. torchaudio's default leaks images and dulls the top.
_SHARP = {"resampling_method": "sinc_interp_kaiser", "lowpass_filter_width": 32, "rolloff": 0.95, "beta": 9.0}
_LEAST_COLUMNS = 48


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
    blocks = iter(blocks)
    held, done = next(blocks), 0
    bank = _filter_bank(ratio, is_sharp, held.device)
    taken, made, margin = bank.taken, bank.taps.shape[1], math.ceil(bank.reach / bank.taken) + 1
    for block in blocks:
        if (ready := held.shape[-1] // taken - margin) > margin:
            yield bank.apply(held)[..., done * made : ready * made]
            held, done = held[..., (ready - margin) * taken :], margin
        held = torch.cat([held, block], -1)
    yield bank.apply(held)[..., done * made : math.ceil(held.shape[-1] / ratio)]


class _FilterBank(NamedTuple):
    """Turns each period of `taken` samples, with `reach` more on either side, into one for each column of `taps`."""

    taps: Tensor
    taken: int
    reach: int

    def apply(self, samples: Tensor) -> Tensor:
        periods = F.pad(samples, (self.reach, self.reach + self.taken)).unfold(-1, len(self.taps), self.taken)
        return (periods.contiguous() @ self.taps).flatten(-2)


@lru_cache(maxsize=16)
def _filter_bank(ratio: Fraction, is_sharp: bool, device: torch.device) -> _FilterBank:
    """As one matrix product, several periods at a time run up to eight times as fast as torchaudio's convolution."""
    taken, made = ratio.as_integer_ratio()
    with evaluating(device):
        design = load_torchaudio().transforms.Resample(taken, made, **_SHARP if is_sharp else {})
        count = max(1, _LEAST_COLUMNS // made)
        shifted = [F.pad(design.kernel[:, 0], (taken * k, taken * (count - 1 - k))) for k in range(count)]
        return _FilterBank(torch.cat(shifted).T.contiguous().to(device), taken * count, design.width)
