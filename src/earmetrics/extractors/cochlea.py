"""A model of hearing, with no weights. docs/cochlea.md gives the reason for each step, and the evidence.

Sound becomes the loudness of 64 auditory bands every 10 ms. A token describes the 200 ms around a frame: each band's
mean loudness and slow movement, which a listener follows, and its flutter and tonality, of which only the amount is
heard.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from earmetrics._audio.clips import AudioFormat, Batch
from earmetrics._networks.kernels import linear, pack_weight, power_of
from earmetrics._utils.ragged import budget, is_real
from earmetrics.extractors.base import Extractor, ExtractorOptions, Layer, Tokens

# A shorter frame changes more between hops, so that a delay of half a hop costs as much as faint noise.
_RATE, _FRAME, _HOP = 48000, 2048, 480
_BANDS, _LOWEST_HZ, _HIGHEST_HZ = 64, 50, 19000
_TOKEN_FRAMES, _BANDS_PER_TEXTURE = 20, 4
_GATE = 1e-4  # Frames this far under the loud ones do not count towards the clip's level.
_TOKENS_AT_ONCE = 16  # In one matrix product, which spares a copy of every frame for each token that holds it.
_TINY = 1e-20


class Hearing(NamedTuple):
    """The constants that were chosen on listening tests. benchmarks/cochlea_tuning.py measures that choice.

    Attributes:
        exponent: Loudness is this power of a band's energy.
        floor_db: Energy this far under the clip's level is barely heard.
        movements: The number of cosines that describe a band's movement within a token. The k-th is at 2.5 k Hz.
        movement_gain: Their weight against the mean loudness.
        flutter_gain: That of the mean size of the change in loudness from frame to frame.
        tonality_gain: That of the loudness which a band owes to its peaks.
        centre: The loudness around which differences count most. A band at the clip's level has 1.
        radius: The token's constant last entry. It makes the cosine of two tokens fall with their distance.
    """

    exponent: float = 0.15
    floor_db: float = 70.0
    movements: int = 3
    movement_gain: float = 2.0
    flutter_gain: float = 9.0
    tonality_gain: float = 7.5
    centre: float = 0.6
    radius: float = 5.0


def check(options: ExtractorOptions) -> None:
    if options.weights is not None or options.dtype != torch.float32:
        raise ValueError("`weights` and `dtype` do not apply to cochlea, which has no weights and runs in float32.")


class Cochlea(Extractor):
    audio_format = AudioFormat(_RATE, is_assumed=False)
    band = _LOWEST_HZ, _HIGHEST_HZ
    layers = range(1, 2)
    step_seconds = _HOP / _RATE
    lead_steps = _TOKEN_FRAMES // 2

    def __init__(self, _options: ExtractorOptions | None, device: torch.device, hearing: Hearing | None = None) -> None:
        self.device, self.hearing = device, hearing or Hearing()
        filters, sensitivity = _auditory_filters()
        self.energy_filters = pack_weight((filters * sensitivity).float().to(device))
        # Scaled so that a flat spectrum's magnitudes, summed and then squared, give its energy.
        magnitudes = filters * (sensitivity / filters.sum(1, keepdim=True)).sqrt()
        self.magnitude_filters = pack_weight(magnitudes.float().to(device))
        self.taper = torch.hann_window(_FRAME, device=device)
        phase = (torch.arange(_TOKEN_FRAMES, device=device) + 0.5) * math.pi / _TOKEN_FRAMES
        cosines = (torch.arange(1 + self.hearing.movements, device=device)[:, None] * phase).cos() / _TOKEN_FRAMES
        cosines[1:] *= math.sqrt(2) * self.hearing.movement_gain
        self.cosines = torch.cat([F.pad(cosines, (k, _TOKENS_AT_ONCE - 1 - k)) for k in range(_TOKENS_AT_ONCE)])

    def __call__(self, batch: Batch, layers: Sequence[Layer]) -> dict[Layer, Tokens]:
        frames = [1 + length // _HOP for length in batch.lengths]
        return {1: self.tokens(self.energies(batch.samples.flatten(1), frames), frames)}

    def energies(self, clips: Tensor, frames: Sequence[int]) -> Tensor:
        """(2, clips, frames, bands): each band's energy, and what it would be if its magnitudes were evenly spread."""
        # The level is divided out later. Doing so roughly now keeps very quiet clips within float32's range.
        taper = self.taper / clips.detach().abs().amax(1).clamp(min=_TINY)[:, None, None]
        framed = F.pad(clips, (_FRAME // 2, _FRAME // 2)).unfold(1, _FRAME, _HOP)
        parts = framed.split(max(1, budget(self.device) // (8 * _FRAME * len(clips))), 1)
        energy, magnitude = (torch.cat(bands, 1) for bands in zip(*(self._bands(x, taper) for x in parts), strict=True))
        return torch.stack([energy, magnitude.square()]) * is_real(frames, framed.shape[1], self.device)[..., None]

    def _bands(self, frames: Tensor, taper: Tensor) -> tuple[Tensor, Tensor]:
        power = power_of(torch.fft.rfft(frames * taper))
        return linear(power, self.energy_filters), linear(power.add_(_TINY).sqrt_(), self.magnitude_filters)

    def tokens(self, energies: Tensor, frames: Sequence[int]) -> Tokens:
        """A token for every frame, and for those of the silence on either side that reach the clip."""
        hearing = self.hearing
        floor = 10 ** (-hearing.floor_db / 10)
        compressed = ((energies / _level(energies[0]) + floor).log() * hearing.exponent).exp()
        silence = floor**hearing.exponent
        counts = [count + _TOKEN_FRAMES + 1 for count in frames]
        ends = _TOKEN_FRAMES, _TOKEN_FRAMES + -max(counts) % _TOKENS_AT_ONCE
        loudness, evened = F.pad((compressed - silence) / (1 - silence), (0, 0, *ends))

        flutter = loudness.diff(dim=1, prepend=loudness[:, :1]).abs()
        texture = torch.cat([hearing.flutter_gain * flutter, hearing.tonality_gain * (loudness - evened)], 2)
        texture = texture.unflatten(2, (-1, _BANDS_PER_TEXTURE)).sum(3) / math.sqrt(_BANDS_PER_TEXTURE)

        shapes = self.cosines @ loudness.unfold(1, self.cosines.shape[1], _TOKENS_AT_ONCE).mT
        shapes = shapes.view(len(frames), -1, (1 + hearing.movements) * _BANDS)
        mean, movement = shapes[..., :_BANDS], shapes[..., _BANDS:]
        mean_texture = texture.unfold(1, _TOKEN_FRAMES, 1).mean(3)
        radius = mean.new_full((*mean.shape[:2], 1), hearing.radius)
        # By the root of its loudness, so that pauses neither help nor hurt.
        weights = (mean.mean(2).clamp(min=0) + 1e-6).sqrt() * is_real(counts, mean.shape[1], self.device)
        return Tokens(torch.cat([mean - hearing.centre, movement, mean_texture, radius], 2), weights, counts)


def _level(energy: Tensor) -> Tensor:
    """The mean energy of a band while each clip sounds, so that neither gain nor added silence changes a token."""
    frames = energy.mean(2, keepdim=True) + _TINY
    loud = (frames * (frames / frames.sum(1, keepdim=True))).sum(1, keepdim=True)
    sounding = frames / (frames + _GATE * loud)
    return (frames * sounding).sum(1, keepdim=True) / sounding.sum(1, keepdim=True) + 1e-6


def _auditory_filters() -> tuple[Tensor, Tensor]:
    """Fourth-order gammatone filters as (bands, bins) power responses, and the outer ear's (bands, 1) sensitivity."""
    # Glasberg and Moore's bandwidth is 24.7 Hz times this stretch. Bands are evenly spaced in its logarithm.
    low, high = (math.log10(1 + 0.00437 * hertz) for hertz in (_LOWEST_HZ, _HIGHEST_HZ))
    stretch = torch.logspace(low, high, _BANDS, dtype=torch.float64, device="cpu")[:, None]
    centres = (stretch - 1) / 0.00437
    bins = torch.fft.rfftfreq(_FRAME, 1 / _RATE, dtype=torch.float64, device="cpu")
    filters = (1 + ((bins - centres) / (1.019 * 24.7 * stretch)).square()) ** -4
    filters[:, :2] = 0  # A constant offset is silent, and the taper spreads it over these two bins.
    # Terhardt's threshold of hearing, flattened at both ends as the ear's response is at listening levels.
    khz = centres / 1000
    threshold_db = 0.6 * 3.64 * khz**-0.8 - 6.5 * (-0.6 * (khz - 3.3) ** 2).exp() + 0.3e-3 * khz**4
    return filters.where(filters > 1e-15, 0), 10 ** (-threshold_db / 10)
