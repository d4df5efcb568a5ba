"""Checks, mixes down and resamples one clip, a block at a time, so that only the result is ever whole in memory."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from earmetrics._audio.limits import MAX_CHANNELS, check_duration, check_peak, check_sample_rate
from earmetrics._audio.resampling import rate_ratio, resample_blocks

Blocks = Iterable[tuple[Tensor, int | None]]

_CANCELLED = 0.1  # The energy of the channels' sum, as a share of what unrelated channels would give.
# A user's network does not say how little it can take, so a click keeps a usual frame, and silence a usual second.
_SHORTEST_CUT, _SILENCE_SAMPLES = 400, 16000


class AudioFormat(NamedTuple):
    """What a network takes. Without a sample rate, audio reaches it as given."""

    sample_rate: int | None
    min_samples: int = 1
    is_assumed: bool = True
    """Whether an array of unknown rate is taken to be at `sample_rate`."""

    def or_at(self, sample_rate: int | None) -> "AudioFormat":
        """A network without a rate of its own takes the user's."""
        return self._replace(sample_rate=self.sample_rate or sample_rate)


class Mono(NamedTuple):
    """A clip in a network's format, and the number of its samples before any final run of exact zeros."""

    samples: Tensor
    end: int


def mono_clip(label: str, read: Callable[[], Blocks], wanted: AudioFormat) -> Mono:
    """The mean of the channels, or one of them where they cancel. `read` yields (channels, time) blocks and rates."""
    mix = _Mixdown(label)
    clip = mix.convert(read(), wanted)
    if (channel := mix.lone_channel()) is not None:
        clip = _Mixdown(label).convert(((block[channel, None], rate) for block, rate in read()), wanted)
    if len(clip.samples) < wanted.min_samples:
        raise ValueError(
            f"{label} is too short: {len(clip.samples)} samples at {wanted.sample_rate} Hz, "
            f"where {wanted.min_samples} are needed."
        )
    return clip


class _Mixdown:
    """One pass over a clip."""

    def __init__(self, label: str) -> None:
        self.label, self.length, self.end = label, 0, 0
        self.energies: list[Tensor] = []
        """For each block of several channels: that of their sum, then each one's."""

    def convert(self, blocks: Blocks, wanted: AudioFormat) -> Mono:
        blocks = iter(blocks)
        if (first := next(blocks, None)) is None:
            raise ValueError(f"{self.label} is empty.")
        rate = first[1]
        check_sample_rate(rate, f"sample rate of {self.label}")
        ratio = rate_ratio(rate or 1, wanted.sample_rate or rate or 1)
        parts = list(resample_blocks(self._mixed(chain([first], blocks)), ratio))
        return Mono(parts[0] if len(parts) == 1 else torch.cat(parts), math.ceil(self.end / ratio))

    def _mixed(self, blocks: Blocks) -> Iterator[Tensor]:
        for block, rate in blocks:
            channels, length = block.shape
            if channels > MAX_CHANNELS:
                raise ValueError(f"{self.label} has {channels} channels, past the limit of {MAX_CHANNELS}.")
            check_duration(self.label, (self.length + length) / rate if rate else 0)
            mono = block[0] if channels == 1 else block.mean(0)
            low, high, last = torch.stack([*block.detach().aminmax(), mono.detach()[-1]]).tolist()
            peak = max(-low, high)
            check_peak(self.label, peak)
            if channels > 1 and peak:
                own = torch.linalg.vector_norm(block.detach(), dim=1)
                summed = channels * torch.linalg.vector_norm(mono.detach())
                self.energies.append(torch.cat([summed[None], own]).square())
            if last:
                self.end = self.length + length
            elif peak and len(sounding := mono.nonzero()):
                self.end = self.length + int(sounding[-1]) + 1
            self.length += length
            yield mono

    def lone_channel(self) -> int | None:
        """Where the channels cancel, the first that is about as loud as any."""
        if not self.energies:
            return None
        summed, *own = torch.stack(self.energies).sum(0).tolist()
        if summed >= _CANCELLED * sum(own):
            return None
        return next(channel for channel, energy in enumerate(own) if energy >= max(own) / 2)


def without_shared_padding(clips: Sequence[Mono], wanted: AudioFormat) -> list[Tensor]:
    """Clips without the exact zeros that follow the end of all. Zeros where another clip sounds are evidence."""
    end = max(clip.end for clip in clips)
    length = max(end or _SILENCE_SAMPLES, wanted.min_samples, _SHORTEST_CUT)
    return [clip.samples[:length] for clip in clips]
