"""Checks clips where they lie, with one read by the host, and makes padded batches of them in a network's format.

A long clip is handled a piece at a time, so that only the result is ever whole in memory.
"""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from earmetrics._audio.batches import NamedClip
from earmetrics._audio.decoding import read_blocks
from earmetrics._audio.limits import MAX_CHANNELS, check_duration, check_peak, check_sample_rate
from earmetrics._audio.resampling import rate_ratio, resample_blocks
from earmetrics._utils.ragged import budget, is_real, on_device, padded, slices, unpadded
from earmetrics._utils.runtime import evaluating, float64_device, move_and_cast, to_host

_PIECE = 2**21  # Samples of all channels together.
_MOST_HELD = 2**24  # A file with more samples is decoded twice, to check it and to use it.
_VALUES_PER_SAMPLE = 8  # As in overlapping frames and their spectra, or the copies that a survey makes.
# A sample's 32 bits times a multiplier, summed over a block, stay within the 53 bits in which float64 is exact.
_BLOCK, _MULTIPLIER_BITS, _HASHES = 1024, 12, 6
_CANCELLED = 0.1  # The energy of the channels' sum, as a share of what unrelated channels would give.
# A user's network does not say how little it can take, so a click keeps a usual frame, and silence a usual second.
_SHORTEST_CUT, _SILENCE_SAMPLES = 400, 16000


class AudioFormat(NamedTuple):
    """What a network takes.

    Attributes:
        sample_rate: Without one, audio reaches the network as given.
        min_samples: The shortest clip.
        is_assumed: Whether an array of unknown rate is taken to be at `sample_rate`.
        is_sharp: False resamples with torchaudio's default filter, as the authors of AudioBERTScore do.
        channels: The most that it hears, which is one or two.
    """

    sample_rate: int | None
    min_samples: int = 1
    is_assumed: bool = True
    is_sharp: bool = True
    channels: int = 1

    def or_at(self, sample_rate: int | None) -> AudioFormat:
        """A network without a rate of its own takes the user's."""
        return self._replace(sample_rate=self.sample_rate or sample_rate)


class Clip(NamedTuple):
    """A clip with all its channels, at its own rate. `checked` fills in the fields from `length` on.

    Attributes:
        label: What errors call it.
        pieces: Yields its stretches in turn, each with a tensor for each channel.
        kind: Clips of one kind can share a tensor: their rate, channels, dtype and device.
        size: The number of samples in all its channels. It is infinite for a file that is too long to hold.
        has_gradient: Whether a gradient is to reach it.
        length: How many of its samples count, at the network's rate.
        end: Where any final run of exact zeros begins, likewise.
        digest: Stands for its rate and its own samples up to there.
        lone_channel: The one to use, if the channels cancel.
        mean_square: Of its samples up to `end`.
    """

    label: str
    pieces: Callable[[], Iterable[Sequence[Tensor]]]
    kind: tuple[int | None, int, torch.dtype, torch.device]
    size: float
    has_gradient: bool
    length: int = 0
    end: int = 0
    digest: bytes = b""
    lone_channel: int | None = None
    mean_square: float = 0

    @property
    def rate(self) -> int:
        """1 where neither the clip nor the network has one."""
        return self.kind[0] or 1

    @property
    def seconds(self) -> float:
        return self.size / self.kind[1] / self.rate


class Batch(NamedTuple):
    """Float32 (clips, channels, time) samples in a network's format, with zeros after each clip's length."""

    samples: Tensor
    lengths: list[int]
    labels: list[str]

    def mono(self) -> Sequence[Tensor]:
        """Each clip of a batch with one channel."""
        return unpadded(self.samples.flatten(1), self.lengths)


def read_clips(items: Iterable[Sequence[NamedClip]], wanted: AudioFormat, device: torch.device) -> Iterator[list[Clip]]:
    """The checked clips of pairs or of single items, as many at a time as may be held together with their tokens."""
    clips: list[Clip] = []
    held = 0.0
    for item in items:
        for clip in map(partial(opened, wanted=wanted), item):
            clips.append(clip)
            held += max(clip.size, 48000 * clip.size / (clip.kind[0] or 16000), 16000)
        if held > min(8 * budget(device), 2**27):
            yield checked(clips, wanted, device)
            clips, held = [], 0
    if clips:
        yield checked(clips, wanted, device)


def opened(clip: NamedClip, wanted: AudioFormat) -> Clip:
    """Decode a clip if it is a file, and check all that needs no look at its samples."""
    label, source, rate = clip
    if wanted.sample_rate is None and (rate is not None or not isinstance(source, tuple)):
        raise ValueError(
            f"{label} brings its own rate, so the one that your model takes is needed: pass `sample_rate`."
        )
    if isinstance(source, Path):
        blocks, length = [], 0
        for block, rate in read_blocks(source):
            blocks.append(block)
            _check_form(label, rate, len(block), length := length + block.shape[1])
            if len(block) * length > _MOST_HELD:
                stream = partial(_streamed, label, source)
                return Clip(label, stream, (rate, len(block), block.dtype, block.device), math.inf, False)
        source = (blocks[0] if len(blocks) == 1 else torch.cat(blocks, 1)).unbind() if blocks else ()
    elif not isinstance(source, tuple):
        decoded = source.get_all_samples()
        source, rate = torch.atleast_2d(decoded.data).unbind(), decoded.sample_rate
    if not source or not (length := source[0].shape[0]):
        raise ValueError(f"{label} is empty.")
    if rate is None and not wanted.is_assumed:
        raise ValueError(f"{label} has no sample rate, and this extractor assumes none: pass `sample_rate`.")
    first, rate = source[0], wanted.sample_rate if rate is None else rate
    _check_form(label, rate, len(source), length)
    if not (first.dtype.is_floating_point or first.dtype == torch.int16):
        raise ValueError(f"{label} is {first.dtype}, whose full scale is ambiguous. Pass int16, or floats in -1..1.")
    pieces, step = [source], _PIECE // len(source) // _BLOCK * _BLOCK
    if length > step:
        pieces = list(zip(*(channel.split(step) for channel in source), strict=True))
    kind = rate, len(source), first.dtype, first.device
    has_gradient = first.requires_grad and torch.is_grad_enabled()
    return Clip(label, pieces.copy, kind, len(source) * length, has_gradient)


def _streamed(label: str, path: Path) -> Iterator[Sequence[Tensor]]:
    length = 0
    for block, rate in read_blocks(path):
        length += block.shape[1]
        check_duration(label, length / rate)
        yield block.unbind()


def _check_form(label: str, rate: int | None, channels: int, length: int) -> None:
    check_sample_rate(rate, f"sample rate of {label}")
    check_duration(label, length / rate if rate else 0)
    if channels > MAX_CHANNELS:
        raise ValueError(f"{label} has {channels} channels, past the limit of {MAX_CHANNELS}.")


def _slices(clips: Sequence[Clip], device: torch.device) -> Iterator[list[int]]:
    """A clip of several pieces is alone."""
    kinds = [
        (clip.kind, clip.has_gradient) if clip.size <= _PIECE - _BLOCK * MAX_CHANNELS else index
        for index, clip in enumerate(clips)
    ]
    sizes = [_VALUES_PER_SAMPLE * max(clip.size, clip.length * clip.kind[1]) for clip in clips]
    return slices(sizes, device, kinds)


def _blocks(clips: Sequence[Clip], device: torch.device, multiple: int = 0) -> Iterator[tuple[Tensor, list[int]]]:
    """A slice's float32 (clips, channels, time), a piece at a time, with each clip's number of samples in it.

    With a `multiple`, it is a copy that is padded to the next one.
    """
    for pieces in zip(*(clip.pieces() for clip in clips), strict=True):
        lengths = [channels[0].shape[0] for channels in pieces]
        block = padded(list(chain.from_iterable(pieces)), multiple and (max(lengths) // multiple + 1) * multiple)
        samples = move_and_cast(block, device, torch.float32).unflatten(0, (len(clips), -1))
        yield samples / 32768 if block.dtype == torch.int16 else samples, lengths


def checked(clips: Sequence[Clip], wanted: AudioFormat, device: torch.device) -> list[Clip]:
    """Refuse NaN, samples far out of range and clips that are too short, and recognise each clip."""
    findings = [_Findings(clip) for clip in clips]
    waiting: list[tuple[list[int], list[int], list[Tensor]]] = []

    def read_waiting() -> None:
        on_host = iter(to_host([tensor for _, _, survey in waiting for tensor in survey]))
        for (part, lengths, _), *arrays in zip(waiting, on_host, on_host, on_host, strict=True):
            for index, *piece in zip(part, lengths, *arrays, strict=True):
                findings[index].add(*piece)
        waiting.clear()

    with torch.no_grad():
        for part in _slices(clips, device):
            for piece, (block, lengths) in enumerate(_blocks([clips[index] for index in part], device, _BLOCK)):
                if piece:  # Small tensors that outlive a long clip's large ones would fragment the heap.
                    read_waiting()
                waiting.append((part, lengths, _survey(block)))
    read_waiting()
    return [own.clip_in(wanted) for own in findings]


def _survey(block: Tensor) -> list[Tensor]:
    """What the host needs to know of (clips, channels, time), in float64. It writes to the block.

    That is, for each clip: random linear hashes of each block of samples, all of which two different blocks share with
    a probability of at most 2 ** -72; the peak and the end; and the norms of the channels' sum and of each.
    """
    device, channels = float64_device(block.device), block.shape[1]
    norms = (torch.cat([block.sum(1, keepdim=True), block], 1) if channels > 1 else block).norm(dim=2)
    blocks = block.add_(0.0).unflatten(2, (-1, _BLOCK))  # The sum makes -0.0 a plain zero.
    hashes = move_and_cast(blocks.view(torch.int32), device, torch.float64) @ _multipliers(device)
    peaks = blocks.abs_().amax((1, 3))
    last = _last_positive(peaks)
    tail = blocks.take_along_dim(last[:, None, None, None], 2).amax((1, 2))
    levels = torch.stack([peaks.amax(1), last, _last_positive(tail)], 1)
    return [hashes, *(move_and_cast(values, device, torch.float64) for values in (levels, norms))]


def _last_positive(values: Tensor) -> Tensor:
    return ((values > 0) * torch.arange(values.shape[1], device=values.device)).amax(1)


@cache
def _multipliers(device: torch.device) -> Tensor:
    whole = np.random.RandomState(0).randint(2**_MULTIPLIER_BITS, size=(_BLOCK, _HASHES))  # This stream is frozen.
    with torch.inference_mode(False):
        return torch.tensor(whole, dtype=torch.float64, device=device)


class _Findings:
    """What the surveys of a clip's pieces add up to."""

    def __init__(self, clip: Clip) -> None:
        self.clip, self.samples, self.end = clip, 0, 0
        self.digest = hashlib.blake2b(repr(clip.kind[:2]).encode(), digest_size=16)
        self.energies: Any = 0

    def add(self, length: int, hashes: np.ndarray, levels: np.ndarray, norms: np.ndarray) -> None:
        peak, block, place = levels.tolist()
        check_peak(self.clip.label, peak)
        if peak:
            self.end = self.samples + int(block * _BLOCK + place) + 1
        # Silent blocks are left out, so that padding changes nothing.
        (sounding,) = hashes.any((0, 2)).nonzero()
        numbered = np.concatenate([(self.samples // _BLOCK + sounding)[:, None], *hashes[:, sounding]], 1)
        self.digest.update(numbered.astype(np.int64).tobytes())
        self.samples, self.energies = self.samples + length, self.energies + norms**2

    def clip_in(self, wanted: AudioFormat) -> Clip:
        channels, ratio = self.clip.kind[1], rate_ratio(self.clip.rate, wanted.sample_rate or 1)
        length, end = (-(-count * ratio.denominator // ratio.numerator) for count in (self.samples, self.end))
        if length < wanted.min_samples:
            raise ValueError(
                f"{self.clip.label} is too short: {length} samples at {wanted.sample_rate} Hz, "
                f"where {wanted.min_samples} are needed."
            )
        lone = _lone_channel(*self.energies) if channels > 1 else None
        size, digest = self.samples * channels, self.digest.digest()
        level = float(self.energies[-channels:].sum()) / max(1, self.end * channels)
        return self.clip._replace(
            size=size, length=length, end=end, digest=digest, lone_channel=lone, mean_square=level
        )


def _lone_channel(together: float, *own: float) -> int | None:
    """From the energies of the channels' sum and of each: where they cancel, the first that is about as loud as any."""
    if together >= _CANCELLED * sum(own):
        return None
    return next(channel for channel, energy in enumerate(own) if energy >= max(own) / 2)


def without_shared_padding(clips: Sequence[Clip], wanted: AudioFormat) -> list[Clip]:
    """Clips without the exact zeros that follow the end of all. Zeros where another clip sounds are evidence."""
    length = max(max(clip.end for clip in clips) or _SILENCE_SAMPLES, wanted.min_samples, _SHORTEST_CUT)
    return [clip if clip.length <= length else clip._replace(length=length) for clip in clips]


def batches(clips: Sequence[Clip], wanted: AudioFormat, device: torch.device) -> Iterator[tuple[list[int], Batch]]:
    """Checked clips in slices of like length, mixed and resampled. Each batch comes with its clips' indices."""
    for part in _slices(clips, device):
        chosen = [clips[index] for index in part]
        lengths = [clip.length for clip in chosen]
        ratio = rate_ratio(chosen[0].rate, wanted.sample_rate or 1)
        with evaluating(device, chosen[0].has_gradient):
            mixed = (_mixed(block, chosen, wanted.channels) for block, _ in _blocks(chosen, device))
            samples = _joined(resample_blocks(mixed, ratio, wanted.is_sharp), max(lengths))
            if ratio != 1 and min(lengths) < max(lengths):  # The filter rings on after a clip's end.
                samples = samples * is_real(lengths, max(lengths), device)[:, None]
            samples = samples if torch.is_grad_enabled() else samples.detach()
        yield part, Batch(samples, lengths, [clip.label for clip in chosen])


def _joined(parts: Iterator[Tensor], length: int) -> Tensor:
    """The first `length` samples of a stream. Keeping its parts until the end would fragment the heap."""
    if (first := next(parts)).shape[2] >= length:
        return first[..., :length]
    samples, start = first.new_empty(*first.shape[:2], length), 0
    for part in chain([first], parts):
        samples[..., start : start + part.shape[2]] = part[..., : max(length - start, 0)]
        start += part.shape[2]
    return samples


def _mixed(block: Tensor, clips: Sequence[Clip], heard: int) -> Tensor:
    """For one ear, the mean of the channels, or one of them where they cancel. For two, any past two are central."""
    if (channels := block.shape[1]) <= heard:
        return block
    if heard == 2:
        return block[:, :2] + block[:, 2:].sum(1, keepdim=True) / math.sqrt(2)
    shares = [
        [[1 / channels if clip.lone_channel is None else channel == clip.lone_channel] for channel in range(channels)]
        for clip in clips
    ]
    return (block * on_device(shares, block.device, block.dtype)).sum(1, keepdim=True)


def samples_at(clip: Clip, rate: int, device: torch.device) -> Tensor:
    """A copy of a checked clip's (time,) samples at any rate."""
    length = math.ceil(int(clip.size) // clip.kind[1] / rate_ratio(clip.rate, rate))
    ((_, batch),) = batches([clip._replace(length=length)], AudioFormat(rate), device)
    return batch.samples.flatten().clone()


def load_clips(named: Sequence[NamedClip], wanted: AudioFormat, device: torch.device) -> list[Tensor]:
    """The (time,) samples of each clip, for what takes one at a time. They have no gradient."""
    loaded: list[Tensor] = []
    with torch.no_grad():
        for clips in read_clips(zip(named), wanted, device):
            rows: dict[int, Tensor] = {}
            for part, batch in batches(clips, wanted, device):
                rows.update(zip(part, batch.mono(), strict=True))
            loaded += [rows[index] for index in range(len(clips))]
    return loaded
