"""Checks, mixes down and resamples clips a block at a time, so that only the results are ever whole in memory."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from earmetrics._audio.limits import MAX_CHANNELS, check_duration, check_peak, check_sample_rate
from earmetrics._audio.resampling import rate_ratio, resample_blocks
from earmetrics._utils.runtime import to_host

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
    is_sharp: bool = True
    """False resamples with torchaudio's default filter, as the authors of AudioBERTScore do."""

    def or_at(self, sample_rate: int | None) -> AudioFormat:
        """A network without a rate of its own takes the user's."""
        return self._replace(sample_rate=self.sample_rate or sample_rate)


class Mono(NamedTuple):
    """A clip in a network's format, and the number of its samples before any final run of exact zeros."""

    samples: Tensor
    end: int


class Reader(NamedTuple):
    """What errors call a clip, and a call that yields its (channels, time) blocks, each with the sample rate."""

    label: str
    read: Callable[[], Blocks]


def mono_clips(readers: Sequence[Reader], wanted: AudioFormat) -> list[Mono]:
    """The mean of each clip's channels, or one of them where they cancel. The device is waited for once."""
    mixes = [_Mixdown(reader, wanted) for reader in readers]
    on_host = to_host([torch.stack(mix.levels) for mix in mixes])
    return [mix.checked(levels) for mix, levels in zip(mixes, on_host, strict=True)]


class _Mixdown:
    """One pass over a clip. `levels` has a row of `_levels` for each block, which stays on the device for now."""

    def __init__(self, reader: Reader, wanted: AudioFormat) -> None:
        self.reader, self.label, self.wanted = reader, reader.label, wanted
        blocks = iter(reader.read())
        if (first := next(blocks, None)) is None:
            raise ValueError(f"{self.label} is empty.")
        rate = first[1]
        check_sample_rate(rate, f"sample rate of {self.label}")
        self.ratio = rate_ratio(rate or 1, wanted.sample_rate or rate or 1)
        self.starts = [0]
        self.levels: list[Tensor] = []
        parts = list(resample_blocks(self._mixed(chain([first], blocks)), self.ratio, wanted.is_sharp))
        self.samples = parts[0] if len(parts) == 1 else torch.cat(parts)

    def _mixed(self, blocks: Blocks) -> Iterator[Tensor]:
        for block, rate in blocks:
            channels, length = block.shape
            if channels > MAX_CHANNELS:
                raise ValueError(f"{self.label} has {channels} channels, past the limit of {MAX_CHANNELS}.")
            self.starts.append(self.starts[-1] + length)
            check_duration(self.label, self.starts[-1] / rate if rate else 0)
            mono = block[0] if channels == 1 else block.mean(0)
            self.levels.append(_levels(block.detach(), mono.detach()))
            yield mono

    def checked(self, levels: np.ndarray) -> Mono:
        """The clip, given its `levels` on the host."""
        check_peak(self.label, float(np.abs(levels[:, :2]).max()))
        if len(self.samples) < self.wanted.min_samples:
            raise ValueError(
                f"{self.label} is too short: {len(self.samples)} samples at {self.wanted.sample_rate} Hz, "
                f"where {self.wanted.min_samples} are needed."
            )
        if (channel := _lone_channel(levels[:, 3:])) is not None:
            alone = Reader(self.label, lambda: ((block[channel, None], rate) for block, rate in self.reader.read()))
            return mono_clips([alone], self.wanted)[0]
        ends = [start + int(end) for start, end in zip(self.starts, levels[:, 2].tolist(), strict=False) if end]
        return Mono(self.samples, math.ceil(max(ends, default=0) / self.ratio))


def _levels(block: Tensor, mono: Tensor) -> Tensor:
    """The lowest and highest sample, and where final zeros begin. With several channels, the norms of mean and each."""
    counts = _counts(2 ** (len(mono) - 1).bit_length(), mono.device)[: len(mono)]
    levels = torch.stack([*block.aminmax(), mono.sign().abs_().mul_(counts).amax()])
    if len(block) == 1:
        return levels
    return torch.cat([levels, torch.linalg.vector_norm(mono)[None], torch.linalg.vector_norm(block, dim=1)])


@lru_cache(maxsize=4)
def _counts(size: int, device: torch.device) -> Tensor:
    return torch.arange(1, size + 1, dtype=torch.float32, device=device)


def _lone_channel(norms: np.ndarray) -> int | None:
    """Where the channels cancel, the first that is about as loud as any."""
    if not norms.size:
        return None
    mean, *own = np.square(norms).sum(0).tolist()
    if mean * len(own) ** 2 >= _CANCELLED * sum(own):
        return None
    return next(channel for channel, energy in enumerate(own) if energy >= max(own) / 2)


def without_shared_padding(clips: Sequence[Mono], wanted: AudioFormat) -> list[Tensor]:
    """Clips without the exact zeros that follow the end of all. Zeros where another clip sounds are evidence."""
    end = max(clip.end for clip in clips)
    length = max(end or _SILENCE_SAMPLES, wanted.min_samples, _SHORTEST_CUT)
    return [clip.samples[:length] for clip in clips]
